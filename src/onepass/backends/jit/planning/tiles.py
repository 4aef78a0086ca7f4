"""Cuts a region into tiles, the pieces that one call of its kernel computes."""

import math
from typing import NamedTuple

from onepass.backends.jit.planning.nests import LoopNest, varies
from onepass.backends.jit.planning.schedule import STACK_BYTES, buffer_pitch
from onepass.backends.jit.planning.traits import copies_rows, is_bare_move, traits
from onepass.ir.costs import bytes_of
from onepass.ir.problem import Region, Shape
from onepass.runtime.kernel_abi import DIRECT, IN_PLACE, MEMMOVE, PREFETCH, STREAM
from onepass.support.hardware import CACHE_LINE, cache_sizes

_GRAIN = 64
"""Tiles start at multiples of this many items, so that they share no cache line and split no vector."""
_BAND = 32
"""Columns of a column-major table that are picked from at a time."""
_FEWEST_ELEMENTS = 1024
"""A smaller tile would not repay the call of its kernel."""
_FEWEST_LISTED_ROWS = 8
"""Listing the indices that a tile's rows share pays only with this many rows."""
_LONG_ROW_BYTES = 4096
"""Along a row of this length the hardware prefetches well by itself. Set by the stencil of benchmark list D-more."""
_WAY_BYTES = 4096
"""Addresses this far apart share a set of the first-level cache."""
_PREFETCHED_COLUMNS = 24
"""About how many columns a transposition has asked for and not yet used."""
_MEMMOVE_FROM = 16 << 10
"""In the last-level cache, the C library copies a run of so many bytes faster than a loop. Set by list A's splits."""
_GATHER_COST = 12
"""An item gathered by itself takes as long as this many bytes streamed. Set by `take` on the last axis."""


class TileLoop(NamedTuple):
    """A loop round the tiles, and how far one iteration moves the tile's first row and column, and each access."""

    iterations: int
    rows: int
    columns: int
    strides: Shape


class Tiling(NamedTuple):
    rows: int
    columns: int
    loops: list[TileLoop]
    """Innermost first."""
    flags: int
    grain: int = 1
    """So many consecutive tiles go to one thread, in their order."""

    @property
    def tiles(self) -> int:
        return math.prod(loop.iterations for loop in self.loops)


def cost(region: Region, nest: LoopNest) -> int:
    """The time that one element takes, in bytes of streaming."""
    total, sources = traits(region.formula).work // 2, traits(region.formula).index_sources
    for index, access in enumerate(region.accesses):
        if varies(nest.columns if nest.columns.extent > 1 else nest.rows, sources.get(index, ())):
            total += _GATHER_COST if access.span <= cache_sizes()[1] else CACHE_LINE
        elif access.role != "position":
            total += min(abs(nest.columns.strides[index]), 2 * access.size)
    return max(total, 1)


def footprint(region: Region) -> int:
    """The bytes that pass through the caches.

    Reads count for at most 2.5 times the writes. Many inputs are often shifted views of one array, as in a stencil;
    and where they are not, the writes are too small a share for streaming them to gain much.
    """
    read, written, elements = 0, 0, math.prod(region.shape)
    for access in region.accesses:
        size = min(elements * access.size, bytes_of(region, access) * access.entries)
        if access.role == "store":
            written += size
        else:
            read += size
    return written + min(read, 5 * written // 2)


def choose(region: Region, nest: LoopNest, elements: int, footprint: int) -> Tiling:
    """Tiles of about `elements`, in a stage that touches `footprint` bytes."""
    if region.ordered:
        return _choose_ordered(region, nest, elements, footprint)
    rows, columns, schedule = nest.rows, nest.columns, nest.schedule
    lead = traits(region.formula).lead
    gathers = [(index, region.accesses[index]) for index in traits(region.formula).index_sources]
    # Rows of a column-major table: a narrow band of columns stays in the cache while all its rows are picked.
    in_bands = any(
        abs(columns.strides[index]) >= max(CACHE_LINE, 2 * abs(each.tables[-1].stride)) for index, each in gathers
    )
    listed = STACK_BYTES // traits(region.formula).index_bytes & -_GRAIN if schedule.shares_indices else columns.extent
    if nest.is_transposed:
        height, width = _square_tile(region, nest)
        width = min(width, listed)
    else:
        widest = _BAND if in_bands and rows.extent > _GRAIN else max(min(elements, listed), _GRAIN)
        width = _even_share(columns.extent, widest, min(widest, _GRAIN))
        # Tiles on an axis finer than the rows share cache lines, so together they must fit the first-level cache.
        within = math.prod([axis.extent for axis in nest.outer if axis.strides[lead] < rows.strides[lead]])
        tallest = -(-(elements if within == 1 else min(elements, cache_sizes()[0] // 8) // within) // width)
        tallest = max(tallest, _FEWEST_ELEMENTS // width, _FEWEST_LISTED_ROWS * schedule.shares_indices)
        height = _even_share(rows.extent, tallest, _GRAIN if schedule.short_rows else 1)
    across, down = _round_tiles(nest, height, width)
    others = [TileLoop(axis.extent, 0, 0, axis.strides) for axis in reversed(nest.outer)]
    if in_bands or nest.is_transposed:
        loops = [down, across, *others] if in_bands else [across, down, *others]
    else:
        loops = [across, *sorted([down, *others], key=lambda loop: loop.strides[lead])]
    return Tiling(
        height, width, [loop for loop in loops if loop.iterations > 1], _flags(region, nest, height, width, footprint)
    )


def _choose_ordered(region: Region, nest: LoopNest, elements: int, footprint: int) -> Tiling:
    """Ordered axes are never cut. The loops over the outer ones come first, and one thread runs them whole."""
    rows, columns = nest.rows, nest.columns
    ordered, others = (
        [TileLoop(axis.extent, 0, 0, axis.strides) for axis in reversed(nest.outer) if axis.ordered == wanted]
        for wanted in (True, False)
    )
    grain = math.prod([loop.iterations for loop in ordered])
    elements //= grain * (rows.extent if rows.ordered else 1)
    narrowest = _LONG_ROW_BYTES // traits(region.formula).widest(columns)
    width = columns.extent if columns.ordered else _even_share(columns.extent, max(elements, narrowest), _GRAIN)
    height = (
        rows.extent
        if rows.ordered
        else _even_share(rows.extent, max(elements, _FEWEST_ELEMENTS // 4) // width, nest.schedule.short_rows or 1)
    )
    loops = [loop for loop in (*ordered, *_round_tiles(nest, height, width), *others) if loop.iterations > 1]
    return Tiling(height, width, loops, _flags(region, nest, height, width, footprint) | IN_PLACE, grain)


def _round_tiles(nest: LoopNest, height: int, width: int) -> tuple[TileLoop, TileLoop]:
    """The loops that go across the columns and down the rows."""
    rows, columns = nest.rows, nest.columns
    across = TileLoop(-(-columns.extent // width), 0, width, tuple([stride * width for stride in columns.strides]))
    return across, TileLoop(-(-rows.extent // height), height, 0, tuple([stride * height for stride in rows.strides]))


def _flags(region: Region, nest: LoopNest, height: int, width: int, footprint: int) -> int:
    first_level, second_level, last_level = (cache_sizes()[level] for level in (0, 1, -1))
    span = sum([region.accesses[index].span for index in traits(region.formula).index_sources])
    # Other cores and programs share the last level, so reads begin to miss it well before it is full.
    near = last_level // 4
    if nest.schedule.shares_indices:
        prefetches = footprint > near and span <= width * CACHE_LINE
    elif _picks_items(region, nest):
        prefetches = span > near
    else:
        # Even a small array may have gone cold between calls. Along a long row the hardware keeps up, except from RAM.
        is_long = width * traits(region.formula).widest(nest.columns) >= _LONG_ROW_BYTES and not nest.is_transposed
        is_long = is_long or (width == nest.columns.extent and _rows_follow_on(nest))
        prefetches = span > first_level or (height > 1 and footprint > (2 * last_level if is_long else second_level))
    streams = footprint > last_level + last_level // 8  # Data that is only a little larger mostly stays cached.
    if streams:
        return STREAM | (PREFETCH if prefetches else 0)
    lead = traits(region.formula).lead
    is_long_copy = copies_rows(region.formula, nest.schedule) and width * region.accesses[lead].size >= _MEMMOVE_FROM
    if is_long_copy and footprint > 2 * second_level:
        return MEMMOVE
    strides = zip(nest.columns.strides, nest.schedule.patterns, strict=True)
    transposed = [stride for stride, pattern in strides if pattern.transposed]
    is_direct = bool(transposed) and is_bare_move(region.formula) and nest.schedule.patterns[lead].column == 1
    is_direct = is_direct and not _crowds_a_set(nest.rows.strides[lead], height)
    prefetches = prefetches and not any(_crowds_a_set(stride, _PREFETCHED_COLUMNS) for stride in transposed)
    return (DIRECT if is_direct else 0) | (PREFETCH if prefetches else 0)


def _rows_follow_on(nest: LoopNest) -> bool:
    """Whether each row starts about where the one before ended, as in an array's interior, or in the same place."""
    pairs = zip(nest.rows.strides, nest.columns.strides, strict=True)
    return all(not row or 0 <= row - column * nest.columns.extent <= CACHE_LINE for row, column in pairs)


def _crowds_a_set(stride: int, lines: int) -> bool:
    """Whether so many lines, this far apart, would evict each other from the first-level cache."""
    return lines * math.gcd(stride, _WAY_BYTES) >= cache_sizes()[0]


def _picks_items(region: Region, nest: LoopNest) -> bool:
    along = nest.rows if nest.schedule.short_rows else nest.columns
    return any(varies(along, sources) for sources in traits(region.formula).index_sources.values())


def _even_share(extent: int, most: int, grain: int) -> int:
    """A multiple of `grain`, near `most`, that cuts `extent` into nearly equal parts."""
    parts = -(-extent // max(most, grain))
    return min(extent, -(-extent // (parts * grain)) * grain)


def _square_tile(region: Region, nest: LoopNest) -> tuple[int, int]:
    transposed = [
        access.size
        for access, pattern in zip(region.accesses, nest.schedule.patterns, strict=True)
        if pattern.transposed
    ]
    size = max(transposed, default=traits(region.formula).widest(nest.columns))
    space = STACK_BYTES // max(len(transposed), 1)
    height = min(nest.rows.extent, _GRAIN, space // buffer_pitch(_GRAIN, size) & -16)
    width = (space // height - 2 * CACHE_LINE) // size & -_GRAIN
    return height, _even_share(nest.columns.extent, max(width, _GRAIN), _GRAIN)
