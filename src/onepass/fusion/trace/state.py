"""The state of one traced call: what has to be computed before each thing that its Python does."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from onepass.arrays import errors
from onepass.arrays.headers import ARRAY_TYPES, Array, owner_of
from onepass.arrays.sites import Site, caller
from onepass.fusion.base import FusedBase
from onepass.fusion.inert import Call, Kind, can_be_constant, is_value
from onepass.fusion.pending.buffers import HELD_ONCE
from onepass.fusion.replay.recorder import NO_RECORDER, Recorder
from onepass.fusion.trace import flags
from onepass.fusion.trace.finalisers import dies_quietly
from onepass.fusion.trace.flags import Flags, Reader
from onepass.fusion.trace.journal import Journal
from onepass.fusion.trace.shadows import Shadows
from onepass.fusion.trace.statements import PendingWork
from onepass.fusion.trace.tallies import Tally
from onepass.ir.problem import Refusal
from onepass.policy.limits import Limits

if TYPE_CHECKING:
    from types import CodeType

    from onepass.fusion.tensors import Tensors

current: ContextVar[Trace | None] = ContextVar("onepass.trace", default=None)
"""None once the trace has been given up, and a `Pause` during a trial.

The hooks then leave everything to the original instructions.
"""

_MOST_PENDING_IN_A_LOOP = 48
"""With so many statements pending, a loop's batch ends between two of its iterations, so that its batches repeat."""
_MOST_CONSTANTS = 1024
_HOLDS_NO_FINALISER: dict[Reader, Callable[[Any, Any], bool]] = {
    flags.attribute: lambda owner, name: dies_quietly(flags.attribute(owner, name)),
    flags.item: lambda container, key: dies_quietly(flags.item(container, key)),
}
"""The guards on a place that a replay overwrites."""
_WAITS = "another thread changes what it reads"
_MAY_BE_FINALISED = "it may have a finaliser"


class Trace(PendingWork):
    def __init__(
        self,
        fused: FusedBase,
        hooks: Any,
        limits: Limits,
        journal: Journal,
        recorder: Recorder,
        tensors: Tensors | None,
    ) -> None:
        super().__init__(limits, journal, recorder, tensors)
        self.owner, self.exact = fused._owner, fused._exact
        self.hooks = hooks
        """The module whose functions a rewritten copy calls."""
        self.tallies: dict[Hashable, Tally] = {}
        """For each loop, and each function that has been entered."""
        self.home = journal.timings.home = str(getattr(fused.__wrapped__, "__module__", "")).partition(".")[0]
        """The package of the fused function."""
        self.iterators: dict[int, object] = {}
        """By `id`, the iterators whose steps run no foreign code. Each is listed from its making until its use."""
        self.call_in_progress: Call | None = None
        """The call that the original instruction is making, whose result `observe` will record."""
        self.counter: Any = None
        """The iterator of the loop whose head was reached last, if that goes through a range."""
        self.shadows = Shadows(recorder) if recorder.is_active else None
        self._flags = Flags()
        self.has_escapes = False
        """Whether code outside the traced frames may hold something that the call has made."""

    # Loops, handlers and foreign code

    def on_back_edge(self, may_end_batch: bool) -> None:
        """At the end of each iteration. A flush in a loop of NumPy's own would store its half-made results."""
        self.journal.steps += 1
        if may_end_batch and (len(self._pending) >= _MOST_PENDING_IN_A_LOOP or self._has_unreplayed_work):
            self.end_batch()

    def objection(self, tally: Tally, remaining: int | None) -> str:
        """Count an iteration. Returns why its loop should be traced no longer, if so.

        Only the trace can tell torch's spelling from NumPy's, so a call on tensors is traced to its end.
        """
        tally.note_iteration(counts := self.journal.counts(), remaining)
        if self.tensors:
            return ""
        return self.limits.objection(tally.counts, tally.further, counts, self.recorder.is_active)

    def before_handlers(self, code: CodeType, site: Site, protect_operations: bool) -> None:
        """A `try` must not catch the error of a statement that came before it."""
        if self._can_fail:
            self.flush()
        if protect_operations:
            self.handlers.add(id(code))
            self.prevent_replay(site, f"{code.co_qualname} has a try statement")

    def before_store(self, value: object) -> None:
        """Before a value is put where code outside the traced frames may find it.

        Even a bool has to wait for pending reads: it may be the flag that hands a buffer back to another thread.
        """
        self.has_escapes = self.has_escapes or not is_value(value)
        self.flush()

    def note_place(self, read: Reader, owner: object, key: object, value: object) -> None:
        """Before `value` is read from an object or a container outside the traced frames, or stored there."""
        if self.recorder.name_of(owner) and self._flags.note(read, owner, key, value):
            self.prevent_replay(None, _WAITS)

    def before_overwriting(self, site: Site, read: Reader, owner: object, key: object, value: object) -> None:
        """Before `value` replaces an attribute or an item outside the traced frames."""
        self.before_store(value)
        self.before_dropping(site, old := read(owner, key))
        if not self._flags.has(read, owner, key):  # A flag's type is guarded already.
            if not self.recorder.note_check_of_read(dies_quietly, (id(owner), read is flags.attribute, key), old):
                self.recorder.note_check(_HOLDS_NO_FINALISER[read], owner, key)
        del old
        self.note_place(read, owner, key, value)

    def finish(self, result: object) -> None:
        """The function has returned."""
        self.observe(result)
        self.check_flags()
        self.recorder.finish(result)
        self.is_finishing = True
        self.flush()
        self.survey.finish()

    def check_flags(self) -> None:
        """At the end of a recording."""
        if self._flags.has_any_changed():
            self.prevent_replay(None, _WAITS)

    def release(self) -> None:
        """Let go of the program's objects, whose finalisers may then run."""
        self._flags.clear()
        self.keeper.release()

    def before_dropping(self, site: Site, thing: object) -> None:
        """Before an object or a container outside the traced frames loses its reference to `thing`."""
        if not dies_quietly(thing):
            self.foreign(site, f"dropping a {type(thing).__name__}", _MAY_BE_FINALISED)
            self.keeper.note_parts(thing)

    def settle(self) -> None:
        """Run the finalisers that the plain function would have run by now."""
        for key in [*self.iterators]:  # One that is dropped without being used may hold anything.
            if sys.getrefcount(self.iterators[key]) == HELD_ONCE + (key in self.keeper.held):
                del self.iterators[key]
        if self.keeper.has_finaliser_due(self.buffers.references_to):
            self.foreign(None, "dropping an object", _MAY_BE_FINALISED if self._pending else "")

    def before_reading(self, log: object) -> None:
        """Before a list is read. It may be the one in which the caller records warnings."""
        if log is self.outer_destination:
            self._modes = self._modes and errors.unmerged(self._modes)
            self.outer_destination = None
            self.foreign(None, "reading the recorded warnings", "pending statements may add to them")

    def foreign(self, site: Site | None, what: str, reason: str = "it could read or write any array") -> None:
        """Before code runs that may do anything."""
        self.journal.steps += 1
        self.flush()
        self.forget_modes()
        self.conditions.clear()
        self.has_escapes, self.call_in_progress, self.shadows = True, None, None
        if self.constants:
            self.constants.clear()
        if self.tensors:
            self.tensors.before_foreign_code()
        self.journal.before_foreign_code()
        self.journal.note_break(site, what, reason)
        if self.recorder.is_active or self.draft:
            self.prevent_replay(site, f"{what} is foreign code")
        self.release()

    def prevent_replay(self, site: Site | None, reason: str) -> None:
        if self.recorder.is_active:
            self.recorder.abort(reason, site)
        elif self.draft:
            self.draft.give_up()

    # Fragments

    def admits_fragments(self) -> bool:
        if self.recorder.is_active or self.tensors or self.journal.undoes or not self.limits.defers:
            return False
        return not (self.modes.calls_back or self._watches_warnings)

    def before_fragment(self) -> None:
        """A fragment starts with nothing pending, and may write to any array."""
        self.flush()
        self.survey.note_busy()
        self.has_escapes = True
        self.conditions.clear()
        self.constants.clear()

    def begin_draft(self, draft: object, recorder: Recorder) -> None:
        self.draft, self.recorder = draft, recorder
        self.shadows = Shadows(recorder) if recorder.is_active else None
        if recorder.is_active:  # It must not take for its own what was made before it began.
            self.constants, self.call_in_progress = recorder.constants, None
            self.iterators.clear()
            if self.keeper.is_stale:
                self.keeper.hold_all()
            self._flags.clear()

    def end_draft(self) -> None:
        self.draft, self.recorder, self.shadows = None, NO_RECORDER, None
        self._flags.clear()

    # Calls that are left to NumPy, or to Python

    def expect(self, call: Call, reason: str = "no kernel has it") -> None:
        """Before an inert call: bring up to date what it reads, and have `observe` see its result."""
        arrays, journal = call.arrays, self.journal
        if call.kind is not Kind.HEADERS and self.modes.calls_back:
            for array in call.writes:
                journal.before_write(array)
            return self.foreign(call.site, call.name, "np.errstate asks for a call at each error")
        if arrays and call.kind is not Kind.HEADERS:
            journal.steps += 1
            moved = arrays[call.function in (operator.getitem, operator.setitem) :]  # Not the array that is indexed.
            journal.items += not moved
            if not all(map(self.is_constant, arrays)):
                if self.buffers.holds_orphans():
                    self.end_batch()
                elif call.writes or any(map(self.buffers.is_stale, arrays)):
                    self.flush()
                journal.work_in_numpy += max([array.size for array in moved], default=1)
                journal.note_break(call.site, call.name, reason)
            for array in call.writes:
                self._announce_write(array)
            if call.writes:
                self.recorder.before_writing_call(call, all(map(self.is_constant, arrays)))
        self.call_in_progress = call
        return None

    def before_draw(self, call: Call) -> None:
        """An error of an earlier statement has to find the generator as it was."""
        if self._can_fail:
            self.flush()
        self.journal.steps += not call.arrays
        self.expect(call, "it is random")

    def observe(self, result: Any) -> None:
        call, self.call_in_progress = self.call_in_progress, None
        if call is None:
            return
        self.journal.opaque_calls += type(result) is str  # Native code makes no strings.
        if call.function is operator.getitem and call.kind is not Kind.HEADERS and type(result) in ARRAY_TYPES:
            self.journal.work_in_numpy += result.size
        is_constant = call.kind is not Kind.DRAWS and all(map(self.is_constant, call.arrays))
        if self.recorder.is_active:
            is_constant = self.recorder.note_call(call, result, is_constant)
        if is_constant:
            if can_be_constant(result):
                if len(self.constants) >= _MOST_CONSTANTS:
                    self.foreign(call.site, "a loop", "it makes very many small arrays")
                self.constants.setdefault(id(owner_of(result)), result)
        else:
            for array in call.writes:
                self.constants.pop(id(owner_of(array)), None)
        if self.tensors:
            self.tensors.inherit(result, call.arrays)

    def run(self, call: Call, reason: str = "no kernel has it") -> Any:
        """Make an inert call here, in place of the original instruction."""
        self.expect(call, reason)
        result = caller(call.site)(call.function, *call.arguments, **call.keywords)
        self.observe(result)
        return result

    def view(self, site: Site, function: Callable[..., Any], array: Array, *arguments: Any, **keywords: Any) -> Any:
        """Make a view, which needs nothing to be computed. An error is left for the original instruction to raise."""
        try:
            result = function(array, *arguments, **keywords)
        except (IndexError, TypeError, ValueError) as error:
            raise Refusal(str(error)) from None
        if function is operator.getitem and not self.tensors:
            if self.recorder.note_subscript(array, arguments[0], result):
                return result
        if self.recorder.is_active or self.tensors:
            self.call_in_progress = Call(site, function, (array, *arguments), keywords, [array], Kind.HEADERS)
            self.observe(result)
        return result

    def note_lengths(self, *arrays: Array) -> None:
        """What happens next may depend on how long these are."""
        self.recorder.note_lengths(arrays)

    def pin(self, thing: object) -> None:
        """What happens next depends on this value, so a replay has to find the same one."""
        self.recorder.pin(thing)
