"""The kernels and breaks inside a fused call, with their lines and times: for a profile, and for `explain`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onepass.arrays.sites import Site, users_site
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.execution import Execution
from onepass.fusion.replay import emit, ir
from onepass.fusion.trace.journal import Journal
from onepass.support import profiling
from onepass.support.profiling import Part

_MOST_WORDS = 16


def listed(words: Sequence[str]) -> str:
    return ", ".join(words[:_MOST_WORDS]) + f" and {len(words) - _MOST_WORDS} more" * (len(words) > _MOST_WORDS)


def _name(batch: Batch) -> str:
    return listed(batch.names)


@dataclass(eq=False)
class Timeline(Journal):
    """A journal that times each kernel and break of a traced call. A break ends when the next part starts."""

    parts: list[Part] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.locate = lambda site: (
            self._users(site) if site.is_from_numpy or site.module.startswith("onepass.") else site
        )

    def _users(self, site: Site) -> Site:
        return users_site(site, self.timings.home)[0]

    def clock(self) -> float:
        now = time.perf_counter()
        if self.parts and not self.parts[-1].seconds:
            self.parts[-1] = self.parts[-1]._replace(seconds=now - self.parts[-1].start)
        return now

    def note_batch(self, batch: Batch, sites: Sequence[Site], execution: Execution, started: float) -> None:
        super().note_batch(batch, sites, execution, started)
        started += execution.planning_seconds
        seconds = time.perf_counter() - started
        self.parts.append(Part("kernel", _name(batch), execution.reason, str(sites[-1]), started, seconds))

    def note_break(self, site: Site | None, what: str, reason: str) -> None:
        super().note_break(site, what, reason)
        if reason:
            self.parts.append(Part("break", what, reason, str(self._users(site)) if site else "", self.clock(), 0.0))


@contextlib.contextmanager
def timer(step: emit.Timed) -> Iterator[None]:
    """Times one launch of a replay, or one of its calls of NumPy."""
    if isinstance(step, ir.Call):
        function = step.expression.function
        assert type(function) is ir.Constant
        what = "break", function.value.__name__, "no kernel has it", str(step.site)
    else:
        what = "kernel", _name(step.batch), "", str(step.sites[-1])
    started = time.perf_counter()
    try:
        yield
    finally:
        profiling.note_parts([Part(*what, started, time.perf_counter() - started)])
