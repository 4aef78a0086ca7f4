"""`np.concatenate`, and the functions that NumPy writes in Python over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.fusion.native import array_functions, foreign, indexing
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.expressions import is_array
from onepass.fusion.native.items import NONE, Array, Display, Item, Tuple, as_scalar, described, item_of, new_tuple
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

_CONCATENATE: Any = np.concatenate._implementation  # type: ignore[attr-defined]


def _pieces(t: Translator, arrays: Item, ndim: int | None = None) -> list[Array]:
    if type(arrays) not in (Tuple, Display) or not arrays.parts:
        raise Unsupported(f"it joins {described(arrays)}")
    pieces = [array_functions.array(t, each) for each in arrays.parts]
    if not all(each.ndim and ndim in (None, each.ndim) for each in pieces):
        raise Unsupported("a join has no native form for arrays of these ranks")
    return pieces


def _joined(t: Translator, pieces: Sequence[Item], axis: Item | int) -> Item:
    given = [new_tuple(t.code, pieces), item_of(t.code, axis) if type(axis) is int else axis]
    return foreign.call_numpy(t, _CONCATENATE, given)


native(np.concatenate)(lambda t, arrays, /, axis=0: _joined(t, _pieces(t, arrays), axis))
native(np.stack)(lambda t, arrays: _joined(t, [indexing.get(t, each, NONE) for each in _pieces(t, arrays)], 0))


@native(np.hstack)
def _side_by_side(t: Translator, tup: Item) -> Item:
    return _joined(t, pieces := _pieces(t, tup), int(pieces[0].ndim > 1))


@native(np.vstack)
def _one_below_another(t: Translator, tup: Item) -> Item:
    return _joined(t, [each if each.ndim > 1 else indexing.get(t, each, NONE) for each in _pieces(t, tup)], 0)


@native(np.append)
def _append(t: Translator, arr: Item, values: Item) -> Item:
    arr = array_functions.array(t, arr)
    if (number := as_scalar(t.code, values)) and not np.can_cast(number.dtype, arr.dtype):
        t.require(~number.is_python)  # NumPy's releases differ on the dtype.
    if not is_array(values):
        values = array_functions.array_of(t, values if type(values) in (Tuple, Display) else Display((values,)))
    return _joined(t, _pieces(t, Display((arr, values)), ndim=1), 0)
