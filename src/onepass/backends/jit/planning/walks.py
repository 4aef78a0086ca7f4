"""Chooses a region's schedule: which two axes a kernel walks, and how."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from onepass.backends.jit.kernels.schedule import Schedule, Walk
from onepass.backends.jit.kernels.transfer import SHUFFLE_BYTES, WIDEST_GAP
from onepass.backends.jit.planning.axes import Axis, simplify
from onepass.backends.jit.planning.traits import traits
from onepass.ir.problem import Region
from onepass.support.hardware import CACHE_LINE

_LONGEST_SHORT_ROW = 16
_SHORT_FROM_ROWS = 128
"""Fewer short rows than this do not repay a kernel of their own width."""
_MOST_LANES = 128
"""Wider blocks only lengthen the compile."""
_MOST_STAGED = 4
_SMALLEST_TILE = 512
_LISTED_WIDTHS = (32, 8)
"""Set by `take` on the last axis in benchmark list A."""
_FEW_STEPS = 8
"""So short a formula does two cache lines a step, or the loop itself would take much of the time."""


class Walking(NamedTuple):
    """A region's axes, sorted out for one schedule."""

    schedule: Schedule
    outer: list[Axis]
    rows: Axis
    columns: Axis
    shifts: list[int]
    crosswise: bool
    """Some access runs down the rows, so a tile has to be near square to use its cache lines up."""


def choose(region: Region, vector_bytes: int, short_rows: bool) -> Walking:
    facts = traits(region.formula)
    sizes = [access.size for access in region.accesses]
    axes, shifts = simplify(region.shape, [access.strides for access in region.accesses], facts.lead)
    columns = axes.pop() if axes else Axis(1, tuple(sizes))

    is_short = columns.extent <= _LONGEST_SHORT_ROW and columns.extent * facts.widest(columns) < 2 * CACHE_LINE
    if short_rows and is_short and math.prod([axis.extent for axis in axes]) >= _SHORT_FROM_ROWS:
        rows = _row_axis(axes, columns, facts.widest(columns))
        height = _lanes(vector_bytes, facts.widest(rows), columns.extent)
        if rows.extent < height:
            height = _lanes(SHUFFLE_BYTES, facts.widest(rows), columns.extent)
        if rows.extent >= height:
            axes.remove(rows)
            return Walking(_short_schedule(region, rows, columns, height), axes, rows, columns, shifts, False)

    across = _crosswise_axis(axes, columns, sizes)
    rows = across or (_row_axis(axes, columns, facts.widest(columns)) if axes else Axis(1, (0,) * len(sizes)))
    if axes:
        axes.remove(rows)
    schedule = _long_schedule(region, rows, columns, vector_bytes)
    return Walking(schedule, axes, rows, columns, shifts, bool(across) or any(walk.staged for walk in schedule.walks))


def _row_axis(axes: list[Axis], columns: Axis, size: int) -> Axis:
    """The next axis out, unless its tiles would be too small to repay a kernel's call and another is far longer."""
    longest = max(axes, key=lambda axis: axis.extent)
    is_tiny = axes[-1].extent * columns.extent * size < _SMALLEST_TILE
    return longest if is_tiny and longest.extent >= 4 * axes[-1].extent else axes[-1]


def _short_schedule(region: Region, rows: Axis, columns: Axis, height: int) -> Schedule:
    walks, sources = [], traits(region.formula).sources
    for index, (_, _, size, _, (extent, stride)) in enumerate(region.accesses):
        row = _known(rows.strides[index], size, WIDEST_GAP * columns.extent)
        walk = Walk(row, _known(columns.strides[index], size, WIDEST_GAP), _table(size, stride))
        is_permutation = index in sources and varies(columns, sources[index]) and not varies(rows, sources[index])
        if is_permutation and row and (walk.column, walk.table) == (0, 1) and size <= 2:
            fills_registers = height * size % SHUFFLE_BYTES == 0 and (height - 1) * row * size >= SHUFFLE_BYTES
            if extent <= row <= SHUFFLE_BYTES // size and fills_registers:
                walk = walk._replace(entries=extent)
        walks.append(walk)
    return Schedule(tuple(walks), (columns.extent,), height)


def _long_schedule(region: Region, rows: Axis, columns: Axis, vector_bytes: int) -> Schedule:
    facts, walks, shared = traits(region.formula), list[Walk](), set[int]()
    widest = facts.widest(columns)
    for index, (_, _, size, _, (extent, stride)) in enumerate(region.accesses):
        walk = Walk(None, _known(columns.strides[index], size, WIDEST_GAP), _table(size, stride))
        if facts.roles.get(index) == "load" and walk.column is None and rows.strides[index] == size:
            fills_registers = rows.extent * size >= SHUFFLE_BYTES and columns.extent * size >= vector_bytes
            walk = walk._replace(staged=fills_registers and sum(each.staged for each in walks) < _MOST_STAGED)
        elif walk.column == 0 and varies(columns, sources := facts.sources.get(index, set())):
            if rows.strides[index] and not varies(rows, sources):
                shared |= sources
            elif not rows.strides[index] and size == 1 and widest <= 4:
                # Each 16 entries cost a shuffle, and wide indices cost more to pack.
                fitting = (entries for entries in (16, 64, 256) if extent <= entries <= 512 // widest)
                walk = walk._replace(row=0, entries=next(fitting, 0))
        walks.append(walk)
    if shared and len(region.formula) <= 4 * _FEW_STEPS:
        walks = [walk._replace(row=0) if index in shared else walk for index, walk in enumerate(walks)]
        return Schedule(tuple(walks), _LISTED_WIDTHS, lists=True)

    # LLVM packs a mask that spans several registers into one, and unpacks it again for each use.
    strands = len(region.formula[-1].arguments) or 1
    lanes = _lanes(vector_bytes if facts.masks > 1 else CACHE_LINE, widest, strands)
    if strands > 1:
        return Schedule(tuple(walks), (lanes,))
    is_light = len(region.formula) <= _FEW_STEPS and all(walk.column in (0, 1) or walk.staged for walk in walks)
    if is_light and not any(varies(columns, sources) for sources in facts.sources.values()):
        lanes *= 2
    return Schedule(tuple(walks), tuple(width for width in (lanes, lanes // 4, lanes // 16 * is_light) if width >= 4))


def _lanes(block_bytes: int, size: int, strands: int) -> int:
    """A power of two that fills whole registers, so that no padding lane can raise a floating-point error."""
    return max(4, SHUFFLE_BYTES // size, min(block_bytes // size, 1 << (_MOST_LANES // strands).bit_length() - 1))


def varies(axis: Axis, accesses: Iterable[int]) -> bool:
    return any(axis.strides[access] for access in accesses)


def _table(size: int, stride: int) -> int | None:
    return 1 if stride == size else None


def _known(stride: int, size: int, limit: int) -> int | None:
    """A stride in items, if it is small enough to be worth code of its own."""
    return stride // size if stride % size == 0 and abs(stride) <= limit * size else None


def _crosswise_axis(axes: list[Axis], columns: Axis, sizes: list[int]) -> Axis | None:
    """The axis along which an access that skips through memory from column to column runs instead."""
    for index, size in enumerate(sizes):
        skip = abs(columns.strides[index])
        nearer = [axis for axis in axes if 0 < abs(axis.strides[index]) < min(skip, CACHE_LINE)]
        if skip > size and nearer:
            return min(nearer, key=lambda axis: abs(axis.strides[index]))
    return None
