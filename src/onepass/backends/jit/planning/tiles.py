"""Cuts a region into tiles, the pieces that one call of its kernel computes."""

import math
from typing import NamedTuple

from onepass.backends.jit.kernels.schedule import DIRECT, PREFETCH, STAGE_BYTES, STREAM
from onepass.backends.jit.kernels.transpose import stage_pitch
from onepass.backends.jit.planning.traits import traits
from onepass.backends.jit.planning.walks import Walking, varies
from onepass.ir.problem import Region, Shape
from onepass.support.hardware import CACHE_LINE, cache_sizes

_GRAIN = 64
"""Tiles start at multiples of this many items, so that they share no cache line and split no vector."""
_BAND = 32
"""Columns of a column-major table that are picked from at a time."""
_FEWEST_ELEMENTS = 1024
"""A smaller tile would not repay the call of its kernel."""
_FEWEST_LISTED_ROWS = 8
"""Nor would fewer rows repay the listing of their indices."""
_LONG_ROW_BYTES = 4096
"""Set by the stencil of benchmark list D-more."""
_WAY_BYTES = 4096
"""Addresses this far apart share a set of the first-level cache."""
_PREFETCHED_COLUMNS = 24
"""About how many a transposition has in flight."""
_GATHER_COST = 12
"""An item gathered by itself takes as long as this many bytes streamed. Set by `take` on the last axis."""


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
        if varies(walking.columns, sources.get(index, ())):
            total += _GATHER_COST if access.table[0] * abs(access.table[1]) <= cache_sizes()[1] else CACHE_LINE
        else:
            total += min(abs(walking.columns.strides[index]), 2 * access.size)
    return max(total, 1)


def footprint(region: Region) -> int:
    """The bytes that pass through the caches.

    Reads count for at most 2.5 times the writes. Many inputs are often shifted views of one array, as in a stencil;
    and where they are not, the writes are too small a share for streaming them to gain much.
    """
    read, written, elements, roles = 0, 0, math.prod(region.shape), traits(region.formula).roles
    for index, access in enumerate(region.accesses):
        distinct = math.prod([extent for extent, stride in zip(region.shape, access.strides, strict=True) if stride])
        size = access.size * min(elements, distinct * (access.table[0] or 1))
        read, written = (read, written + size) if roles.get(index) == "store" else (read + size, written)
    return written + min(read, 5 * written // 2)


def cut(region: Region, walking: Walking, elements: int, footprint: int) -> Tiling:
    """Tiles of about `elements`, in a stage that touches `footprint` bytes."""
    rows, columns, schedule = walking.rows, walking.columns, walking.schedule
    lead = traits(region.formula).lead
    gathers = [(index, region.accesses[index]) for index in traits(region.formula).sources]
    # Rows of a column-major table: a narrow band of columns stays in the cache while all its rows are picked.
    in_bands = any(abs(columns.strides[index]) >= max(CACHE_LINE, 2 * abs(each.table[1])) for index, each in gathers)
    listed = STAGE_BYTES // traits(region.formula).index_bytes & -_GRAIN if schedule.lists else columns.extent
    if walking.crosswise:
        height, width = _square_tile(region, walking)
        width = min(width, listed)
    else:
        widest = _BAND if in_bands and rows.extent > _GRAIN else max(min(elements, listed), _GRAIN)
        width = _even_share(columns.extent, widest, min(widest, _GRAIN))
        # Axes that lie within the rows' stride are walked by separate tiles, whose lines must outlast them all.
        within = math.prod([axis.extent for axis in walking.outer if axis.strides[lead] < rows.strides[lead]])
        tallest = -(-(elements if within == 1 else min(elements, cache_sizes()[0] // 8) // within) // width)
        tallest = max(tallest, _FEWEST_ELEMENTS // width, _FEWEST_LISTED_ROWS * schedule.lists)
        height = _even_share(rows.extent, tallest, _GRAIN if schedule.rows > 1 else 1)
    across = Loop(-(-columns.extent // width), 0, width, tuple([stride * width for stride in columns.strides]))
    down = Loop(-(-rows.extent // height), height, 0, tuple([stride * height for stride in rows.strides]))
    others = [Loop(axis.extent, 0, 0, axis.strides) for axis in reversed(walking.outer)]
    if in_bands or walking.crosswise:
        loops = [down, across, *others] if in_bands else [across, down, *others]
    else:
        loops = [across, *sorted([down, *others], key=lambda loop: loop.strides[lead])]
    return Tiling(
        height, width, [loop for loop in loops if loop.turns > 1], _flags(region, walking, height, width, footprint)
    )


def _flags(region: Region, walking: Walking, height: int, width: int, footprint: int) -> int:
    first_level, second_level, last_level = (cache_sizes()[level] for level in (0, 1, -1))
    tables = [region.accesses[index].table for index in traits(region.formula).sources]
    span = sum([extent * abs(stride) for extent, stride in tables])
    # Other cores and programs share the last level, so reads begin to miss it well before it is full.
    near = last_level // 4
    if walking.schedule.lists:
        prefetches = footprint > near and span <= width * CACHE_LINE
    elif _picks_items(region, walking):
        prefetches = span > near
    else:
        # Even a small array may have gone cold between calls. Along a long row the hardware keeps up, except from RAM.
        is_long = width * traits(region.formula).widest(walking.columns) >= _LONG_ROW_BYTES and not walking.crosswise
        prefetches = span > first_level or (height > 1 and footprint > (2 * last_level if is_long else second_level))
    streams = footprint > last_level + last_level // 8  # Just past its size, most lines still stay.
    if streams:
        return STREAM | (PREFETCH if prefetches else 0)
    strides = zip(walking.columns.strides, walking.schedule.walks, strict=True)
    staged = [stride for stride, walk in strides if walk.staged]
    is_direct = bool(staged) and _is_bare_move(region, walking) and not _crowds_a_set(walking.rows.strides[-1], height)
    prefetches = prefetches and not any(_crowds_a_set(stride, _PREFETCHED_COLUMNS) for stride in staged)
    return (DIRECT if is_direct else 0) | (PREFETCH if prefetches else 0)


def _is_bare_move(region: Region, walking: Walking) -> bool:
    """One load, stored once along a dense row."""
    return [step.arguments for step in region.formula] == [(), (0,)] and walking.schedule.walks[-1].column == 1


def _crowds_a_set(stride: int, lines: int) -> bool:
    """Whether so many lines, this far apart, would evict each other from the first-level cache."""
    return lines * math.gcd(stride, _WAY_BYTES) >= cache_sizes()[0]


def _picks_items(region: Region, walking: Walking) -> bool:
    along = walking.rows if walking.schedule.rows > 1 else walking.columns
    return any(varies(along, sources) for sources in traits(region.formula).sources.values())


def _even_share(extent: int, most: int, grain: int) -> int:
    """A multiple of `grain`, near `most`, that cuts `extent` into nearly equal parts."""
    parts = -(-extent // max(most, grain))
    return min(extent, -(-extent // (parts * grain)) * grain)


def _square_tile(region: Region, walking: Walking) -> tuple[int, int]:
    staged = [access.size for access, walk in zip(region.accesses, walking.schedule.walks, strict=True) if walk.staged]
    size = max(staged, default=traits(region.formula).widest(walking.columns))
    space = STAGE_BYTES // max(len(staged), 1)
    height = min(walking.rows.extent, _GRAIN, space // stage_pitch(_GRAIN, size) & -16)
    width = (space // height - 2 * CACHE_LINE) // size & -_GRAIN
    return height, _even_share(walking.columns.extent, max(width, _GRAIN), _GRAIN)
