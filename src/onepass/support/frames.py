"""Keeps the frames between a fused function and its caller out of the count that `stacklevel` makes."""

import types
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncounted(function: _Function) -> _Function:
    """`warnings` and `logging` pass over a frame only if its file's name has "importlib" and "_bootstrap" in it."""
    function.__code__ = _moved(function.__code__, f"<{function.__module__}, uncounted like importlib._bootstrap>")
    return function


def _moved(code: types.CodeType, file: str) -> types.CodeType:
    constants = [_moved(each, file) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.replace(co_filename=file, co_consts=tuple(constants))
