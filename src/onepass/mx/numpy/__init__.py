"""`mx.np`: MXNet's NumPy-like operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.dispatch.calls import dispatcher
from onepass.ir.operators import Operator
from onepass.mx import arrays, indices
from onepass.mx.arrays import Array, plain, wrap
from onepass.mx.numpy import random as random
from onepass.ops import selection, splitting

ndarray, array, zeros, ones, take = Array, arrays.array, arrays.zeros, arrays.ones, indices.take
dtype, inf, nan, newaxis = np.dtype, np.inf, np.nan, np.newaxis
bool = bool_ = np.bool_
float16, float32, float64 = np.float16, np.float32, np.float64
int8, int16, int32, int64 = np.int8, np.int16, np.int32, np.int64
uint8, uint16, uint32, uint64 = np.uint8, np.uint16, np.uint32, np.uint64

_NUMBERS = (int, float, np.generic)


def round(x: Any, decimals: int = 0, out: Any = None) -> Array:
    """As NumPy's: halves go to the even neighbour."""
    result = np.round(x, decimals, out)
    return wrap(result) if out is None else out


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where `condition` is not zero, else `y`. A scalar takes the array's dtype, and two scalars give float32."""
    if type(x) is type(y) is Array:
        x, y = np.asarray(x), np.asarray(y)
    elif x is None or y is None:
        if x is not y:
            raise ValueError("either both or neither of x and y should be given")
        return tuple(map(wrap, selection.where(plain(condition))))
    else:
        x, y = _typed(plain(x), y), _typed(plain(y), x)
    return wrap(dispatcher.call(selection.WHERE, plain(condition), x, y, None))


def _typed(choice: Any, other: Any) -> Any:
    if type(choice) is np.ndarray or not isinstance(choice, _NUMBERS):
        return choice
    return np.asarray(choice).astype(other.dtype if isinstance(other, np.ndarray) else float32)  # Wraps, as in C.


def _pieces(operator: Operator, ary: Any, cuts: Any, axis: Any) -> list[Array]:
    if type(cuts) is not int and isinstance(cuts, np.ndarray | range):
        cuts = np.asarray(cuts).tolist()
    return [piece.view(Array) for piece in dispatcher.call(operator, np.asarray(ary), cuts, axis, None)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As NumPy's, but the pieces are copies."""
    return _pieces(splitting.SPLIT, ary, indices_or_sections, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As NumPy's, but the pieces are copies."""
    return _pieces(splitting.ARRAY_SPLIT, ary, indices_or_sections, axis)


def _on_a_fixed_axis(operator: Operator) -> Callable[[Any, Any], list[Array]]:
    def function(ary: Any, indices_or_sections: Any) -> list[Array]:
        """As NumPy's, but the pieces are copies."""
        return _pieces(operator, ary, indices_or_sections, None)

    function.__name__ = function.__qualname__ = operator.name
    return function


hsplit, vsplit, dsplit = map(_on_a_fixed_axis, (splitting.HSPLIT, splitting.VSPLIT, splitting.DSPLIT))
