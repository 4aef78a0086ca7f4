"""Primitives by signature, least recently used first out, and the index through which the native entry finds them."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass import backends
from onepass.ir.problem import REFUSALS, Problem
from onepass.runtime.state import counters
from onepass.support import interrupts, locks, settings

MOST_BYTES = 256 << 20
"""The tables of all primitives. It binds only when calls have tens of thousands of pieces."""


@dataclass(eq=False)
class Entry:
    """The result of planning one signature: a primitive, or the reason why NumPy runs such calls."""

    backend: str
    reason: str
    """Why the back ends before this one refused."""
    primitive: Any = None
    size: int = 0
    referents: object = None
    used: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    """The clock at its last use. The native entry writes it too."""
    slot: int | None = None
    """Where its record is in the index."""
    is_cached: bool = False

    def overlapping(self, operands: Sequence[Any]) -> list[Any]:
        """The inputs that have to be copied before the primitive may write its outputs."""
        unsafe = []
        for hazard in self.primitive.hazards:
            output, source = operands[hazard.output], operands[hazard.input]
            if type(source) is np.ndarray and np.may_share_memory(output, source):
                if not (hazard.may_coincide and (output is source or output.ctypes.data == source.ctypes.data)):
                    unsafe.append(source)
        return unsafe


class Record(NamedTuple):
    """An entry as the native entry reads it."""

    key: NDArray[np.int64]
    used: NDArray[np.int64]
    action: object
    """An executable; a Python function of the operands, for a back end that has none; or None for NumPy."""
    referents: object
    """Keeps alive the machine code, and the objects that the key mentions by address."""


index: dict[int, Record] = {}
"""By slot, which is a hash of the key."""
recent: list[Record | None] = [None] * 64
"""The record last found in each slot, modulo the list's length: quicker to reach than an item of a dict."""

epoch = [0]
"""Counts the calls of `clear`, for those who hold on to primitives by themselves."""

_entries: dict[Hashable, Entry] = {}
_by_age: list[tuple[int, int, Hashable]] = []  # A heap by last use. An entry may have been used again since.
_serial = itertools.count()
_bytes = 0


def primitive(key: Hashable, plan: Callable[[], Problem], backend: settings.BackendName | None = None) -> Entry:
    """The entry for `key`, by default under the current back end. On a miss, `plan` writes the Problem, or refuses."""
    global _bytes
    backend = backend or settings.backend()
    key = backend, key
    if (entry := _entries.get(key)) is None:
        with locks.building, interrupts.in_imports():
            if (entry := _entries.get(key)) is None:
                counters.misses += 1
                try:
                    entry = _touch(_build(plan, backend))
                except MemoryError as error:
                    return Entry("numpy", str(error) or "memory is short")  # Not cached: the shortage may pass.
                heapq.heappush(_by_age, (int(entry.used[0]), next(_serial), key))
                _entries[key], entry.is_cached = entry, True
                _bytes += entry.size
                trim()
                return entry
    return hit(entry)


def _build(plan: Callable[[], Problem], backend: settings.BackendName) -> Entry:
    try:
        problem = plan()
    except REFUSALS as error:
        return Entry("numpy", str(error))
    name, built, reason = backends.build(problem, backend)
    return Entry(name, reason, built, built.size if built else 0)


def hit(entry: Entry) -> Entry:
    counters.hits += 1
    return _touch(entry)


def _touch(entry: Entry) -> Entry:
    entry.used[0] = counters.clock = counters.clock + 1
    return entry


def add_to_index(entry: Entry, key: bytes, action: object, referents: object) -> None:
    """Let the native entry find a cached primitive by its own key, whose last word is the slot."""
    if not locks.building.acquire(blocking=False):
        return  # Not worth waiting for a compile: the next call will ask again.
    try:
        if entry.is_cached:
            _remove_from_index(entry)
            words = np.frombuffer(key, np.int64)
            entry.slot = int(words[-1])
            _set_slot(entry.slot, Record(words[:-1], entry.used, action, (entry, referents)))
    finally:
        locks.building.release()


def _remove_from_index(entry: Entry) -> None:
    if entry.slot in index and index[entry.slot].used is entry.used:
        _set_slot(entry.slot, None)


def _set_slot(slot: int, record: Record | None) -> None:
    # The old record is held until it is out of `recent`. The native entry overwrites that list's items in
    # mid-call, and must never drop a last reference there, which would run finalizers.
    old = index.pop(slot, None)
    if record:
        index[slot] = record
    recent[slot % len(recent)] = None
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
                _remove_from_index(entry)
                _bytes -= _entries.pop(key).size
            heapq.heappop(_by_age)


def size() -> int:
    return len(_entries)


def clear() -> None:
    global _bytes
    with locks.building:
        for entry in _entries.values():
            entry.is_cached = False
        for slot in list(index):
            _set_slot(slot, None)
        _entries.clear()
        _by_age.clear()
        epoch[0] += 1
        _bytes = counters.hits = counters.misses = 0
