"""Chooses how a fused function runs for arguments of about certain sizes: plain, traced or replayed."""

from __future__ import annotations

import functools
import importlib
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from onepass.dispatch import policy
from onepass.fusion.base import MISS, FusedBase, Player
from onepass.fusion.tensors import Tensors
from onepass.ir.problem import Refusal
from onepass.runtime import loader
from onepass.support import locks, profiling

if TYPE_CHECKING:
    from onepass.fusion.replay import Replay

CHECKED_VERSIONS = range(11, 16)
"""The releases of Python 3 whose bytecode the rewriter knows."""

_MOST_PLAYERS, _MOST_CANDIDATES, _MOST_SPECULATIVE = 16, 4, 2
_TRIALS, _CALLS_BETWEEN_TRIALS = 3, 4096
_MARGIN = 0.9
"""A few timings are noisy, so tracing has to win clearly."""
_LONG_SECONDS = 0.02
"""One timing of so long a call is enough."""


class _Candidate(NamedTuple):
    """A recording, which is compiled if its guards hold again."""

    replay: Replay
    work: int
    written_tensors: frozenset[int]


class Payoff:
    """A call is traced and recorded. It is replayed from then on if it can be and has come often enough to pay.

    Otherwise its work says whether tracing each call pays; and where that is unclear, a few calls are timed each way.
    """

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.plain_calls = 0
        """How many of the coming calls run the plain function."""
        self.probe: Player | None = None
        """Gives the size of the arrays that the function finds outside its arguments."""
        self.players: list[Player] = []
        self._compiled: dict[Player, _Candidate] = {}
        self._candidates: list[_Candidate] = []
        self._calls = self._traced_calls = self._unrecorded_calls = self._wasted_recordings = 0
        self._times: dict[bool, list[float]] = {True: [], False: []}
        self._is_large = False

    def look_again(self) -> None:
        """The work has grown, though the arguments have not."""
        self.plain_calls, self.probe = 0, None

    def run(self, fused: FusedBase, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        """A call that the quick paths of `Fused.__call__` have not served."""
        plain = functools.partial(_plain, fused.__wrapped__, arguments, keywords, tensors)
        if not _can_trace() or (self.backend == "numpy" and not tensors):
            return plain("" if _can_trace() else "this Python cannot be traced")
        for player in self.players if tensors or profiling.active else ():
            if (result := self._play(player, arguments, keywords, tensors)) is not MISS:
                return result
        if self.plain_calls > 0:
            self.plain_calls -= 1
            return plain("it gains nothing from tracing at this size")
        self._calls += 1
        if self._candidates:
            with locks.building:  # Writing a replay's source changes its recording, so only one thread may.
                promoted = self._promote(arguments, keywords, may_wait=not tensors)
            if promoted and (result := self._play(promoted, arguments, keywords, tensors)) is not MISS:
                return result
        is_trial = self.backend == "auto" and not (tensors or profiling.active)
        started = time.perf_counter()
        if self.plain_calls > 0:
            return plain("it gains nothing from tracing at this size")
        if is_trial and self._is_plain_to_be_timed():
            result = plain("")
            self._note_time(False, time.perf_counter() - started)
            return result
        return self._trace(fused, arguments, keywords, tensors, started if is_trial else None)

    # Replay

    def _play(self, player: Player, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        candidate = self._compiled.get(player)
        if not candidate or (
            tensors and candidate.written_tensors and candidate.replay.fits(arguments, keywords) is MISS
        ):
            return MISS
        if tensors:
            tensors.mark(candidate.written_tensors)
        profiling.note(candidate.replay.backend, candidate.replay.reason)
        return player(arguments, keywords)

    def _promote(self, arguments: Any, keywords: Any, may_wait: bool) -> Player | None:
        """Compile the recording that fits this call, if there is one and it has come often enough."""
        for candidate in reversed(self._candidates):
            is_insisted = self.backend != "auto"
            try:
                if not (is_insisted or policy.is_worth_planning(candidate.work, self._calls)):
                    continue
                if candidate.replay.fits(arguments, keywords) is MISS:
                    continue
                if not (is_insisted or candidate.replay.is_worth_compiling(self._calls)):
                    self._wait(self._calls * may_wait)
                    return None
                player = candidate.replay.compiled()
            except (Refusal, MemoryError):  # There can be no generated code.
                self._candidates, self._unrecorded_calls = [], _CALLS_BETWEEN_TRIALS
                return None
            self._candidates = [each for each in self._candidates if each is not candidate]
            return self._install(player, candidate)
        return None

    def _install(self, player: Player, candidate: _Candidate) -> Player | None:
        compiled = [(player, candidate), *self._compiled.items()][:_MOST_PLAYERS]
        self._wasted_recordings = 0
        # A guard on an array's values comes after some of the work, which is lost whenever it fails.
        if sum(each.replay.is_speculative for _, each in compiled) > _MOST_SPECULATIVE:
            compiled = [pair for pair in compiled if not pair[1].replay.is_speculative]
            self._unrecorded_calls = _CALLS_BETWEEN_TRIALS
        self._compiled = dict(compiled)
        self.players = list(self._compiled)
        return player

    def _wait(self, calls: int) -> None:
        self.plain_calls = calls
        self._calls += calls

    # Tracing

    def _trace(
        self, fused: FusedBase, arguments: Any, keywords: Any, tensors: Tensors | None, started: float | None
    ) -> Any:
        self._unrecorded_calls -= 1
        is_waiting = (
            tensors and self._candidates and not policy.is_worth_planning(self._candidates[-1].work, self._calls)
        )
        records = self._unrecorded_calls < 0 and self.backend != "numpy" and not is_waiting
        journal, recorder = module("journal").Journal(), module("recorder").Recorder() if records else None
        run = module("tracing").run
        if self._is_large and loader.runtime:
            run = functools.partial(loader.runtime.pooled, run)
        try:
            result = run(fused, arguments, keywords, self.backend, journal, recorder, tensors)
        finally:
            profiling.note(journal.backend or "numpy", journal.reason if journal.backend else "it computes nothing")
        self._is_large = policy.is_worth_planning(journal.work + journal.work_in_numpy, 1)
        is_replayable = recorder and self._keep(recorder.recording, journal, tensors)
        if self.backend == "auto" and not tensors:
            if is_replayable and self._wasted_recordings <= 1:
                work = self._candidates[-1].work + policy.WORTH_OF_A_CALL
                self._wait(max(-(-policy.WORTH_PLANNING // work) - self._calls - 1, 0))
            else:
                self._judge(journal, None if recorder or started is None else time.perf_counter() - started)
        return result

    def _keep(self, recording: Any, journal: Any, tensors: Tensors | None) -> bool:
        """Whether the recording is a candidate for replay. Those that come to nothing are made ever more rarely."""
        self._wasted_recordings += 1
        if not self._is_large and self.backend == "auto":
            self.probe = module("replay").probe(recording)
        is_useless = bool(recording.obstacle) or not journal.statements
        self._unrecorded_calls = min(
            2 ** (self._wasted_recordings + 6 * is_useless - _MOST_CANDIDATES) // 1, _CALLS_BETWEEN_TRIALS
        )
        if not is_useless:
            work = journal.work + journal.statements * policy.WORTH_OF_A_CALL
            written = frozenset(tensors.written if tensors else ())
            self._candidates = [*self._candidates, _Candidate(module("replay").Replay(recording), work, written)][
                -_MOST_CANDIDATES:
            ]
        return not is_useless

    def _judge(self, journal: Any, seconds: float | None) -> None:
        verdict = not journal.has_given_up and policy.is_worth_tracing(journal.work, journal.steps + journal.statements)
        verdict = None if journal.helpers and not verdict else verdict
        if verdict is False:
            self._wait(_CALLS_BETWEEN_TRIALS)
        elif verdict is None and seconds is not None and self._traced_calls <= 0:
            self._note_time(True, seconds)
        self._traced_calls -= 1

    def _has_enough(self, is_traced: bool) -> bool:
        times = self._times[is_traced]
        return len(times) >= _TRIALS + is_traced or (bool(times) and min(times) > _LONG_SECONDS)

    def _is_plain_to_be_timed(self) -> bool:
        return self._has_enough(True)

    def _note_time(self, is_traced: bool, seconds: float) -> None:
        self._times[is_traced].append(seconds)
        if self._has_enough(False) and self._times[True]:
            if _MARGIN * min(self._times[False]) < min(self._times[True]):
                self._wait(_CALLS_BETWEEN_TRIALS)
            else:
                self._traced_calls = _CALLS_BETWEEN_TRIALS
            self._times = {True: [], False: []}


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
    with locks.building:
        return importlib.import_module(f"onepass.fusion.{name}")
