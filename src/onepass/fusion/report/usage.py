"""What has happened to each fused function, its helpers and their loops, read from the policy's state."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from onepass.arrays.sites import Site, is_users
from onepass.fusion.loops import Loop
from onepass.fusion.trace.journal import IS_AN_IMPORT
from onepass.fusion.trace.timings import Break, Cut, Timings
from onepass.policy import costs
from onepass.policy.ledger import State

LEAST_SHARE = 0.02
"""A helper, a loop or an obstacle that accounts for less of its function's time is not worth a mention."""
UNTRACED = frozenset({State.PLAIN, State.NATIVE})


@dataclass
class Usage:
    """Of a function or a loop. Times are seconds, and None stands for what nothing has measured."""

    site: Site
    states: set[State] = field(default_factory=set)
    runs: int = 0
    """Calls, or iterations."""
    is_counted: bool = True
    """False if there have been more runs, too short to count."""
    running: float | None = 0.0
    overhead: float = 0.0
    """Recording, planning and compiling."""
    saved: float | None = 0.0
    """Before the overhead is taken off."""

    @property
    def state(self) -> str:
        """A function has a state for each size of its arguments."""
        return " or ".join(self._name_of(each) for each in State if each in self.states)

    def _name_of(self, state: State) -> str:
        return state.value

    def add_saving(self, seconds: float | None) -> None:
        self.saved = None if seconds is None or self.saved is None else self.saved + seconds


@dataclass
class FunctionUsage(Usage):
    stops: Counter[Break | Cut] = field(default_factory=Counter)
    """The time at each break and each cut, over all the calls."""
    promotions: set[Site] = field(default_factory=set)
    tracing: float = 0.0
    """What the hooks have cost."""
    obstacle: str = ""
    """Why its calls cannot be replayed."""
    has_fragments: bool = False
    """Whether its traced calls replay the statements between their foreign calls."""

    def _name_of(self, state: State) -> str:
        return "partly replayed" if state is State.TRACED and self.has_fragments else state.value


@dataclass
class LoopUsage(Usage):
    loop: Loop | None = None
    """Its state outside the trace."""


@dataclass
class Family:
    """A function that the user has fused, with all that it has led to."""

    function: FunctionUsage
    helpers: list[FunctionUsage]
    loops: list[LoopUsage]


def families(functions: Sequence[Any]) -> Iterator[Family]:
    """Helpers among the functions are listed with their callers.

    A loop that several functions reach is listed with the one that it lies in, or else with the first.
    """
    functions = sorted((each for each in functions if each._converts_tensors), key=lambda each: each.__qualname__)
    claimed = {getattr(each.__wrapped__, "__code__", None) for each in functions}
    for fused in functions:
        helpers, units = _reached_from(fused)
        own = getattr(fused.__wrapped__, "__code__", None)
        units = [each for each in units if each.code is own or each.code not in claimed]
        claimed.update(each.code for each in units)
        yield _family(fused, helpers, units)


def _reached_from(fused: Any) -> tuple[list[Any], list[Any]]:
    """The helpers that have been fused by themselves, and the units of code that hold the loops."""
    helpers: dict[Any, None] = {}
    units: dict[Any, None] = {}
    for owner in (owners := [fused._owner]):
        new_units = [each for each in list(owner.units) if each not in units]
        new_helpers = [each for each in list(owner._helpers.values()) if each not in helpers]
        units.update(dict.fromkeys(new_units))
        helpers.update(dict.fromkeys(new_helpers))
        owners += [*new_units, *(each._owner for each in new_helpers)]
    return [*helpers], [*units]


def _family(fused: Any, helpers: Sequence[Any], units: Sequence[Any]) -> Family:
    by_function = defaultdict(list)
    for each in helpers:
        by_function[each.__wrapped__].append(each)
    function, *others = map(_function_usage, [[fused], *by_function.values()])
    loops = _loop_usages(units, [fused, *helpers], [function, *others])
    for part in (*others, *loops):
        function.overhead += part.overhead
        if part.saved is not None or (part.running or 0.0) > LEAST_SHARE * (function.running or 0.0):
            function.add_saving(part.saved)
    # The time of a library's helper shows at the user's line that calls it.
    home = function.site.module.partition(".")[0]
    return Family(function, [each for each in others if is_users(each.site, home)], loops)


def _function_usage(copies: Sequence[Any]) -> FunctionUsage:
    """A helper has a `fuse` for each of its callers."""
    code = getattr(plain := copies[0].__wrapped__, "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    usage = FunctionUsage(Site(file, line, str(getattr(plain, "__module__", "")), copies[0].__qualname__))
    for fused in copies:
        for (backend, has_tensors), history in list(fused._histories.items()):
            strategies = [each for each in list(fused._strategies.values()) if each.ledger is history.ledger]
            _add_calls(usage, strategies, history.ledger, backend == "auto" and not has_tensors)
    return usage


def _add_calls(usage: FunctionUsage, strategies: Sequence[Any], ledger: Any, is_timed: bool) -> None:
    later = Counter[Break | Cut]()  # The calls that were not traced are taken to be like the latest that was.
    traced_seconds = 0.0
    for strategy in strategies:
        calls, is_counted = strategy.calls
        usage.runs, usage.is_counted = usage.runs + calls, usage.is_counted and is_counted
        usage.states.add(strategy.state)
        if not (is_timed and is_counted and strategy.knows_saving):
            usage.saved = None
        if timings := strategy.traces.timings:
            usage.stops.update(dict(timings.seconds))
            usage.promotions |= timings.promotions
            traced_seconds += timings.total
            if strategy.state is not State.NATIVE:
                others = max(calls - timings.calls, 0)
                later.update({key: each * others for key, each in timings.latest.items() if not _is_import(key)})
            if strategy.state is State.TRACED:
                usage.has_fragments |= any(each and not point.head for point, each in list(timings.plays.items()))
                usage.tracing += (
                    min(timings.steps * costs.TRACING_A_STEP, timings.total) * calls / max(timings.calls, 1)
                )
        if strategy.state in (State.PLAIN, State.TRACED) and calls > 1:
            usage.obstacle = strategy.traces.obstacle or usage.obstacle
    # A break takes longer under the hooks, so the estimates may add up to more than the calls have taken.
    share = min(max(ledger.taken - traced_seconds, 0.0) / (sum(later.values()) or 1.0), 1.0) if is_timed else 1.0
    usage.stops.update({key: each * share for key, each in later.items()})
    usage.running = usage.running + ledger.taken if is_timed and usage.running is not None else None
    usage.overhead += ledger.spent
    usage.add_saving(ledger.saved if any(each.state is not State.PLAIN for each in strategies) else 0.0)


def _is_import(stop: Break | Cut) -> bool:
    return isinstance(stop, Break) and stop.reason == IS_AN_IMPORT


def is_crossing(stop: Break | Cut) -> TypeGuard[Break]:
    """Whether it is where a loop of the user's has left the trace."""
    return isinstance(stop, Break) and stop.what == "a loop" and not stop.callee


def _loop_usages(units: Sequence[Any], functions: Sequence[Any], usages: Sequence[FunctionUsage]) -> list[LoopUsage]:
    found: dict[tuple[str, int], LoopUsage] = {}

    def at(site: Site) -> LoopUsage:
        return found.setdefault((site.file, site.line), LoopUsage(site))

    for unit in units:
        for loop in vars(unit).get("loops", {}).values():
            usage = at(Site(loop.file, loop.line, "", unit.code.co_qualname))
            if not (usage.loop and usage.loop.runner):  # Comprehensions may share a line.
                _add_untraced(usage, loop)
    for stop, seconds in sum((each.stops for each in usages), Counter[Break | Cut]()).items():
        if is_crossing(stop) and State.NATIVE not in (usage := at(stop.site)).states:
            usage.states, usage.running = {State.PLAIN}, max(usage.running or 0.0, seconds)
    strategies = [each for fused in functions for each in list(fused._strategies.values())]
    timings = [each.traces.timings for each in strategies if each.traces.timings]
    traced = [*_traced_loops(timings)]
    left = {stop.site[:2] for each in timings for stop in list(each.latest) if is_crossing(stop)}
    # Other loops may lie unrolled in a replay, and a function that has left the trace has taken its loops along.
    stays_traced = usages[0].states == {State.TRACED} and not any(replays for _, replays, _ in traced)
    for site, replays, taken in traced:
        usage = at(site)
        if replays and usage.states and (site[:2] in left or usages[0].states <= UNTRACED):
            usage.saved = None  # It is replayed no longer.
        elif replays or (stays_traced and not usage.states):
            usage.states = {State.REPLAYED if replays else State.TRACED}
            usage.runs, usage.running, usage.saved = replays, max(usage.running or 0.0, taken), None
    natives = [each.loop for each in found.values() if each.loop and State.NATIVE in each.states]
    return [
        each
        for each in found.values()
        if State.NATIVE in each.states or (each.states and not any(loop.covers(*each.site[:2]) for loop in natives))
    ]


def _add_untraced(usage: LoopUsage, loop: Loop) -> None:
    saved = loop.settle()  # It is negative if the iterations have grown since Python's were timed.
    usage.loop, usage.saved, usage.running = loop, saved and max(saved, 0.0), loop.ledger.taken
    if loop.runner:
        usage.runs, usage.overhead = loop.runner.iterations * (loop.state is State.NATIVE), loop.ledger.spent
    usage.states = {loop.state} if loop.runner or loop.ledger.taken else set()


def _traced_loops(all_timings: Iterable[Timings]) -> Iterator[tuple[Site, int, float]]:
    """Each loop that a trace has entered: how many iterations were replayed, and its time with its inner loops'."""
    seconds: dict[Site, float] = defaultdict(float)
    plays = Counter[Any]()
    for timings in all_timings:
        plays.update({point: each for point, each in list(timings.plays.items()) if point.head})
        for point, taken in list(timings.in_loops.items()):
            head = point.head
            while head:
                seconds[head.site] += taken
                head = head.outer
    for site, total in seconds.items():
        yield site, max([each for point, each in plays.items() if point.head.site == site], default=0), total
