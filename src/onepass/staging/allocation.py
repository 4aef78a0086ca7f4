"""Places temporaries in one block of memory, so that a dead one's bytes serve the next."""

import bisect
from collections.abc import Mapping
from typing import NamedTuple

from onepass.support.hardware import CACHE_LINE


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int


def allocate(lifetimes: Mapping[int, Lifetime]) -> dict[int, int]:
    """An offset for each buffer: the first gap that is wide enough when the buffer is first used."""
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []  # The start, end and last use of each, by start.
    for buffer, (size, first, last) in sorted(lifetimes.items(), key=lambda pair: (pair[1].first, -pair[1].size)):
        # A spare line follows each: some of NumPy's loops take arrays that touch for overlapping, and change method.
        size += -size % CACHE_LINE + CACHE_LINE
        live, offset = [block for block in live if block[2] >= first], 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, last))
        offsets[buffer] = offset
    return offsets


def fit_inside(operand: Lifetime, lifetimes: Mapping[int, Lifetime]) -> list[int]:
    """The large buffers that can use the memory of an unfilled `operand` in sequence, before it is written."""
    found, free_until = [], operand.first
    for buffer, (size, first, last) in sorted(lifetimes.items(), key=lambda pair: -pair[1].last):
        if last < free_until and operand.size // 2 < size <= operand.size:
            found.append(buffer)
            free_until = first
    return found
