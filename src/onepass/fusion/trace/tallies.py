"""What each loop of a traced call has done so far, and what it has ahead of it."""

from __future__ import annotations

import itertools
import operator
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

from onepass.fusion.bytecode.rewriter import Head
from onepass.fusion.trace.journal import Journal
from onepass.policy.limits import MOST_UNROLLED_ITERATIONS, Counts, has_array_work
from onepass.policy.trials import LoopTrial, Progress

_FIRST_ITERATIONS = 3
"""By then a loop has tried to record its iteration as a fragment."""
_MOST_CALLERS = 16


class Tally:
    """It adds up over every time that the loop is entered. A recursive function has one too."""

    def __init__(self, outer: Tally | None, start: Counts) -> None:
        self.counts, self.iterations = Counts(), 0
        self.remaining: int | None = None
        """The iterations that its iterator has left, if that is known."""
        self.run_length = 0
        """The back edges since the loop was last entered."""
        self.has_array_work = False
        """Whether any iteration has done enough for a fragment."""
        self.has_played = False
        """Whether any iteration has played a fragment."""
        self.drafts = 0
        """`Journal.drafts` when the loop was last judged. If that has grown, fragments are still being made."""
        self.trial: LoopTrial | None = None
        self._seen = Progress()
        self._outer, self._mark, self._length, self._runs = outer, start, 0, 0

    def progress(self, journal: Journal) -> Progress:
        """Since the last call."""
        before, self._seen = self._seen, Progress(journal.steps + journal.statements, journal.fragments, journal.work)
        return Progress(*map(operator.sub, self._seen, before))

    def forget(self) -> None:
        """What the loop has done so far says nothing of what is to come."""
        self.counts, self.iterations = Counts(), 0

    def begin(self, now: Counts, remaining: int | None) -> None:
        self._mark, self.remaining, self._length = now, remaining, remaining or 0
        self._runs, self.run_length = self._runs + 1, 0
        if self.trial:
            self.trial.restart()

    def note_iteration(self, now: Counts, remaining: int | None) -> None:
        self.counts = Counts(*map(operator.add, self.counts, now.since(self._mark)))
        self._mark, self.remaining = now, remaining
        self.iterations += 1
        self.has_array_work = self.has_array_work or has_array_work(self.counts)

    @property
    def waits_for_outer(self) -> bool:
        """Whether it is short, and the loop around it has yet to try unrolling it into a fragment."""
        outer = self._outer
        if not (outer and 0 < self._length <= MOST_UNROLLED_ITERATIONS):
            return False
        return outer.run_length < _FIRST_ITERATIONS and (outer.remaining is None or outer.remaining > _FIRST_ITERATIONS)

    @property
    def further(self) -> float:
        """The iterations that lie ahead, for each one so far."""
        return self.ahead / self.iterations

    @property
    def is_open(self) -> bool:
        """Whether more iterations may come than `ahead` tells."""
        return self.remaining is None or (self._outer.is_open if self._outer else self._runs > 1)

    @property
    def ahead(self) -> int:
        later_runs = max(self._outer.ahead - 1, 0) if self._outer else 0
        return (self.remaining or 0) + later_runs * self._length


def of_a_caller(tallies: Mapping[Any, Tally], frame: FrameType) -> Tally | None:
    """The tally of the innermost traced loop from which the frame has been called, going by the callers' lines."""
    loops = [(head, tally) for head, tally in tallies.items() if type(head) is Head and head.entry]
    for caller, line in itertools.islice(traceback.walk_stack(frame), 1, _MOST_CALLERS) if loops else ():
        file = caller.f_code.co_filename
        around = [
            pair for pair in loops if pair[0].site.file == file and pair[0].site.line <= line <= pair[0].last_line
        ]
        if around:
            return max(around, key=lambda pair: pair[0].site.line)[1]
    return None
