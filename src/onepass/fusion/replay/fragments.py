"""Records and compiles a *fragment*: a run of statements in one frame, such as one iteration of a loop.

Its inputs are the frame's variables and its globals. It returns the place at which the frame goes on, and the new
values of the variables.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onepass.arrays.headers import ARRAY_TYPES, address_of, layout_of
from onepass.fusion import inert
from onepass.fusion.base import MISS
from onepass.fusion.inert import Call
from onepass.fusion.replay import emit, escapes, ir
from onepass.fusion.replay.compiler import Replay, buffers_of
from onepass.fusion.replay.ir import Constant, Test, Variable
from onepass.fusion.replay.names import aborts
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.replay.recording import Recording


@dataclass(eq=False)
class FragmentRecorder(Recorder):
    _has_effects: bool = True
    """So that no guard comes after any work. A branch on fresh data ends the fragment instead."""

    def begin(self, space: dict[str, Any], literals: tuple[Any, ...]) -> None:
        self._variables = Variable("variables", True)
        self.recording.inputs += self._variables, Variable("space", True)
        self._name(space, self.recording.inputs[1])
        self.note_literal(literals)

    @aborts
    def note_variable(self, name: str, variables: Mapping[str, Any]) -> None:
        """The fragment may read a variable that it has not set."""
        if name in variables:
            self._source(self._place(self._variables, name, False), variables[name], (), name)
        else:
            self._guard(Test.IS_NOT_IN, self.recording.constant(name), self._variables)

    @aborts
    def note_old_value(self, name: str, test: Callable[[Any], bool]) -> None:
        """The fragment may set a variable, whose value at entry has to pass the test."""
        self._guard(
            Test.IS_TRUE, self._apply(test, self._apply(dict.get, self._variables, self.recording.constant(name)))
        )

    @aborts
    def output(self, value: object) -> ir.Expression:
        return escapes.kept(self, value)

    @aborts
    def end(self, place: int, outputs: Sequence[ir.Expression]) -> None:
        self._add_to_body(ir.Return(ir.Display(tuple, (Constant(place, "place"), *outputs))))

    def _note_computation(self, call: Call, result: Any) -> None:
        """An item of a small table of integers is read at entry, where a guard can test it as a shift or an index."""
        if not (type(result) in inert.INTEGERS and call.name == "getitem" and self._is_unwritten_table(call.arrays)):
            return super()._note_computation(call, result)
        self._pin(call.arguments[1])
        table, key = self._followed(call.arrays[0]).value, self._parameter(call.arguments[1])
        self._add_to_prologue(ir.Read(item := Variable("item", True), ir.Item(table, key)))
        return self._note_result(call, result, item)

    def _is_unwritten_table(self, arrays: Sequence[Any]) -> bool:
        if len(arrays) != 1 or type(table := arrays[0]) not in ARRAY_TYPES or table.size > inert.LARGEST_CONSTANT:
            return False
        written = [each for each in buffers_of(self.recording.arrays) if each.is_written]
        is_written = any(each.meets(address_of(table), layout_of(table)) for each in written)
        return self._followed(table).is_known_at_entry and not is_written


class Fragment(Replay):
    def __init__(self, recording: Recording, origins: Mapping[int, object]) -> None:
        """`origins` has the statement from which the checks come, by the number of checks before its first."""
        super().__init__(recording)
        self._origins = origins
        statements = [each for each in recording.body if type(each) is ir.Statement]
        self.statements, self.work = len(statements), sum(each.operation.work for each in statements)

    def culprit(self, variables: dict[str, Any], space: dict[str, Any]) -> object:
        """`MISS` if the guards hold. Else the origin of the first that fails; None for one on modes or headers."""
        return reached[0] if self._diagnosis(variables, space, reached := [None]) is MISS else MISS

    @functools.cached_property
    def _diagnosis(self) -> Callable[..., Any]:
        reached = Variable("reached", True)
        origins = {**self._origins, len(self._recording.prologue): None}
        checks: list[Any] = []
        for count, check in enumerate(self._prologue, -1):  # The check of the error modes comes first.
            if count in origins:
                checks.append(ir.Store(ir.Item(reached, Constant(0)), Constant(origins[count])))
            checks.append(check)
        return emit.Emitter([*self._recording.inputs, reached], checks, Constant(MISS, "MISS")).function(())
