"""The loops that compute an expression: vectors along a contiguous axis, and single items for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from onepass.codegen.target import host
from onepass.codegen.values import POINTER, Value
from onepass.fusion.native import allocation, conversions, heap, ufuncs
from onepass.fusion.native.body import known
from onepass.fusion.native.items import NONE, Array, Expression, Item, Scalar, leaves
from onepass.fusion.native.translator import Translator

_OPERATION_COST, _ITEMS_PER_INSTRUCTION = 30, 16
"""What NumPy takes over an operation on arrays, in instructions of bytecode."""
_WIDEST = 32
"""In bytes. Wider vectors would leave more of a short row to the loop over single items."""

Locate = Callable[[Array], Value]
"""Returns the address of an array's present item."""


def inner_axis(array: Array) -> int:
    """The axis to run along."""
    axes = [axis for axis, extent in enumerate(array.shape) if known(extent) != 1] or [array.ndim - 1]
    return next((axis for axis in (axes[-1], axes[0]) if known(array.strides[axis]) == array.dtype.itemsize), axes[-1])


def _stride(array: Array, axis: int) -> Value | None:
    """Along an axis that is counted from the end. None if the array is broadcast along it."""
    return None if array.ndim < -axis or known(array.shape[axis]) == 1 else array.strides[axis]


def lanes_for(arrays: Sequence[Array]) -> int:
    return min(host().vector_bytes, _WIDEST) // max(each.dtype.itemsize for each in arrays)


def each_item(
    t: Translator, like: Array, arrays: Sequence[Array], may_vectorise: bool = True
) -> Iterator[tuple[Locate, int]]:
    """Loops over a shape. The body of `for locate, lanes in each_item(...)` is written once for each width."""
    code, inner = t.code, inner_axis(like) - like.ndim
    length, strides = like.shape[inner], [_stride(each, inner) for each in arrays]
    is_contiguous = all(
        stride is None or known(stride) == each.dtype.itemsize for each, stride in zip(arrays, strides, strict=True)
    )
    lanes = lanes_for(arrays)
    is_vector = (
        may_vectorise
        and is_contiguous
        and all(each.dtype.kind != "c" for each in arrays)
        and (known(length) or lanes) >= lanes
    )
    t.flush_checks()
    t.charge(allocation.size_of(t, like) // _ITEMS_PER_INSTRUCTION * len(arrays) + _OPERATION_COST * len(arrays))
    with ExitStack() as loops:
        outer = [axis for axis in range(-like.ndim, 0) if axis != inner and known(like.shape[axis]) != 1]
        indices = {axis: loops.enter_context(code.count(like.shape[axis])) for axis in outer}

        def locate(array: Array) -> Value:
            address = array.data
            for axis, index in indices.items():
                if (stride := _stride(array, axis)) is not None:
                    address = address.at(index * stride)
            return address

        done = length & -lanes if is_vector else 0
        for start, stop, step in [*[(0, done, lanes)] * is_vector, (done, length, 1)]:
            with code.count(stop, start, step) as indices[inner]:
                yield locate, step
                t.flush_checks()


def load(array: Array, locate: Locate, lanes: int, inner: int) -> Scalar:
    if lanes > 1 and _stride(array, inner) is None:
        item = heap.load_scalar(locate(array), array.dtype)
        return item._replace(value=item.value.splat(lanes))
    return heap.load_scalar(locate(array), array.dtype, lanes)


def _evaluate(item: Item, locate: Locate, lanes: int, inner: int) -> Scalar:
    if type(item) is Scalar:
        return item._replace(value=item.value.splat(lanes))
    if type(item) is Array:
        return load(item, locate, lanes, inner)
    return item.compute.thing(*[_evaluate(each, locate, lanes, inner) for each in item.operands])  # type: ignore[no-any-return]


def _is_inner_loop(item: Item) -> bool:
    return type(item) is Expression and isinstance(item.compute.thing, np.ufunc)


def aside(t: Translator, item: Item) -> Item:
    """An expression, computed into scratch memory in C order."""
    return fill(t, allocation.scratch(t, item.dtype, item.shape), item) if type(item) is Expression else item


def _without_inner_loops(t: Translator, item: Item) -> Item:
    if type(item) is not Expression or _is_inner_loop(item):
        return aside(t, item)
    return item._replace(operands=tuple([_without_inner_loops(t, each) for each in item.operands]))


def _nodes(item: Item) -> Iterator[Item]:
    yield item
    for each in item.operands if type(item) is Expression else ():
        yield from _nodes(each)


def is_one_move(target: Array, source: Item) -> bool:
    """Whether `memmove` can copy it, whatever their overlap."""
    arrays = target, source
    are_rows = type(source) is Array and all(
        each.ndim == 1 and known(each.strides[0]) == each.dtype.itemsize for each in arrays
    )
    return are_rows and known(source.shape[0]) != 1


def fill(t: Translator, target: Array, source: Item) -> Array:
    """For a source of the target's dtype. Unless it `is_one_move`, it must not overlap the target."""
    if is_one_move(target, source):
        t.charge(target.shape[0] // _ITEMS_PER_INSTRUCTION + _OPERATION_COST)
        t.code.call("memmove", POINTER, target.data, source.data, target.shape[0] * target.dtype.itemsize)
    elif _is_inner_loop(source):
        _by_inner_loop(t, target, source)
    else:
        whole, source = target, _without_inner_loops(t, source)
        target, source = _as_rows(t, target, source)
        nodes = [*_nodes(source)]
        has_vectors = all(each.dtype.kind != "c" and getattr(each, "table", None) is None for each in nodes)
        inner = inner_axis(target) - target.ndim
        for locate, lanes in each_item(
            t, target, [target, *[each for each in nodes if type(each) is Array]], has_vectors
        ):
            conversions.store(t, locate(target), _evaluate(source, locate, lanes, inner), target.dtype)
        return whole
    return target


def _as_rows(t: Translator, target: Array, source: Item) -> tuple[Array, Item]:
    """If all the arrays are dense and of one shape, they can be gone through as single long rows."""
    arrays = [target, *[each for each in _nodes(source) if type(each) is Array]]
    forms = {tuple([known(extent) == 1 for extent in each.shape]) for each in arrays}
    if target.ndim == 1 or len(forms) > 1 or not all(known(each.is_dense) for each in arrays):
        return target, source
    size = allocation.size_of(t, target)

    def flat(item: Item) -> Item:
        if type(item) is Expression:
            return item._replace(operands=tuple(map(flat, item.operands)))
        return (
            item._replace(shape=(size,), strides=(t.code.integer(item.dtype.itemsize),))
            if type(item) is Array
            else item
        )

    return flat(target), flat(source)


def _by_inner_loop(t: Translator, target: Array, source: Expression) -> None:
    """The target, and any operand of more than one axis, is dense in C order."""
    function, operands = source.compute.thing, [aside(t, each) for each in source.operands]
    pointers, steps = [], []
    for each in (*operands, target):
        if type(each) is Scalar:
            conversions.store(t, slot := t.code.stack(128), each, each.dtype)
        pointers.append(slot if type(each) is Scalar else each.data)
        steps.append(0 if type(each) is Scalar else each.strides[0] if each.ndim == 1 else each.dtype.itemsize)
    size = allocation.size_of(t, target)
    t.charge(size)
    with t.code.when(size > 0):
        ufuncs.call_loop(t, function, [each.dtype for each in (*operands, target)], pointers, [size], steps)
    check_results(t, function, target, operands)


def check_results(t: Translator, function: np.ufunc, results: Array, operands: Sequence[Item] | None) -> None:
    """Look for the floating-point errors of an inner loop. Without its operands, any result must be finite."""
    if results.dtype.kind in "fc":
        results, given = _as_rows(t, results, Expression(results.dtype, (), NONE, tuple(operands or ())))
        inner, operands = inner_axis(results) - results.ndim, operands and given.operands
        for locate, lanes in each_item(t, results, [results, *leaves(tuple(operands or ()), Array)]):
            result = load(results, locate, lanes, inner)
            if operands is None:
                ufuncs.require_finite(t, result)
            else:
                ufuncs.check_result(t, function, result, [_evaluate(each, locate, lanes, inner) for each in operands])
