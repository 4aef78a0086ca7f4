"""The two caches, both least-recently-used: primitives by signature, and machine code by formula and schedule."""

from __future__ import annotations

import heapq
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from onepass.dispatch.policy import Allowance
from onepass.runtime.state import counters
from onepass.support import locks, settings

MOST_KERNELS = 1024
MOST_BYTES = 256 << 20
"""The tables of all primitives. It binds only when calls have tens of thousands of pieces."""

_Code = TypeVar("_Code")


@dataclass(eq=False)
class Entry:
    """What planning one signature came to."""

    backend: str
    reason: str
    """Why the back ends before this one refused."""
    primitive: Any = None
    size: int = 0
    referents: object = None
    used: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    """The clock at its last use. The native entry writes it too."""
    filed_under: int | None = None
    is_cached: bool = False


front: dict[int, tuple[object, ...]] = {}
"""The native entry's index into the primitives."""
lately: list[object] = [None] * 64
allowances: dict[str, Allowance] = defaultdict(Allowance)
"""By operator."""

_entries: dict[Hashable, Entry] = {}
_by_age: list[tuple[int, int, Hashable]] = []  # A heap. A time in it may be stale, but is never too late.
_serial = itertools.count()
_bytes = 0
_kernels: OrderedDict[Hashable, Any] = OrderedDict()


def primitive(key: Hashable, build: Callable[[], Entry]) -> Entry:
    global _bytes
    if (entry := _entries.get(key)) is None:
        with locks.building:
            if (entry := _entries.get(key)) is None:
                counters.misses += 1
                entry = _touch(build())
                heapq.heappush(_by_age, (int(entry.used[0]), next(_serial), key))
                _entries[key], entry.is_cached = entry, True
                _bytes += entry.size
                trim()
                return entry
    return hit(entry)


def hit(entry: Entry) -> Entry:
    counters.hits += 1
    return _touch(entry)


def _touch(entry: Entry) -> Entry:
    entry.used[0] = counters.clock = counters.clock + 1
    return entry


def file_natively(entry: Entry, key: bytes, image: object, referents: object) -> None:
    """Let the native entry find a cached primitive by its own key, whose last word is the number to file under."""
    if not locks.building.acquire(blocking=False):
        return  # Not worth waiting for a compile: the next call will ask again.
    try:
        if entry.is_cached:
            _unfile(entry)
            words = np.frombuffer(key, np.int64)
            entry.filed_under = int(words[-1])
            _refile(entry.filed_under, (words[:-1], entry.used, image, entry, referents))
    finally:
        locks.building.release()


def _unfile(entry: Entry) -> None:
    if entry.filed_under in front and front[entry.filed_under][1] is entry.used:
        _refile(entry.filed_under, None)


def _refile(number: int, record: tuple[object, ...] | None) -> None:
    """The old record outlives its place in `lately`, so that the native entry never has to free one from there."""
    old = front.pop(number, None)
    if record:
        front[number] = record
    lately[number % len(lately)] = None
    del old


def trim() -> None:
    """Evict down to the caps. A call that is running keeps its primitive, and so its code."""
    global _bytes
    with locks.building:
        while _by_age and (len(_entries) > settings.defaults.cache_size or (_bytes > MOST_BYTES and len(_entries) > 1)):
            time, serial, key = _by_age[0]
            entry = _entries.get(key)
            if entry and entry.used[0] > time:
                heapq.heapreplace(_by_age, (int(entry.used[0]), serial, key))
                continue
            if entry:
                entry.is_cached = False
                _unfile(entry)
                _bytes -= _entries.pop(key).size
            heapq.heappop(_by_age)


def kernel(key: Hashable, compile_it: Callable[[], _Code]) -> _Code:
    """Called while planning, so under the lock."""
    if key not in _kernels:
        _kernels[key] = compile_it()
        counters.compiles += 1
        if len(_kernels) > MOST_KERNELS:
            _kernels.popitem(last=False)
    _kernels.move_to_end(key)
    return _kernels[key]  # type: ignore[no-any-return]


def size() -> int:
    return len(_entries)


def clear() -> None:
    global _bytes
    with locks.building:
        for entry in _entries.values():
            entry.is_cached = False
        for number in list(front):
            _refile(number, None)
        for table in (_entries, _by_age, _kernels, allowances):
            table.clear()
        _bytes = counters.hits = counters.misses = counters.compiles = 0
