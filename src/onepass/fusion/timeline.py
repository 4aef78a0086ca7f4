"""The kernels and breaks inside a fused call, with their lines and times: for a profile, and for `explain`."""

from __future__ import annotations

import functools
import sys
import time
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from onepass.fusion import tracing
from onepass.fusion.base import Player
from onepass.fusion.batches.batch import Batch
from onepass.fusion.batches.execution import Execution
from onepass.fusion.batches.sites import Site
from onepass.fusion.journal import Journal
from onepass.runtime import loader
from onepass.support import profiling
from onepass.support.profiling import Part

_MOST_WORDS = 16


def listed(words: Sequence[str]) -> str:
    return ", ".join(words[:_MOST_WORDS]) + f" and {len(words) - _MOST_WORDS} more" * (len(words) > _MOST_WORDS)


def _name(batch: Batch) -> str:
    return listed([op.name for op in batch.ops])


def users_line(site: Site) -> Site:
    """The user's line, even for what NumPy's own Python does."""
    frame: Any = sys._getframe(1)
    while (site.is_from_numpy or site.module.startswith("onepass.")) and frame.f_code is not tracing.run.__code__:
        frame = frame.f_back
        found = Site(frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", ""))
        if not (found.is_from_numpy or found.module.startswith("onepass.")):
            return found
    return site


@dataclass(eq=False)
class Timeline(Journal):
    """For a traced call. A break lasts until whatever is traced next."""

    locate: Callable[[Site], Site] | None = users_line
    parts: list[Part] = field(default_factory=list)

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
            self.parts.append(Part("break", what, reason, str(users_line(site)) if site else "", self.clock(), 0.0))


def timed(player: Any, batches: dict[int, tuple[Batch, Site]]) -> Player:
    """A replay's own code, among constants that time each launch and each call of NumPy."""
    launch = loader.load().launch

    def timed_launch(executable: Any, operands: list[Any]) -> Any:
        batch, site = batches[id(executable)]
        return _timing("kernel", _name(batch), str(site), launch, executable, operands)

    def timed_call(at_site: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        line, name = f"{at_site.__code__.co_filename}:{at_site.__code__.co_firstlineno}", function.__name__
        return _timing("break", name, line, functools.partial(at_site, function, *arguments, **keywords))

    def swapped(constant: Any) -> Any:
        if type(constant) is functools.partial and constant.func is Execution:
            return functools.partial(_TimedExecution, *constant.args)
        if type(constant) is types.FunctionType and constant.__code__.co_name == "<fused>":
            return functools.partial(timed_call, constant)
        return timed_launch if constant is launch else constant

    return types.FunctionType(player.__code__, {name: swapped(each) for name, each in player.__globals__.items()})


class _TimedExecution(Execution):
    def run(self) -> None:
        _timing("kernel", _name(self._batch), str(self._sites[-1]), super().run)


def _timing(kind: str, name: str, line: str, function: Callable[..., Any], *arguments: Any) -> Any:
    started = time.perf_counter()
    try:
        return function(*arguments)
    finally:
        reason = "no kernel has it" if kind == "break" else ""
        profiling.note_parts([Part(kind, name, reason, line, started, time.perf_counter() - started)])
