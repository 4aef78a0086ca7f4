"""An operator's call as a graph, which nearly always has one statement."""

from __future__ import annotations

from onepass.graph.op import Graph, Op, Operand, Statement
from onepass.graph.scheduler import schedule
from onepass.ir.problem import Form, Problem, View
from onepass.staging.stages import assemble


class Plan:
    """Buffers are numbered through the operands, then the result unless there is an `out`, then the temporaries."""

    def __init__(self, *operands: Operand | None, out: View | None) -> None:
        given = sorted([each for each in (*operands, out) if each is not None], key=lambda each: each.buffer)
        self._operands, self._out = given, out
        self._kept = len(given) + (out is None)
        self._statements: list[Statement] = []
        self._temporaries: list[View] = []

    def temporary(self, op: Op) -> View:
        """Add a statement whose result only later ones read."""
        self._temporaries.append(result := op.result._replace(buffer=self._kept + len(self._temporaries)))
        self._add(op, result)
        return result

    def finish(self, name: str, op: Op, form: Form = "array") -> Problem:
        """Floating-point errors are reported under `name`, unless it is empty."""
        self._add(op, output := self._out or op.result._replace(buffer=len(self._operands)))
        phases, temporaries = schedule(Graph(self._statements, self._kept, tuple(self._temporaries)))
        results, form = ((), "array") if self._out else ((output,), form)
        return assemble(name, self._operands, results, temporaries, phases, (output.buffer,), form)  # type: ignore[arg-type]

    def _add(self, op: Op, output: View) -> None:
        for view in op.inputs:  # A Python number gets its dtype from the op that reads it.
            if view.buffer < len(self._operands) and type(self._operands[view.buffer]) is not View:
                self._operands[view.buffer] = view
        self._statements.append(Statement.of(op, output))
