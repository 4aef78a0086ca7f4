"""Short cuts through a trace: decides where fragments start and end, records them, and plays them.

A fragment runs to the end of its loop's iteration. A statement that cannot be recorded, or whose guards keep failing,
is *cut*: the frame runs it under the hooks, one fragment ends before it, and another starts after it.
"""

from __future__ import annotations

import copy
import itertools
import types
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from onepass.fusion import inert
from onepass.fusion.base import MISS, module
from onepass.fusion.bytecode.exits import UNBOUND
from onepass.fusion.bytecode.points import Point
from onepass.fusion.replay.fragments import Fragment, FragmentRecorder
from onepass.fusion.replay.guards import is_shared, twin_of
from onepass.fusion.replay.recorder import NO_RECORDER
from onepass.fusion.trace.finalisers import dies_quietly, variables_of
from onepass.fusion.trace.state import Trace
from onepass.fusion.trace.tallies import of_a_caller
from onepass.fusion.tracer import spaces
from onepass.ir.problem import Refusal
from onepass.policy import clock, costs, limits
from onepass.policy.repeats import Backoff
from onepass.support import interrupts, locks, profiling, settings
from onepass.support.frames import uncounted

_MOST_COMPILED, _FREE_RECORDINGS = 4, 8
"""For each point: the fragments that are kept, and the recordings that may fail before the next has to wait."""
_MOST_REPEATS = 64
"""After so many plays of one fragment the frame comes round to the loop's head, where it may be timed."""
_PLAYS_FOR_A_LOSS = 16
"""Fragments may guard on fresh data for as long as at most one play in so many misses after some of its work."""
_STRIKES = 2
"""A statement is cut when its guards have failed so often. A first iteration is often unlike the rest."""
_MOST_BYTES_REPLACED = 32 << 20
"""The frame holds its variables' old arrays until a fragment ends, where the plain function frees each in its turn."""


@dataclass(eq=False)
class _Start:
    """What has been recorded from one point."""

    visits: int = 0
    """How often the frame has reached the point and no compiled fragment has run."""
    recordings: Backoff = field(default_factory=Backoff)
    candidate: Fragment | None = None
    """It is compiled once its guards hold again, and the ledger allows."""
    fits: int = 0
    compiled: list[tuple[Hashable, Callable[..., Any], Fragment]] = field(default_factory=list)
    """Each with the settings that it was made under."""
    strikes: Counter[Point | None] = field(default_factory=Counter)
    """By statement. None is for the headers and overlaps of the arrays, which a varying index may keep changing."""
    mode: Hashable = None
    fixes_masks: bool = False
    """Set once a recording has needed the count of a mask."""
    plays: int = 0
    losses: int = 0
    """The plays that missed after some of their work."""

    @property
    def speculates(self) -> bool:
        return self.losses <= self.plays // _PLAYS_FOR_A_LOSS


@uncounted
def at_point(trace: Trace, point: Point, frame: types.FrameType) -> tuple[Any, ...] | None:
    """Returns the outcome of a fragment that has run from here, if one has."""
    if trace.draft:
        if trace.draft.frame is not frame:
            return None
        trace.draft.reach(point)
    if point.is_cut or not point.is_start or trace.draft or not trace.admits_fragments():
        return None
    start, mode = point.state or _new_start(point), (trace.exact, settings.backend())
    if not (start.compiled or start.candidate):
        if not _is_promising(trace, point, frame):
            return None
        if start.visits < start.recordings.due:
            start.visits += 1
            return None
    trace.before_fragment()
    variables = variables_of(frame)
    for made_under, player, fragment in start.compiled:
        if made_under == mode and (outcome := _play(trace, point, player, fragment, variables, frame)) is not MISS:
            return outcome  # type: ignore[no-any-return]
    start.visits += 1
    if (candidate := start.candidate) and start.mode == mode:
        try:
            with locks.building, interrupts.in_imports():  # Writing a replay changes its recording.
                fits = start.candidate is candidate and _fits(start, candidate, variables, frame)
                player = fits and _compile(trace, point, start, candidate, frame)
        except (Refusal, MemoryError):  # There can be no generated code.
            fits = player = False
        if player:
            return None if (outcome := _play(trace, point, player, candidate, variables, frame)) is MISS else outcome
        if fits:
            Draft(trace, point, frame, None)
            return None
    start.candidate = None
    if start.visits > start.recordings.due and not point.is_cut:
        del variables
        start.recordings.postpone(start.visits, _FREE_RECORDINGS, 4)
        start.mode = mode
        recorder = FragmentRecorder(fixes_masks=start.fixes_masks, varies_views=start.strikes[None] < _STRIKES)
        Draft(trace, point, frame, recorder).reach(point)
    return None


def _new_start(point: Point) -> _Start:
    point.state = start = _Start()
    return start


def _is_promising(trace: Trace, point: Point, frame: types.FrameType) -> bool:
    """Whether the code has been seen to work on arrays. Recording any other would only slow its trace."""
    if point.level.loop:
        return bool((tally := trace.tallies.get(point.head)) and tally.has_array_work and not tally.waits_for_outer)
    return trace.limits.wants_fragments and trace.survey.is_busy(frame.f_code)


@uncounted
def _play(
    trace: Trace, point: Point, player: Any, fragment: Fragment, variables: dict[str, Any], frame: types.FrameType
) -> Any:
    """A fragment that is a whole iteration is played again and again, if no handler could see the frame fall behind."""
    if profiling.active:
        player = fragment.with_timers(module("report.timeline").timer)
    space, counter, plays = frame.f_globals, trace.counter, 1
    if (outcome := player(variables, space)) is MISS:
        if fragment.is_speculative and fragment.culprit(variables, space) is MISS:
            _note_lost_work(point.state, fragment)
        return MISS
    if point.item and counter and outcome[0] == point.head.place and not point.level.handler:
        assigned = [(place, name) for place, name in enumerate(point.outputs, 1) if outcome[place] is not UNBOUND]
        for item in itertools.islice(copy.copy(counter), _MOST_REPEATS):
            for place, name in assigned:
                variables[name] = outcome[place]
            (variables if point.outputs else space)[point.item] = item
            if (later := player(variables, space)) is MISS:
                break
            outcome, latest, plays = later, next(counter), plays + 1
        if plays > 1 and point.outputs and outcome[place := 1 + point.outputs.index(point.item)] is UNBOUND:
            outcome = (*outcome[:place], latest, *outcome[place + 1 :])
    point.state.plays += plays
    trace.journal.note_fragment(plays, fragment.statements, fragment.work, fragment.backend, fragment.reason)
    trace.journal.timings.plays[point] += plays
    return outcome


def _note_lost_work(start: _Start, fragment: Fragment) -> None:
    """A guard on fresh data has failed. If that is not rare, its statement is better cut."""
    start.losses += 1
    if not start.speculates:
        start.compiled = [each for each in start.compiled if each[2] is not fragment]


def _fits(start: _Start, fragment: Fragment, variables: dict[str, Any], frame: types.FrameType) -> bool:
    """Whether a candidate's guards hold. A statement that makes them fail too often is cut."""
    if isinstance(culprit := fragment.culprit(variables, frame.f_globals), Point):
        start.strikes[culprit] += 1
        if start.strikes[culprit] >= _STRIKES:
            culprit.cut("what it reads keeps changing")
    elif culprit is None:
        start.strikes[None] += 1
    return culprit is MISS


def _compile(trace: Trace, point: Point, start: _Start, fragment: Fragment, frame: types.FrameType) -> Any:
    """Returns the fragment's function, or None if it has to wait."""
    start.fits += 1
    tally = trace.tallies.get(point.head) or of_a_caller(trace.tallies, frame)
    ahead, is_open = (tally.ahead, tally.is_open) if tally else (0, True)
    if not trace.limits.allows_fragment(fragment, ahead, start.fits if is_open else 0):
        trace.journal.drafts += is_open
        return None
    start.candidate = None
    with trace.limits.ledger.spending():
        player = fragment.compiled()
    start.compiled = [(start.mode, player, fragment), *start.compiled][:_MOST_COMPILED]
    start.recordings, start.strikes = Backoff(), Counter()
    start.recordings.due = start.visits + 1  # One miss may be no more than a last iteration.
    trace.journal.drafts += 1
    return player


class Draft:
    """The trace's passage through a fragment. Without a recorder, the fragment is waiting to be compiled.

    Meanwhile no other fragment starts, and no small batch is planned.
    """

    def __init__(self, trace: Trace, start: Point, frame: types.FrameType, recorder: FragmentRecorder | None) -> None:
        self.frame, self._trace, self._start, self._recorder = frame, trace, start, recorder
        self._statement = start
        """The latest point of the fragment's own level."""
        self._origins: dict[int, object] = {}
        self._read: set[str] = set()
        self._assigned: dict[str, Point] = {}
        """Each variable that has been set, with the statement that last did so."""
        self._counts, self._started = trace.journal.counts(), clock.running()
        trace.begin_draft(self, recorder or NO_RECORDER)
        self._shadow = trace.shadows.begin(frame) if trace.shadows else {}
        if recorder:
            recorder.on_abort = self.give_up
            recorder.begin(frame.f_globals, frame.f_code.co_consts, start.state.speculates)

    def note_stores(self, names: list[str]) -> None:
        self._assigned.update(dict.fromkeys(names, self._statement))

    def reach_head(self, place: int) -> None:
        """At a back edge of the frame."""
        if (loop := self._start.level.loop) and loop.head == place:
            self._finish(place)

    def reach(self, point: Point) -> None:
        level = self._start.level
        # A handler has to find the variables as they were at the error, and a replay sets them only at its end.
        must_end = bool(level.handler and self._assigned)
        if point.level == level:
            joins_another = point is not self._start and point.state and point.state.compiled
            if point.is_cut or must_end or joins_another:
                point.is_start = True
                return self._finish(point.place)
            self._statement = point
        has_left = point.level.depth < level.depth or (level.loop and point.place not in level.loop.body)
        has_other_handler = id(self.frame.f_code) in self._trace.handlers and point.handlers != {level.handler}
        if point.is_barrier or has_left or has_other_handler or must_end or (level.handler and point.stores_early):
            return self.give_up("it leaves the frame, the loop or a handler's reach")
        if self._recorder:
            self._origins[len(self._recorder.recording.prologue)] = self._statement
            self._note_inputs(self._recorder, point)
        return None

    def _note_inputs(self, recorder: FragmentRecorder, point: Point) -> None:
        variables, space = variables_of(self.frame), self.frame.f_globals
        cells = self.frame.f_code.co_cellvars + self.frame.f_code.co_freevars
        for name in point.stores:
            if not dies_quietly(variables.get(name)):
                return self.give_up(f"the old value of {name} may have a finaliser")
            recorder.note_old_value(name, dies_quietly)
        for name in point.reads:
            if name not in self._assigned and name not in self._read:
                if is_shared(variables.get(name)) and name not in cells:
                    self._shadow[name] = variables[name] = twin_of(variables[name])
                self._read.add(name)
                recorder.note_variable(name, variables)
        if recorder.is_active:
            spaces.note_globals(self._trace, recorder, space, self.frame.f_builtins, point.globals)
        return None

    def give_up(self, reason: str = "") -> None:
        """The present statement cannot be part of a fragment."""
        if self._trace.draft is self:
            if (recorder := self._recorder) and recorder.may_have_needed_a_mask():
                self._start.state.fixes_masks = True
            elif recorder:
                self._statement.cut(reason or recorder.recording.obstacle)
            self.close()

    def close(self) -> None:
        self._trace.end_draft()
        if self._recorder:
            counts = self._trace.journal.counts().since(self._counts)
            self._trace.journal.drafts += limits.suits_fragments(counts)
            seconds = min((counts.steps + 1) * costs.RECORDING_A_STEP, clock.running() - self._started)
            self._trace.limits.ledger.spent += seconds
            self._recorder.close()

    def _finish(self, place: int) -> None:
        if recorder := self._recorder:
            variables, outputs, size = variables_of(self.frame), [], 0
            for name in self._start.outputs:
                value = self._shadow.get(name, variables.get(name, UNBOUND)) if name in self._assigned else UNBOUND
                self._statement = self._assigned.get(name, self._statement)
                outputs.append(recorder.recording.constant(value) if value is UNBOUND else recorder.output(value))
                size += sum(each.nbytes for each in inert.arrays_in((value,)) or ())
            self._trace.check_flags()
            recorder.end(place, outputs)
            if not recorder.is_active:
                return
            fragment, start = Fragment(recorder.recording, self._origins), self._start.state
            if size <= _MOST_BYTES_REPLACED and self._trace.limits.wants_fragment(fragment):
                start.candidate, start.fits = fragment, 0
            else:
                start.recordings.postpone(start.visits, first=64)
        try:
            self._trace.flush()
        finally:
            self.close()
