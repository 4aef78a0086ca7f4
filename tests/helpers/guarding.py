"""Places arrays next to protected pages."""

import ctypes
import mmap

import numpy as np

PAGE = mmap.PAGESIZE
_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


def guarded(array, at_end):
    """A copy with the same strides, whose first or last byte lies next to a page that cannot be touched."""
    low, high = np.lib.array_utils.byte_bounds(array)
    room = -(-max(high - low, 1) // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in (0, PAGE + room):
        assert _protect(pages.ctypes.data + guard, PAGE, 0) == 0
    offset = PAGE + at_end * (room - (high - low)) + array.ctypes.data - low if array.size else PAGE
    copy = np.ndarray(array.shape, array.dtype, pages, offset, array.strides)
    copy[...] = array
    return copy
