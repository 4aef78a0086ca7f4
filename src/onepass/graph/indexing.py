"""Gathers: the ops that read a table at places which other arrays give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.graph import rules
from onepass.graph.op import Operand, Pointwise, assigning, casts_signal, destination, new_array, pointwise
from onepass.ir.builder import BOOL, INT64, Expression, Index, Term
from onepass.ir.operators import Weak
from onepass.ir.problem import DType, Refusal, View

GATHER_COST = 8


@functools.lru_cache(64)
def check_index_dtype(dtype: DType) -> None:
    if dtype.kind not in "biu":
        raise Refusal(f"the indices are {dtype}")
    np.zeros(1).take(np.zeros(1, dtype))  # Not every release takes uint64.


def take(
    table: View,
    indices: Operand,
    axis: Any,
    mode: str,
    compute: Callable[..., Any],
    fill: Operand | None = None,
    out: View | None = None,
    order: Sequence[int] | None = None,
) -> Pointwise:
    """The items of `table` at `indices` along `axis`. `compute` does it in NumPy, from the same operands."""
    indices = indices.typed(INT64) if type(indices) is Weak and indices.kind is int else rules.array(indices)
    check_index_dtype(indices.dtype)
    if mode not in ("raise", "wrap", "clip", "fill") or (mode == "fill") != (fill is not None):
        raise Refusal(f"no kernel has the mode {mode!r} with this fill_value")
    dtype = table.dtype
    if fill is not None:
        dtype = np.result_type(dtype, fill.kind(0) if isinstance(fill, Weak) else fill.dtype)
        fill = fill.typed(dtype) if isinstance(fill, Weak) else fill
    if not table.size or (fill and (fill.shape or dtype.kind not in "biufcmMV")):
        raise Refusal("the table is empty, or fill_value is no plain scalar")
    if out and not fill and not np.can_cast(out.dtype, dtype, "equiv"):
        raise Refusal("NumPy has its own rules for an out of another dtype")
    axis, rank = rules.axis_of(axis, len(table.shape)), len(indices.shape)
    extent, stride = table.shape[axis], table.strides[axis]
    result = destination(out, dtype, table.shape[:axis] + indices.shape + table.shape[axis + 1 :], order)

    def formula(expression: Expression, start: View, index: Term, filler: Term | None = None) -> Term:
        items = expression.gather(start, Index(index, extent, stride, mode))
        if filler is None:
            return items
        choices = (expression.cast(each, dtype) for each in (items, filler))
        return expression.select(expression.inside(index, extent), *choices)

    fills = [fill] if fill else []
    return pointwise(
        "take",
        formula,
        [table, indices, *fills],
        result,
        assigning(compute),
        walks=[table.splice(axis, 1, rank), indices.splice(rank, 0, len(table.shape) - axis - 1), *fills],
        moved=range(fill is None),
        addressed=1,
        cost=GATHER_COST,
        signals=casts_signal((dtype, result.dtype)),
        checks=_checks(indices, extent) if mode == "raise" else (),
    )


def subscript(table: View, indices: View, axis: int) -> Pointwise:
    """A subscript with one array in it: the items of `take`, in another order in memory."""
    if indices.dtype.kind == "b":
        raise Refusal("the index is boolean")
    axis, rank = rules.axis_of(axis, len(table.shape)), len(indices.shape)
    # The index's axes are outermost, wherever they stand, and the table's keep their order.
    rest = [each if each < axis else each + rank - 1 for each in rules.by_stride(table.strides) if each != axis]
    order = [*(axis + each for each in _index_order(table, axis, indices)), *rest]
    return take(
        table, indices, axis, "raise", lambda items, places: items[(*[slice(None)] * axis, places)], order=order
    )


def _index_order(table: View, axis: int, indices: View) -> Sequence[int]:
    # Where each index picks several items, NumPy is asked whether it heeds the order of the indices in memory.
    if table.size > table.shape[axis] and np.empty((1, 2))[np.zeros((2, 2), np.intp).T].flags.c_contiguous:
        return range(len(indices.shape))
    if len(table.shape) == 1 and indices.dtype == np.intp:
        return rules.ufunc_order(indices.shape, [indices], [indices.dtype])
    return rules.iterator_order(indices.shape, [indices])


def take_along_axis(table: View, indices: View, axis: Any) -> Pointwise:
    if indices.dtype.kind not in "iu" or not table.size:
        raise Refusal("the indices are not integers, or the table is empty")
    axis = rules.axis_of(axis, len(table.shape))
    if not len(indices.shape) == len(table.shape) < 64:
        raise Refusal("the indices and the table differ in rank, or have more axes than NumPy can index")
    start, extent, stride = table.splice(axis, 1, 1), table.shape[axis], table.strides[axis]
    shape = rules.broadcast((start.shape, indices.shape))
    return pointwise(
        "take_along_axis",
        lambda expression, view, index: expression.gather(view, Index(index, extent, stride)),
        [table, indices],
        new_array(table.dtype, shape, rules.iterator_order(shape, [indices])),
        assigning(functools.partial(np.take_along_axis, axis=axis)),
        walks=[start, indices],
        moved=range(1),
        addressed=1,
        cost=GATHER_COST,
        checks=_checks(indices, extent),
    )


def _checks(indices: View, extent: int) -> tuple[tuple[int, int], ...]:
    """An unsigned type may be too narrow to hold a bad index."""
    return () if indices.dtype.kind == "u" and extent >> 8 * indices.dtype.itemsize else ((1, extent),)


def check(indices: View, extent: int) -> Pointwise:
    """Fails if an index is outside `[-extent, extent)`. It writes nothing."""
    return pointwise(
        "index check",
        lambda expression, index: expression.check(index, extent),
        [indices],
        View.dense(0, BOOL, indices.shape, rules.by_stride(indices.strides)),
        assigning(lambda places: np.broadcast_to(False, extent)[places]),
        checks=((0, extent),),
    )
