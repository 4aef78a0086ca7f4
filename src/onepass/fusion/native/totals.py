"""A variable that a loop on vectors only adds to. The terms are computed as a vector, and added in their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onepass.codegen.values import BIT, I64, Value
from onepass.fusion.native import conversions, floats, functions, scalars
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import INT, Item, Scalar
from onepass.fusion.native.translator import Translator

_LARGEST_TERM, _LARGEST_TOTAL = 1 << 56, 1 << 62
"""Integers within these cannot overflow in one vector."""


class Sum(NamedTuple):
    """What the body has in place of such a variable's value. No step but an addition can use it."""

    name: str
    term: Scalar | None = None


class Total:
    def __init__(self, t: Translator, name: str) -> None:
        if type(first := t.variables.get(name)) is not Scalar or not (first.dtype.kind == "f" or first.dtype == INT):
            raise Unsupported("")
        self._t, self._name, self._first = t, name, first
        self._value, self._is_python = t.code.stack(8), t.code.stack(8)
        self._value.store(self._first.value)
        self._is_python.store(self._first.is_python)
        self._keeps_its_type = True

    def with_term(self, total: Sum, item: Item, is_subtracted: bool) -> Sum:
        """The term must leave the total's dtype as it is."""
        term, dtype = functions.number(self._t, item), self._first.dtype
        is_weak = term.dtype.kind == "b" or (known(term.is_python) and term.dtype.kind in ("i", dtype.kind))
        if total.term is not None or not (is_weak or term.dtype.type is dtype.type):
            raise Unsupported("")
        value = conversions.converted(self._t, term, dtype).value
        if dtype.kind == "i":
            self._t.require((value + _LARGEST_TERM).bits < 2 * _LARGEST_TERM)
        if is_subtracted:
            value = scalars.negated(value) if dtype.kind == "f" else 0 - value
        return total._replace(term=Scalar(dtype, value, term.is_python))

    def added(self, ways: Sequence[tuple[Value | None, Item]], lanes: int) -> tuple[Value, Value]:
        """The next value, and whether it is Python's, from the mask and the variable of each way through the body."""
        t, of = self._t, self._first.value.type
        value, is_python, terms = (
            self._value.load(of),
            self._is_python.load(BIT),
            t.code.constant(of.times(lanes), -0.0),
        )
        for mask, item in ways:
            if type(item) is not Sum or item.name != self._name:
                raise Unsupported("")
            if item.term is not None:
                terms = item.term.value.splat(lanes) if mask is None else mask.select(item.term.value, terms)
                is_python &= item.term.is_python if mask is None else ~mask.any() | item.term.is_python
                self._keeps_its_type &= bool(known(item.term.is_python))
        if of.kind != "float":
            t.require((value + _LARGEST_TOTAL).bits < 2 * _LARGEST_TOTAL - 1)
            return value + t.code.call(f"llvm.vector.reduce.add.{terms.type.suffix}", I64, terms), is_python
        for lane in range(lanes):
            value += terms.lane(lane)
        t.require(floats.is_finite(value))
        return value, is_python

    def commit(self, value: Value, is_python: Value) -> None:
        self._value.store(value)
        self._is_python.store(is_python)

    def result(self) -> Item:
        first = self._first
        is_same = self._keeps_its_type or known(first.is_python) is False
        return Scalar(
            first.dtype, self._value.load(first.value.type), first.is_python if is_same else self._is_python.load(BIT)
        )
