"""Pauses the trace for a few iterations of a loop, to find out whether the loop is quicker without it.

While it is paused the hooks return at once, and functions are called as they are. To the trace that is foreign code.
"""

from __future__ import annotations

from typing import Any

from onepass.fusion.bytecode.points import Point
from onepass.fusion.bytecode.rewriter import Head
from onepass.fusion.trace.state import Trace, current
from onepass.policy import clock

_TIMED_HOOKS = 64


class Pause:
    """Stands in for the current trace. It is false, as None is once a trace has been given up."""

    def __init__(self, trace: Trace, head: Head) -> None:
        self.trace, self.head = trace, head
        trace.foreign(None, "a trial of plain iterations", "")
        stand_in: Any = self
        current.set(stand_in)
        self._hooks, started = 0, clock.running()
        for _ in range(_TIMED_HOOKS):
            trace.hooks.settle()
        self._hooks, self._seconds_for_a_hook = 0, (clock.running() - started) / _TIMED_HOOKS

    def __bool__(self) -> bool:
        """Each hook asks once."""
        self._hooks += 1
        return False

    def overhead(self) -> float:
        """What the hooks have taken since the last call. The unhooked copy would not have them."""
        hooks, self._hooks = self._hooks, 0
        return hooks * self._seconds_for_a_hook

    def resume(self) -> Trace:
        current.set(self.trace)
        return self.trace

    def reach(self, point: Point) -> None:
        """Resume if the loop has ended meanwhile."""
        head = point.head
        while head and head is not self.head:
            head = head.outer
        if not head:
            self.trace.tallies[self.head].trial = None
            self.resume().is_in_unknown_context = True  # The same statement may have entered one since.
