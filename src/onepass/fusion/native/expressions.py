"""Elementwise operations on small arrays. They are put off, so that a statement is one loop with no temporaries."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import power_shortcut
from onepass.codegen.values import Value
from onepass.fusion.native import allocation, conversions, elementwise, floats, foreign, indexing, sequences, ufuncs
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import (
    BOOL,
    Array,
    Constant,
    Display,
    Expression,
    Item,
    Method,
    Scalar,
    as_scalar,
    described,
    new_tuple,
)
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType, Refusal

_REUSED_BYTES = 256 << 10
"""From this size NumPy writes a result into an unnamed operand, which may change its layout or a product's order."""
_SPECIAL_EXPONENTS = (-1, 0, 0.5, 1, 2)


def is_array(item: Item) -> bool:
    return type(item) in (Array, Expression)


def computed(t: Translator, item: Item) -> Item:
    """The item, with an expression or a list that was put off made real."""
    if type(item) is Display:
        return sequences.new_list(t, [computed(t, each) for each in item.parts])
    if type(item) is Method and type(item.owner) is Expression:
        return item._replace(owner=computed(t, item.owner))
    if type(item) is not Expression:
        return item
    t.require(allocation.size_of(t, item) < allocation.MOST_TEMPORARY_BYTES // item.dtype.itemsize)
    return elementwise.fill(t, allocation.new_array(t, item.dtype, item.shape, is_in_fortran_order(t, item)), item)


def in_memory(t: Translator, item: Array | Expression) -> Array:
    """As `computed`, but the result is gone by the end of the statement, and cannot become an object."""
    if type(item) is Array:
        return item
    return elementwise.fill(t, allocation.scratch(t, item.dtype, item.shape, is_in_fortran_order(t, item)), item)


def operand(t: Translator, item: Item) -> Array | Expression | Scalar:
    if scalar := as_scalar(t.code, item):
        return scalar
    if not is_array(item) or not item.shape:
        raise Unsupported(f"it computes on {described(item)}")
    if type(item) is Array and not (item.is_plain and item.dtype.isnative):
        raise Unsupported("it computes on a mapped, unaligned or byte-swapped array")
    return item  # type: ignore[no-any-return]


# Shapes and layouts


def common_shape(t: Translator, shapes: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    """An extent is broadcast only if it is known to be 1. Any other has to be the same in all."""
    shape = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [each[axis] for each in shapes if len(each) >= -axis and known(each[axis]) != 1]
        first, *others = sorted(extents, key=lambda each: known(each) is None) or [t.code.integer(1)]
        for other in others:
            if other.name != first.name:
                t.require(other == first)
        shape.append(first)
    return tuple(shape)


def long_axes(item: Array | Expression) -> list[int]:
    return [axis for axis, extent in enumerate(item.shape) if known(extent) != 1]


def is_in_fortran_order(t: Translator, item: Item) -> bool:
    """The order that NumPy gives a result that is like this. An array's is told from its strides, and guarded."""
    if not is_array(item) or len(axes := long_axes(item)) < 2:
        return False
    if type(item) is Expression:
        orders = {is_in_fortran_order(t, each) for each in item.operands if is_array(each) and len(long_axes(each)) > 1}
        if len(orders) > 1:
            t.require(allocation.size_of(t, item) < _REUSED_BYTES // 16)
        if True in orders and len(axes) > 2:
            raise Unsupported("an array of many axes is not in C order")
        return orders == {True}
    if known(item.is_dense):
        return False
    is_fortran = len(item.shape) == 2 and known(item.strides[0]) == item.dtype.itemsize
    sizes = [(each < 0).select(each.code.integer(0) - each, each) for each in map(item.strides.__getitem__, axes)]
    for place, axis in enumerate(axes):
        for later, other in enumerate(axes[place + 1 :], place + 1):
            is_ordered = sizes[place] < sizes[later] if is_fortran else sizes[place] >= sizes[later]
            t.require((item.shape[axis] < 2) | (item.shape[other] < 2) | is_ordered)
    return is_fortran


def is_dense(t: Translator, array: Array) -> Value:
    """Whether it is contiguous in C order."""
    if known(array.is_dense):
        return array.is_dense
    is_so, stride = t.code.bit(True), t.code.integer(array.dtype.itemsize)
    for extent, given in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if given.name != stride.name:
            is_so &= (given == stride) | (extent == 1)
        stride = stride * extent
    return is_so


# Operations


def mapped(
    t: Translator, dtype: DType, compute: Callable[..., Scalar] | np.ufunc, operands: Sequence[Item]
) -> Expression:
    """`compute` takes the operands' items, which may be vectors; or it is a ufunc whose inner loop is called."""
    shape = common_shape(t, [each.shape for each in operands if is_array(each)])

    def settled(item: Item) -> Item:
        """What is broadcast would be computed again and again."""
        is_broadcast = type(item) is Expression and len(long_axes(item)) < sum(known(each) != 1 for each in shape)
        return same(in_memory(t, item)) if is_broadcast else item

    return Expression(dtype, shape, Constant(compute), tuple(map(settled, operands)))


def same(array: Array) -> Expression:
    return Expression(array.dtype, array.shape, Constant(lambda item: item), (array,))


def cast(t: Translator, item: Item, dtype: DType) -> Item:
    if type(item) is Scalar:
        return conversions.converted(t, item, dtype)
    if item.dtype.type is dtype.type:
        return item
    return mapped(t, dtype, lambda each: conversions.converted(t, each, dtype, wraps=True), [item])


def copy(t: Translator, item: Array | Expression, dtype: DType | None = None) -> Expression:
    item = cast(t, operand(t, item), dtype or item.dtype)
    return item if type(item) is Expression else mapped(t, item.dtype, lambda each: each, [item])


def _typed(t: Translator, operands: Sequence[Item], typing: Callable[..., Any]) -> tuple[Any, list[Item]]:
    """As `ufuncs.agreed`, with arrays among the operands."""
    operands = [operand(t, each) for each in operands]
    stand_ins = [
        each if type(each) is Scalar else Scalar(each.dtype, t.code.null, t.code.bit(False)) for each in operands
    ]
    types, numbers = ufuncs.agreed(t, stand_ins, typing)
    return types, [number if type(each) is Scalar else each for each, number in zip(operands, numbers, strict=True)]


def ufunc(t: Translator, function: np.ufunc, operands: Sequence[Item]) -> Item:
    if function.signature:
        raise Unsupported(f"{function.__name__} in place has no native form")
    types, given = _typed(t, operands, functools.partial(ufuncs.loop_types, function))
    *inputs, result = dtypes = ufuncs.dtypes_of(function, types)
    operands = [cast(t, each, dtype) for each, dtype in zip(given, inputs, strict=True)]
    if ufuncs.is_generated(function, dtypes):
        ufuncs.require_numpys_loop(t, function, dtypes[0])

        def compute(*items: Scalar) -> Scalar:
            values, others_are_scalars = [each.value for each in items], not any(map(is_array, operands[1:]))
            return Scalar(result, ufuncs.generated(t, function, dtypes, values, others_are_scalars), t.code.bit(False))

        return mapped(t, result, compute, operands)
    if result.kind not in "fc" or not _suits_inner_loop(t, function, operands):
        return foreign.call_numpy(t, function, [computed(t, each) for each in given])
    return mapped(t, result, function, operands)


def _suits_inner_loop(t: Translator, function: np.ufunc, operands: Sequence[Item]) -> bool:
    """Whether NumPy would call the loop once, with the operands' own strides. Others may give other bits."""
    arrays = [each for each in operands if is_array(each)]
    first = arrays[0]
    if any(len(each.shape) != len(first.shape) or long_axes(each) != long_axes(first) for each in arrays):
        return False
    if len(first.shape) > 1 and any(is_in_fortran_order(t, each) for each in arrays):
        return False
    if len(operands) > 1:
        size = allocation.size_of(t, first)
        t.require((size != 1) & (size < _REUSED_BYTES // 16 if first.dtype.kind == "c" else t.code.bit(True)))
    tests = [each.strides[0] > 0 if each.ndim == 1 else is_dense(t, each) for each in arrays if type(each) is Array]
    return not tests or t.fork(floats.every(tests))


def power(t: Translator, base: Item, exponent: Item, is_in_place: bool) -> Item:
    """`**` calls other ufuncs for a few exponents."""
    if is_array(base) and type(exponent) is Scalar and exponent.dtype.kind != "c":
        exponent = ufuncs.settled(t, exponent)
        value, candidates = (
            exponent.value,
            [each for each in _SPECIAL_EXPONENTS if exponent.dtype.kind == "f" or each != 0.5],
        )
        if exponent.dtype.kind not in "if":
            raise Unsupported("an exponent is a bool or is unsigned")
        if (number := known(value)) is None and t.fork(value == 2):
            number = 2
        elif number is None:
            t.require(floats.every(value != each for each in candidates))
        if number in candidates:
            sample = exponent.dtype.type(number)
            try:
                shortcut = power_shortcut(
                    base.dtype, sample.item() if known(exponent.is_python) else sample, is_in_place
                )
            except Refusal as refusal:
                raise Unsupported(str(refusal)) from None
            if shortcut.nin == 1:
                if base.dtype.kind != "f" and not (exponent.dtype.kind == "i" and known(exponent.is_python)):
                    raise Unsupported("NumPy converts the base of this power")
                return ufunc(t, shortcut, [base])
    return ufunc(t, np.power, [base, exponent])


def _common_type(*types: Any) -> Any:
    return np.result_type(*[each(1) for each in types]).type


def where(t: Translator, condition: Item, chosen: Item, other: Item, /) -> Item:
    kind, choices = _typed(t, (chosen, other), _common_type)
    dtype, mask = np.dtype(kind), cast(t, operand(t, condition), BOOL)
    if not any(map(is_array, (mask, *choices))):
        raise Unsupported("np.where of numbers returns an array with no axes")

    def choose(test: Scalar, first: Scalar, second: Scalar) -> Scalar:
        imaginary = None if first.imaginary is None else test.value.select(first.imaginary, second.imaginary)  # type: ignore[arg-type]
        return first._replace(value=test.value.select(first.value, second.value), imaginary=imaginary)

    return mapped(t, dtype, choose, [mask, *[cast(t, each, dtype) for each in choices]])


def gather(t: Translator, table: Array, indices: Sequence[Item]) -> Expression:
    """`table[indices]`, with an integer or an array of one axis for each of the table's axes."""
    table = operand(t, table)  # type: ignore[assignment]
    for index, extent in zip(indices, table.shape, strict=True):
        if type(index) is Scalar:  # NumPy checks it even if the arrays are empty.
            indexing.position(t, index, extent)
    given = [operand(t, each) for each in indices]
    found = mapped(t, table.dtype, lambda *key: indexing.get(t, table, new_tuple(t.code, key)), given)
    return found._replace(table=table)


# Stores


def _is_same_view(first: Array, second: Array) -> Value:
    words = [(each.data, *each.shape, *each.strides) for each in (first, second)]
    return floats.every(map(operator.eq, *words))


def assign(t: Translator, target: Array, source: Item) -> None:
    """`target[...] = source`. The values are computed aside, so that an exit finds the target untouched."""
    t.require_writeable(target)
    operand(t, target)
    source, code = cast(t, operand(t, source), target.dtype), t.code
    if type(source) is not Scalar:
        if len(source.shape) > target.ndim:
            raise Unsupported("it stores an array in one with fewer axes")
        for extent, room in zip(source.shape[::-1], target.shape[::-1], strict=False):
            t.require(code.bit(True) if known(extent) == 1 or extent is room else extent == room)
        if type(source) is Array and source.ndim == target.ndim and t.fork(_is_same_view(source, target)):
            return  # As `a[i:j] += b` ends.
        if not elementwise.is_one_move(target, source):
            source = elementwise.aside(t, copy(t, source))
    t.prepare_effect(is_on_an_array=True)
    t.commit()
    elementwise.fill(t, target, source)


def update(t: Translator, target: Array, result: Item) -> Array:
    """For an operator in place, or a ufunc's `out`."""
    if not np.can_cast(result.dtype, target.dtype, "same_kind") or len(result.shape) > target.ndim:
        raise Unsupported("a result does not fit the array that it is written to")
    assign(t, target, result)
    return target
