"""Records and compiles a *fragment*: a run of statements in one frame, such as one iteration of a loop.

Its inputs are the frame's variables and its globals. It returns the place at which the frame goes on, and the new
values of the variables.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onepass.arrays.headers import Array, address_of, layout_of
from onepass.fusion import inert
from onepass.fusion.base import MISS
from onepass.fusion.inert import Call
from onepass.fusion.replay import emit, escapes, ir
from onepass.fusion.replay.compiler import Replay, buffers_of
from onepass.fusion.replay.ir import Constant, Test, Variable
from onepass.fusion.replay.names import aborts
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.replay.recording import Recording

_LARGEST_FIXED_MASK = 1 << 20


@dataclass(eq=False)
class FragmentRecorder(Recorder):
    fixes_masks: bool = False
    """Whether a mask from outside is taken to stay the same, so that a replay need not count it."""
    _has_passed_a_mask: bool = False

    def begin(self, space: dict[str, Any], literals: tuple[Any, ...], speculates: bool) -> None:
        """Unless it `speculates`, no guard comes after any work: a branch on fresh data ends the fragment instead."""
        self._has_effects = not speculates
        self._variables = Variable("variables", True)
        self.recording.inputs += self._variables, Variable("space", True)
        self._name(space, self.recording.inputs[1])
        self.note_literal(literals)

    @aborts
    def note_variable(self, name: str, variables: Mapping[str, Any]) -> None:
        """The fragment may read a variable that it has not set. Its value may be given as a twin."""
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

    @aborts
    def fixed_indices(self, mask: Array) -> list[Array]:
        if mask.size > _LARGEST_FIXED_MASK or not self._is_unwritten_source(mask):
            return []
        self._has_passed_a_mask = not self.fixes_masks
        if not (self.fixes_masks and mask.any()):
            return []
        contents = self._apply(np.ndarray.tobytes, self._followed(mask).value)
        self._guard(Test.EQUALS, contents, self.recording.constant(mask.tobytes()))
        indices = [each.copy() for each in mask.nonzero()]
        for each in indices:
            self._name(each, Constant(each, "indices"), self._new_space())
        return indices

    def may_have_needed_a_mask(self) -> bool:
        """Whether a recording that has failed may succeed if it `fixes_masks`."""
        return self._has_passed_a_mask

    def _note_computation(self, call: Call, result: Any) -> None:
        """An item of a small table of integers is read at entry, where a guard can test it as a shift or an index."""
        is_item = call.name == "getitem" and len(call.arrays) == 1 and type(result) in inert.INTEGERS
        if not (is_item and call.arrays[0].size <= inert.LARGEST_CONSTANT and self._is_unwritten_source(*call.arrays)):
            return super()._note_computation(call, result)
        self._pin(call.arguments[1])
        table, key = self._followed(call.arrays[0]).value, self._parameter(call.arguments[1])
        self._add_to_prologue(ir.Read(item := Variable("item", True), ir.Item(table, key)))
        return self._note_result(call, result, item)

    def _is_unwritten_source(self, array: Array) -> bool:
        """Whether it still holds what a guard at entry finds in it."""
        written = [each for each in buffers_of(self.recording.arrays) if each.is_written]
        is_written = any(each.meets(address_of(array), layout_of(array)) for each in written)
        if is_written or not ((name := self.name_of(array)) and name.is_known_at_entry):
            return False
        self.note_use(array)
        return True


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
