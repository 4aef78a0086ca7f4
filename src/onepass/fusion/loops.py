"""The state of each loop that runs without hooks: timed until it would repay a compile, and then native or plain."""

from __future__ import annotations

import functools
import itertools
import math
import types
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onepass.fusion import compiling, helpers, iterators
from onepass.fusion.base import Owner
from onepass.fusion.bytecode import entries
from onepass.fusion.bytecode.exits import UNBOUND, Region, whole
from onepass.fusion.native import handover
from onepass.policy import clock
from onepass.policy.challenges import ENTRY_SECONDS, Challenge, Totals
from onepass.policy.ledger import Ledger, State
from onepass.policy.trials import LoopSchedule
from onepass.support import interrupts, locks, settings
from onepass.support.frames import are_lines_watched, uncounted

Values = tuple[Any, ...]
Outcome = Iterator[Values | None] | None

_MOST_TICKS, _LONGEST_WINDOW = 1024, 1e-3
"""The iterations, and the seconds, between two looks at the clock."""
_EARLY_VISITS = 16
"""A loop's first windows end with its run, so that they time nothing but the loop."""
_MOST_REFUSALS = 4
"""How often in a row an iterator may be refused. Some can be taken over only after their first item."""
_LEAST_EVIDENCE = 1e-3
"""Seconds that a loop has to have taken before what lies ahead of it counts."""
_MOST_AHEAD = 1 << 12
"""The most seconds that a loop is expected to go on for each second that it has run, since a `break` may come."""
_SOON = 0.02
"""A loop waits so many seconds for the loop around it to come round, and compile the whole nest."""
_LEAST_RUNS = 64
"""Of native code, before they are judged too short."""
_INSTRUCTION_SECONDS, _STEP_SECONDS = 20e-9, 1.5e-6
"""What Python takes for one instruction, and for one call of NumPy on small arrays."""


class Gate:
    """The `EntryPoint` of a loop. The garbage collector does not look into code, so it holds the loop weakly."""

    __slots__ = ("enter", "is_plain", "loop", "region", "ticks")

    def __init__(self, loop: Loop, region: Region) -> None:
        self.region, self.is_plain = region, False
        self.ticks: Iterator[object] = iter(())
        self.loop = reference = weakref.ref(loop)

        def enter(values: Values) -> Outcome:
            return found.enter(values) if (found := reference()) else None

        self.enter = enter


def behind(entry: entries.EntryPoint | None) -> Loop | None:
    return entry.loop() if isinstance(entry, Gate) else None


class Loop:
    """One loop, for one set of globals."""

    def __init__(self, unit: Unit, region: Region, outer: Loop | None) -> None:
        assert region.loop
        self.gate, self.state, self.ledger = Gate(self, region), State.PLAIN, Ledger()
        self.file, self.line = region.flow.code.co_filename, region.flow.line(region.start)
        self.is_comprehension = region.flow.code.co_varnames[:1] == (".0",)
        self.runner: Any = None
        self.reason = ""
        """Why it stays plain. While there is none, its iterations are timed."""
        self.schedule = LoopSchedule()
        """For the times when it is traced."""
        self.is_long = False
        """Whether a run of it has been replayed an iteration at a time, and was too long to unroll."""
        self.is_hopeful = True
        """False once a trace has seen that its time goes on what native code would not speed up."""
        self.steps = math.inf
        """If it works on whole arrays, the calls and inner iterations that a trace has counted in each iteration."""
        self.remaining: int | None = None
        """The iterations that were left at the latest look."""
        self._unit, self._outer, self._has_iterator = unit, outer, bool(region.loop.slots)
        self._inner: list[Loop] = []
        self._is_wanted = self._has_failed = False
        self._rate, self._length = math.inf, 0
        """The seconds that an iteration takes in Python, and the most iterations that a run has had."""
        self._visits = self._window = self._refusals = 0
        self._since = self._unserved = 0.0
        """When the window began, and the time that Python has taken since the last compile."""
        self._deadline: float | None = None
        self._entries, self._next_review, self._reviewed, self._challenge = 0, 2, Totals(), Challenge()
        while outer:
            outer._inner.append(self)
            outer = outer._outer

    def settle(self) -> float | None:
        """For the report: bring the ledger up to date. Returns the seconds that native code has saved, if known."""
        if not self.runner:
            return 0.0
        self._credit()
        is_known = self._has_rate and 2 * self.runner.early_exits <= self.runner.iterations
        return self.runner.iterations * self._rate - self.runner.seconds if is_known else None

    def covers(self, file: str, line: int) -> bool:
        region = self.gate.region
        return file == self.file and any(region.flow.line(place) == line for place in region.places)

    @property
    def obstacles(self) -> Counter[Any]:
        """How many runs of native code have ended at each file and line, and why."""
        return self.runner.obstacles if self.runner else Counter()

    def enter(self, values: Values) -> Outcome:
        iterator = values[-1:] if self._has_iterator and (self._window or self.state is not State.NATIVE) else ()
        remaining = iterators.remaining(iterator[0]) if iterator else None
        del iterator
        if self._window:
            self._close_window(remaining)
            if self._challenge.ends_in_defeat():
                self.go_plain("native code is no quicker")
                return None
        self.remaining = remaining
        if self._has_iterator:
            if (state := handover.state_of(values, -1)) is None:
                self._refusals += 1
                if self._refusals > _MOST_REFUSALS:
                    self.go_plain("native code cannot take over its iterator")
                return None
            values, self._refusals = (*values[:-1], state), 0
        if self.state is not State.NATIVE:
            self._missed(values)
        else:
            self._entries += 1
            if self._entries >= self._next_review:
                self._review(values)
        if self.state is not State.NATIVE or self._window:
            return None
        is_watched = are_lines_watched() and settings.backend() == "auto"
        outcome: Outcome = None if is_watched else self.runner.lazily(values, self._missed)
        if not outcome:
            self._wait(_MOST_TICKS)
        return outcome

    def _wait(self, iterations: int) -> None:
        self.gate.ticks = itertools.repeat(True, iterations)

    # Timing

    @property
    def _has_rate(self) -> bool:
        """Whether an iteration has been timed in Python."""
        return self._rate < math.inf

    def _now(self) -> float:
        """A clock that stands still while the loops inside this one are native."""
        return clock.running() - sum([each.runner.seconds for each in self._inner if each.runner], 0.0)

    def _open_window(self) -> None:
        """Start to time a *window*: some iterations in Python. One that outlasts the loop's run may be discarded."""
        self._visits += 1
        window = min(1 << min(self._visits - 1, 10), _MOST_TICKS, int(_LONGEST_WINDOW / self._rate))
        if (remaining := self.remaining) is not None:
            self._length = max(self._length, remaining)
            window = min(window, remaining) if self._visits < _EARLY_VISITS else window
        self._time(1 if self.state is State.NATIVE else max(window, 1))

    def _time(self, window: int) -> None:
        self._window = window
        self._wait(window - 1)
        self._since = self._now()

    def _close_window(self, remaining: int | None) -> None:
        seconds, window, self._window = max(self._now() - self._since, 1e-9), self._window, 0
        if not window:  # Another thread has closed it.
            return
        if (before := self.remaining) is None or remaining is None:
            self._rate = min(self._rate, seconds / window)
        elif remaining == before - window:
            self._rate = min(seconds / window, 2 * self._rate)  # One window may have lost the processor.
        if self._has_rate:
            self.ledger.taken += (seconds := min(seconds, window * self._rate))
            self._unserved += seconds

    def _iterations_ahead(self) -> int:
        outer = self._waiting_outer()
        later_runs = max(outer._iterations_ahead() - 1, 0) if outer else 0
        return (self.remaining or 0) + later_runs * self._length

    def _waiting_outer(self) -> Loop | None:
        outer = self._outer
        return outer if outer and outer.state is State.PLAIN and not outer.reason else None

    # Changes of state

    def _missed(self, values: Values) -> None:
        """No program has served these values."""
        is_forced = settings.backend() != "auto"
        if is_forced or (self._would_repay() and not self._leaves_it_to_outer()):
            self._compile(values)
        elif not self.is_hopeful and self._rate < ENTRY_SECONDS and self.state is State.PLAIN:
            self.go_plain("each short iteration does something that has no native form")
        else:
            self._open_window()

    def _would_repay(self) -> bool:
        cost = compiling.predicted_cost(len(self.gate.region.places), self.steps if self.steps < math.inf else 0)
        if self.state is State.NATIVE:
            self._credit()
            return self.ledger.allows(cost)
        is_known = self._unserved >= _LEAST_EVIDENCE and self._visits > 2
        ahead = min(self._iterations_ahead() * self._rate, _MOST_AHEAD * self._unserved) if is_known else 0.0
        # Native code does away with the interpreter's time, but not with the time within NumPy's calls.
        interpreted = self.steps * _STEP_SECONDS + len(self.gate.region.places) * _INSTRUCTION_SECONDS
        cost *= max(self._rate / interpreted, 1.0) if self._has_rate else 1.0
        self.ledger.is_repeated = self._unit.is_repeated and not self._waiting_outer()
        return self._is_wanted or self.ledger.allows(cost, self.is_hopeful, ahead)

    def _leaves_it_to_outer(self) -> bool:
        outer, now = self._waiting_outer(), clock.running()
        if not (outer and outer.is_hopeful) or outer.remaining in (0, 1) or self.state is State.NATIVE:
            return False
        if self._deadline is None:
            self._deadline = now + _SOON
        if now + ((self.remaining or 0) * self._rate if self._has_rate else 0.0) > self._deadline:
            outer._is_wanted = False
            return False
        outer._is_wanted = True
        outer._wait(0)
        return True

    def _compile(self, values: Values) -> None:
        with self.ledger.spending():
            self.runner = self.runner or compiling.runner(self.gate.region, *self._unit.spaces, self._unit.resume)
            if self.runner:
                self.runner.ledger = self.ledger
            has_compiled = self.runner and self.runner.compile(values)
        if not has_compiled:
            self._has_failed = True
            return self.go_plain(self.runner.failure if self.runner else "there can be no generated code")
        self.state, self._is_wanted, self._unserved = State.NATIVE, False, 0.0
        self._challenge.begin_lap(self.runner.totals)
        self._wait(0)
        for each in self._inner:  # Their time so far has paid for this compile, so it must not pay for their own.
            each.ledger.pledged, each._is_wanted = max(each.ledger.taken - each.ledger.spent, 0.0), False
            each._unserved = 0.0
        return None

    def _credit(self) -> Totals:
        """Returns what native code has done since the last look."""
        totals: Totals = self.runner.totals
        done, self._reviewed = totals.since(self._reviewed), totals
        self.ledger.credit(done.seconds, (done.iterations - done.early_exits) * self._rate if self._has_rate else 0.0)
        return done

    def _review(self, values: Values) -> None:
        interval = self._entries // 8 + 1 if self._challenge.has_lost else self._entries
        self._next_review, done = self._entries + min(interval, _MOST_TICKS), self._credit()
        if self.runner.learn():
            self._reviewed = Totals()
            self._compile(values)
        elif settings.backend() != "auto":
            return
        elif done.runs >= _LEAST_RUNS and done.work * _INSTRUCTION_SECONDS < done.runs * ENTRY_SECONDS:
            self.go_plain("native code does too little between its exits")
        elif self.runner.is_draft:
            self._challenge.begin_lap(self._reviewed)
        elif stretch := self._challenge.stretch(self._reviewed, self._rate if self._has_rate else None):
            self._time(stretch)

    def go_plain(self, reason: str) -> None:
        self.state, self.reason, self._window, self.gate.is_plain = State.PLAIN, reason, 0, True
        self.gate.ticks = itertools.repeat(True) if self._inner else iter(())

    def reopen(self) -> None:
        """A trace has found the loop long. It may be over other things than when it went plain."""
        if self.reason and not self._has_failed:
            self.state, self.reason = State.NATIVE if self.runner else State.PLAIN, ""
            self.gate.is_plain, self._entries, self._next_review = False, 0, 2
            self._wait(0)

    def describe(self, variables: Mapping[str, Any], iterator: Values) -> str:
        """For `explain`: compile the loop for these values without running it, and say how that went."""
        region = self.gate.region
        values = [variables.get(name, UNBOUND) for name in region.inputs] + [[] for _ in region.shown]
        if iterator:
            own = iterators.copied(iterator[0])
            if (state := handover.state_of((own,), 0)) is None:
                return "it is plain: native code cannot take over its iterator"
            values[-1] = state
        runner = compiling.runner(region, *self._unit.spaces, self._unit.resume)
        if not (runner and runner.compile(tuple(values))):
            return f"it is plain: {runner.failure if runner else 'there can be no generated code'}"
        exits = [f"line {each.line} ({each.reason})" for each in runner.obstacles]
        return "it is native" + f", with exits to Python at {', '.join(exits)}" * bool(exits)


class Unit(Owner):
    """A code object with its loops and its rewritten copies, for one set of globals."""

    def __init__(self, function: Any, owner: Owner) -> None:
        super().__init__(owner.fuse_helper)
        self.code: types.CodeType = function.__code__
        self.spaces = function.__globals__, function.__builtins__
        self.helper_names, self.reached = helpers.helpers_of(function)
        self.is_repeated = False
        """Whether a fused function that runs it has been called more than once."""
        self.hooked: dict[int, Any] = {}
        """The tracer keeps its copy here."""

    @functools.cached_property
    def region(self) -> Region:
        return whole(self.code)

    @functools.cached_property
    def loops(self) -> dict[int, Loop]:
        """By the place of each head."""
        flow, loops = self.region.flow, dict[int, Loop]()
        for head, loop in flow.loops.items():
            outers = [loops[each.head] for each in flow.outer_loops(loop) if each.head in loops]
            loops[head] = Loop(self, Region(flow, loop), outers[-1] if outers else None)
        return loops

    @functools.cached_property
    def entries(self) -> entries.Entries:
        gates = {head: loop.gate for head, loop in self.loops.items()}
        return entries.Entries(gates, {name: _HelperSite(self) for name in self.helper_names})

    @property
    def may_gain(self) -> bool:
        """Whether the copy with entry points may be quicker than the original."""
        if self.helper_names and not (self._helpers and all(each._is_idle for each in self._helpers.values())):
            return True
        return helpers.has_loop(self.code) and not all(each.reason for each in self.loops.values())

    @property
    def native_seconds(self) -> float:
        """What its loops have spent in native code."""
        return sum([each.runner.seconds for each in vars(self).get("loops", {}).values() if each.runner], 0.0)

    @property
    def compiling_seconds(self) -> float:
        """What its loops have cost to compile."""
        return sum([each.ledger.spent for each in vars(self).get("loops", {}).values() if each.runner], 0.0)

    def leads_to(self, loop: Loop) -> bool:
        """Whether the copy with entry points reaches the loop's entry point too, by itself or through its helpers."""
        return loop._unit is self or loop._unit.code in self.reached

    @functools.cached_property
    def _unhooked(self) -> types.CodeType:
        with Ledger().spending(), locks.building, interrupts.in_imports():
            return entries.with_entry_points(self.region.flow, self.entries)

    @functools.cached_property
    def _resuming(self) -> types.CodeType:
        return entries.resuming(self.region, self.entries)

    def with_entry_points(self, function: Any) -> Any:
        """The same function, whose loops may go native."""
        return helpers.with_code(function, self._unhooked) if function.__code__ is self.code else function

    @uncounted
    def resume(self, function: types.FunctionType, exit: Values) -> Any:
        """Run the rest of a call that native code has begun."""
        code = unit_of(function, self)._resuming
        return types.FunctionType(code, function.__globals__, None, None, function.__closure__)(exit)


class _HelperSite:
    """An `entries.HelperSite`. The garbage collector does not look into code, so it holds the unit weakly."""

    __slots__ = ("_unit", "idle")

    def __init__(self, unit: Unit) -> None:
        self._unit = weakref.ref(unit)
        self.idle: Callable[[], object] = types.NoneType

    def stand_in(self, callee: Any) -> Any:
        function = callee.__func__ if type(callee) is types.MethodType else callee
        if type(function) is not types.FunctionType or not (unit := self._unit()):
            return callee
        if not (helper := unit._helpers.get(function)):
            if function.__code__ not in unit.reached or function.__closure__:
                return callee
            helper = unit.helper(function)
        if not helper._is_idle:
            return helper if function is callee else types.MethodType(helper, callee.__self__)
        self.idle = weakref.ref(function)
        return callee


_units: weakref.WeakValueDictionary[tuple[int, int], Unit] = weakref.WeakValueDictionary()
"""By the `id` of the code and of the globals, which each unit holds."""


def unit_of(function: types.FunctionType, owner: Owner) -> Unit:
    if not (unit := _units.get(key := (id(function.__code__), id(function.__globals__)))):
        unit = _units[key] = Unit(function, owner)
    owner.keep(unit)
    return unit
