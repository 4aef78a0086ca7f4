"""Answers "how often has this come?" for batches, shapes, lengths and helpers."""

from collections import Counter
from collections.abc import Hashable

from onepass.dispatch.policy import ALWAYS_WORTH_PLANNING, WORTH_PLANNING


class Repeats(Counter[Hashable]):
    """It forgets everything after `window` notes, which bounds its size and keeps its counts recent."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self._window, self._notes = window, 0

    def note(self, key: Hashable) -> int:
        """Returns how often the key has come, this time included."""
        self._notes += 1
        if not self._notes % self._window:
            self.clear()
        self[key] = count = self[key] + 1
        return count


class Backoff:
    """Spaces out attempts that keep failing. Time is counted in calls."""

    _LONGEST = 1 << 12

    def __init__(self) -> None:
        self.due = self.failures = 0

    def postpone(self, calls: int, free: int = 0, first: int = 32) -> None:
        """After `free` failures the wait is `first` calls, and then it doubles."""
        doublings, self.failures = self.failures - free, self.failures + 1
        self.due = calls + (min(first << min(doublings, 16), self._LONGEST) if doublings >= 0 else 0)


class ShapeChurn:
    """Notices that a function's arguments have other shapes on every call, so that no plan would be used again."""

    _STREAK, _REPEATS = 1, 4

    def __init__(self) -> None:
        self.work_per_item = 0.0
        """In the latest traced call that was worth a plan, for each item of its arguments."""
        self._counts, self._streak = Repeats(1024), 0
        self._latest: Hashable = None

    def forbids_planning(self, shapes: Hashable, size: int) -> bool:
        """Note a call that no replay has served, on arguments of so many items."""
        self._streak, self._latest = 0 if shapes == self._latest else self._streak + 1, shapes
        is_rare = self._counts.note(shapes) < self._REPEATS and self._streak > self._STREAK
        return is_rare and WORTH_PLANNING <= self.work_per_item * size < ALWAYS_WORTH_PLANNING
