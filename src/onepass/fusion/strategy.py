"""The state machine of a fused function, for arguments of about certain sizes. The architecture page has its table."""

from __future__ import annotations

import functools
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from onepass.dispatch.policy import is_worth_planning
from onepass.fusion import compiling
from onepass.fusion.base import MISS, CompiledReplay, module
from onepass.fusion.invocation import Invocation
from onepass.fusion.replays import Replays
from onepass.fusion.traces import History, TracedCall, Traces, unit_of
from onepass.policy import clock
from onepass.policy.ledger import Ledger, State
from onepass.policy.repeats import Backoff
from onepass.policy.trials import Trial
from onepass.runtime import loader
from onepass.support import profiling
from onepass.support.frames import are_lines_watched, uncounted

CHECKED_VERSIONS = range(11, 16)
"""The releases of Python 3 whose bytecode the rewriter knows."""

PLAIN, TRACED, REPLAYED, NATIVE = State

_LONGEST_REST, _LONGEST_REST_SECONDS = 256, 20e-3
"""The calls, and their time, between two that are timed."""
_NATIVE_REST = 1 << 12
"""The native calls between two that are timed."""
_BETWEEN_TRIALS, _AFTER_A_LOST_REPLAY = 1 << 10, 1 << 12
"""The calls before tracing is tried again, and before a function whose replay did not pay is recorded again."""
_SHORT_CALL = 200e-6
"""A plain call that is quicker than this does not count as having grown."""
_SHORTEST_RIVALLED_REPLAY = 2e-6
"""Native code is not tried against a replay that is quicker than this."""
_SHORTEST_COUNTED_REPLAY = 20e-6
"""A quicker replay is not counted for the report, since counting would slow it."""
_GROWTH, _CALLS_TO_CONFIRM = 8, 2
"""A plain function whose calls come to take so many times as long is traced again: its arrays may lie in `self`."""
_SLOWEST_KERNEL = 1e-9
"""Seconds for each element. A replay of much work that is quicker than this needs no trial."""
_LOOK_AT_ARGUMENTS = 0.3e-6
"""The seconds that `Fused.__call__` spends on the arguments of a plain call, and not on those of a compiled one."""
_DRAFT_SLOWNESS = 3
"""How many times as long native code takes before it has been optimised."""
_DEEPEST = 4
"""Timed calls within each other. Beyond that they skip this module, whose frames count towards the recursion limit."""
_CALLS_IN_VAIN, _TOO_SHORT_TO_GAIN = 1 << 10, 2.5e-6
"""A helper whose plain calls are quicker than that loses more to the decorator than compiled code could win."""


class Strategy:
    """`Fused.__call__` serves the calls that need no decision, from the first four attributes. `run` has the rest."""

    def __init__(self, backend: str, history: History) -> None:
        self.players: list[CompiledReplay] = []
        self.plain_calls = 0
        """How many of the coming calls run the plain function, if no player serves them."""
        self.unit: Any = None
        """The `Unit` whose copy with entry points runs in place of the plain function, if that may gain."""
        self.call: Callable[..., Any] = operator.call
        """Calls its first argument. Once the work is known to be large, NumPy's own arrays come from the pool."""

        self.state, self.ledger, self.replays = TRACED, history.ledger, Replays(history.any_length)
        self.traces = Traces(backend, history, self.replays)
        self.native: Any = None
        self._backend, self._history, self._is_forced = backend, history, backend != "auto"
        self._fallback = TRACED
        """How a call runs if no compiled code serves it."""
        self._trial: Trial | None = None
        self._calls = 0
        self._rest = 0, 0.0
        """How many calls `Fused.__call__` was last allowed to serve without coming to `run`, and when."""
        self._ticks: Iterator[int] | None = iter(())
        """Counts down the calls that the players serve. None if they are not counted."""
        self._seconds: dict[State, float] = {}
        """The latest time of a call in each state."""
        self._slow_calls = self._nesting = 0
        self._trials = Backoff()

    @uncounted
    def run(self, call: Invocation) -> Any:
        if not _can_trace():
            return self._original(call, loader.failure or "this Python cannot be traced")
        if self._backend == "numpy" and not call.tensors:
            return self._original(call, "")
        if not self._is_forced and are_lines_watched():
            return self._original(call, "a debugger, a line profiler or coverage is watching")
        self._calls += 1
        if self._is_forced or call.tensors:
            return self._run_untimed(call)
        self._credit_rest()
        if self._nesting > _DEEPEST and self.state is PLAIN and not self._trial:
            self.plain_calls = _LONGEST_REST
            return self._plain(call, "it is recursive")
        if self._calls in (2, 3):
            self.ledger.is_repeated = True
            for unit in call.fused._owner.units:
                unit.is_repeated = True
        is_waiting = self._compile_replay(call)
        self._challenge_with_native(call)
        state = self._choose(call)
        if state in (REPLAYED, NATIVE) and (result := self._timed(state, call)) is not MISS:
            return result
        if self._trial and state is self._trial.holder and state in (PLAIN, TRACED):
            return self._timed(state, call)
        return self._run_uncompiled(call, is_waiting)

    @uncounted
    def _run_untimed(self, call: Invocation) -> Any:
        """With a named back end, or on tensors, a call is replayed if it can be and otherwise traced."""
        compiled, is_waiting = self.replays.compiled, self._compile_replay(call)
        if self.replays.compiled is not compiled or profiling.active:
            if (result := self.replays.play(call.arguments, call.keywords, call.tensors)) is not MISS:
                return result
        if (result := self.replays.play_at_any_length(call.arguments, call.keywords)) is not MISS:
            return result
        records = self._calls > self.traces.recordings.due and self._backend != "numpy" and not is_waiting
        return self._trace(call, records)

    @uncounted
    def _run_uncompiled(self, call: Invocation, is_waiting: bool) -> Any:
        started = clock.running()
        if (result := self.replays.play_at_any_length(call.arguments, call.keywords, self.ledger)) is not MISS:
            self.ledger.credit(clock.running() - started, 0.0)
            return result
        size, churn = call.size, self._history.churn
        if churn.forbids_planning(call.shapes, size):
            if not (self._history.has_varied_lengths or self.traces.obstacle):
                return self._trace(call, records=True)
            self._choose_allocator(int(churn.work_per_item * size))
            result = self._plain(call, "its arguments have other shapes on every call")
            self.ledger.credit(clock.running() - started, 0.0)
            return result
        if not is_waiting and self._is_recording_due():
            return self._trace(call, records=True)
        if self._fallback is TRACED and self._trials.failures and self._calls > self._trials.due and not self._trial:
            self._trial = Trial(TRACED, PLAIN)
        return self._timed(TRACED if self._trial and self._trial.challenger is TRACED else self._fallback, call)

    def _is_recording_due(self) -> bool:
        is_in_other_trial = self._trial and self._trial.challenger is not REPLAYED
        if self._calls <= self.traces.recordings.due or self.state is NATIVE or is_in_other_trial:
            return False
        cost, is_hopeful = self.traces.next_recording
        return (self._fallback is TRACED and not cost) or self.ledger.allows(cost, is_hopeful)

    # Changes of state

    def _choose(self, call: Invocation) -> State:
        if not (trial := self._trial):
            return self.state
        if profiling.active:
            return trial.challenger
        # The plain function is timed against a replay only on calls that the replay would have served.
        return REPLAYED if trial.challenger is REPLAYED and not self.replays.fit(call) else trial.turn

    def _begin(self, trial: Trial) -> None:
        self._withdraw()
        self._trial = trial

    def _withdraw(self) -> None:
        """From now on each call comes to `run`."""
        self._credit_rest()
        self.players, self.plain_calls, self._rest, self._ticks = [], 0, (0, 0.0), iter(())

    def _enter(self, state: State, call: Invocation | None = None) -> None:
        self._withdraw()
        self.state, self._trial = state, None
        if state is REPLAYED:
            self.players, self._ticks = list(self.replays.compiled), None
            if call and (self._could_native_win() or self._seconds.get(REPLAYED, 0.0) > _SHORTEST_COUNTED_REPLAY):
                ticks = self._ticks = iter(range(self._leave_calls(_LONGEST_REST), 0, -1))
                self.players = [_expiring(each, ticks) for each in self.players]
        elif state is NATIVE and call:
            size = 2 * max([each.size for each in call.arrays], default=0)
            self._ticks = iter(range(self._leave_calls(_NATIVE_REST), 0, -1))
            self.players = [self.native.player(self._ticks, size)]

    def _start_again(self) -> None:
        """The work has grown, though the arguments have not."""
        self.traces.recordings, self._trials, self.replays.candidates = Backoff(), Backoff(), []
        self.traces.next_recording, self._fallback = (0.0, True), TRACED
        if self.state is PLAIN:
            self._enter(TRACED)

    def _decide(self, trial: Trial, winner: State, call: Invocation) -> None:
        if trial.challenger is TRACED:
            self._fallback = winner
            self._trials.postpone(self._calls, first=_BETWEEN_TRIALS)
            winner = REPLAYED if self.replays.compiled else winner
        elif trial.challenger is REPLAYED and winner is not REPLAYED:
            self.replays.compiled, self._fallback = {}, PLAIN
            self.traces.recordings.postpone(self._calls, first=_AFTER_A_LOST_REPLAY)
            self.traces.next_recording = self.ledger.spent, False
        self._enter(winner, call)

    def _compile_replay(self, call: Invocation) -> bool:
        """Compile the recording that fits this call, if it would repay that. Returns whether recording should wait."""
        replays, compiled = self.replays, self.replays.compiled
        if self.state is NATIVE or (self._trial and self._trial.challenger is NATIVE):
            return True
        for candidate in reversed(replays.candidates):
            if not (self._is_forced or candidate.would_repay(self._calls, self.ledger, bool(call.tensors))):
                return True
            with self.ledger.spending():
                may_record = replays.compile(candidate, call)
            if replays.compiled is not compiled or not may_record:
                self.traces.recordings = Backoff()
                if not may_record:
                    self.traces.recordings.postpone(self._calls, first=_AFTER_A_LOST_REPLAY)
                if self.state is REPLAYED or self._is_forced or call.tensors or not self._history.is_timed:
                    self._enter(REPLAYED)
                elif replays.compiled:
                    self._begin(Trial(REPLAYED, PLAIN))
                break
        return False

    def _could_native_win(self) -> bool:
        least = _SHORTEST_RIVALLED_REPLAY if self.state is REPLAYED else 0.0
        return least < self._seconds.get(self.state, math.inf) < self.traces.longest_native_call

    def _challenge_with_native(self, call: Invocation) -> None:
        if self._trial or not self._could_native_win():
            return
        # It can only gain on the time that is not spent in native loops already.
        own, units = Ledger(), list(call.fused._owner.units)
        own.taken = self._calls * self._seconds[self.state] - sum(each.native_seconds for each in units)
        cost = compiling.predicted_cost() + sum(each.compiling_seconds for each in units)  # It compiles them again.
        if not own.allows(cost, self.traces.is_native_hopeful):
            return
        self.traces.longest_native_call, function = 0.0, call.fused.__wrapped__
        with self.ledger.spending():
            unit = module("loops").unit_of(function, call.fused._owner)
            self.native = module("whole_calls").NativeCall(function, unit, tuple(call.keywords))
            if self.native.runner:
                self.native.runner.ledger = self.ledger
            if self.native.compile(call.arguments, call.keywords):
                self._begin(Trial(NATIVE, self.state))

    # Running and timing

    def _leave_calls(self, most: int) -> int:
        """How many calls `Fused.__call__` serves before one is timed again."""
        affordable = _LONGEST_REST_SECONDS / self._seconds.get(self.state, 1.0) if self._history.is_timed else most / 16
        affordable = most if self.state is REPLAYED else affordable
        self._rest = (calls := int(min(most, self._calls, affordable))), clock.running()
        return calls

    @property
    def calls(self) -> tuple[int, bool]:
        """How many there have been, and whether that is all of them."""
        self._credit_rest()
        return self._calls, self._ticks is not None

    @property
    def knows_saving(self) -> bool:
        """For the report: whether the ledger's saving rests on a timing of the plain function."""
        return PLAIN in self._seconds or self.state is PLAIN

    def _credit_rest(self) -> None:
        """Count the calls that `Fused.__call__` has served by itself, and credit their likely time to the ledger."""
        left = max(self.plain_calls, 0) + operator.length_hint(self._ticks or ())
        calls, since, self._rest = self._rest[0] - left, self._rest[1], (left, clock.running())
        if calls > 0:
            self._calls += calls
            seconds = self._seconds.get(self.state, 0.0)
            self.ledger.credit(min(calls * seconds, clock.running() - since), calls * self._seconds.get(PLAIN, seconds))

    @uncounted
    def _timed(self, state: State, call: Invocation) -> Any:
        run = self._ways[state](self, call)
        started, result = clock.running(), None
        self._nesting += 1
        try:
            result = run()
            return result
        finally:
            self._nesting -= 1
            if result is not MISS:
                self._note(state, max(clock.running() - started, 1e-9), call)
            elif state is NATIVE:
                self._note_native_miss(call)

    def _note(self, state: State, seconds: float, call: Invocation) -> None:
        before, self._seconds[state] = self._seconds.get(state, math.inf), seconds
        self.ledger.credit(seconds, self._seconds.get(PLAIN, seconds))
        if trial := self._trial:
            if state is REPLAYED and trial.challenger is REPLAYED and self._is_clearly_quick(seconds):
                self._decide(trial, REPLAYED, call)
            elif state in (trial.challenger, trial.holder) and not profiling.active:
                seconds /= _DRAFT_SLOWNESS if state is NATIVE and self.native.runner.is_draft else 1
                if winner := trial.note(state, seconds + _LOOK_AT_ARGUMENTS * (state is PLAIN), call.size):
                    self._decide(trial, winner, call)
        elif state is PLAIN:
            has_grown = self._history.is_timed and seconds > max(_GROWTH * before, _SHORT_CALL)
            self._slow_calls = self._slow_calls + 1 if has_grown else 0
            if 0 < self._slow_calls < _CALLS_TO_CONFIRM:
                self._seconds[PLAIN] = before
            elif has_grown and self.ledger.allows(self.traces.next_recording[0]):
                self._start_again()
            else:
                self.plain_calls = self._leave_calls(_LONGEST_REST)
                self._rest = self.plain_calls + operator.length_hint(self._ticks or ()), self._rest[1]
            call.fused._is_idle = self._calls > _CALLS_IN_VAIN and min(seconds, before) < _TOO_SHORT_TO_GAIN
        elif state is self.state and state is not TRACED:
            if state is NATIVE and self.native.runner.learn():
                self._note_native_miss(call)
            else:
                self._enter(state, call)

    def _is_clearly_quick(self, seconds: float) -> bool:
        work = next(iter(self.replays.compiled.values())).work if self.replays.compiled else 0
        return is_worth_planning(work, 1) and seconds < work * _SLOWEST_KERNEL

    def _note_native_miss(self, call: Invocation) -> None:
        """Compile for these arguments too, or else go back to the state before."""
        with self.ledger.spending():
            is_allowed = self.ledger.allows(compiling.predicted_cost())
            has_compiled = is_allowed and self.native.compile(call.arguments, call.keywords)
        if not has_compiled:
            self._enter(REPLAYED if self.replays.compiled else self._fallback)

    def _as_plain(self, call: Invocation) -> Callable[[], Any]:
        return self._prepared(call, "it gains nothing from tracing at this size")

    def _as_traced(self, call: Invocation) -> Callable[[], Any]:
        return functools.partial(self._trace, call, False)

    def _as_replayed(self, call: Invocation) -> Callable[[], Any]:
        if len(players := [*self.replays.compiled]) == 1 and not profiling.active:
            return functools.partial(players[0], call.arguments, call.keywords)
        return functools.partial(self.replays.play, call.arguments, call.keywords, call.tensors)

    def _as_native(self, call: Invocation) -> Callable[[], Any]:
        profiling.note("jit")
        return functools.partial(self.native.player(iter((1,)), sys.maxsize), call.arguments, call.keywords)

    _ways = {PLAIN: _as_plain, TRACED: _as_traced, REPLAYED: _as_replayed, NATIVE: _as_native}  # noqa: RUF012

    def _prepared(self, call: Invocation, reason: str) -> Callable[[], Any]:
        """The plain function, with entry points at its loops if those may gain."""
        profiling.note("numpy", reason)
        function, unit = call.fused.__wrapped__, unit_of(call)
        self.unit = unit if unit and unit.may_gain else None
        function = unit.with_entry_points(function) if self.unit else function
        return functools.partial(self.call, function, *call.arguments, **call.keywords)

    @uncounted
    def _plain(self, call: Invocation, reason: str) -> Any:
        return self._prepared(call, reason)()

    @uncounted
    def _original(self, call: Invocation, reason: str) -> Any:
        profiling.note("numpy", reason)
        if call.tensors:
            call.tensors.before_foreign_code()
        return self.call(call.fused.__wrapped__, *call.arguments, **call.keywords)

    # Tracing

    @uncounted
    def _trace(self, call: Invocation, records: bool) -> Any:
        run, traced = module("tracing").run, self.traces.begin(call, self._calls, records)
        try:
            return self.call(run, call, traced.limits, traced.journal, traced.recorder)
        finally:
            self.traces.end(traced, self._calls)
            self._choose_allocator(traced.journal.work + traced.journal.work_in_numpy)
            if not (self._is_forced or call.tensors):
                self.traces.note_prospects(traced, bool(self.native))
                self._judge(traced)

    def _choose_allocator(self, work: int) -> None:
        self.call = loader.runtime.pooled if loader.runtime and is_worth_planning(work, 1) else operator.call

    def _judge(self, traced: TracedCall) -> None:
        """Decide from a traced call how the calls that no compiled code serves should run."""
        verdict = self.traces.is_worth_tracing(traced)
        if verdict is None and traced.limits.wanted:  # A trial has to wait until the ledger allows a proper trace.
            verdict, self._trials, self.traces.recordings.due = False, Backoff(), self._calls
            self.traces.next_recording = traced.limits.wanted, True
        if verdict is None:
            if not (self._trial or self._trials.failures or self.replays.candidates or self.replays.compiled):
                self._trial = Trial(TRACED, PLAIN)
            return
        self._fallback = TRACED if verdict else PLAIN
        if self._trial and self._trial.challenger is TRACED:
            self._trial = None
        if self.state in (PLAIN, TRACED):
            self.state = self._fallback


@uncounted
def _expiring(player: CompiledReplay, ticks: Iterator[int]) -> CompiledReplay:
    def play(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not ticks.__length_hint__() or (result := player(arguments, keywords)) is MISS:  # type: ignore[attr-defined]
            return MISS
        next(ticks, 0)
        return result

    return play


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
