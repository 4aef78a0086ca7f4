"""Cuts a region into tiles, the pieces that one call of its kernel computes."""

import math
from typing import NamedTuple

from onepass.hardware import CACHE_LINE, cache_sizes
from onepass.kernels.schedule import PREFETCH, STAGE_BYTES, STREAM
from onepass.kernels.transpose import stage_pitch
from onepass.planning.walks import Walking, traits
from onepass.problem import Region, Shape

_GRAIN = 64
"""Tiles start at multiples of this many items, so that they share no cache line and split no vector."""
_GATHER_COST = 12
"""An item gathered by itself takes as long as this many bytes streamed. Set by `take` on the last axis."""
_STREAM_FROM_ROW_BYTES = 1024
"""The ragged ends of a shorter row cost streaming stores more than they gain."""


class Loop(NamedTuple):
    """A loop round the tiles, and how far one turn moves the tile's first row, its first column and each access."""

    turns: int
    rows: int
    columns: int
    strides: Shape


class Tiling(NamedTuple):
    rows: int
    columns: int
    loops: list[Loop]
    """Innermost first."""
    flags: int

    @property
    def tiles(self) -> int:
        return math.prod(loop.turns for loop in self.loops)


def cost(region: Region, walking: Walking) -> int:
    """The time that one element takes, in bytes of streaming."""
    total, sources = len(region.formula) // 2, traits(region.formula).sources
    for index, access in enumerate(region.accesses):
        if any(walking.columns.strides[source] for source in sources.get(index, ())):
            total += _GATHER_COST if access.table[0] * abs(access.table[1]) <= cache_sizes()[1] else CACHE_LINE
        else:
            total += min(abs(walking.columns.strides[index]), 2 * access.size)
    return max(total, 1)


def footprint(region: Region) -> int:
    """The bytes that pass through the caches."""
    total, elements = 0, math.prod(region.shape)
    for access in region.accesses:
        distinct = math.prod([extent for extent, stride in zip(region.shape, access.strides, strict=True) if stride])
        total += access.size * min(elements, distinct * (access.table[0] or 1))
    return total


def cut(region: Region, walking: Walking, elements: int, beyond_cache: bool) -> Tiling:
    """Tiles of about `elements`."""
    rows, columns = walking.rows, walking.columns
    if walking.crosswise:
        height, width = _square_tile(region, walking)
    else:
        width = _even_share(columns.extent, max(elements, _GRAIN), _GRAIN)
        height = _even_share(rows.extent, -(-elements // width), _GRAIN if walking.schedule.rows > 1 else 1)
    loops = [
        Loop(-(-columns.extent // width), 0, width, tuple([stride * width for stride in columns.strides])),
        Loop(-(-rows.extent // height), height, 0, tuple([stride * height for stride in rows.strides])),
        *(Loop(axis.extent, 0, 0, axis.strides) for axis in reversed(walking.outer)),
    ]
    flags = STREAM if beyond_cache and _has_whole_lines(region, walking, width) else 0
    if any(access.table[0] * abs(access.table[1]) > cache_sizes()[1] for access in region.accesses):
        flags |= PREFETCH
    return Tiling(height, width, [loop for loop in loops if loop.turns > 1], flags)


def _even_share(extent: int, most: int, grain: int) -> int:
    """A multiple of `grain`, near `most`, that cuts `extent` into nearly equal parts."""
    parts = -(-extent // max(most, grain))
    return min(extent, -(-extent // (parts * grain)) * grain)


def _square_tile(region: Region, walking: Walking) -> tuple[int, int]:
    staged = [access.size for access, walk in zip(region.accesses, walking.schedule.walks, strict=True) if walk.staged]
    size, space = max(staged, default=traits(region.formula).widest), STAGE_BYTES // max(len(staged), 1)
    height = min(walking.rows.extent, 64, space // stage_pitch(_GRAIN, size) & -16)
    width = (space // height - 2 * CACHE_LINE) // size & -_GRAIN
    return height, _even_share(walking.columns.extent, max(width, _GRAIN), _GRAIN)


def _has_whole_lines(region: Region, walking: Walking, width: int) -> bool:
    lead = traits(region.formula).lead
    row_bytes, pitch = width * region.accesses[lead].size, walking.rows.strides[lead]
    if walking.schedule.rows > 1:
        return pitch == row_bytes and walking.rows.extent * pitch >= _STREAM_FROM_ROW_BYTES
    return row_bytes >= _STREAM_FROM_ROW_BYTES or row_bytes % CACHE_LINE == pitch % CACHE_LINE == 0
