"""How a fold combines values. Its running state is a few vectors, lane by lane, which need not look like the items."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onepass.backends.jit.kernels.numbers import Numbers
from onepass.codegen.values import Value, signed
from onepass.ir.problem import Number

State = Sequence[Value]

_OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}


@dataclass(frozen=True)
class Monoid:
    """The plain kind, whose state is one number."""

    numbers: Numbers
    opcode: str
    number: Number

    def enter(self, items: Sequence[Value]) -> State:
        return [self.numbers.read(items[0], self.number)]

    def combine(self, first: State, second: State) -> State:
        # Writing and reading again rounds a float16, and changes nothing else.
        return self.enter(self.leave([_OPERATORS[self.opcode](first[0], second[0])]))

    def absorb(self, state: State, items: Sequence[Value]) -> State:
        """Combine a state with items that come after all of its own."""
        return self.combine(state, self.enter(items))

    def leave(self, state: State) -> Sequence[Value]:
        return [self.numbers.write(state[0], self.number)]


class _FloatExtreme(Monoid):
    """NaNs are kept in a mask of their own, since the hardware's comparisons would raise a flag for them."""

    @property
    def _is_maximum(self) -> bool:
        return self.opcode in ("maximum", "fmax")

    def enter(self, items: Sequence[Value]) -> State:
        value = self.numbers.read(items[0], self.number)
        is_nan = value != value
        mask = is_nan.to(signed(1)).to(signed(value.type.bits))
        return [is_nan.select(float("-inf" if self._is_maximum else "inf"), value), mask]

    def combine(self, first: State, second: State) -> State:
        wins = first[0] > second[0] if self._is_maximum else first[0] < second[0]
        skips_nan = self.opcode in ("fmax", "fmin")
        return [wins.select(first[0], second[0]), first[1] & second[1] if skips_nan else first[1] | second[1]]

    def leave(self, state: State) -> Sequence[Value]:
        return [self.numbers.write((state[1] < 0).select(float("nan"), state[0]), self.number)]


class _Argmin(Monoid):
    """The least key, and the first position at which it is found."""

    def enter(self, items: Sequence[Value]) -> State:
        return [self.numbers.read(items[0], self.number), items[1].to(signed(items[1].type.bits))]

    def combine(self, first: State, second: State) -> State:
        wins = (second[0] < first[0]) | ((second[0] == first[0]) & (second[1] < first[1]))
        return [wins.select(new, old) for old, new in zip(first, second, strict=True)]

    def absorb(self, state: State, items: Sequence[Value]) -> State:
        key, position = self.enter(items)
        return [key.minimum(state[0]), (key < state[0]).select(position, state[1])]

    def leave(self, state: State) -> Sequence[Value]:
        return [value.bits for value in state]


def monoid(numbers: Numbers, opcode: str, number: Number) -> Monoid:
    is_extreme = number.kind == "f" and opcode in ("maximum", "minimum", "fmax", "fmin")
    return (_Argmin if opcode == "argmin" else _FloatExtreme if is_extreme else Monoid)(numbers, opcode, number)
