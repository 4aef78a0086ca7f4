"""Places arrays next to protected pages."""

import ctypes
import mmap
import sys

import numpy as np

PAGE = mmap.PAGESIZE


def forbid(array):
    """Make any access to a page-aligned array's memory crash the process."""
    start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(start, size, no_access, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(start, size, 0) == 0


def guarded(array, at_end):
    """A copy with the same strides, whose first or last byte lies next to a page that cannot be touched."""
    low, high = np.lib.array_utils.byte_bounds(array)
    room = -(-max(high - low, 1) // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, access=mmap.ACCESS_COPY), np.uint8)
    for guard in (0, PAGE + room):
        forbid(pages[guard : guard + PAGE])
    offset = PAGE + at_end * (room - (high - low)) + array.ctypes.data - low if array.size else PAGE
    copy = np.ndarray(array.shape, array.dtype, pages, offset, array.strides)
    copy[...] = array
    return copy
