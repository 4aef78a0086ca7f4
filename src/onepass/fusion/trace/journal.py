"""Counters for one traced call, read by the policy and the profiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from onepass.arrays.sites import Site
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.execution import Execution

IS_A_SCALAR = "the result is a scalar"
"""The reason for the commonest break, to which `explain` adds a hint."""


@dataclass(eq=False)
class Survey:
    """Finds the functions in which a call records nothing, such as a library's checks of its arguments."""

    entered: dict[int, int] = field(default_factory=dict)
    """The `id` of each original code object, by that of its rewritten copy."""
    busy: set[int] = field(default_factory=set)

    def note_statement(self) -> None:
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            self.busy.add(id(frame.f_code))

    def idle(self) -> frozenset[int]:
        return frozenset(original for copy, original in self.entered.items() if copy not in self.busy)


@dataclass(eq=False)
class Journal:
    """Counts what the policy and the profile need. `explain` has a subclass that notes everything."""

    undoes: ClassVar[bool] = False
    """Whether the call will be undone. Then every store has to be seen, so the trace is never given up."""

    statements: int = 0
    work: int = 0
    """The elements of every operation that was recorded."""
    steps: int = 0
    """Turns of loops, and calls that were not recorded."""
    helpers: int = 0
    """Calls of helpers that were fused by themselves, whose work is not counted here."""
    work_in_numpy: int = 0
    replans: int = 0
    """Plans for statements that had been planned earlier in the call, on other shapes."""
    has_given_up: bool = False
    backend: str = ""
    reason: str = ""
    """Of the first batch that a kernel ran; or, if there is none, of whatever was first left to NumPy."""

    survey: Survey | None = None
    idle: frozenset[int] = frozenset()
    """What an earlier call's survey found. With nothing pending, these are called rather than entered."""

    locate: Callable[[Site], Site] | None = None
    """Gives the line to show for a statement, if that is not its own."""

    def clock(self) -> float:
        return 0.0

    def note_batch(self, batch: Batch, sites: Sequence[Site], execution: Execution, started: float) -> None:
        if self.backend in ("", "numpy"):
            self.backend, self.reason = execution.backend, execution.reason

    def note_break(self, site: Site | None, what: str, reason: str) -> None:
        if not self.backend:
            self.backend, self.reason = "numpy", f"{what}: {reason}" if reason else ""

    def before_write(self, thing: object) -> None:
        """Before an array or a container is changed in any way."""

    def before_store(self, owner: Any, key: Any, is_attribute: bool) -> None:
        """Before one attribute or item is set or deleted."""

    def before_foreign_code(self) -> None:
        pass
