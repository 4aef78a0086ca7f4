"""The statements of a traced call that have been put off: how one is recorded, and how they are computed."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from onepass.arrays import errors
from onepass.arrays.headers import ARRAY_TYPES, Array, Layout, is_private, layout_of, overlaps_in_part, owner_of
from onepass.arrays.sites import Site
from onepass.dispatch import policy
from onepass.dispatch.signature import is_writeable
from onepass.fusion.inert import LARGEST_CONSTANT, PYTHON_NUMBERS
from onepass.fusion.pending.batch import Pending, linearise
from onepass.fusion.pending.buffers import Buffers
from onepass.fusion.pending.execution import Execution
from onepass.fusion.pending.operations import OperandForm, Operation, Rule, operation
from onepass.fusion.replay.recorder import NO_RECORDER, Recorder
from onepass.fusion.tensors import Tensors
from onepass.fusion.trace.conditions import Conditions
from onepass.fusion.trace.finalisers import Keeper
from onepass.fusion.trace.journal import Journal
from onepass.fusion.trace.survey import Survey
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.policy.limits import Limits
from onepass.runtime import loader
from onepass.runtime.state import POOLED_FROM, counters

_MOST_PENDING = 512
"""Statements in a batch."""


class Selection(Protocol):
    """A mask that has been counted, and the arrays that it has chosen items for."""

    def instead(
        self, site: Site, rule: Rule, parameters: tuple[Hashable, ...], operands: Sequence[Any], out: Array | None
    ) -> Array | None:
        """The result of an operation that is better recorded on the arrays from before the mask."""

    def note_write(self, array: Array) -> None: ...


class PendingWork:
    """The half of a trace that knows arrays and statements, but not the Python that they come from."""

    def __init__(self, limits: Limits, journal: Journal, recorder: Recorder, tensors: Tensors | None) -> None:
        self.limits, self.journal, self.recorder, self.tensors = limits, journal, recorder, tensors
        self.constants: dict[int, Array] = recorder.constants if recorder.is_active else {}
        """Small arrays that were made from constants alone, by the identity of their owners."""
        self.temporary: Callable[[], Array | None] = _nothing
        """A weak reference to the last array that was handed to a reduction with no other use."""
        self.draft: Any = None
        """The fragment that the trace is passing through, if it is to be replayed later."""
        self.beginning: object = None
        """The head of a long loop that is in its first iteration. Fragments are likely to run the others."""
        self.handlers: set[int] = set()
        """The code objects with a `try` that have been entered, by identity."""
        self.is_in_unknown_context = self.is_finishing = False
        self.survey = Survey(limits.findings.is_idle)
        self._has_unreplayed_work = False
        """Set when counting a mask forced a flush. A replay skips the count, so end its batch at the next back edge."""
        self._planned: dict[tuple[Site, ...], float] = {}
        """For the statements that have been planned, the least seconds that a further plan has taken, if any has."""
        self.conditions, self.keeper = Conditions(), Keeper()
        self.outer_destination = errors.destination()
        """Where warnings went when the call began; or None once the function has read the list that records them."""
        self._watches_warnings = False
        """Whether the function records warnings or reads them. Then each has to be NumPy's own, and come at once."""
        self.failure: BaseException | None = None
        """The last exception that came out of a flush. It belongs to an earlier statement, and is no refusal."""
        self._least_work = (costs.SMALL if limits.is_thrifty else LARGEST_CONSTANT + 1) if limits.defers else math.inf
        """An operation with less is left to NumPy, unless there is a reason to put it off."""
        self._clear()
        if recorder.is_active:
            recorder.on_abort = functools.partial(setattr, self, "recorder", NO_RECORDER)

    def _clear(self) -> None:
        self._pending: list[Pending] = []
        self.buffers = Buffers()
        self._modes: errors.Modes | None = None
        """The error modes under which the pending statements were recorded, if one can meet a floating-point error."""
        self._can_fail = False
        self.selection: Selection | None = None
        """The mask that has been counted since the last flush, with what it has chosen."""

    @functools.cached_property
    def modes(self) -> errors.Modes:
        self._watches_warnings = errors.destination() is not self.outer_destination
        return errors.unmerged(errors.current()) if self._watches_warnings else errors.current()

    @property
    def skips_small_work(self) -> bool:
        """A recording takes small operations too, since its replay does not pay for tracing them."""
        return self.limits.is_thrifty and not self.recorder.is_active

    def forget_modes(self) -> None:
        """Before code runs that may change `np.errstate` or the warning filters."""
        vars(self).pop("modes", None)

    # Recording

    def record(
        self,
        site: Site,
        rule: Rule,
        parameters: tuple[Hashable, ...],
        operands: Sequence[Any],
        out: Array | None = None,
    ) -> Array:
        """Put off an operation on arrays and scalars, or refuse. Returns its result, which is not filled yet.

        It runs for every operation of a traced call, so the usual case makes few calls.
        """
        if self.selection and (packed := self.selection.instead(site, rule, parameters, operands, out)) is not None:
            return packed
        found = self.resolve(rule, parameters, operands, out)
        for place, low, high in found.limits:
            number = operands[place]
            if (type(number) is complex or not low <= number <= high) and not _is_within(number, low, high):
                raise Refusal("a number is out of its dtype's range")
        if out is not None and not (is_writeable(out) and (out.flags.owndata or is_private(out))):
            raise Refusal("the array is read-only, or a mapped file")
        modes = None
        if found.op.signals:
            modes = self.modes
            if modes.calls_back:
                raise Refusal("np.errstate asks for a call at each error")
            if modes is not self._modes and self._modes:
                self.flush()
        if len(self._pending) >= _MOST_PENDING or self.buffers.has_new_large:
            self._make_room()
        if out is not None and out.size == 1 and self._pending and not self.buffers.is_new(out):
            self.end_batch()  # It may be a flag that hands a buffer to another thread or process.
        result = self.allocate(found.output) if out is None else self._announce_write(out)
        self._add(found, site, modes, result, operands)
        if self.buffers.has_borrowed or (self._can_fail and (self._watches_warnings or self.is_protected())):
            self.flush()
        return result

    def record_packed(
        self,
        site: Site,
        rule: Rule,
        parameters: tuple[Hashable, ...],
        operands: Sequence[Any],
        length: int,
        out: Array | None = None,
    ) -> Array:
        """As `record`, for a result whose length comes from the data. The rule takes a length as its first parameter.

        The statement is planned for the next power of two, so that one plan serves many lengths. Its kernel stops at
        the true length, and no other statement reaches beyond that.
        """
        self._make_room()
        if out is None:
            found = self.resolve(rule, (1 << (length - 1).bit_length(), *parameters), operands)
            out = self.allocate(layout_of(found.output.view().section(0, 0, length)))
            self.buffers.new[id(out)].layout = found.output
        else:
            claimed = self.buffers.new[id(out)].layout.shape[0] if self.buffers.is_new(out) else length
            found = self.resolve(rule, (claimed, *parameters), operands)
            assert found.output.dtype == out.dtype and found.output.shape[1:] == out.shape[1:]
        self._add(found, site, None, self._announce_write(out), operands)
        if self.buffers.has_borrowed:
            self.flush()
        return out

    def _make_room(self) -> None:
        if len(self._pending) >= _MOST_PENDING or self.buffers.holds_too_much():
            self.end_batch()

    def resolve(
        self, rule: Rule, parameters: tuple[Hashable, ...], operands: Sequence[Any], out: Array | None = None
    ) -> Operation:
        """The operation that `record` would put off."""
        forms: list[OperandForm] = []
        for each in operands:
            kind = type(each)
            forms.append(kind if kind in PYTHON_NUMBERS else layout_of(each))
        found = operation(rule, parameters, None if out is None else layout_of(out), *forms)
        if type(found) is not Operation:
            raise Refusal(found)
        if found.op.needs_alignment:
            if any(isinstance(each, np.ndarray) and not each.flags.aligned for each in (*operands, out)):
                raise Refusal("an array is unaligned")
        if found.op.is_inner_loop and out is not None and overlaps_in_part(out, operands):
            raise Refusal("an operand overlaps the array that is written")
        if found.work < self._least_work and (self.constants or self.limits.is_thrifty or not self.limits.defers):
            self._refuse_if_small(found, [*operands, out])
        return found

    def _refuse_if_small(self, found: Operation, things: Sequence[Any]) -> None:
        arrays = [each for each in things if type(each) in ARRAY_TYPES]
        if not self.limits.defers:
            raise Refusal("")
        if found.output.size <= LARGEST_CONSTANT and all(map(self.is_constant, arrays)):
            if not self.recorder.varies(things):
                raise Refusal("")
        if self.skips_small_work and not any(map(self.buffers.is_stale, arrays)):
            raise Refusal("it is too small to gain from a kernel")

    def _add(
        self, found: Operation, site: Site, modes: errors.Modes | None, result: Array, operands: Sequence[Any]
    ) -> None:
        if self.keeper.is_stale:
            self.keeper.hold_all()
        if self.survey.has_entered:
            self.survey.note_busy()
        journal, place = self.journal, self.buffers.place
        places = [place(result, found.output)]
        for each, layout in zip(operands, found.operands):  # noqa: B905 (the keyword would double its time)
            places.append(place(each, layout))
        if not (written := places[0][0]).is_new and not written.is_written:
            written.is_written = True
            self.buffers.written.append(written)
        if modes:
            self._modes = modes
        if found.can_fail(bool(modes and modes.raised)):
            self._can_fail = True
        if self.recorder.is_active or self.constants or self.tensors or self.selection:
            self._announce(found, site, modes, (result, *operands))
        if journal.timings.open_break:
            journal.timings.end_break()
        if found.promotes and journal.timings.is_on:
            journal.timings.note_promotion(site)
        journal.statements += 1
        journal.work += found.work
        self._pending.append((found, journal.locate(site) if journal.locate else site, places))

    def _announce(self, found: Operation, site: Site, modes: errors.Modes | None, things: Sequence[Any]) -> None:
        if self.selection:
            self.selection.note_write(things[0])
        self.recorder.note_statement(found, site, modes, things)
        for each in things if self.constants else ():
            if type(each) in ARRAY_TYPES:
                self.constants.pop(id(owner_of(each)), None)
        if self.tensors:
            self.tensors.inherit(things[0], things[1:])

    def allocate(self, layout: Layout) -> Array:
        """An array that is held weakly, so that if it dies before the next flush, it is never written."""
        runtime = layout.nbytes >= POOLED_FROM and self._runtime(layout)
        array: Array = runtime.unfilled(layout.empty) if runtime else layout.empty()
        self.buffers.add_result(array, layout)
        self.recorder.note_allocation(array, layout)
        return array

    def _runtime(self, layout: Layout) -> Any:
        try:
            return loader.runtime or (policy.is_worth_planning(layout.size, 1) and loader.load())
        except (Refusal, MemoryError):
            return None

    def _announce_write(self, array: Array) -> Array:
        if not self.buffers.is_new(array):
            self.journal.before_write(array)
            self.conditions.clear()
        elif self.conditions:
            self.conditions.forget_uses_of(owner_of(array))
        if self.tensors:
            self.tensors.before_write(array)
        return array

    @contextlib.contextmanager
    def unreplayed(self, *operands: Array) -> Iterator[None]:
        """For work that a replay leaves out. Its results get no names, so any use of one ends the recording."""
        for array in operands:
            self.recorder.note_use(array)
        before = (self.recorder, self._least_work)
        try:
            if self.recorder.is_active:
                self.recorder, self._least_work, self._has_unreplayed_work = NO_RECORDER, 0, True
            yield
        finally:
            self.recorder, self._least_work = before

    # What is pending

    def is_constant(self, array: Array) -> bool:
        return id(owner_of(array)) in self.constants

    def is_protected(self) -> bool:
        """Whether a `try` or an unknown `with` would see an error that is raised now."""
        if self.is_in_unknown_context or not self.handlers:
            return self.is_in_unknown_context
        frame: Any = sys._getframe()
        while frame and id(frame.f_code) not in self.handlers:
            frame = frame.f_back
        return frame is not None

    # Computing

    def flush_for(self, array: Array) -> None:
        """Compute a new array. Statements that have no result in common with its own stay pending, if they can."""
        needed, now, later = {self.buffers.new.get(id(array))}, list[Pending](), list[Pending]()
        for statement in reversed(self._pending):
            buffers = [buffer for buffer, _ in statement[2]]
            (now if buffers[0] in needed else later).insert(0, statement)
            needed.update([each for each in buffers if each.is_new and buffers[0] in needed])
        held = {buffer for statement in later for buffer, _ in statement[2]}
        if not later or held & needed or self.buffers.written or self._can_fail:
            return self.flush()
        pending, everything, modes = self._pending, self.buffers, self._modes
        first = everything.only({each for each in everything.all if not (each.is_new and each in held)})
        rest = everything.only(held)
        try:
            self._pending, self.buffers = now, first
            return self.flush()
        finally:
            # If anything is still pending, an interrupt came before the flush took it up.
            self._pending, self.buffers = (pending, everything) if self._pending else (later, rest)
            self._modes = modes

    def flush(self) -> None:
        """Compute every result that can still be seen, and make every write."""
        self.selection = None
        if not self._pending:
            if self.buffers.all:
                _commit(self.buffers.living_results().values())
                self._clear()
            return
        modes, pending = self._modes or self.modes, self._pending
        alive = self.buffers.living_results()
        batch, kept = linearise(pending, self.buffers.all, alive.__contains__, bool(self._modes and modes.raised))
        operands = [alive[buffer] if buffer.is_new else _plain(buffer.content) for buffer in kept]
        sites = [statement[1] for statement in pending]
        execution = Execution(batch, sites, modes, operands)
        try:
            self._pending = []  # No call comes between the `try` and this, so no interrupt can.
            self._clear()
            _commit(alive.values())
            started = self.journal.clock()
            is_provisional = bool(self.draft or self.beginning) or (self.recorder.is_active and not self.is_finishing)
            if self.limits.allows_planning(batch, is_provisional, self._planned.get(tuple(sites), 0.0)):
                self._launch(execution, sites)
            execution.finish()
        except BaseException as error:
            self._clear()
            self.failure = error
            execution.finish()
            raise
        self.journal.note_batch(batch, sites, execution, started)

    def _launch(self, execution: Execution, sites: Sequence[Site]) -> None:
        plans = counters.misses
        execution.launch()
        if counters.misses != plans:
            self.limits.ledger.spend(seconds := execution.planning_seconds)
            self.journal.replans += (is_replan := (key := tuple(sites)) in self._planned)
            self._planned[key] = min(self._planned[key] or seconds, seconds) if is_replan else 0.0

    def note_reduced(self, array: Array) -> None:
        """Before a reduction to a scalar is flushed. If `array` is an unnamed temporary, it need not be written."""
        if self.temporary() is array and (found := self.buffers.of_result(array)):
            found.content = _nothing

    def end_batch(self) -> None:
        """Flush in order to bound the batch, as a replay has to do too."""
        self.recorder.note_batch_end()
        self._has_unreplayed_work = False
        self.flush()


def _nothing() -> None:
    """Stands for a weak reference to what has died."""


def _commit(arrays: Iterable[Array]) -> None:
    """Tell the pool that these new arrays are going to be written."""
    if runtime := loader.runtime:
        for array in arrays:
            runtime.commit(array)


def _plain(content: Any) -> Any:
    return np.asarray(content) if type(content) is np.memmap else content


def _is_within(number: Any, low: Any, high: Any) -> bool:
    if type(number) is complex:
        return _is_within(number.real, low, high) and _is_within(number.imag, low, high)
    return bool(low <= number <= high or (type(number) is float and type(low) is float and not math.isfinite(number)))
