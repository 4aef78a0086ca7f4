"""Operators and ufuncs on any items."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import IN_PLACE, UFUNCS
from onepass.codegen.values import Value
from onepass.fusion.native import expressions, functions, mappings, reductions, scalars, sequences, ufuncs
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.boxes import can_box
from onepass.fusion.native.expressions import computed, is_array
from onepass.fusion.native.items import (
    ITERATORS,
    LONGEST_TUPLE,
    Array,
    Character,
    Item,
    Scalar,
    Tuple,
    View,
    as_scalar,
    described,
    expect,
    item_of,
    new_tuple,
    python_number,
)
from onepass.fusion.native.translator import Translator


def nameable(t: Translator, item: Item) -> Item:
    """An item that is about to get a name, or to be put in a container."""
    item = computed(t, item)
    if not t.scope.is_polyfill and (type(item) in (*ITERATORS, View) or not can_box(item)):
        raise Unsupported(f"it keeps {described(item)}")
    return item


def tuple_of(t: Translator, parts: Sequence[Item], cls: type = tuple) -> Tuple:
    if len(parts) > LONGEST_TUPLE:
        raise Unsupported("it makes a long tuple")
    return new_tuple(t.code, [nameable(t, each) for each in parts], cls)


def class_with_methods(t: Translator, item: Item) -> type:
    return np.generic if as_scalar(t.code, item) else np.ndarray if is_array(item) else functions.class_of(t, item)


def operate(t: Translator, function: Callable[..., Any], operands: Sequence[Item]) -> Item:
    numbers = [as_scalar(t.code, each) for each in operands]
    if all(numbers):
        return scalars.operate(t, function, *numbers)  # type: ignore[arg-type]
    if any(map(is_array, operands)):
        return _on_arrays(t, function, operands)
    first, last = computed(t, operands[0]), computed(t, operands[-1])
    if function in (operator.eq, operator.ne) and (is_equal := _are_equal(t, first, last)) is not None:
        return python_number(is_equal if function is operator.eq else ~is_equal)
    if function is operator.mul and (times := numbers[0] or numbers[1]):
        if type(repeated := last if numbers[0] else first) is Tuple or sequences.is_a(repeated, list):
            t.require(times.is_python)  # One of NumPy's would make an array.
            return sequences.repeat(t, repeated, times)
    if (
        function in (operator.add, operator.iadd)
        and type(first) is type(last) is Tuple
        and first.cls is last.cls is tuple
    ):
        return tuple_of(t, first.parts + last.parts)
    if function in (operator.and_, operator.or_, operator.sub) and sequences.is_a(first, set):
        return mappings.combined(t, function, first, last)
    if UFUNCS[function] in scalars.COMPARISONS and Character in (type(first), type(last)):
        points = [python_number(sequences.code_point(t, each)) for each in (first, last)]
        return scalars.operate(t, function, *points)
    if function is operator.iadd and sequences.is_a(first, list):
        return sequences.extend(t, first, last)
    if function is operator.add and sequences.is_a(first, list):
        return sequences.extend(t, sequences.get(t, first, item_of(t.code, slice(None))), last, is_effect=False)
    raise Unsupported(f"{function.__name__} of {' and '.join(map(described, operands))} has no native form")


def _on_arrays(t: Translator, function: Callable[..., Any], operands: Sequence[Item]) -> Item:
    ufunc, is_in_place = UFUNCS[function], function in IN_PLACE and is_array(operands[0])
    if is_in_place:
        operands = [computed(t, operands[0]), operands[1]]
    if ufunc is np.matmul and not is_in_place:
        return reductions.matmul(t, *operands)
    if ufunc is np.power:
        result = expressions.power(t, *operands, is_in_place)  # type: ignore[call-arg]
    else:
        result = expressions.ufunc(t, ufunc, operands)
    return expressions.update(t, operands[0], result) if is_in_place else result


def _are_equal(t: Translator, left: Item, right: Item) -> Value | None:
    if sequences.is_text(left) and sequences.is_text(right):
        return sequences.are_equal_texts(t, left, right)
    if type(left) is type(right) is Tuple and left.cls is right.cls is tuple:
        if all(type(each) is Scalar and each.dtype.kind in "iu" for each in left.parts + right.parts):
            is_equal = t.code.bit(len(left.parts) == len(right.parts))
            for pair in zip(left.parts, right.parts, strict=False):
                is_equal &= scalars.operate(t, operator.eq, *pair).value
            return is_equal
    things = [getattr(each, "thing", t) for each in (left, right)]
    if all(each is None or type(each) is type or isinstance(each, np.dtype) for each in things):
        return t.code.bit(bool(things[0] == things[1]))
    return None


def call_ufunc(t: Translator, ufunc: np.ufunc, arguments: Sequence[Item], keywords: Mapping[str, Item]) -> Item:
    if ufunc is np.matmul and len(arguments) == 2 and not keywords:
        return reductions.matmul(t, *arguments)
    operands, outs = arguments[: ufunc.nin], [*arguments[ufunc.nin :], *keywords.values()]
    if keywords.keys() - {"out"} or len(operands) < ufunc.nin or len(outs) > 1 or ufunc.nout != 1 or ufunc.signature:
        raise Unsupported(f"{ufunc.__name__} has no native form for these arguments")
    if not any(map(is_array, operands)) and not outs:
        return ufuncs.on_scalars(t, ufunc, [functions.number(t, each) for each in operands])
    result = expressions.ufunc(t, ufunc, operands)
    return expressions.update(t, expect(Array, outs[0], "out"), result) if outs else result
