"""Decides how each loop runs: watched until it has taken long enough to repay a compile, and then native or plain."""

from __future__ import annotations

import functools
import importlib
import itertools
import time
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from onepass.fusion.bytecode import entries
from onepass.fusion.bytecode.exits import Region, whole
from onepass.fusion.native import handover
from onepass.support import settings
from onepass.support.frames import uncounted

if TYPE_CHECKING:
    from onepass.fusion.native.runner import Runner

_WORTH_COMPILING = 0.02
"""In seconds that the loop has taken, or has ahead of it."""
_MOST_TICKS = 64
_LEAST_WORK = 150
"""Entering and leaving native code takes about as long as Python does over so many instructions."""


class LoopEntry:
    """The entry point at the head of one loop."""

    def __init__(self, region: Region, owner: Watched) -> None:
        self.region, self._owner = region, owner
        self.ticks: Iterator[object] = iter(())
        self.is_plain = False
        self.runner: Runner | None = None
        self._entries, self._next_review = 0, 2
        self._seconds, self._window, self._since = 0.0, 0, 0.0

    def enter(self, values: tuple[Any, ...]) -> Iterator[tuple[Any, ...] | None] | None:
        if self.region.loop and self.region.loop.slots:
            if (state := handover.state_of(values, -1)) is None:
                self._wait(_MOST_TICKS)
                return None
            values = (*values[:-1], state)
        if not self.runner:
            self._missed(values)
            return None
        self._entries += 1
        if self._entries >= self._next_review and not self._review(values):
            return None
        return self.runner.lazily(values, self._missed)

    def _wait(self, iterations: int) -> None:
        self.ticks = itertools.repeat(True, iterations)

    def _missed(self, values: tuple[Any, ...]) -> None:
        now = time.perf_counter()
        if self._window:
            self._seconds += now - self._since
        if self._seconds >= _WORTH_COMPILING or settings.backend() == "jit":
            self._seconds, self._window = 0.0, 0
            return self._compile(values)
        self._window = min(2 * self._window + 1, _MOST_TICKS)
        self._wait(self._window - 1)
        self._since = time.perf_counter()
        return None

    def _compile(self, values: tuple[Any, ...]) -> None:
        if not self.runner:
            runners = importlib.import_module("onepass.fusion.native.runner")
            self.runner = runners.Runner(self.region, self._owner.globals, self._owner.builtins, resume)
        assert self.runner
        if not self.runner.compile(values):
            self._go_plain()

    def _review(self, values: tuple[Any, ...]) -> bool:
        assert self.runner
        self._next_review = 2 * self._entries
        if self.runner.learn():
            self._compile(values)
        elif (
            self.runner.runs > 64 and self.runner.work < _LEAST_WORK * self.runner.runs and settings.backend() != "jit"
        ):
            self._go_plain()
        return not self.is_plain

    def _go_plain(self) -> None:
        assert self.region.loop
        self.is_plain = True
        self.ticks = itertools.repeat(True) if self.region.flow.inner_loops(self.region.loop) else iter(())


class Watched:
    """A code object's copy with entry points, for one set of globals."""

    def __init__(self, code: types.CodeType, space: dict[str, Any], builtins: dict[str, Any]) -> None:
        self.region, self.globals, self.builtins = whole(code), space, builtins
        flow = self.region.flow
        self.entries = {head: LoopEntry(Region(flow, loop), self) for head, loop in flow.loops.items()}

    @functools.cached_property
    def code(self) -> types.CodeType:
        return entries.with_entry_points(self.region.flow, self.entries)

    @functools.cached_property
    def resuming(self) -> types.CodeType:
        return entries.resuming(self.region, self.entries)


_watched: dict[tuple[int, int], tuple[types.CodeType, Watched]] = {}
_MOST_WATCHED = 256


def watched(function: Any) -> Watched:
    key = id(function.__code__), id(function.__globals__)
    if not (found := _watched.get(key)):
        if len(_watched) >= _MOST_WATCHED:
            _watched.clear()
        found = _watched[key] = (
            function.__code__,
            Watched(function.__code__, function.__globals__, function.__builtins__),
        )
    return found[1]


def with_entry_points(function: types.FunctionType) -> types.FunctionType:
    """The same function, whose loops may go native."""
    copy = types.FunctionType(
        watched(function).code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


@uncounted
def resume(function: types.FunctionType, exit: tuple[Any, ...]) -> Any:
    """Run the rest of a call that native code has begun."""
    return types.FunctionType(watched(function).resuming, function.__globals__, None, None, function.__closure__)(exit)
