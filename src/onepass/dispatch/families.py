"""Serves calls that differ only in the lengths of their operands' first axes, as batches do, from one plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onepass.dispatch.signature import describe, sign
from onepass.ir.operators import Operator
from onepass.ir.problem import REFUSALS, Problem, Refusal, View
from onepass.support import interrupts, locks

if TYPE_CHECKING:
    from onepass.backends.jit.stretching import Stretchable

MOST_PIECES = 16
"""For a join of more arrays, building its key in Python and a trial plan for each cost more than the kernel saves."""
_MOST_FAMILIES = 64
_FEWEST_PLANNED = 32
_FEWEST_CONFIRMATIONS = 2
"""Calls with new lengths that show nothing new of which lengths change, and which of them change together."""


class Family:
    """Operands whose lengths have always been equal are taken to be tied, and one that never changed to be fixed."""

    def __init__(self, lengths: list[int], referents: object) -> None:
        self._first, self._referents = lengths, referents
        self._leaders: list[int | None] = [None] * len(lengths)
        """For each operand, the first of those that it is tied to; or None if it is fixed."""
        self._free: list[int] = []
        self._confirmations = 0
        self._plans: dict[int, Stretchable | None] = {}

    def run(self, operator: Operator, arguments: Sequence[Any], lengths: list[int], operands: list[Any]) -> Any:
        with locks.building:
            pairs = zip(self._leaders, self._first, strict=True)
            if lengths != [first if leader is None else lengths[leader] for leader, first in pairs]:
                self._learn(lengths)
            self._confirmations += lengths != self._first
            # Each length takes a trial plan, which itself grows with their number: wait until the calls have cost that.
            if not self._free or self._confirmations <= _FEWEST_CONFIRMATIONS + len(self._free) ** 2 // 8:
                return None
            free = [lengths[leader] for leader in self._free]
            if (longest := 1 << (max(_FEWEST_PLANNED, *free) - 1).bit_length()) not in self._plans:
                with interrupts.in_imports():
                    self._plans[longest] = self._plan(operator, arguments, longest)
            plan = self._plans[longest]
        return plan and plan.run(free, operands)

    def _learn(self, lengths: list[int]) -> None:
        leaders: dict[Hashable, int] = {}
        for operand, (leader, first, length) in enumerate(zip(self._leaders, self._first, lengths, strict=True)):
            if leader is not None or length != first:
                self._leaders[operand] = leaders.setdefault((leader, first, length), operand)
        self._free, self._confirmations, self._plans = list(leaders.values()), 0, {}

    def _plan(self, operator: Operator, arguments: Sequence[Any], longest: int) -> Stretchable | None:
        from onepass.backends.jit.stretching import Stretchable

        def plan(free: Sequence[int]) -> Problem:
            by_leader = dict(zip(self._free, free, strict=True))

            def stretched(thing: Any, _: object) -> Any:
                if type(thing) is not View or (leader := self._leaders[thing.buffer]) is None:
                    return thing
                return thing._replace(shape=(by_leader[leader], *thing.shape[1:]))

            return operator.plan(*operator.map(stretched, described))

        try:
            described = describe(operator, arguments)
            return Stretchable(plan, len(self._free), longest)
        except (*REFUSALS, MemoryError):
            return None


families: dict[Hashable, Family] = {}


def run(operator: Operator, arguments: Sequence[Any]) -> Any:
    """The result; or None if the call's family has no plan, or an index or a scalar is out of range."""
    try:
        key, operands, referents = sign(operator, arguments, any_length=True)
    except Refusal:
        return None
    lengths = [len(each) if type(each) is np.ndarray and each.ndim else 0 for each in operands]
    if (family := families.get(key)) is None:
        if len(families) >= _MOST_FAMILIES:
            families.clear()
        family = families[key] = Family(lengths, referents)
    return family.run(operator, arguments, lengths, operands)
