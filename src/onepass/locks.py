"""Locks that a forked child never inherits in a held state."""

import os
from threading import RLock

_locks: list[RLock] = []
_held: list[RLock] = []


def hold_across_fork(lock: RLock) -> RLock:
    """Make `fork` wait for `lock`. Locks are taken in the order of these calls: register outer ones first."""
    _locks.append(lock)
    return lock


def _acquire() -> None:
    # The list may grow while this waits for `building`, under which the compiler is imported.
    for lock in _locks:
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)

building = hold_across_fork(RLock())
"""Held to plan, to compile, and to import whatever those need, so that each happens once."""
