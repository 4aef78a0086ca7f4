"""Gathers: the ops that read a table at places which other arrays give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from onepass.graph import rules
from onepass.graph.op import Operand, Pointwise, assigning, casts_signal, destination, new_array, pointwise
from onepass.graph.scatter import Subscript
from onepass.ir.builder import BOOL, INT64, Expression, Index, Term
from onepass.ir.operators import Weak
from onepass.ir.problem import DType, Refusal, Shape, Table, View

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
        aligned=[table.splice(axis, 1, rank), indices.splice(rank, 0, len(table.shape) - axis - 1), *fills],
        moved=range(fill is None),
        addressed=1,
        cost=GATHER_COST,
        signals=casts_signal((dtype, result.dtype)),
        checks=checks([indices], [extent]) if mode == "raise" else (),
    )


def picked(table: View, indices: Sequence[View], axis: int) -> Subscript:
    """What a subscript picks, if its arrays of indices stand side by side from `axis` on."""
    if any(each.dtype.kind not in "iu" for each in indices) or not table.size:
        raise Refusal("the indices are not integers, or the table is empty")
    after, common = axis + len(indices), rules.broadcast([each.shape for each in indices])
    tables = tuple(map(Table, table.shape[axis:after], table.strides[axis:after]))
    shape = table.shape[:axis] + common + table.shape[after:]
    return Subscript(shape, table.splice(axis, len(indices), len(common)), tables, len(table.shape) - after)


def subscript(table: View, indices: Sequence[View], axis: int) -> Pointwise:
    shape, start, tables, inner, _ = picked(table, indices, axis)
    common = shape[axis : len(shape) - inner]
    # The indices' axes are outermost in memory, wherever they stand, and the table's keep their order.
    rest = [each for each in rules.by_stride(start.strides) if not axis <= each < axis + len(common)]
    order = [*(axis + each for each in _index_order(table, start, indices, common)), *rest]

    def formula(expression: Expression, view: View, *terms: Term) -> Term:
        return expression.gather(view, *[Index(term, *each) for term, each in zip(terms, tables, strict=True)])

    return pointwise(
        "take",
        formula,
        [table, *indices],
        new_array(table.dtype, shape, order),
        assigning(lambda items, *places: items[(*[slice(None)] * axis, *places)]),
        aligned=[start, *[each.splice(len(each.shape), 0, inner) for each in indices]],
        moved=range(1),
        addressed=1,
        cost=GATHER_COST,
        checks=checks(indices, [each.extent for each in tables]),
    )


def _index_order(table: View, start: View, indices: Sequence[View], shape: Shape) -> Sequence[int]:
    # Where each index picks several items, NumPy is asked whether it heeds the order of the indices in memory.
    if start.size > 1 and np.empty((1, 2))[np.zeros((2, 2), np.intp).T].flags.c_contiguous:
        return range(len(shape))
    if len(table.shape) == 1 and indices[0].dtype == np.intp:
        return rules.ufunc_order(shape, indices, [indices[0].dtype])
    return rules.iterator_order(shape, indices)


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
        aligned=[start, indices],
        moved=range(1),
        addressed=1,
        cost=GATHER_COST,
        checks=checks([indices], [extent]),
    )


def checks(indices: Sequence[View], extents: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For an op whose indices follow its first input. An unsigned type may be too narrow to hold a bad one."""
    return tuple(
        (place, extent)
        for place, (view, extent) in enumerate(zip(indices, extents, strict=True), 1)
        if view.dtype.kind != "u" or not extent >> 8 * view.dtype.itemsize
    )


def choose(indices: View, choices: Sequence[Operand], mode: str) -> Pointwise:
    """`np.choose` among a few arrays."""

    def compute(places: Any, *values: Any) -> Any:
        return np.choose(places, values, mode=cast(Any, mode))

    samples = [each.kind(0) if isinstance(each, Weak) else np.zeros(1, each.dtype) for each in choices]
    dtype = rules.promoted(compute(np.zeros(1, indices.dtype), *samples).dtype, choices)
    inputs = [indices, *[each.typed(dtype) if isinstance(each, Weak) else each for each in choices]]

    def formula(expression: Expression, index: Term, *terms: Term) -> Term:
        index = expression.bounded(Index(index, len(terms), 0, "strict" if mode == "raise" else mode))
        chosen, *others = (expression.cast(term, dtype) for term in terms)
        for place, other in enumerate(others, 1):
            is_this = expression.apply("equal", index, expression.constant(place, index.dtype), result=BOOL)
            chosen = expression.select(is_this, other, chosen)
        return chosen

    result = new_array(dtype, rules.broadcast(view.shape for view in inputs))
    signals = casts_signal(*[(view.dtype, dtype) for view in inputs[1:]])
    traits: Any = {"cost": 2 * len(choices), "signals": signals, "may_fail": mode == "raise"}
    return pointwise("choose", formula, inputs, result, assigning(compute), **traits)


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
