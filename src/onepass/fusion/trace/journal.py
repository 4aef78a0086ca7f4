"""Counters for one traced call, read by the policy and the profiler."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, ClassVar

from onepass.arrays.sites import Site
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.execution import Execution
from onepass.fusion.trace.timings import Timings
from onepass.policy import limits
from onepass.policy.limits import Counts

IS_A_SCALAR = "the result is a scalar"
"""The reason for the commonest break, to which `explain` adds a hint."""
IS_AN_IMPORT = "a module's code may run"
"""The reason for a break that usually comes only once."""

_other_counts = operator.attrgetter(*Counts._fields[1:])


@dataclass(eq=False)
class Journal:
    """Counts what the policy and the profile need. `explain` has a subclass that notes everything."""

    undoes: ClassVar[bool] = False
    """Whether the call will be undone. Then every store has to be seen, or saved by `lets_loop_leave`."""

    statements: int = 0
    work: int = 0
    """The elements of every operation that was recorded."""
    steps: int = 0
    """Iterations, and calls that were not recorded."""
    items: int = 0
    opaque_calls: int = 0
    work_in_numpy: int = 0
    replans: int = 0
    """Plans for statements that had been planned earlier in the call, on other shapes."""
    fragments: int = 0
    """How often a fragment has been played. Their work counts, and they take no steps."""
    drafts: int = 0
    """Grows while fragments that promise to pay are being recorded, or wait to be compiled."""
    backend: str = ""
    reason: str = ""
    """Of the first batch that a kernel ran; or, if there is none, of whatever was first left to NumPy."""

    timings: Timings = field(default_factory=Timings)

    locate: Callable[[Site], Site] | None = None
    """Returns the line to show for a statement, if that is not its own."""

    def counts(self) -> Counts:
        return Counts(self.steps + self.statements, *_other_counts(self))

    def clock(self) -> float:
        return 0.0

    def note_batch(self, batch: Batch, sites: Sequence[Site], execution: Execution, started: float) -> None:
        if self.backend in ("", "numpy"):
            self.backend, self.reason = execution.backend, execution.reason

    def note_fragment(self, plays: int, statements: int, work: int, backend: str, reason: str) -> None:
        self.fragments += plays
        self.work += plays * (work + statements * limits.WORTH_OF_A_STATEMENT)
        if self.backend in ("", "numpy"):
            self.backend, self.reason = backend, reason

    def note_break(self, site: Site | None, what: str, reason: str) -> None:
        if not self.backend:
            self.backend, self.reason = "numpy", f"{what}: {reason}" if reason else ""
        if self.timings.is_on:
            self.timings.end_break()
            if reason and site:
                self.timings.begin_break(site, what, reason)

    def note_loop(self, site: Site, verdict: Callable[[], str]) -> None:
        """A loop is to be traced no longer. `verdict` says how it runs instead, and may compile it to find out."""

    def lets_loop_leave(self, frame: FrameType, iterator: tuple[Any, ...]) -> bool:
        """Whether the frame may run its loop without hooks."""
        return True

    def before_write(self, thing: object) -> None:
        """Before an array or a container is changed in any way."""

    def before_store(self, owner: Any, key: Any, is_attribute: bool) -> None:
        """Before one attribute or item is set or deleted."""

    def before_foreign_code(self) -> None:
        pass
