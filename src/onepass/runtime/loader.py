"""Loads the native runtime when a call first needs it: that takes LLVM, and a few tenths of a second."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from onepass.ir.problem import Refusal
from onepass.support import locks

if TYPE_CHECKING:
    from onepass.runtime.native import Runtime

WORTH_PLANNING = 1 << 18
"""NumPy takes about as long over this many elements as planning takes. Smaller calls earn a plan by repeating."""
WORTH_OF_A_CALL = 1 << 9


class Hooks(NamedTuple):
    """The Python side of dispatch, as the native entry sees it."""

    front: dict[int, tuple[object, ...]]
    """Records by number: the key and the time of last use, as arrays; what to run, or None; then any referents."""
    lately: list[object]
    """The record last found under each number, modulo the list's length: quicker to reach than a dict's."""
    routes: dict[type, Any]
    """True for the types of scalars, None for types that are left to NumPy."""
    on_miss: Callable[..., Any]
    on_other_types: Callable[..., Any]
    on_load: Callable[[], None]


hooks: Hooks | None = None
"""Set by dispatch, as it is imported."""
runtime: Runtime | None = None
failure = ""
"""Why there can be no generated code in this process."""


def load() -> Runtime:
    global runtime, failure
    if runtime is None:
        assert hooks
        with locks.building:
            if runtime is None and not failure:
                try:
                    from onepass.runtime import abi

                    abi.check()
                    from onepass.runtime.native import Runtime

                    runtime = Runtime(hooks)
                except (Refusal, ImportError, OSError) as error:
                    failure = f"generated code cannot run: {error}"
                    warnings.warn(f"onepass is using NumPy, because {failure}", RuntimeWarning, stacklevel=2)
                else:
                    hooks.on_load()
    if runtime is None:
        raise Refusal(failure)
    return runtime
