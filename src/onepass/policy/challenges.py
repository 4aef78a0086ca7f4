"""Tells by the clock whether a native loop is quicker than Python. One over dicts and strings may not be."""

import operator
from typing import NamedTuple

from onepass.policy import clock

ENTRY_SECONDS = 3e-6
"""Entering and leaving native code."""
_SURE_RATIO, _SURE_INSTRUCTION_SECONDS = 4, 1e-9
"""Native code is not challenged if it is so many times as fast as Python seemed, or as quick as this."""
_FIRST_LAP, _GROWTH = 0.01, 8
_SHARE, _LONGEST_STRETCH = 32, 1e-3
"""Python is given one iteration for so many of the lap's, and no more than native code does in so many seconds."""


class Totals(NamedTuple):
    """What a loop's native code has done."""

    runs: int = 0
    early_exits: int = 0
    iterations: int = 0
    work: int = 0
    seconds: float = 0.0

    def since(self, earlier: "Totals") -> "Totals":
        return Totals(*map(operator.sub, self, earlier))


class Challenge:
    """After each *lap* of native code, Python runs a short *stretch* of iterations. The laps grow while it loses.

    A stretch may include what runs outside the loop, and that only favours native code.
    """

    def __init__(self) -> None:
        self._start, self._started, self._lap = Totals(), 0.0, _FIRST_LAP
        self._to_beat = 0.0
        """During a stretch: what native code would have taken for it."""
        self.has_lost = False
        """Whether native code has lost the latest one."""

    def begin_lap(self, totals: Totals) -> None:
        self._start, self._started = totals, clock.running()

    def stretch(self, totals: Totals, python_rate: float | None) -> int:
        """The iterations that Python is to run now, if any. `python_rate` is an earlier timing of one."""
        lap = totals.since(self._start)
        if lap.iterations < _SHARE:
            return 0
        # After an early exit Python finishes the iteration, and does again what came after the last effect.
        is_mostly_exits = 2 * lap.early_exits > lap.iterations
        seconds = clock.running() - self._started if is_mostly_exits else lap.seconds + lap.runs * ENTRY_SECONDS
        if seconds < self._lap:
            return 0
        self.begin_lap(totals)
        rate = seconds / lap.iterations
        if seconds < lap.work * _SURE_INSTRUCTION_SECONDS or (python_rate or 0.0) > _SURE_RATIO * rate:
            return 0
        iterations = max(min(lap.iterations // _SHARE, int(_LONGEST_STRETCH / rate)), 1)
        self._to_beat = iterations * rate
        return iterations

    def ends_in_defeat(self) -> bool:
        """After some iterations in Python. Returns whether they were a stretch, and the second in a row to win."""
        to_beat, self._to_beat, now = self._to_beat, 0.0, clock.running()
        if not to_beat:
            return False
        has_lost_before, self.has_lost = self.has_lost, now - self._started < to_beat
        self._started, self._lap = now, _FIRST_LAP if self.has_lost else self._lap * _GROWTH
        return has_lost_before and self.has_lost
