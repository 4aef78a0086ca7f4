"""The memory that Python and the native code share. It exists before, and without, any generated code."""

import ctypes

from onepass.runtime.executable import words

SIZE_CLASSES = 1024


class Counters(ctypes.Structure):
    """Guarded by the GIL."""

    _fields_ = words(
        "hits",
        "misses",
        "compiles",
        "clock",  # Ticks with every use of a cached primitive.
        "threads",  # How many are ready, the caller included; 0 until they are started, and after a fork.
    )


class Pool(ctypes.Structure):
    """Guarded by the GIL."""

    _fields_ = (
        *words("idle_bytes", "hits", "misses"),
        *words("clock"),  # Ticks with every block that comes back.
        *words("timer_runs", "timer_waits"),
        ("alarm", ctypes.c_void_p),
        ("idle", ctypes.c_void_p * SIZE_CLASSES),  # A stack of blocks for each class, the newest on top.
    )


counters = Counters()
pool = Pool()
