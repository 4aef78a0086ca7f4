"""Where the time of traced calls has gone, by the user's lines. Only the report reads it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from onepass.arrays.sites import Site, users_site
from onepass.fusion.bytecode.points import Point
from onepass.policy import clock


class Break(NamedTuple):
    """Where fusion has stopped, at what, and why."""

    site: Site
    what: str
    reason: str
    callee: Site | None = None
    """If it lies within a library, the function that the user's line has called."""


class Cut(NamedTuple):
    """A statement that the frame runs itself, between two fragments."""

    site: Site
    point: Point


@dataclass(eq=False)
class Timings:
    """Of one traced call, until `merged` adds the earlier ones."""

    is_on: bool = True
    """Timing slows a trace, so only a sample of the calls has it."""
    home: str = ""
    """The package of the fused function. Its code counts as the user's even if it is installed."""
    seconds: dict[Break | Cut, float] = field(default_factory=lambda: defaultdict(float))
    latest: dict[Break | Cut, float] = field(default_factory=dict)
    """The same for the latest call alone."""
    in_loops: dict[Point, float] = field(default_factory=lambda: defaultdict(float))
    """The seconds from each point within a loop to the next point."""
    plays: dict[Point, int] = field(default_factory=lambda: defaultdict(int))
    """How often the fragments that start at each point have run."""
    promotions: set[Site] = field(default_factory=set)
    """Where a float32 array has been combined with something into float64."""
    calls: int = 1
    steps: int = 0
    total: float = 0.0
    """The seconds of the calls."""

    open_break: tuple[Break, float] | None = None
    """It lasts until the next break or statement, or until an operation is recorded."""
    _point: Point | None = None
    _since: float = 0.0
    _cuts: dict[Point, Cut] = field(default_factory=dict)

    def begin_break(self, site: Site, what: str, reason: str) -> None:
        site, callee = users_site(site, self.home)
        self.open_break = Break(site, what, reason, callee), clock.running()

    def end_break(self) -> None:
        if self.open_break:
            (key, started), self.open_break = self.open_break, None
            self.seconds[key] += clock.running() - started

    def reach(self, point: Point | None) -> None:
        """Between two statements, or at the end of the call."""
        if self.open_break:
            self.end_break()
        if left := self._point:
            self.in_loops[left] += (seconds := clock.running() - self._since)
            if cut := self._cuts.get(left):
                self.seconds[cut] += seconds
        self._point = point = point if point and point.head else None
        if point:
            if point.is_cut and point not in self._cuts and point.place != point.head.place:
                self._cuts[point] = Cut(users_site(None, self.home)[0], point)
            self._since = clock.running()

    def note_promotion(self, site: Site) -> None:
        self.promotions.add(users_site(site, self.home)[0])

    def merged(self, earlier: Timings | None, steps: int, seconds: float) -> Timings:
        """The call has ended, after so many steps and seconds."""
        self.reach(None)
        whole = earlier or Timings(home=self.home, calls=0)
        for point, plays in self.plays.items():
            whole.plays[point] += plays
        if not self.is_on:
            return whole
        whole.latest = self.seconds
        for key, each in self.seconds.items():
            whole.seconds[key] += each
        for point, each in self.in_loops.items():
            whole.in_loops[point] += each
        whole.promotions |= self.promotions
        whole.calls += 1
        whole.steps += steps
        whole.total += seconds
        return whole
