"""The table of elementwise operations, under the names of NumPy's ufuncs. A new operation is a new row."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onepass.backends.jit.kernels import division
from onepass.backends.jit.kernels.numbers import (
    FLOATS,
    Numbers,
    as_bits,
    cast_signals,
    infinity,
    is_nan,
    magnitude,
    sign_bit,
    with_sign,
)
from onepass.codegen.values import Value, signed
from onepass.ir.problem import Number, Step

Emit = Callable[..., Value]
"""Takes the kernel's `Numbers`, the arguments' `Number` and their items; gives the result's item."""


@dataclass(frozen=True)
class Operation:
    by_kind: dict[str, Emit]
    """Keyed by the kinds of number that each way of computing serves."""
    signals: bool = False
    """Whether it can raise the hardware's floating-point flags."""
    takes_scalar: bool = False
    """Whether it is quicker if its last argument, where that is the same in all lanes, comes as one."""

    def emitter(self, number: Number) -> Emit | None:
        return next((emit for kinds, emit in self.by_kind.items() if number.kind in kinds), None)


def _routine(function: Callable[..., Value]) -> Emit:
    """An operation on the kernel's `Numbers` and numbers, whose result is rounded to the type of its arguments."""

    def emit(numbers: Numbers, number: Number, *items: Value) -> Value:
        return numbers.write(function(numbers, *(numbers.read(item, number) for item in items)), number)

    return emit


def _formula(function: Callable[..., Value]) -> Emit:
    return _routine(lambda numbers, *values: function(*values))


def _on_bits(function: Callable[..., Value]) -> Emit:
    """An operation that never reads a float as a number, so it raises nothing and keeps a NaN's payload."""
    return lambda numbers, number, *items: function(*items)


def _logical(function: Callable[..., Value]) -> Operation:
    def emit(numbers: Numbers, number: Number, *items: Value) -> Value:
        return function(*(numbers.cast(item, number, Number("b", 1)) for item in items))

    return Operation({"biufB": emit})


def _compare(test: Callable[[Value, Value], Value]) -> Emit:
    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        if number.kind not in FLOATS or not numbers.status.watched:
            return test(numbers.read(left, number), numbers.read(right, number))
        # The hardware's comparisons signal on NaN, and NumPy's do not: keep NaN away from them.
        nans = [is_nan(item, number) for item in (left, right)]
        first, second = (
            numbers.read(nan.select(0, item), number) for nan, item in zip(nans, (left, right), strict=True)
        )
        outcome, unordered = test(first, second), nans[0] | nans[1]
        return outcome | unordered if test is operator.ne else outcome & ~unordered

    return emit


def _extreme(test: Callable[[Value, Value], Value]) -> Emit:
    """The left item if it passes `test` against the right one or is NaN, else the right one."""

    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        return (_compare(test)(numbers, number, left, right) | is_nan(left, number)).select(left, right)

    return emit


def _compare_mixed(test: Callable[[Any, Any], Any]) -> Operation:
    """Compares an int64 with a uint64, exactly. The left one's kind is the step's."""

    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        signed_one, outcome = (left, test(-1, 0)) if number.kind == "i" else (right, test(0, -1))
        return (signed_one.to(signed(64)) < 0).select(int(outcome), test(left, right))

    return Operation({"iu": emit})


def _clip(numbers: Numbers, number: Number, item: Value, low: Value, high: Value) -> Value:
    raise_to, lower_to = (OPERATIONS[name].emitter(number) for name in ("maximum", "minimum"))
    assert raise_to and lower_to
    return lower_to(numbers, number, raise_to(numbers, number, item, low), high)


def _shift_left(value: Value, count: Value) -> Value:
    return value << (count & value.type.bits - 1) & _within_width(count)


def _shift_right(value: Value, count: Value) -> Value:
    """A count that is negative or past the width leaves only the sign."""
    shifted = value >> count.bits.minimum(value.type.bits - 1)
    return shifted if value.type.kind == "signed" else shifted & _within_width(count)


def _within_width(count: Value) -> Value:
    return (count.bits < count.type.bits).select(count.like(-1), 0)


def _rounding(direction: str) -> Operation:
    return Operation({"biu": _SAME, "fB": _routine(lambda numbers, x: numbers.round(x, direction))}, signals=True)


def _classify(test: Callable[[Value, int], Value], of_integers: bool) -> Operation:
    """A test of a float's size against infinity's."""
    return Operation(
        {
            "biu": _on_bits(lambda item: (item != 0).like(of_integers)),
            "fB": lambda numbers, number, item: test(magnitude(item), infinity(number)),
        }
    )


_OR, _AND, _SAME = _formula(operator.or_), _formula(operator.and_), _formula(lambda x: x)
_SIZE = _on_bits(lambda item: magnitude(item).bits)
_COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
MIXED = "_mixed"
"""Ends the name of a comparison's row for an int64 beside a uint64."""

OPERATIONS: dict[str, Operation] = {
    "add": Operation({"b": _OR, "iufB": _formula(operator.add)}, signals=True),
    "subtract": Operation({"iufB": _formula(operator.sub)}, signals=True),
    "multiply": Operation({"b": _AND, "iufB": _formula(operator.mul)}, signals=True),
    "divide": Operation({"fB": _formula(operator.truediv)}, signals=True),
    "floor_divide": Operation(
        {"iu": _routine(division.integer_quotient), "f": _routine(division.float_quotient)}, signals=True
    ),
    "remainder": Operation(
        {"iu": _routine(division.integer_remainder), "f": _routine(division.float_remainder)}, signals=True
    ),
    "square": Operation({"iufB": _formula(lambda x: x * x)}, signals=True),
    "sqrt": Operation({"fB": _formula(lambda x: x.intrinsic("sqrt"))}, signals=True),
    "positive": Operation({"b": _SAME, "iufB": _on_bits(lambda item: item)}),
    "negative": Operation({"iu": _formula(lambda x: 0 - x), "fB": _on_bits(lambda item: with_sign(item, ~item))}),
    "absolute": Operation({"bu": _SAME, "i": _formula(lambda x: x.maximum(0 - x)), "fB": _SIZE}),
    "copysign": Operation({"f": _on_bits(with_sign)}),
    "maximum": Operation({"b": _OR, "iu": _formula(Value.maximum), "fB": _extreme(operator.ge)}),
    "minimum": Operation({"b": _AND, "iu": _formula(Value.minimum), "fB": _extreme(operator.le)}),
    "clip": Operation({"biuf": _clip}),
    **{direction: _rounding(direction) for direction in ("floor", "ceil", "trunc", "rint")},
    "isnan": _classify(operator.gt, of_integers=False),
    "isinf": _classify(operator.eq, of_integers=False),
    "isfinite": _classify(operator.lt, of_integers=True),
    "signbit": Operation({"fB": _on_bits(lambda item: sign_bit(item) != 0)}),
    **{name: Operation({"biufB": _compare(test)}) for name, test in _COMPARISONS.items()},
    **{name + MIXED: _compare_mixed(test) for name, test in _COMPARISONS.items()},
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": Operation({"biu": _AND}),
    "bitwise_or": Operation({"biu": _OR}),
    "bitwise_xor": Operation({"biu": _formula(operator.xor)}),
    "invert": Operation({"biu": _formula(operator.invert)}),
    "left_shift": Operation({"iu": _formula(_shift_left)}, takes_scalar=True),
    "right_shift": Operation({"iu": _formula(_shift_right)}, takes_scalar=True),
    "byteswap": Operation({"u": lambda numbers, number, item: as_bits(item).intrinsic("bswap")}),
}


def signals(step: Step) -> bool:
    """Whether the floating-point flags have to be read after a step."""
    if step.operand is None:
        return False
    if step.operation == "cast":
        return cast_signals(step.operand, step.result)
    return step.operand.kind in FLOATS and step.operation in OPERATIONS and OPERATIONS[step.operation].signals
