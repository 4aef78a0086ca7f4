"""What other tools see of a fused function's frames: `stacklevel`, debuggers, line profilers and coverage."""

import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TOOLS = range(5)
"""The identifiers of `sys.monitoring`, but for the last, which is an optimiser's."""

if sys.version_info >= (3, 12):
    _get_trace, _get_tool = sys.gettrace, sys.monitoring.get_tool

    def are_lines_watched() -> bool:
        """Whether a debugger, a line profiler or coverage expects to see each line of Python that runs."""
        # Warm calls ask, so the usual case has no loop. A tool takes 3 or 4 only if the one meant for it is in use.
        if _get_trace() is not None:
            return True
        if not (_get_tool(0) or _get_tool(1) or _get_tool(2)):
            return False
        return any(_get_tool(tool) not in (None, "cProfile") for tool in _TOOLS)

else:

    def are_lines_watched() -> bool:
        """Whether a debugger, a line profiler or coverage expects to see each line of Python that runs."""
        return sys.gettrace() is not None


def uncounted(function: _Function) -> _Function:
    """Keep a function's frames out of the count that `stacklevel` makes.

    `warnings` and `logging` pass over a frame only if its file's name has "importlib" and "_bootstrap" in it.
    """
    function.__code__ = _moved(function.__code__, f"<{function.__module__}, uncounted like importlib._bootstrap>")
    return function


def _moved(code: types.CodeType, file: str) -> types.CodeType:
    constants = [_moved(each, file) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.replace(co_filename=file, co_consts=tuple(constants))
