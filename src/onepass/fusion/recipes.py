"""NumPy's rules for each operation that can be recorded: dtypes, shapes and the memory order of the result.

An operand is a `Layout`, or the type of a Python number. Whatever is irregular is refused, so errors are NumPy's own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from onepass.fusion.graph import REMEMBERED, Array, Layout, Recipe, dense
from onepass.graph import rules
from onepass.ir.builder import BOOL, number
from onepass.ir.opcodes import MIXED, serves
from onepass.ir.operators import Weak
from onepass.ir.problem import DType, Refusal, Shape, View
from onepass.ops import gathering, joining, selection

Operand: TypeAlias = Layout | type

_COSTS = {"divide": 4, "sqrt": 4, "floor_divide": 24, "remainder": 16, "take": 8}
"""Of the operations that take longer than an addition."""

remembered = functools.lru_cache(REMEMBERED)


def _check(*dtypes: DType) -> None:
    for dtype in dtypes:
        number(dtype)
        if dtype.kind == "c" or dtype.metadata is not None:
            raise Refusal(f"no fused kernel computes with {dtype}")


def _described(operand: Operand) -> View | Weak:
    if isinstance(operand, type):
        return Weak(0, operand)
    _check(operand.dtype)
    return operand.view()


def _views(operands: Sequence[Operand], dtypes: Sequence[DType]) -> list[View]:
    described = zip(map(_described, operands), dtypes, strict=False)
    return [each.typed(dtype) if isinstance(each, Weak) else each for each, dtype in described]


def _result(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Layout:
    _check(dtype)
    if not shape:
        raise Refusal("the result is a scalar")
    rules.Buffers().output(None, dtype, shape)
    return dense(dtype, shape, order)


def _following(shape: Shape, first: int) -> tuple[int | None, ...]:
    return tuple([None if extent == 1 else first + axis for axis, extent in enumerate(shape)])


def _broadcasting(views: Sequence[View | Layout], shape: Shape) -> tuple[tuple[int | None, ...], ...]:
    return tuple([_following(view.shape, len(shape) - len(view.shape)) for view in views])


@remembered
def ufunc(function: np.ufunc, *operands: Operand) -> Recipe:
    kinds = [each if isinstance(each, type) else each.dtype for each in operands]
    *reads, dtype = function.resolve_dtypes((*kinds, None))
    _check(*reads)
    name, views = function.__name__, _views(operands, reads)
    if len(set(reads)) > 1:
        name += MIXED
    if not serves(name, number(reads[0])):
        raise Refusal(f"no kernel has it for {reads[0]}")
    shape = rules.broadcast(view.shape for view in views)
    layout = _result(dtype, shape, rules.ufunc_order(shape, views, reads))
    return Recipe("ufunc", name, layout, tuple(reads), _broadcasting(views, shape), function, _COSTS.get(name, 1))


@remembered
def converted(dtype: DType, scalar_type: type, order: str, source: Layout) -> Recipe:
    """`astype` and `copy`. The scalar type tells apart dtypes that compare equal."""
    view, rank = source.view(), len(source.shape)
    _check(source.dtype)
    is_c, is_fortran = rules.is_contiguous(view), rules.is_contiguous(view, rules.fortran(rank))
    axes: Sequence[int] = range(rank)
    if order == "F" or (order in "AK" and is_fortran and not is_c):
        axes = rules.fortran(rank)
    elif order == "K" and not is_c:
        axes = _by_stride(source.strides)
    return _copy("cast", _result(dtype, source.shape, axes), source)


def _by_stride(strides: Shape) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


@remembered
def assigned(target: Layout, casting: Any, source: Layout) -> Recipe:
    """The contents of an array after `source` has been stored in all of it."""
    _result(target.dtype, target.shape)
    if rules.broadcast((target.shape, source.shape)) != target.shape:
        raise Refusal(f"a value of shape {source.shape} is stored in an array of shape {target.shape}")
    if not np.can_cast(source.dtype, target.dtype, casting):
        raise Refusal(f"{target.dtype} cannot hold {source.dtype}")
    rules.writable(target.view(), target.shape, target.dtype)
    return _copy("store", target, source)


def _copy(name: str, layout: Layout, source: Layout) -> Recipe:
    def evaluate(array: Array) -> Array:
        return np.broadcast_to(array, layout.shape)

    return Recipe("copy", name, layout, (layout.dtype,), _broadcasting([source], layout.shape), evaluate)


@remembered
def where(*operands: Operand) -> Recipe:
    dtype, views = selection.resolve(*map(_described, operands))
    shape = rules.broadcast(view.shape for view in views)
    layout = _result(dtype, shape, rules.iterator_order(shape, views))
    reads = (BOOL, *[view.dtype for view in views[1:]])
    return Recipe("select", "where", layout, reads, _broadcasting(views, shape), _choose(dtype))


@remembered
def select(*operands: Operand) -> Recipe:
    """Each condition followed by its choice, and then the default."""
    described = list(map(_described, operands))
    samples = [each.kind(0) if isinstance(each, Weak) else np.zeros(1, each.dtype) for each in described]
    dtype = np.select(samples[:-1:2], samples[1::2], samples[-1]).dtype
    views = _views(operands, reads := tuple([np.asarray(sample).dtype for sample in samples]))
    shape = rules.broadcast(view.shape for view in views)
    return Recipe("select", "select", _result(dtype, shape), reads, _broadcasting(views, shape), _choose(dtype))


def _choose(dtype: DType) -> Callable[..., Array]:
    def evaluate(*arrays: Array) -> Array:
        result = arrays[-1].astype(dtype, copy=False)
        for condition, choice in reversed(list(zip(arrays[::2], arrays[1::2], strict=False))):
            result = np.where(condition, choice.astype(dtype, copy=False), result)
        return result

    return evaluate


@remembered
def take(axis: int, mode: str, is_subscript: bool, table: Layout, indices: Layout, *fill: Operand) -> Recipe:
    """`take`, or a subscript with one array in it: the same items, in another order in memory."""
    _check(table.dtype)
    gathering.check_index_dtype(indices.dtype)
    if not table.size or (is_subscript and indices.dtype.kind == "b"):
        raise Refusal("a boolean index" if table.size else "the table is empty")
    axis, rank = rules.axis_of(axis, len(table.shape)), len(indices.shape)
    shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
    dtype = gathering.filled_dtype(table.dtype, _described(fill[0])) if fill else table.dtype
    order = None
    if is_subscript:  # The index's axes are outermost, wherever they stand, and the table's keep their order.
        rest = [each if each < axis else each + rank - 1 for each in _by_stride(table.strides) if each != axis]
        order = [*(axis + each for each in _index_order(table, axis, indices)), *rest]
    axes = (
        (*_following(table.shape[:axis], 0), None, *_following(table.shape[axis + 1 :], axis + rank)),
        _following(indices.shape, axis),
        *[() for _ in fill],
    )

    def evaluate(items: Array, places: Array, fill_value: Array | None = None) -> Any:
        return gathering.TAKE.reference(items, places, axis, None, mode, fill_value)

    reads = (table.dtype, indices.dtype, *[dtype for _ in fill])
    return Recipe("gather", "take", _result(dtype, shape, order), reads, axes, evaluate, _COSTS["take"], axis, mode)


def _index_order(table: Layout, axis: int, indices: Layout) -> Sequence[int]:
    # Where each index picks several items, NumPy is asked whether it heeds the order of the indices in memory.
    if table.size > table.shape[axis] and np.empty((1, 2))[np.zeros((2, 2), np.intp).T].flags.c_contiguous:
        return range(len(indices.shape))
    if len(table.shape) == 1 and indices.dtype == np.intp:
        return rules.ufunc_order(indices.shape, [indices.view()], [indices.dtype])
    return rules.iterator_order(indices.shape, [indices.view()])


@remembered
def take_along_axis(axis: int, table: Layout, indices: Layout) -> Recipe:
    _check(table.dtype)
    problem = gathering.TAKE_ALONG_AXIS.plan(table.view(), indices.view(1), axis)
    (result,), axis = problem.results, rules.axis_of(axis, len(table.shape))
    axes = _broadcasting([table.view().splice(axis, 1, 1), indices], result.shape)
    layout = _result(table.dtype, result.shape, rules.iterator_order(result.shape, [indices.view()]))
    evaluate = functools.partial(np.take_along_axis, axis=axis)
    return Recipe("gather", "take", layout, (table.dtype, indices.dtype), axes, evaluate, _COSTS["take"], axis, "raise")


@remembered
def join(function: Callable[..., Array], axis: int, *pieces: Layout) -> Recipe:
    """`np.concatenate` or `np.stack`."""
    views = [rules.array(_described(piece)) for piece in pieces]
    operator = joining.STACK if function is np.stack else joining.CONCATENATE
    (result,) = operator.plan(tuple(views), axis, None, None, "same_kind").results
    axis, dtype = rules.axis_of(axis, len(result.shape)), result.dtype
    _check(dtype)
    layout = Layout(dtype, result.shape, result.strides, result.size)
    reads = (dtype,) * len(pieces)
    return Recipe("join", function.__name__, layout, reads, (), lambda *arrays: function(arrays, axis), axis=axis)
