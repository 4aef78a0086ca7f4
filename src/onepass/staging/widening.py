"""Joins the narrow rows of a table into wide ones, where only a vector that is broadcast down them keeps them apart.

In `(table - means) / scales` each row of 30 items would be a loop of its own, and could not be streamed past the
caches. So `means` and `scales` are first repeated a few times over, and that many rows then make one.
"""

import math
from collections.abc import Callable

import numpy as np

from onepass.ir.builder import copy
from onepass.ir.problem import Access, Region, View
from onepass.staging.cutting import simplified
from onepass.support.hardware import CACHE_LINE

# Set by `z_scores` in benchmark list E.
_NARROW = range(17, 128)
"""Shorter rows share a vector already."""
_WIDE = 256
_FEWEST_ELEMENTS = 1 << 18
"""Other cores take some microseconds to fetch the repeated vectors."""


def widened(region: Region, new_temporary: Callable[[int], int]) -> list[tuple[Region, ...]]:
    """The stages that compute a region. `new_temporary` takes a size in bytes, and returns a buffer."""
    table = simplified(region) if math.prod(region.shape) >= _FEWEST_ELEMENTS else None
    if not (isinstance(table, Region) and _is_narrow_table(table)):
        return [(region,)]
    rows, width = table.shape
    size = min([access.size for access in table.accesses if access.role == "store"])
    whole_lines = CACHE_LINE // math.gcd(CACHE_LINE, width * size)
    together = whole_lines * -(-_WIDE // (whole_lines * width))
    whole, rest = divmod(rows, together)

    repeats, wide, last = [], [], []
    for access in table.accesses:
        row, column = access.strides
        if _is_vector(access):
            word, shape = np.dtype(f"u{access.size}"), (together, width)
            repeated = View.dense(new_temporary(together * width * access.size), word, shape)
            repeats.append(copy(View(access.buffer, word, shape, access.strides, access.offset), repeated))
            access, column = access._replace(buffer=repeated.buffer, offset=0), access.size
        wide.append(access._replace(strides=(row * together, column)))
        last.append(access._replace(offset=access.offset + row * together * whole, strides=(column,)))
    parts = [Region(region.formula, (whole, together * width), tuple(wide))]
    parts += [Region(region.formula, (rest * width,), tuple(last))] if rest else []
    return [tuple(repeats), *[(part,) for part in parts]]


def _is_narrow_table(region: Region) -> bool:
    """Whether every access is a vector, or goes on from each row to the next as it does along them."""
    if len(region.shape) != 2 or (width := region.shape[1]) not in _NARROW:
        return False
    return all(_is_vector(each) or each.strides[0] == each.strides[1] * width for each in region.accesses)


def _is_vector(access: Access) -> bool:
    return access.role == "load" and not (access.tables or access.strides[0]) and access.strides[1] != 0
