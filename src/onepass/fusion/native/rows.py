"""Searches and folds of an array with one axis, where any order gives the same result. They run on vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from onepass.codegen.target import host
from onepass.codegen.values import I64, Value, unsigned
from onepass.fusion.native import conversions, floats, heap, ufuncs
from onepass.fusion.native.body import known
from onepass.fusion.native.items import BOOL, INT, Array, Scalar, register_of
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType

_BYTES_PER_INSTRUCTION, _CALL_COST = 512, 50
"""What NumPy takes over such a reduction, in instructions of bytecode."""


def _widths(t: Translator, row: Array, itemsize: int = 1) -> tuple[int, ...]:
    """The numbers of lanes to go through a row with, one after the other."""
    t.flush_checks()
    t.charge(row.shape[0] * row.dtype.itemsize // _BYTES_PER_INSTRUCTION + _CALL_COST)
    lanes = host().vector_bytes // max(row.dtype.itemsize, itemsize)
    return (lanes, 1) if known(row.strides[0]) == row.dtype.itemsize else (1,)


def _items(row: Array, place: Value, lanes: int) -> Scalar:
    return heap.load_scalar(row.data.at(place * row.strides[0]), row.dtype, lanes)


def _as_bits(mask: Value) -> Value:
    return mask.bitcast(unsigned(mask.type.lanes)).to(I64)


def _first(t: Translator, row: Array, test: Callable[[Scalar], Value]) -> Value:
    """The place of the first item that passes, or else the row's length."""
    code, place = t.code, t.code.variable(0)
    for lanes in _widths(t, row):
        with code.loop() as search:
            search.leave_if(place.value > row.shape[0] - lanes)
            start, found = place.value, _as_bits(test(_items(row, place.value, lanes)))
            if lanes > 1:
                place.value += code.call("llvm.cttz.i64", I64, found, code.bit(False))
            search.leave_if(found != 0)
            place.value = start + lanes
    return place.value


def _folded(
    t: Translator,
    row: Array,
    start: Value,
    combine: Callable[[Value, Value], Value],
    term: Callable[[Value], Value] = lambda items: items,
) -> Value:
    """Combine the `term` of each item with `start`, which may be combined many times."""
    code, done, result = t.code, t.code.integer(0), start
    for lanes in _widths(t, row, start.type.size):
        totals, stop = code.variable(result.splat(lanes)), row.shape[0] & -lanes
        with code.count(stop, done, lanes) as place:
            totals.value = combine(totals.value, term(_items(row, place, lanes).value))
        done, result = stop, totals.value
        while half := result.type.lanes // 2:
            result = combine(result.shuffle(range(half)), result.shuffle(range(half, 2 * half)))
    return result


def extreme(t: Translator, row: Array, function: np.ufunc) -> Scalar:
    """Which of two unlike zeros NumPy returns depends on its order, so that is left to it."""
    found = _either_extreme(t, row, function)
    if row.dtype.kind == "f":
        with t.code.when(found.value == 0, rarely=True):
            other = found.value.bits ^ 1 << found.value.type.bits - 1
            t.require(_first(t, row, lambda each: each.value.bits == other) == row.shape[0])
    return found


def _either_extreme(t: Translator, row: Array, function: np.ufunc) -> Scalar:
    ufuncs.require_numpys_loop(t, function, row.dtype)
    t.require(row.shape[0] > 0)
    first = heap.load_scalar(row.data, row.dtype)
    value = _folded(t, row, first.value, lambda *pair: ufuncs.generated(t, function, [row.dtype] * 3, pair))
    return first._replace(value=value)


def place_of_extreme(t: Translator, row: Array, function: np.ufunc) -> Scalar:
    """`argmax` or `argmin`. The first NaN beats every number."""
    code, beats = t.code, operator.gt if function is np.maximum else operator.lt
    if known(row.strides[0]) == row.dtype.itemsize:
        sought = _either_extreme(t, row, function).value
        return Scalar(
            INT, _first(t, row, lambda each: (each.value == sought) | floats.is_nan(each.value)), code.bit(False)
        )
    t.require(row.shape[0] > 0)
    _widths(t, row)
    best, place = code.variable(heap.load_scalar(row.data, row.dtype).value), code.variable(0)
    has_nan = code.variable(code.bit(False))
    with code.count(row.shape[0]) as index:
        is_better = beats(item := _items(row, index, 1).value, best.value)
        best.value, place.value = is_better.select(item, best.value), is_better.select(index, place.value)
        has_nan.value |= floats.is_nan(item)
    with code.when(has_nan.value, rarely=True):
        place.value = _first(t, row, lambda each: floats.is_nan(each.value))
    return Scalar(INT, place.value, code.bit(False))


def any_item(t: Translator, row: Array) -> Scalar:
    return Scalar(BOOL, _first(t, row, conversions.truth) < row.shape[0], t.code.bit(False))


def every_item(t: Translator, row: Array) -> Scalar:
    return Scalar(BOOL, _first(t, row, lambda each: ~conversions.truth(each)) >= row.shape[0], t.code.bit(False))


def total(t: Translator, row: Array, dtype: DType) -> Scalar:
    """Of integers, in a dtype that is at least as wide."""
    of = register_of(dtype)
    value = _folded(t, row, t.code.constant(of, 0), operator.add, lambda items: items.to(of))
    return Scalar(dtype, value, t.code.bit(False))


def count(t: Translator, mask: Array) -> Scalar:
    code, done, found = t.code, t.code.integer(0), t.code.variable(0)
    for lanes in _widths(t, mask):
        with code.count(stop := mask.shape[0] & -lanes, done, lanes) as place:
            found.value += _as_bits(_items(mask, place, lanes).value).intrinsic("ctpop")
        done = stop
    return Scalar(INT, found.value, code.bit(False))
