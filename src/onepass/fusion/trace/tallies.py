"""What each loop of a traced call has done so far, and what it has ahead of it."""

from __future__ import annotations

import operator

from onepass.policy.limits import Counts


class Tally:
    """It adds up over every time that the loop is entered. A recursive function has one too."""

    def __init__(self, outer: Tally | None, start: Counts) -> None:
        self.counts, self.iterations = Counts(), 0
        self.remaining: int | None = None
        """The iterations that its iterator has left, if that is known."""
        self._outer, self._mark, self._length = outer, start, 0

    def begin(self, now: Counts, remaining: int | None) -> None:
        self._mark, self.remaining, self._length = now, remaining, remaining or 0

    def note_iteration(self, now: Counts, remaining: int | None) -> None:
        self.counts = Counts(*map(operator.add, self.counts, map(operator.sub, now, self._mark)))
        self._mark, self.remaining = now, remaining
        self.iterations += 1

    @property
    def further(self) -> float:
        """The iterations that lie ahead, for each one so far."""
        return self._ahead() / self.iterations

    def _ahead(self) -> int:
        later_runs = max(self._outer._ahead() - 1, 0) if self._outer else 0
        return (self.remaining or 0) + later_runs * self._length
