"""Loads the native runtime when a call first needs it: that takes LLVM, and about a tenth of a second."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from onepass.ir.problem import Refusal
from onepass.support import locks

if TYPE_CHECKING:
    from onepass.runtime.native import Runtime

runtime: Runtime | None = None
failure = ""
"""Why there can be no generated code in this process."""


def load() -> Runtime:
    global runtime, failure
    if runtime is None:
        with locks.building:
            if runtime is None and not failure:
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
