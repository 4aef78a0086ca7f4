"""Reductions and products of small arrays. Where NumPy's order decides the bits, its own inner loop is called."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.codegen.values import Value
from onepass.fusion.native import (
    allocation,
    array_functions,
    conversions,
    elementwise,
    expressions,
    floats,
    foreign,
    functions,
    heap,
    indexing,
    rows,
    sequences,
    ufuncs,
)
from onepass.fusion.native import array_polyfills as polyfills
from onepass.fusion.native.body import Known, Unsupported, known
from onepass.fusion.native.expressions import computed, in_memory, is_array
from onepass.fusion.native.items import (
    BOOL,
    FLOAT,
    NONE,
    Array,
    Constant,
    Display,
    Expression,
    Inlined,
    Item,
    Method,
    Scalar,
    Tuple,
    is_none,
    item_of,
    known_integer,
    python_number,
    register_of,
)
from onepass.fusion.native.registry import native, of_arrays
from onepass.fusion.native.translator import Translator
from onepass.graph import buffering
from onepass.ir.axes import Axis
from onepass.ir.passes import Pairwise
from onepass.ir.problem import Refusal
from onepass.runtime.kernel_abi import INVALID, OVERFLOW

_ORDER = Pairwise(buffering.runs([Axis(2**60, (8,), True)], 0, buffering.BUFFER_SIZE).length)
"""How NumPy sums a row."""


def _array(t: Translator, item: Item) -> Array | Expression:
    if type(item) in (Display, Tuple):
        return array_functions.array_of(t, item)  # type: ignore[no-any-return]
    if not is_array(item := expressions.operand(t, item)):
        raise Unsupported("it reduces a number")
    return item  # type: ignore[no-any-return]


def _flat(t: Translator, item: Array | Expression, in_c_order: bool = False) -> Array | None:
    """All its items as one row, in the order in which NumPy reduces them. None if that takes several rows."""
    array = in_memory(t, item)
    if array.ndim == 1:
        return array
    if (
        not (in_c_order or known(array.is_dense))
        and known(array.strides[0]) == array.dtype.itemsize
        and array.ndim == 2
    ):
        array = array._replace(shape=array.shape[::-1], strides=array.strides[::-1], is_dense=t.code.bit(False))
    if t.fork(expressions.is_dense(t, array)):
        return indexing.view(
            t, array, array.data, [allocation.size_of(t, array)], [t.code.integer(array.dtype.itemsize)]
        )
    # NumPy copies a window such as `a[i : i + 3, j : j + 3]` to its buffer, and reduces that.
    is_in_c_order = floats.every(outer > inner for outer, inner in itertools.pairwise(array.strides))
    is_in_c_order &= array.strides[-1] > 0
    if t.fork(is_in_c_order & (allocation.size_of(t, array) <= buffering.BUFFER_SIZE)):
        return _flat(t, elementwise.aside(t, expressions.copy(t, array)))
    return None


def _axis(item: Array | Expression, axis: Item | None) -> int | None:
    """None for all of them."""
    if axis is None or is_none(axis):
        return None
    if (number := known_integer(axis)) is None or not -len(item.shape) <= number < len(item.shape):
        raise Unsupported("an axis is not a constant, or is out of range")
    return None if len(item.shape) == 1 else number % len(item.shape)


def _by_numpy(t: Translator, function: Callable[..., Any], item: Item, axis: int | None) -> Item:
    return foreign.call_numpy(t, function, [computed(t, item), item_of(t.code, axis)])


def _reduction(name: str, fallback: Callable[..., Any], whole: Callable[..., Item], *aliases: str) -> None:
    """`whole(t, row)` reduces an array of one axis."""

    def reduce(t: Translator, a: Item, axis: Item = None) -> Item:
        a = _array(t, a)
        number, is_ordered = _axis(a, axis), name.startswith("arg")
        if a.dtype.kind != "c" and number is None and not (is_ordered and len(a.shape) > 1 and type(a) is Expression):
            if (row := _flat(t, a, is_ordered)) is not None:
                return whole(t, row)
        return _by_numpy(t, fallback, a, number)

    _with_keepdims(reduce, name, *aliases)


def _with_keepdims(reduce: Callable[..., Item], name: str, *aliases: str) -> None:
    @of_arrays(name, *aliases)
    def call(t: Translator, a: Item, axis: Item = None, *, keepdims: Item = None, ddof: Item = None) -> Item:
        if ddof is not None:
            if name not in ("var", "std") or keepdims is not None:
                raise Unsupported(f"{name} has no native form for these arguments")
            return reduce(t, a, axis, conversions.index(t, ddof, "ddof"))
        if sequences.is_a(a, list) and axis is None and keepdims is None:
            return Inlined(polyfills.on_list, [Constant(getattr(np, name)), a])
        if keepdims is None or not t.fork(functions.truth(t, keepdims)):
            return reduce(t, a, axis)
        if (number := _axis(a := _array(t, a), axis)) is None:
            raise Unsupported("it keeps every axis of a reduction")
        key = item_of(t.code, (*[slice(None)] * number, None))
        return Inlined(polyfills.with_axis_kept, [Method(name, computed(t, a)), item_of(t.code, number), key])


for _name, _function in (("max", np.maximum), ("min", np.minimum)):
    _reduction(_name, _function.reduce, functools.partial(rows.extreme, function=_function), f"a{_name}")
    _reduction(
        f"arg{_name}", getattr(np.ndarray, f"arg{_name}"), functools.partial(rows.place_of_extreme, function=_function)
    )
_reduction("any", np.logical_or.reduce, rows.any_item)
_reduction("all", np.logical_and.reduce, rows.every_item)


@of_arrays("prod")
def _product(t: Translator, a: Item, axis: Item = None) -> Item:
    return _by_numpy(t, np.multiply.reduce, a := _array(t, a), _axis(a, axis))


# Sums


def _leaf_sum(t: Translator, row: Array) -> Value:
    """For a row that NumPy would not halve, and that is contiguous unless it is shorter than a vector."""
    code, of, lanes = t.code, register_of(row.dtype), _ORDER.lanes
    whole, total = row.shape[0] & -lanes, code.variable(code.constant(of, 0.0))
    with code.when(whole > 0):
        sums = code.variable(row.data.load(of.times(lanes)))
        with code.count(whole, lanes, lanes) as place:
            sums.value += row.data.at(place * row.dtype.itemsize).load(of.times(lanes))
        pairs = sums.value
        while (count := pairs.type.lanes) > 1:
            pairs = pairs.shuffle(range(0, count, 2)) + pairs.shuffle(range(1, count, 2))
        total.value = pairs
    with code.count(row.shape[0], whole) as place:
        total.value += row.data.at(place * row.strides[0]).load(of)
    return total.value + 0.0


def _pairwise(t: Translator, row: Array) -> Scalar:
    code, dtype = t.code, row.dtype
    try:
        if not buffering.order_of_summing_is_known():
            raise Unsupported("the order in which this NumPy sums is not known")
    except Refusal as refusal:
        raise Unsupported(str(refusal)) from None
    length, stride, slot = row.shape[0], row.strides[0], code.stack(128)
    slot.store(Known(code, register_of(dtype), 0.0))
    t.charge(length // 16 + 100)
    for is_short in code.either(length <= _ORDER.leaf if known(stride) == dtype.itemsize else length < _ORDER.lanes):
        if is_short:
            slot.store(_leaf_sum(t, row))
            continue
        with code.count(length, 0, _ORDER.run) as done:
            pointers = [slot, row.data.at(done * stride), slot]
            ufuncs.call_loop(t, np.add, [dtype] * 3, pointers, [(length - done).minimum(_ORDER.run)], [0, stride, 0])
    total = heap.load_scalar(slot, dtype)
    with code.when(~floats.is_finite(total.value), rarely=True):
        t.require((t.ignored & (OVERFLOW | INVALID)) == OVERFLOW | INVALID)
    return total


def total(t: Translator, a: Item, axis: Item = None) -> Item:
    a = _array(t, a)
    number, kind = _axis(a, axis), a.dtype.kind
    if kind in "biu" and number is None:
        wide = np.dtype(np.add.reduce(np.ones(1, a.dtype)).dtype)
        if (row := _flat(t, a)) is not None:
            return rows.count(t, row) if kind == "b" else rows.total(t, row, wide)
    elif kind == "f" and number is None and (row := _flat(t, a)) is not None:
        return _pairwise(t, row)
    elif kind == "f" and number is not None and len(a.shape) == 2 and not expressions.is_in_fortran_order(t, a):
        table = in_memory(t, a)
        # With a single column, or along a stride of 0, NumPy goes through the items in another order.
        t.require(
            (table.shape[1] > 1)
            & (table.strides[0] != 0)
            & (table.strides[1] != 0)
            & (table.strides[0] != table.strides[1])
            & (table.shape[1] <= _ORDER.run)
        )
        return Inlined(polyfills.sums_of_rows if number else polyfills.sum_of_rows, [table])
    return _by_numpy(t, np.add.reduce, a, number)


_with_keepdims(total, "sum")


@native(np.count_nonzero)
def _count(t: Translator, a: Item) -> Item:
    count = total(t, expressions.cast(t, _array(t, a), BOOL))
    return count._replace(is_python=t.code.bit(not isinstance(np.count_nonzero(np.ones(1)), np.generic)))


def _statistic(name: str, polyfill: Callable[..., Any]) -> None:
    def statistic(t: Translator, a: Item, axis: Item = None, ddof: Value | None = None) -> Item:
        a = _array(t, a)
        if a.dtype.kind == "c" or ((number := _axis(a, axis)) is not None and (name != "mean" or a.dtype != FLOAT)):
            raise Unsupported(f"{name} has no native form for these arguments")
        if a.dtype.kind != "f":  # NumPy converts them a buffer at a time, and sums each by itself.
            t.require((allocation.size_of(t, a) <= buffering.BUFFER_SIZE) & t.code.bit(len(a.shape) == 1))
            a = expressions.cast(t, a, FLOAT)
        t.require(allocation.size_of(t, a) > 0)
        if number is None:
            rest = [] if name == "mean" else [python_number(t.code.integer(0) if ddof is None else ddof)]
            return Inlined(polyfill, [in_memory(t, a) if len(a.shape) == 1 else computed(t, a), *rest])
        return Inlined(polyfills.mean_along, [computed(t, a), item_of(t.code, number)])

    _with_keepdims(statistic, name)


for _name, _polyfill in (("mean", polyfills.mean), ("var", polyfills.variance), ("std", polyfills.deviation)):
    _statistic(_name, _polyfill)


@native(np.median)
def _median(t: Translator, a: Item) -> Item:
    a = _array(t, a)
    if a.dtype.kind not in "iuf":
        raise Unsupported("median has no native form for these arguments")
    return Inlined(polyfills.median, [a])


# Products


def matmul(t: Translator, left: Item, right: Item, /) -> Item:
    left, right = _array(t, left), _array(t, right)
    code, dtype = t.code, left.dtype
    if dtype.type is not right.dtype.type or dtype.kind == "b" or max(len(left.shape), len(right.shape)) > 2:
        return foreign.call_numpy(t, np.matmul, [computed(t, left), computed(t, right)])
    one, zero = code.integer(1), code.integer(0)
    left, right = in_memory(t, left), in_memory(t, right)
    t.require(left.shape[-1] == right.shape[0])
    height, width = left.shape[:-1], right.shape[1:]
    if height or width:
        code.require_gil()  # The loop may allocate, for which `tracemalloc` takes the GIL.
        result = allocation.new_array(t, dtype, (*height, *width))
        data, steps = result.data, [result.strides[0] if height else zero, result.strides[-1] if width else zero]
    else:
        data, steps = code.stack(16), [zero, zero]
    sizes = [*(height or [one]), right.shape[0], *(width or [one])]
    steps = [zero, zero, zero, *(zero, *left.strides)[-2:], *(*right.strides, zero)[:2], *steps]
    t.charge(sizes[0] * sizes[1] * sizes[2] // 32 + 40)
    ufuncs.call_loop(t, np.matmul, [dtype] * 3, [left.data, right.data, data], [one, *sizes], steps)
    if height or width:
        elementwise.check_results(t, np.matmul, result, None)
        return result
    if (product := heap.load_scalar(data, dtype)).dtype.kind in "fc":
        ufuncs.require_finite(t, product)
    return product


native(np.matmul)(matmul)


@of_arrays("dot")
def _dot(t: Translator, a: Item, b: Item, /) -> Item:
    """Of two rows it is `matmul`'s loop, after a copy of any that runs backward; but of single items a product."""
    a, b = _array(t, a), _array(t, b)
    if not (len(a.shape) == len(b.shape) == 1 and a.dtype.type is b.dtype.type and a.dtype.kind in "if"):
        return foreign.call_numpy(t, np.ndarray.dot, [computed(t, a), computed(t, b)])
    if t.fork(a.shape[0] == 1):
        t.require(b.shape[0] == 1)
        return Inlined(polyfills.product_of_firsts, [in_memory(t, a), in_memory(t, b)])
    factors = [
        expressions.copy(t, each) if type(each) is Array and not t.fork(each.strides[0] > 0) else each
        for each in (a, b)
    ]
    return matmul(t, *factors)


@native(np.linalg.norm)
def _norm(t: Translator, x: Item, *, axis: Item = NONE) -> Item:
    x = _array(t, x)
    if not is_none(axis):
        if (number := _axis(x, axis)) is None or x.dtype.kind != "f":
            raise Unsupported("norm has no native form for these arguments")
        return Inlined(polyfills.lengths_along, [computed(t, x), item_of(t.code, number)])
    if len(x.shape) != 1 or x.dtype.kind == "c":
        raise Unsupported("norm has no native form for these arguments")
    x = expressions.cast(t, x, x.dtype if x.dtype.kind == "f" else FLOAT)
    is_dense = type(x) is Array and t.fork(expressions.is_dense(t, x))
    return Inlined(polyfills.length_of, [x if is_dense else in_memory(t, expressions.copy(t, x))])
