"""The recordings that a strategy has made, and the replays that it has compiled from them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from onepass.dispatch.policy import WORTH_OF_A_CALL, is_worth_planning
from onepass.fusion import compiling
from onepass.fusion.base import MISS, CompiledReplay, module
from onepass.fusion.invocation import Invocation
from onepass.ir.problem import Refusal
from onepass.policy.ledger import Ledger
from onepass.support import interrupts, locks, profiling
from onepass.support.frames import uncounted

if TYPE_CHECKING:
    from onepass.fusion.replay.compiler import Replay

MOST_CANDIDATES = 4
_MOST_COMPILED, _MOST_SPECULATIVE = 16, 2
"""The replays that a strategy keeps, and how many of them may guard on an array's values."""

AnyLength = list[tuple["Replay", CompiledReplay | None]]
"""Recordings that may serve other lengths than their own, each with its function once that is needed."""


class Candidate(NamedTuple):
    """A recording, which is compiled if its guards hold again."""

    replay: Replay
    work: int
    written_tensors: frozenset[int]

    def would_repay(self, calls: int, ledger: Ledger, is_urgent: bool) -> bool:
        """A call on tensors `is_urgent`: it is traced rather than run plain, and any replay beats a trace."""
        if not is_worth_planning(self.work, calls):
            return False
        if is_urgent:
            return True
        has_earned_llvm = ledger.taken >= compiling.cost_of_loading() or ledger.allowance == math.inf
        if not (is_worth_planning(self.work, 1) or has_earned_llvm):
            return False
        return self.replay.is_worth_compiling(calls) and (not self.replay.cost or ledger.allows(self.replay.cost))


class Replays:
    def __init__(self, any_length: AnyLength) -> None:
        self.candidates: list[Candidate] = []
        self.compiled: dict[CompiledReplay, Candidate] = {}
        """The latest first."""
        self._any_length = any_length

    def add(self, recording: Any, journal: Any, call: Invocation, serves_any_length: bool) -> None:
        work = journal.work + journal.statements * WORTH_OF_A_CALL
        written = frozenset(call.tensors.written if call.tensors else ())
        candidate = Candidate(module("replay.compiler").Replay(recording), work, written)
        if serves_any_length and (replay := module("replay.lengths").for_any_length(recording, call.fused._exact)):
            compiled = [pair for pair in self._any_length if pair[1]]
            self._any_length[:] = [*compiled[1 - MOST_CANDIDATES :], (replay, None)]
        self.candidates = [*self.candidates[1 - MOST_CANDIDATES :], candidate]

    def compile(self, candidate: Candidate, call: Invocation) -> bool:
        """Compile a candidate if it fits the call. Returns False if there can be no more replays for now."""
        # Writing a replay's source changes its recording, so only one thread may.
        with locks.building, interrupts.in_imports():
            try:
                if candidate not in self.candidates or candidate.replay.fits(call.arguments, call.keywords) is MISS:
                    return True
                player = candidate.replay.compiled()
            except (Refusal, MemoryError):  # There can be no generated code.
                self.candidates = []
                return False
            self.candidates = [each for each in self.candidates if each is not candidate]
            compiled = [(player, candidate), *self.compiled.items()][:_MOST_COMPILED]
            # A guard on an array's values comes after some of the work, which is lost whenever it fails.
            may_speculate = sum(each.replay.is_speculative for _, each in compiled) <= _MOST_SPECULATIVE
            self.compiled = {key: each for key, each in compiled if may_speculate or not each.replay.is_speculative}
            return may_speculate

    def fit(self, call: Invocation) -> bool:
        return any(each.replay.fits(call.arguments, call.keywords) is not MISS for each in self.compiled.values())

    @uncounted
    def play(self, arguments: Any, keywords: Any, tensors: Any) -> Any:
        """The result of the first replay whose guards hold, or `MISS`."""
        for player, (replay, _, written) in self.compiled.items():
            if tensors and written:
                if replay.fits(arguments, keywords) is MISS:
                    continue
                tensors.mark(written)
            if (result := _profiled(player, replay)(arguments, keywords)) is not MISS:
                return result
        return MISS

    @uncounted
    def play_at_any_length(self, arguments: Any, keywords: Any, ledger: Ledger | None = None) -> Any:
        replays = self._any_length
        for replay, player in replays:
            if player is None:
                with locks.building, interrupts.in_imports():
                    if (replay, None) not in replays or (ledger and replay.cost and not ledger.allows(replay.cost)):
                        continue
                    if not (player := _compiled(replay, arguments, keywords)):
                        continue
                    replays[replays.index((replay, None))] = replay, player
            if (result := _profiled(player, replay)(arguments, keywords)) is not MISS:
                return result
        return MISS


def _compiled(replay: Replay, arguments: Any, keywords: Any) -> CompiledReplay | None:
    try:
        return None if replay.fits(arguments, keywords) is MISS else replay.compiled()
    except (Refusal, MemoryError):  # There can be no generated code.
        return None


def _profiled(player: CompiledReplay, replay: Replay) -> CompiledReplay:
    if not profiling.active:
        return player
    profiling.note(replay.backend, replay.reason)
    return replay.with_timers(module("report.timeline").timer)
