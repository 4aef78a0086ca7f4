"""The operands of a scatter or a compress, which its kernel may compute rather than load."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onepass.ir.builder import Expression, Term, opaque
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import DType, View


class Source(NamedTuple):
    layout: View
    """Where the array is, or how NumPy would have laid it out."""
    formula: Callable[[Expression], Term] | None = None
    """Computes it, in an expression whose shape it broadcasts to. None if it is in memory."""

    def read(self, expression: Expression) -> Term:
        return self.formula(expression) if self.formula else expression.load(self.layout)

    def in_memory(self, phases: Phases, temporary: Temporary) -> View:
        return self.copied(self.layout.dtype, phases, temporary) if self.formula else self.layout

    def copied(self, dtype: DType, phases: Phases, temporary: Temporary) -> View:
        """Adds a phase that stores it in C order."""
        copy = temporary(dtype, self.layout.shape)
        expression = Expression(copy.shape, dtype)
        expression.store(copy, self.read(expression))
        phases.append((expression.region(),))
        return copy

    def moved_to(self, destination: View) -> tuple[Source, View]:
        """This source and `destination`, retyped as raw words if the source is only copied there."""
        if self.formula or self.layout.dtype != destination.dtype:
            return self, destination
        return Source(opaque(self.layout)), opaque(destination)
