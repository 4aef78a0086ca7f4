"""Loads the native runtime when a call first needs it: that takes LLVM."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from onepass.ir.problem import Refusal
from onepass.support import interrupts, locks, platform

if TYPE_CHECKING:
    from onepass.runtime.native import Runtime

_BYTES_TO_LOAD = 256 << 20
"""Address space for LLVM's library, whose initialisers abort the process if they run out."""

runtime: Runtime | None = None
failure = ""
"""Why there can be no generated code in this process."""


def load() -> Runtime:
    """Return the runtime, or refuse if generated code can never run. After a MemoryError it may be tried again."""
    global runtime, failure
    if runtime is None:
        with locks.building, interrupts.in_imports():
            if runtime is None and not failure:
                platform.require_memory(_BYTES_TO_LOAD)
                try:
                    from onepass.runtime import abi

                    abi.check()
                    from onepass.runtime.native import Runtime

                    runtime = Runtime()
                except (Refusal, ImportError, OSError) as error:
                    failure = f"generated code cannot run: {error}"
                    warnings.warn(f"onepass is using NumPy, because {failure}", RuntimeWarning, stacklevel=2)
    if runtime is None:
        raise Refusal(failure)
    return runtime
