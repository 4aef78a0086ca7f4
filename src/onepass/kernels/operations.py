"""The table of elementwise operations, under the names of NumPy's ufuncs. A new operation is a new row."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

from onepass.codegen.values import Value
from onepass.kernels.numbers import FLOATS, Numbers, as_bits, cast_signals, is_nan
from onepass.problem import Number, Step

Emit = Callable[..., Value]
"""Takes the kernel's `Numbers`, the arguments' `Number` and their items; gives the result's item."""


@dataclass(frozen=True)
class Operation:
    by_kind: dict[str, Emit]
    """Keyed by the kinds of number that each way of computing serves."""
    signals: bool = False
    """Whether it can raise the hardware's floating-point flags."""

    def emitter(self, number: Number) -> Emit | None:
        return next((emit for kinds, emit in self.by_kind.items() if number.kind in kinds), None)


def _formula(function: Callable[..., Value]) -> Emit:
    """An operation on numbers, whose result is rounded to the type of its arguments."""

    def emit(numbers: Numbers, number: Number, *items: Value) -> Value:
        return numbers.write(function(*(numbers.read(item, number) for item in items)), number)

    return emit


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


_OR, _AND = _formula(operator.or_), _formula(operator.and_)

OPERATIONS = {
    "add": Operation({"b": _OR, "iufB": _formula(operator.add)}, signals=True),
    "subtract": Operation({"iufB": _formula(operator.sub)}, signals=True),
    "multiply": Operation({"b": _AND, "iufB": _formula(operator.mul)}, signals=True),
    "divide": Operation({"fB": _formula(operator.truediv)}, signals=True),
    "maximum": Operation({"b": _OR, "iu": _formula(Value.maximum), "fB": _extreme(operator.ge)}),
    "minimum": Operation({"b": _AND, "iu": _formula(Value.minimum), "fB": _extreme(operator.le)}),
    "byteswap": Operation({"u": lambda numbers, number, item: as_bits(item).intrinsic("bswap")}),
}


def signals(step: Step) -> bool:
    """Whether the floating-point flags have to be read after a step."""
    if step.operand is None:
        return False
    if step.operation == "cast":
        return cast_signals(step.operand, step.result)
    return step.operand.kind in FLOATS and step.operation in OPERATIONS and OPERATIONS[step.operation].signals
