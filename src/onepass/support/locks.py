"""Locks that a forked child never inherits in a held state."""

import itertools
from threading import RLock
from typing import Protocol

from onepass.support import platform


class Lock(Protocol):
    def acquire(self) -> object: ...
    def release(self) -> None: ...


building = RLock()
"""Held to plan, to compile, and to import whatever those need, so that each happens once.

A fork waits for it: one in mid-import would leave the child waiting for the import's own lock.
"""

pauses: list[Lock] = []
"""Acquiring one stops our threads for a fork. These precede `_locks`, which a finalizer on those threads may need."""

_locks: list[Lock] = []
_held: list[Lock] = []


def hold_across_fork(lock: RLock) -> RLock:
    """Make `fork` wait for `lock`. Locks are taken in the order of these calls: register outer ones first."""
    _locks.append(lock)
    return lock


def _acquire() -> None:
    # The lists may grow while this waits for `building`, under which the compiler and the runtime are loaded.
    for lock in itertools.chain([building], pauses, _locks):
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


platform.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
