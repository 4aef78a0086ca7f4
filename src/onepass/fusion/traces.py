"""The traced calls of one strategy: when one is recorded, and what each says about how the next should run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from onepass.dispatch.policy import is_worth_planning
from onepass.fusion.base import module
from onepass.fusion.invocation import Invocation
from onepass.fusion.replays import MOST_CANDIDATES, AnyLength, Replays
from onepass.policy import clock, costs
from onepass.policy.ledger import Ledger, State
from onepass.policy.limits import Findings, Limits, has_small_statements
from onepass.policy.repeats import Backoff, ShapeChurn
from onepass.runtime.state import counters
from onepass.support import profiling

_LONGEST_NATIVE_CALL = 30e-3
"""Longer calls gain little more from being native as a whole than from their native loops, and would have to pause."""
_MANY_PLAYS = 64
"""A call that plays more fragments needs no trial of its own, since its loops have theirs."""
_PLAYS_FOR_A_STEP = 4
"""So many plays of a fragment count as one traced step."""


class History:
    """What a function's strategies have in common, under one back end."""

    def __init__(self, exact: bool) -> None:
        self.is_timed = exact
        """With `exact=False` kernels return other bits than NumPy, so the clock must not choose between them."""
        self.ledger = Ledger(costs.ALLOWANCE if exact else math.inf)
        self.churn = ShapeChurn()
        self.any_length: AnyLength = []
        self.recorded_shapes: object = None
        """The shapes of the arguments in the latest recording."""
        self.has_varied_lengths = False
        """Whether a recording has followed the lengths that it read, as one for any length has to."""


@dataclass(eq=False)
class TracedCall:
    call: Invocation
    limits: Limits
    journal: Any
    recorder: Any
    records: bool
    seconds: float = 0.0
    plans: int = 0
    """How many plans the call has made."""


class Traces:
    def __init__(self, backend: str, history: History, replays: Replays) -> None:
        self.obstacle = ""
        """Why the latest recording cannot be replayed, with the file and line."""
        self.timings: Any = None
        """For the report: where the time has gone."""
        self.recordings = Backoff()
        self.next_recording = 0.0, True
        """Its predicted cost, and whether it is likely to be replayed."""
        self.longest_native_call, self.is_native_hopeful = 0.0, True
        """Calls that take less time are worth trying in native code as a whole."""
        self._backend, self._history, self._replays = backend, history, replays
        self._findings, self._wants_fragments = Findings(), False

    def begin(self, call: Invocation, number: int, records: bool) -> TracedCall:
        """Prepare to trace the strategy's call of that number. `end` must follow."""
        history, is_forced = self._history, self._backend != "auto"
        journal = module("report.timeline").Timeline() if profiling.active else module("trace.journal").Journal()
        journal.timings.is_on = records or bool(profiling.active) or number.bit_count() == 1
        recorder = module("replay.recorder").NO_RECORDER
        if records:
            recorder = module("replay.recorder").Recorder()
            # Whatever made the last recording miss may vary: an index, or else a length.
            earlier, history.recorded_shapes = history.recorded_shapes, call.shapes
            recorder.varies_views, recorder.varies_lengths = earlier == call.shapes, earlier not in (None, call.shapes)
            history.has_varied_lengths |= recorder.varies_lengths
            self._findings = Findings()
        ledger = Ledger(math.inf) if is_forced or call.tensors else history.ledger
        limits = Limits(self._backend != "numpy", not is_forced, ledger, self._findings, self.next_recording[1])
        limits.wants_fragments, limits.has_large_arguments = self._wants_fragments, is_worth_planning(call.size, 1)
        # `end` adds the later readings of the clock and the counter to these negated ones.
        return TracedCall(call, limits, journal, recorder, records, -clock.running(), -counters.misses)

    def end(self, traced: TracedCall, number: int) -> None:
        traced.seconds += clock.running()
        traced.plans += counters.misses
        journal = traced.journal
        self.timings = journal.timings.merged(self.timings, journal.counts().steps, traced.seconds)
        if hasattr(journal, "parts"):
            journal.clock()
            profiling.note_parts(journal.parts)
        profiling.note(journal.backend or "numpy", journal.reason if journal.backend else "it computes nothing")
        if traced.records:
            self._keep(traced, number)

    def _keep(self, traced: TracedCall, number: int) -> None:
        """Each recording that is never replayed delays the next more."""
        recording, journal, wanted = traced.recorder.recording, traced.journal, traced.limits.wanted
        counts, ledger, self.obstacle = journal.counts(), self._history.ledger, recording.obstacle
        cost = min(traced.seconds, counts.steps * costs.RECORDING_A_STEP)
        ledger.spent += cost
        ledger.taken += traced.seconds - cost
        if recording.obstacle and has_small_statements(counts) and not self._wants_fragments:
            self._wants_fragments = True
            journal.drafts += 1
        if is_useful := not recording.obstacle and journal.statements > 0:
            self._replays.add(recording, journal, traced.call, self._backend != "onednn")
        is_hopeful = is_useful or (wanted > 0 and not any(loop.runner for loop in self._crossed()))
        self.recordings.postpone(number, *((MOST_CANDIDATES - 1, 4) if is_hopeful else (0, 32)))
        is_hopeful = is_hopeful and (wanted > 0 or self.recordings.failures < MOST_CANDIDATES)
        self.next_recording = wanted or (0.0 if costs.is_large(journal.work, counts.steps) else cost), is_hopeful

    def _crossed(self) -> list[Any]:
        """The loops that have left the trace."""
        entries = [getattr(each, "entry", None) for each in list(self._findings.untraced)]
        return [loop for each in entries if (loop := module("loops").behind(each))]

    def note_prospects(self, traced: TracedCall, has_native: bool) -> None:
        """What the call shows of the gain from native code, and from planning each new shape."""
        journal = traced.journal
        self.is_native_hopeful = not journal.opaque_calls
        if is_worth_planning(journal.work, 1):
            self._history.churn.work_per_item = journal.work / traced.call.size
        elif self._history.is_timed and not has_native and unit_of(traced.call):
            # On Python 3.11 a comprehension has a frame of its own, which native code can enter only from outside.
            has_comprehension = any(loop.is_comprehension for loop in self._crossed())
            self.longest_native_call = math.inf if has_comprehension else _LONGEST_NATIVE_CALL

    def is_worth_tracing(self, traced: TracedCall) -> bool | None:
        """Whether further calls that no compiled code serves should be traced. None if only a trial can tell."""
        journal, counts = traced.journal, traced.journal.counts()
        if not self._history.is_timed:
            return bool(counts.work >= max(counts.steps, 8) * costs.WORTH_OF_A_STEP)
        verdict = costs.is_worth_tracing(
            counts.work, counts.steps + journal.fragments // _PLAYS_FOR_A_STEP, traced.plans
        )
        if verdict or journal.drafts or (verdict is None and journal.fragments > _MANY_PLAYS):
            return True
        unit, crossed = unit_of(traced.call), self._crossed()
        if any(not (loop.reason or (unit and unit.leads_to(loop))) for loop in crossed):
            # Only a trace reaches that loop's entry point.
            is_native = any(loop.state is State.NATIVE for loop in crossed)
            return is_native or counts.steps * costs.TRACING_A_STEP < traced.seconds / 8 or verdict
        return verdict


def unit_of(call: Invocation) -> Any:
    """The loops of the fused function itself, if it is a plain Python function."""
    function = call.fused.__wrapped__
    return module("loops").unit_of(function, call.fused._owner) if module("helpers").can_be_copied(function) else None
