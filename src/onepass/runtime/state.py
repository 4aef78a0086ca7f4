"""The memory that Python and the native code share. It exists before, and without, any generated code."""

import ctypes

from onepass.runtime.executable import words

POOLED_FROM = 64 << 10
"""In bytes. `malloc` keeps the pages of smaller arrays mapped by itself."""
SIZE_CLASSES = 704
"""Enough for blocks of 2**48 bytes, and for the search beyond a block's own class."""
COLD, WARM = 0, 1


class Counters(ctypes.Structure):
    """Guarded by the GIL."""

    _fields_ = words(
        "hits",
        "misses",
        "compiles",
        "clock",  # Ticks with every use of a cached primitive.
        "threads",  # How many are ready, the caller included; 0 until they are started, and after a fork.
    )


class Link(ctypes.Structure):
    """A place in a ring: a doubly linked list whose head is a link too. `next` leads from newer to older."""

    _fields_ = (("next", ctypes.c_void_p), ("previous", ctypes.c_void_p))


class Shelf(ctypes.Structure):
    """The pool's spare memory, either cold or warm."""

    _fields_ = (("by_age", Link), ("by_class", Link * SIZE_CLASSES), *words("spare_bytes"))


class Pool(ctypes.Structure):
    """Guarded by the GIL."""

    _fields_ = (
        *words("hits", "misses"),
        *words("live_bytes"),  # What the pool's arrays need.
        *words("committed_bytes"),  # The part of that which is warm.
        *words("peak_bytes"),  # The most that has been live, lately.
        *words("most_spare_bytes"),  # On each shelf, by the limit on the address space.
        *words("clock", "timer_runs", "timer_waits"),
        ("alarm", ctypes.c_void_p),
        ("shelves", Shelf * 2),
    )


counters = Counters()
pool = Pool()
