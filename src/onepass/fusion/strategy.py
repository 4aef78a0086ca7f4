"""Chooses how a fused function runs for arguments of about certain sizes: plain, traced or replayed."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onepass.dispatch import policy
from onepass.fusion.base import MISS, CompiledReplay, FusedBase
from onepass.fusion.tensors import Tensors
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.runtime import loader
from onepass.runtime.state import counters
from onepass.support import interrupts, locks, profiling
from onepass.support.frames import are_lines_watched, uncounted

if TYPE_CHECKING:
    from onepass.fusion.replay.compiler import Replay

CHECKED_VERSIONS = range(11, 16)
"""The releases of Python 3 whose bytecode the rewriter knows."""

_MOST_PLAYERS, _MOST_CANDIDATES, _MOST_SPECULATIVE = 16, 4, 2


class _Candidate(NamedTuple):
    """A recording, which is compiled if its guards hold again."""

    replay: Replay
    work: int
    written_tensors: frozenset[int]


class _Traced(NamedTuple):
    result: Any
    journal: Any
    was_recorded: bool
    is_replayable: bool
    """Whether the recording has become a candidate."""


class ShapeHistory:
    """What a function's strategies have in common, under one back end: what is known of calls on ever-new shapes."""

    def __init__(self) -> None:
        self.novelty = costs.Novelty()
        self.any_length: list[tuple[Replay, CompiledReplay | None]] = []
        """Recordings that may serve other lengths than their own, each with its player once that is needed."""


class Strategy:
    """A call is traced and recorded. It is replayed from then on if it can be and has come often enough to pay.

    Otherwise its work says whether tracing each call pays; and where that is unclear, a few calls are timed each way.
    """

    def __init__(self, backend: str, shared: ShapeHistory) -> None:
        self.backend, self._shared, self._novelty = backend, shared, shared.novelty
        self.plain_calls = 0
        """How many of the coming calls run the plain function."""
        self.probe: CompiledReplay | None = None
        """Gives the size of the arrays that the function finds outside its arguments."""
        self.call: Callable[..., Any] = operator.call
        """Calls its first argument. Once the work is known to be large, NumPy's own arrays come from the pool."""
        self.players: list[CompiledReplay] = []
        self._compiled: dict[CompiledReplay, _Candidate] = {}
        self._candidates: list[_Candidate] = []
        self._calls = self._unrecorded_calls = self._wasted_recordings = 0
        self._trials, self._idle = costs.Trials(), frozenset[int]()

    def reset_backoff(self) -> None:
        """The work has grown, though the arguments have not."""
        self.plain_calls, self.probe = 0, None

    @uncounted
    def run(self, fused: FusedBase, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        """A call that the quick paths of `Fused.__call__` have not served."""
        plain = functools.partial(_plain, functools.partial(self.call, fused.__wrapped__), arguments, keywords, tensors)
        if not _can_trace():
            return plain(loader.failure or "this Python cannot be traced")
        if self.backend == "numpy" and not tensors:
            return plain("")
        if self.backend == "auto" and are_lines_watched():
            return plain("a debugger, a line profiler or coverage is watching")
        if profiling.active and (result := self.replay(arguments, keywords, tensors)) is not MISS:
            return result
        if self.plain_calls <= 0:
            self._calls += 1
            if self._candidates:
                # Writing a replay's source changes its recording, so only one thread may.
                with locks.building, interrupts.in_imports():
                    promoted = self._promote(arguments, keywords, may_wait=not tensors)
                if promoted and (result := self._play(promoted, arguments, keywords, tensors)) is not MISS:
                    return result
        if self.plain_calls > 0:
            self.plain_calls -= 1
            return plain("it gains nothing from tracing at this size")
        if (result := self._at_any_length(arguments, keywords)) is not MISS:
            return result
        if self.backend != "auto" or tensors:
            return self._trace(fused, arguments, keywords, tensors).result
        return self._timed(fused, arguments, keywords, plain)

    # Replay

    def replay(self, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        """The result of the first player whose guards hold, or `MISS`."""
        for player in self.players:
            if (result := self._play(player, arguments, keywords, tensors)) is not MISS:
                return result
        return MISS

    def _play(self, player: CompiledReplay, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        candidate = self._compiled.get(player)
        if not candidate or (
            tensors and candidate.written_tensors and candidate.replay.fits(arguments, keywords) is MISS
        ):
            return MISS
        if tensors and candidate.written_tensors:
            tensors.mark(candidate.written_tensors)
        return _profiled(player, candidate.replay)(arguments, keywords)

    def _at_any_length(self, arguments: Any, keywords: Any) -> Any:
        replays = self._shared.any_length
        for replay, player in replays:
            if player is None:
                with locks.building, interrupts.in_imports():
                    if (replay, None) not in replays or not (player := _compiled(replay, arguments, keywords)):
                        continue
                    replays[replays.index((replay, None))] = replay, player
            if (result := _profiled(player, replay)(arguments, keywords)) is not MISS:
                return result
        return MISS

    def _promote(self, arguments: Any, keywords: Any, may_wait: bool) -> CompiledReplay | None:
        """Compile the recording that fits this call, if there is one and it has come often enough.

        A call on tensors is traced rather than run plain, and any replay beats a trace, so `may_wait` is false for it.
        """
        for candidate in reversed(self._candidates):
            is_forced = self.backend != "auto"
            try:
                if not (is_forced or policy.is_worth_planning(candidate.work, self._calls)):
                    continue
                if candidate.replay.fits(arguments, keywords) is MISS:
                    continue
                if may_wait and not (is_forced or candidate.replay.is_worth_compiling(self._calls)):
                    self._run_plain_for(self._calls)
                    return None
                player = candidate.replay.compiled()
            except (Refusal, MemoryError):  # There can be no generated code.
                self._candidates, self._unrecorded_calls = [], costs.CALLS_BETWEEN_TRIALS
                return None
            self._candidates = [each for each in self._candidates if each is not candidate]
            return self._install(player, candidate)
        return None

    def _install(self, player: CompiledReplay, candidate: _Candidate) -> CompiledReplay | None:
        compiled = [(player, candidate), *self._compiled.items()][:_MOST_PLAYERS]
        self._wasted_recordings = 0
        # A guard on an array's values comes after some of the work, which is lost whenever it fails.
        if sum(each.replay.is_speculative for _, each in compiled) > _MOST_SPECULATIVE:
            compiled = [pair for pair in compiled if not pair[1].replay.is_speculative]
            self._unrecorded_calls = costs.CALLS_BETWEEN_TRIALS
        self._compiled = dict(compiled)
        self.players = list(self._compiled)
        return player

    def _run_plain_for(self, calls: int) -> None:
        self.plain_calls = calls
        self._calls += calls

    # Tracing

    @uncounted
    def _timed(self, fused: FusedBase, arguments: Any, keywords: Any, plain: Callable[[str], Any]) -> Any:
        """Trace a call, or time the plain function against tracing; and decide how the next calls run."""
        arrays = [each for each in (*arguments, *keywords.values()) if type(each) is np.ndarray]
        size = sum([each.size for each in arrays]) or 1
        if self._novelty.forbids_planning(tuple([each.shape for each in arrays]), size):
            self._choose_allocator(int(self._novelty.work_per_item * size))
            return plain("its arguments have other shapes on every call")
        trials, before, started = self._trials, (counters.misses, counters.compiles), time.perf_counter()
        if trials.wants_plain and not profiling.active:
            result = plain("")
            self._run_plain_for(trials.note_plain(time.perf_counter() - started, size))
            return result
        result, journal, was_recorded, is_replayable = self._trace(fused, arguments, keywords, None)
        if policy.is_worth_planning(journal.work, 1):
            self._novelty.work_per_item = journal.work / size
        plans, compiles = counters.misses - before[0], counters.compiles - before[1]
        if is_replayable and self._wasted_recordings <= 1:
            if candidates := self._candidates:  # Another thread may have compiled it already.
                self._run_plain_for(max(costs.repeats_to_repay(candidates[-1].work) - self._calls - 1, 0))
            return result
        steps = journal.steps + journal.statements
        verdict = False if journal.has_given_up else costs.is_worth_tracing(journal.work, steps, plans)
        if verdict is False and not journal.helpers:
            self._run_plain_for(costs.CALLS_BETWEEN_TRIALS)
        elif not (verdict or profiling.active):
            seconds, is_warm_up = time.perf_counter() - started, bool(was_recorded or compiles)
            self._run_plain_for(trials.note_traced(seconds, size, steps, is_warm_up))
        return result

    @uncounted
    def _trace(self, fused: FusedBase, arguments: Any, keywords: Any, tensors: Tensors | None) -> _Traced:
        self._unrecorded_calls -= 1
        is_waiting = self._candidates and not policy.is_worth_planning(self._candidates[-1].work, self._calls)
        records = self._unrecorded_calls < 0 and self.backend != "numpy" and not (tensors and is_waiting)
        journal = module("report.timeline").Timeline() if profiling.active else module("trace.journal").Journal()
        recorder = module("replay.recorder").Recorder() if records else None
        if records:
            journal.survey = module("trace.journal").Survey()
        elif not tensors:
            journal.idle = self._idle
        try:
            result = self.call(
                module("tracing").run, fused, arguments, keywords, self.backend, journal, recorder, tensors
            )
        finally:
            if hasattr(journal, "parts"):
                journal.clock()
                profiling.note_parts(journal.parts)
            profiling.note(journal.backend or "numpy", journal.reason if journal.backend else "it computes nothing")
        if records:
            self._idle = journal.survey.idle()
        is_large = self._choose_allocator(journal.work + journal.work_in_numpy)
        if recorder and not is_large and self.backend == "auto":
            self.probe = module("replay.compiler").probe(recorder.recording)
        return _Traced(result, journal, records, bool(recorder and self._keep(recorder.recording, journal, tensors)))

    def _choose_allocator(self, work: int) -> bool:
        """Gives whether the work is large."""
        is_large = policy.is_worth_planning(work, 1)
        self.call = loader.runtime.pooled if is_large and loader.runtime else operator.call
        return is_large

    def _keep(self, recording: Any, journal: Any, tensors: Tensors | None) -> bool:
        """Whether the recording is a candidate for replay. Each one that is never replayed delays the next more."""
        is_useful = not recording.obstacle and journal.statements > 0
        self._wasted_recordings += 1
        doublings = self._wasted_recordings - _MOST_CANDIDATES if is_useful else self._wasted_recordings + 2
        self._unrecorded_calls = min(4 << min(doublings, 16), costs.CALLS_BETWEEN_TRIALS) if doublings >= 0 else 0
        if is_useful:
            work = journal.work + journal.statements * policy.WORTH_OF_A_CALL
            candidate = _Candidate(
                module("replay.compiler").Replay(recording), work, frozenset(tensors.written if tensors else ())
            )
            if self.backend != "onednn" and (replay := module("replay.lengths").for_any_length(recording)):
                compiled = [pair for pair in self._shared.any_length if pair[1]]
                self._shared.any_length = [*compiled[1 - _MOST_CANDIDATES :], (replay, None)]
            self._candidates = [*self._candidates[1 - _MOST_CANDIDATES :], candidate]
        return is_useful


def _compiled(replay: Replay, arguments: Any, keywords: Any) -> CompiledReplay | None:
    try:
        return None if replay.fits(arguments, keywords) is MISS else replay.compiled()
    except (Refusal, MemoryError):  # There can be no generated code.
        return None


def _profiled(player: CompiledReplay, replay: Replay) -> CompiledReplay:
    profiling.note(replay.backend, replay.reason)
    return replay.with_timers(module("report.timeline").timer) if profiling.active else player


@uncounted
def _plain(function: Callable[..., Any], arguments: Any, keywords: Any, tensors: Tensors | None, reason: str) -> Any:
    profiling.note("numpy", reason)
    if tensors:
        tensors.before_foreign_code()
    return function(*arguments, **keywords)


@functools.cache
def _is_known_python() -> bool:
    if sys.implementation.name == "cpython" and sys.version_info.minor in CHECKED_VERSIONS:
        return True
    warnings.warn(
        f"onepass cannot trace Python {sys.version.split()[0]}, so fused functions run as they are",
        RuntimeWarning,
        stacklevel=2,
    )
    return False


def _can_trace() -> bool:
    """Where there can be no kernels, or nothing more can be imported, the plain function runs."""
    return _is_known_python() and not loader.failure and not sys.is_finalizing()


@functools.cache
def module(name: str) -> Any:
    """A part of the tracer. It is imported on first use, to keep `import onepass` quick."""
    with locks.building, interrupts.in_imports():
        return importlib.import_module(f"onepass.fusion.{name}")
