"""Profiles: one event for each operator call, from every thread."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onepass.support.frames import uncounted


class Part(NamedTuple):
    """A kernel or a break inside a fused call."""

    kind: str
    name: str
    """The operations in the kernel, or the function that caused the break."""
    reason: str
    line: str
    """As `file:line`."""
    start: float
    seconds: float


@dataclass(frozen=True)
class Event:
    op: str
    backend: str
    reason: str
    """Why a back end that comes earlier did not run the call; empty if none does."""
    seconds: float
    bytes: int
    """Read and written."""
    start: float
    """By `time.perf_counter`."""
    thread: int
    parts: tuple[Part, ...] = ()


@dataclass(eq=False)
class Profile:
    events: list[Event] = field(default_factory=list)

    def table(self) -> str:
        """A line for each operator, the costliest first."""
        calls: dict[str, list[Event]] = {}
        for event in list(self.events):
            calls.setdefault(event.op, []).append(event)
        seconds = {name: sum(event.seconds for event in events) or 1e-9 for name, events in calls.items()}
        rows = [("operator", "total ms", "average ms", "calls", "share", "GB/s")]
        for name, total in sorted(seconds.items(), key=lambda item: -item[1]):
            count, moved = len(calls[name]), sum(event.bytes for event in calls[name])
            label = name if name.isprintable() else ascii(name)
            times = (f"{total * 1e3:.3f}", f"{total * 1e3 / count:.4f}")
            rows.append(
                (label, *times, str(count), f"{total / sum(seconds.values()):.1%}", f"{moved / total / 1e9:.1f}")
            )
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in the trace format that Chrome and Perfetto open."""
        import json

        def span(name: str, category: str, timed: Event | Part, thread: int, **details: Any) -> dict[str, Any]:
            times = {"ts": timed.start * 1e6, "dur": timed.seconds * 1e6}
            return {"name": name, "cat": category, "ph": "X", **times, "pid": pid, "tid": thread, "args": details}

        events, pid = list(self.events), os.getpid()
        spans = [
            span(each.op, each.backend, each, each.thread, backend=each.backend, reason=each.reason, bytes=each.bytes)
            for each in events
        ]
        spans += [
            span(part.name, part.kind, part, event.thread, line=part.line, reason=part.reason)
            for event in events
            for part in event.parts
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": spans}, file)


@dataclass(eq=False)
class _Route:
    """The back end, reason and parts noted so far for the call that is being profiled."""

    backend: str = "jit"
    reason: str = ""
    parts: list[Part] = field(default_factory=list)


active: list[Profile] = []
_route: ContextVar[_Route | None] = ContextVar("onepass.route", default=None)


def note(backend: str, reason: str = "") -> None:
    """Say what is running the call that is being recorded."""
    if active and (route := _route.get()):
        route.backend, route.reason = backend, reason


def note_parts(parts: Sequence[Part]) -> None:
    if route := _route.get():
        route.parts += parts


@uncounted
def record(name: str, inputs: Sequence[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as one event. Unless it leaves a note, it was a warm call that never left native code."""
    route, result = _Route(), None
    token, start = _route.set(route), time.perf_counter()
    try:
        result = function(*arguments)
        return result
    finally:
        seconds = time.perf_counter() - start
        _route.reset(token)
        moved, thread = _bytes_moved(inputs, result), threading.get_native_id()
        event = Event(name, route.backend, route.reason, seconds, moved, start, thread, tuple(route.parts))
        for profile in list(active):
            profile.events.append(event)


def _arrays(things: Sequence[Any]) -> Iterator[Any]:
    for thing in things:
        for item in thing if type(thing) in (list, tuple) else thing.values() if type(thing) is dict else (thing,):
            if issubclass(type(item), np.ndarray | np.generic) or type(item).__module__ == "torch":
                if type(getattr(item, "nbytes", None)) is int:
                    yield item


def _bytes_moved(inputs: Sequence[Any], result: Any) -> int:
    """No more of an input is read than there are elements in the results: the rest of a table lies idle."""
    sources = list(_arrays(inputs))
    identities = {id(array) for array in sources}
    results = [array for array in _arrays([result]) if not {id(array), id(getattr(array, "base", None))} & identities]
    elements = sum(array.nbytes // (array.itemsize or 1) for array in results)
    read = sum(min(array.nbytes, elements * array.itemsize) for array in sources)
    return int(read + sum(array.nbytes for array in results))
