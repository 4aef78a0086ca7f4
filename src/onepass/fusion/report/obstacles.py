"""Finds what has kept a fused function from running faster, with the time that each thing has taken."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onepass.arrays.sites import Site
from onepass.fusion.loops import Loop
from onepass.fusion.report.usage import LEAST_SHARE, UNTRACED, Family, FunctionUsage, LoopUsage, is_crossing
from onepass.fusion.report.wording import break_at, count, is_about_size, not_replayed
from onepass.fusion.trace.timings import Break, Cut
from onepass.policy.ledger import State

_EXIT_SECONDS = 2e-6
"""What it costs to leave native code and come back."""
_LEAST_SECONDS = 1e-4
_MOST_CUTS = 3
_NATIVE_BREAKS = "a loop", "getitem", "setitem"
"""These stop fusion, but not native code."""


class Obstacle(NamedTuple):
    seconds: float
    site: Site
    text: str
    details: tuple[str, ...] = ()
    """Each is shown on a line of its own."""


def obstacles(family: Family) -> list[Obstacle]:
    stops = sum((each.stops for each in (family.function, *family.helpers)), Counter[Break | Cut]())
    untraced = [each.loop for each in family.loops if each.loop and each.states <= UNTRACED]
    at_line: dict[Site, Counter[Break | Cut]] = defaultdict(Counter)
    for stop, seconds in stops.items():
        if not any(loop.covers(stop.site.file, stop.site.line) for loop in untraced):
            at_line[stop.site][stop] = seconds
    found = [each for site, here in at_line.items() for each in _at_line(site, here)]
    found += [each for loop in family.loops for each in _of_loop(loop, stops)]
    explained = sum(each.seconds for each in found) + sum(each.running or 0.0 for each in family.helpers)
    if not any(State.NATIVE in each.states for each in family.loops):
        found += _of_function(family.function, explained)
    least = max(_LEAST_SECONDS, LEAST_SHARE * (family.function.running or 0.0))
    return [each for each in found if each.seconds >= least]


def _breaks(stops: Counter[Break | Cut]) -> list[tuple[Break, float]]:
    """Those that the program could avoid, the longest first."""
    breaks = [(stop, seconds) for stop, seconds in stops.most_common() if isinstance(stop, Break)]
    return [(stop, seconds) for stop, seconds in breaks if not is_about_size(stop.reason)]


def _cuts(stops: Counter[Break | Cut]) -> list[tuple[Cut, float]]:
    """As `_breaks`."""
    cuts = [(stop, seconds) for stop, seconds in stops.most_common() if isinstance(stop, Cut)]
    return [(stop, seconds) for stop, seconds in cuts if not is_about_size(stop.point.obstacle)]


def _at_line(site: Site, stops: Counter[Break | Cut]) -> Iterator[Obstacle]:
    """The time of a cut includes that of its breaks. Whichever explains most of it is named."""
    breaks, cuts = _breaks(stops), _cuts(stops)
    in_breaks, in_cuts = sum(seconds for _, seconds in breaks), sum(seconds for _, seconds in cuts)
    if breaks and 2 * in_breaks >= in_cuts:
        others = f", and {count(len(breaks) - 1, 'more break')}" if len(breaks) > 1 else ""
        yield Obstacle(max(in_breaks, in_cuts), site, _described(breaks[0][0]) + others)
    elif cuts:
        yield Obstacle(in_cuts, site, f"this statement is not replayed: {_why_cut(cuts[0][0])}")


def _described(stop: Break) -> str:
    callee, text = stop.callee, break_at(stop.what, stop.reason)
    return (
        f"in {callee.module.partition('.')[0]}'s {callee.function}, {text}"
        if callee and not callee.is_from_numpy
        else text
    )


def _of_loop(usage: LoopUsage, stops: Counter[Break | Cut]) -> Iterator[Obstacle]:
    loop = usage.loop
    exits: Sequence[tuple[tuple[str, int, str], int]] = loop.obstacles.most_common() if loop else ()
    if loop and State.NATIVE in usage.states:
        for (file, line, reason), times in exits:
            is_in_loop = loop.covers(file, line)
            site = usage.site._replace(line=line) if is_in_loop else usage.site
            where = "" if is_in_loop else f" at {os.path.basename(file)}:{line}"
            yield Obstacle(times * _EXIT_SECONDS, site, f"{count(times, 'exit')} from native code{where}: {reason}")
    elif loop and usage.states == {State.PLAIN}:
        inside = Counter({stop: each for stop, each in stops.items() if loop.covers(*stop.site[:2])})
        details = (*_why_untraced(usage.site, inside), _why_not_native(loop), *_culprits(loop, inside))
        yield Obstacle(usage.running or 0.0, usage.site, "the loop is plain", details)


def _why_untraced(head: Site, inside: Counter[Break | Cut]) -> list[str]:
    """A reason is given the first time that a loop leaves, as in "it works on single items, so it is not traced"."""
    verdicts = [stop.reason.partition(", so ") for stop in inside if is_crossing(stop) and stop.site[:2] == head[:2]]
    return [f"Not replayed: {reason}." for reason, has_reason, _ in verdicts if has_reason][-1:]


def _why_not_native(loop: Loop) -> str:
    if loop.reason:
        exits = loop.obstacles.most_common(1)
        most = "".join(f", most at {os.path.basename(file)}:{line}: {reason}" for (file, line, reason), _ in exits)
        return f"Not native: {loop.reason}{most}."
    if loop.is_hopeful:
        return "Not native: it has not taken long enough to repay a compile."
    return "Not native: its time goes on calls that native code would not speed up."


def _culprits(loop: Loop, inside: Counter[Break | Cut]) -> list[str]:
    """The statements that have kept a loop's fragments short. If there are none, its longest break."""
    cuts = {stop.site.line: stop for stop, _ in _cuts(inside) if stop.point.obstacle}
    if cuts or loop.obstacles:
        return [f"Line {line} stops a replay: {_why_cut(stop)}." for line, stop in cuts.items()][:_MOST_CUTS]
    breaks = [stop for stop, _ in _breaks(inside) if stop.what not in _NATIVE_BREAKS]
    return [f"Line {stop.site.line} has a {_described(stop)}." for stop in breaks[:1]]


def _why_cut(stop: Cut) -> str:
    return not_replayed(stop.point.obstacle.removesuffix(f" ({stop.site})")) or "it may leave the loop"


def _of_function(usage: FunctionUsage, explained: float) -> Iterator[Obstacle]:
    """`explained` is the time of the other obstacles, and of the helpers."""
    obstacle = f"it cannot be replayed: {not_replayed(usage.obstacle)}" if usage.obstacle else ""
    if usage.states == {State.PLAIN} and usage.runs > 1:
        text = "it is plain: tracing gains nothing on it" + f", and {obstacle}" * bool(obstacle)
        yield Obstacle((usage.running or 0.0) - explained, usage.site, text)
    elif obstacle:
        yield Obstacle(usage.tracing, usage.site, f"each call is traced, since {obstacle}")
