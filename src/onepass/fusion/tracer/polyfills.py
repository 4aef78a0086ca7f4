"""Python that is entered in place of functions which are compiled, or which would hide their work from the trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy._core import _methods, fromnumeric

from onepass.ops import arithmetic, joining, splitting
from onepass.support.frames import uncounted


@uncounted
def add_up(finish: Callable[[Any, Any], Any], reuses: bool, items: Any, start: Any = 0) -> Any:
    """The built-in `sum` over arrays. `finish` adds plain numbers, whose rounding the built-in compensates for.

    The lists keep the operands unnamed, so that NumPy can add in place if it `reuses` them under the built-in.
    """
    total = [start]
    for item in items:
        if type(item) is not np.ndarray and type(total[0]) is not np.ndarray:
            return finish(item, total.pop())
        pair = [total.pop(), item]
        del item
        total = [pair.pop(0) + pair.pop() if reuses else pair[0] + pair[1]]
    return total.pop()


def _add_n(arrays: Sequence[Any]) -> Any:
    total = np.add(arrays[0], arrays[1])
    for array in arrays[2:]:
        total = np.add(total, array)
    return total


def _forward(array: Any, method: str, /, *arguments: Any, **keywords: Any) -> Any:
    """How `np.clip` and its kin call an array's method. From NumPy 2.6 the original is compiled."""
    return getattr(array, method)(*arguments, **keywords)


def _stack(*arguments: Any, **keywords: Any) -> Any:
    return np.stack(*arguments, **keywords)


def _meshgrid(*axes: Any, indexing: str = "xy") -> tuple[Any, ...]:
    """NumPy's own sets the shapes of its views in place."""
    places = [1, 0, *range(2, len(axes))] if indexing == "xy" else range(len(axes))
    shape = [len(axes[place]) for place in places]
    lines = [axis[(..., *[None] * (len(axes) - 1 - place))] for axis, place in zip(axes, places, strict=True)]
    return tuple([np.broadcast_to(line, shape).copy() for line in lines])


def _split(function: Callable[..., Any]) -> Callable[..., Any]:
    def polyfill(*arguments: Any, copy: bool = False, **keywords: Any) -> Any:
        pieces = function(*arguments, **keywords)
        return [piece.copy() for piece in pieces] if copy else pieces

    return polyfill


_METHODS = {name: f"_{name}" for name in ("sum", "prod", "mean", "var", "std", "any", "all", "clip")}
FORWARDER = vars(fromnumeric)["_wrapfunc"]
_SPLITS = ("split", "array_split", "hsplit", "vsplit", "dsplit")

METHODS: dict[Any, Callable[..., Any]] = {
    getattr(np.ndarray, name): getattr(_methods, python)
    for name, python in {**_METHODS, "max": "_amax", "min": "_amin"}.items()
}
"""The functions that these methods of `ndarray` forward to."""

_OPERATORS: dict[Any, Callable[..., Any]] = {
    arithmetic.add_n: _add_n,
    joining.stack: _stack,
    **{getattr(splitting, name): _split(getattr(np, name)) for name in _SPLITS},
}


def of_function(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Callable[..., Any] | None:
    """For one that has no capture. With `out`, onepass's operators promise more than NumPy's functions do."""
    if function is FORWARDER:
        return _forward if type(arguments[0]) is np.ndarray else None
    if function is np.meshgrid:
        are_lines = len(arguments) > 1 and all(type(each) is np.ndarray and each.ndim == 1 for each in arguments)
        is_plain = all(
            key == "indexing" and type(each) is str and each in ("xy", "ij") for key, each in keywords.items()
        )
        return _meshgrid if are_lines and is_plain else None
    if "out" in keywords or not arguments or (function is joining.stack and len(arguments) > 2):
        return None
    if function is arithmetic.add_n and (type(arguments[0]) not in (list, tuple) or len(arguments[0]) < 2):
        return None
    return _OPERATORS.get(function)
