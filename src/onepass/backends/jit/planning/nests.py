"""Chooses a region's schedule: which two axes a kernel loops over, and how."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES, WIDEST_GAP, AccessPattern, Schedule
from onepass.backends.jit.planning.traits import Traits, traits
from onepass.ir.axes import Axis, as_given, simplify
from onepass.ir.problem import Access, Region
from onepass.support.hardware import CACHE_LINE

_LONGEST_SHORT_ROW = 16
_SHORT_FROM_ROWS = 128
"""Fewer short rows than this do not repay a kernel of their own width."""
_MOST_LANES = 128
"""Wider blocks only lengthen the compile."""
_MOST_TRANSPOSED = 4
_SMALLEST_TILE = 512
_SHARED_INDEX_WIDTHS = (32, 8)
"""Set by `take` on the last axis in benchmark list A."""
_CHAINED_LANES = 32
"""Where each gather waits for the one before, as in a binary search, so many lanes keep the processor busy."""
_FEWEST_FOR_WORD_TABLE = 4096
"""So many look-ups repay loading a table of 4-byte items into AVX-512's registers."""
_SPARSE = 16
"""A compress that keeps one element in so many visits only those. Set by benchmark list F."""
_FEWEST_SHIFTED = 5
"""This many accesses with the same row stride count as a stencil, whose kernel is specialised for that."""
_LIGHT_WORK = 8
"""A formula of no more work does two cache lines in a block, or the loop itself would take much of the time."""
_HEAVY_WORK = 48
"""A formula of so much work gets only one width of vector, since each is compiled anew."""
_SCALAR_SLOWDOWN, _RIM_SHARE = 8, 16
"""Scalar code is taken to be 8 times slower than vectors, and may add a 16th to the time of a stage."""


class LoopNest(NamedTuple):
    """A region's axes, sorted out for one schedule."""

    schedule: Schedule
    outer: list[Axis]
    rows: Axis
    columns: Axis
    shifts: list[int]
    is_transposed: bool
    """Some access runs down the rows, so a tile has to be near square to use its cache lines up."""


def choose(region: Region, vector_bytes: int, short_rows: bool) -> LoopNest:
    if region.ordered:
        return _ordered_nest(region, vector_bytes, short_rows)
    facts = traits(region.formula)
    sizes = [access.size for access in region.accesses]
    axes, shifts = simplify(region.shape, [access.strides for access in region.accesses], facts.lead)
    columns = axes.pop() if axes else Axis(1, tuple(sizes))

    if short_rows and axes:
        rows = _row_axis(axes, columns, facts.widest(columns))
        if height := _short_height(facts, axes, rows, columns, vector_bytes):
            axes.remove(rows)
            return LoopNest(_short_schedule(region, rows, columns, height), axes, rows, columns, shifts, False)

    across = _transposed_axis(axes, columns, region.accesses)
    rows = across or (_row_axis(axes, columns, facts.widest(columns)) if axes else Axis(1, (0,) * len(sizes)))
    if axes:
        axes.remove(rows)
    schedule = _long_schedule(region, rows, columns, vector_bytes)
    is_transposed = bool(across) or any(pattern.transposed for pattern in schedule.patterns)
    return LoopNest(schedule, axes, rows, columns, shifts, is_transposed)


def as_rim(region: Region, nest: LoopNest, largest: int, regions: int) -> LoopNest:
    """The nest in scalar code for any strides, if the region takes next to no time beside the stage's `largest`.

    The edges and corners of a stencil then share one kernel that compiles quickly, rather than have one each.
    """
    gains_from_vectors = any(pattern.column for pattern in nest.schedule.patterns)
    share = _SCALAR_SLOWDOWN * regions if gains_from_vectors else 1
    if region.ordered or math.prod(region.shape) * share * _RIM_SHARE > largest:
        return nest
    patterns = tuple([AccessPattern(None, None, (None,) * len(access.tables)) for access in region.accesses])
    return nest._replace(schedule=Schedule(patterns, ()))


def _ordered_nest(region: Region, vector_bytes: int, short_rows: bool) -> LoopNest:
    facts, still = traits(region.formula), (0,) * len(region.accesses)
    axes = as_given(region.shape, [access.strides for access in region.accesses], region.ordered)
    counts = "count" in facts.opcodes
    written = {access.buffer for access in region.accesses if access.role == "store" and not counts}
    carried = [access.role == "load" and access.buffer in written for access in region.accesses]
    scattered = [each for index, each in facts.index_sources.items() if region.accesses[index].role == "store"]

    packed = [region.accesses[each.access or 0].entries for each in region.formula if each.opcode == "compress"]
    is_sparse = 0 < sum(packed) * _SPARSE <= math.prod(region.shape)

    def fits_a_block(axis: Axis) -> bool:
        """Whether several elements along an axis can be computed at once."""
        if counts:  # A block has one counter.
            return axis.ordered and not (is_sparse and varies(axis, facts.mask_sources))
        if scattered:  # A block goes to one place.
            return not axis.ordered and not varies(axis, set().union(*scattered, facts.mask_sources))
        return not (axis.ordered and any(carried))

    # Elements that go one by one are taken as rows, which can be skipped and prefetched.
    has_columns = axes and (fits_a_block(axes[-1]) or (not counts and axes[-1].extent <= _LONGEST_SHORT_ROW))
    columns = axes.pop() if has_columns else Axis(1, still, True)
    *outer, rows = axes or [Axis(1, still)]
    height = _short_height(facts, axes, rows, columns, vector_bytes) if short_rows else 0
    if columns.extent == 1 or (height and fits_a_block(columns)):
        schedule = _short_schedule(region, rows, columns, height if height and fits_a_block(rows) else 1)
    else:
        schedule = _long_schedule(region, rows, columns, vector_bytes)
        schedule = schedule if fits_a_block(columns) else schedule._replace(widths=())
    patterns = [each._replace(carried=flag) for each, flag in zip(schedule.patterns, carried, strict=True)]
    return LoopNest(schedule._replace(patterns=tuple(patterns), ordered=True), outer, rows, columns, [*still], False)


def _short_height(facts: Traits, axes: list[Axis], rows: Axis, columns: Axis, vector_bytes: int) -> int:
    """How many rows go in a block, or 0 if they are too long or too few for that."""
    is_short = columns.extent <= _LONGEST_SHORT_ROW and columns.extent * facts.widest(columns) < 2 * CACHE_LINE
    if not is_short or math.prod([axis.extent for axis in axes]) < _SHORT_FROM_ROWS:
        return 0
    if varies(rows, facts.mask_sources) and not varies(columns, facts.mask_sources) and facts.work < 2 * _LIGHT_WORK:
        return 1  # The chosen rows are listed, which beats a mask for each of their items.
    heights = (_lanes(size, facts.widest(rows), columns.extent) for size in (vector_bytes, SHUFFLE_BYTES))
    return next((height for height in heights if height <= rows.extent), 0)


def _row_axis(axes: list[Axis], columns: Axis, size: int) -> Axis:
    """The next axis out, unless its tiles would be too small to repay a kernel's call and another is far longer."""
    longest = max(axes, key=lambda axis: axis.extent)
    is_tiny = axes[-1].extent * columns.extent * size < _SMALLEST_TILE
    return longest if is_tiny and longest.extent >= 4 * axes[-1].extent else axes[-1]


def _short_schedule(region: Region, rows: Axis, columns: Axis, height: int) -> Schedule:
    patterns, sources = [], traits(region.formula).index_sources
    for index, access in enumerate(region.accesses):
        size, extent = access.size, access.entries
        row = known_stride(rows.strides[index], size, WIDEST_GAP * columns.extent)
        pattern = AccessPattern(row, known_stride(columns.strides[index], size, WIDEST_GAP), table_strides(access))
        is_permutation = index in sources and varies(columns, sources[index]) and not varies(rows, sources[index])
        if is_permutation and row and (pattern.column, pattern.tables) == (0, (1,)) and size <= 2:
            fills_registers = height * size % SHUFFLE_BYTES == 0 and (height - 1) * row * size >= SHUFFLE_BYTES
            if extent <= row <= SHUFFLE_BYTES // size and fills_registers:
                pattern = pattern._replace(entries=extent)
        patterns.append(pattern)
    return Schedule(tuple(patterns), (columns.extent,), height)


def _long_schedule(region: Region, rows: Axis, columns: Axis, vector_bytes: int) -> Schedule:
    facts, patterns, shared = traits(region.formula), list[AccessPattern](), set[int]()
    widest, may_use_stack = facts.widest(columns), not region.ordered  # An ordered axis is not cut to fit it.
    row_mask = set[int]() if varies(columns, facts.mask_sources) else facts.mask_sources
    for index, access in enumerate(region.accesses):
        size, sources = access.size, facts.index_sources.get(index, set())
        pattern = AccessPattern(None, known_stride(columns.strides[index], size, WIDEST_GAP), table_strides(access))
        if index in row_mask:  # It is read down the rows, to find those that can be skipped.
            pattern = pattern._replace(row=known_stride(rows.strides[index], size, 1))
        elif access.role == "load" and not access.tables and pattern.column is None and rows.strides[index] == size:
            fills_registers = rows.extent * size >= SHUFFLE_BYTES and columns.extent * size >= vector_bytes
            has_room = may_use_stack and sum(each.transposed for each in patterns) < _MOST_TRANSPOSED
            pattern = pattern._replace(transposed=fills_registers and has_room)
        elif may_use_stack and pattern.column == 0 and varies(columns, sources) and len(access.tables) == 1:
            if rows.strides[index] and not varies(rows, sources):
                shared |= sources
            elif not rows.strides[index] and size == 1 and widest <= 4:
                # Each 16 entries cost a shuffle, and wide indices cost more to pack.
                fitting = (entries for entries in (16, 64, 256) if access.entries <= entries <= 512 // widest)
                pattern = pattern._replace(row=0, entries=next(fitting, 0))
            elif not rows.strides[index] and size == widest == 4 and vector_bytes == 64:
                fitting = (entries for entries in (32, 64, 256) if access.entries <= entries)
                is_long = rows.extent * columns.extent >= _FEWEST_FOR_WORD_TABLE
                pattern = pattern._replace(row=0, entries=next(fitting, 0)) if is_long else pattern
        elif not any(access.strides):  # A scalar, which takes no work for each row.
            pattern = pattern._replace(row=0) if pattern.column == 0 else pattern
        elif (row := rows.strides[index]) and rows.strides.count(row) >= _FEWEST_SHIFTED and not access.tables:
            first = rows.strides.index(row)
            pattern = pattern._replace(rows_like=first if first < index else None)
        patterns.append(pattern)
    if shared and facts.work <= 4 * _LIGHT_WORK:
        patterns = [each._replace(row=0, rows_like=None) if at in shared else each for at, each in enumerate(patterns)]
        return Schedule(tuple(patterns), _SHARED_INDEX_WIDTHS, shares_indices=True)
    return Schedule(tuple(patterns), _widths(facts, patterns, columns, vector_bytes))


def _widths(facts: Traits, patterns: list[AccessPattern], columns: Axis, vector_bytes: int) -> tuple[int, ...]:
    gathers = {index for index, sources in facts.index_sources.items() if varies(columns, sources)}
    if any(len(facts.index_sources[index] & gathers) > 1 for index in gathers):
        return (_CHAINED_LANES,)
    # LLVM packs a mask that spans several registers into one, and unpacks it again for each use.
    widest = facts.widest(columns)
    if facts.masks > 1 and "select" in facts.opcodes:
        lanes = _lanes(vector_bytes, min(max(facts.masked_bytes, widest // 2), widest), facts.channels)
    else:
        lanes = _lanes(CACHE_LINE, widest, facts.channels)
    if facts.channels > 1:
        return (lanes,)
    if facts.work >= _HEAVY_WORK:
        return (2 * lanes if 2 * facts.depth > facts.work else lanes,)  # One long chain needs more vectors in flight.
    is_light = facts.work <= _LIGHT_WORK and all(each.column in (0, 1) or each.transposed for each in patterns)
    if is_light and not gathers:
        lanes *= 2
    return tuple([width for width in (lanes, lanes // 4, lanes // 16 * is_light) if width >= 4])


def _lanes(block_bytes: int, size: int, channels: int) -> int:
    """A power of two that fills whole registers, so that no padding lane can raise a floating-point error."""
    return max(4, SHUFFLE_BYTES // size, min(block_bytes // size, 1 << (_MOST_LANES // channels).bit_length() - 1))


def varies(axis: Axis, accesses: Iterable[int]) -> bool:
    return any(axis.strides[access] for access in accesses)


def table_strides(access: Access) -> tuple[int | None, ...]:
    return tuple([1 if table.stride == access.size else None for table in access.tables])


def known_stride(stride: int, size: int, limit: int) -> int | None:
    """A stride in items, if it is small enough to be worth code of its own."""
    return stride // size if stride % size == 0 and abs(stride) <= limit * size else None


def _transposed_axis(axes: list[Axis], columns: Axis, accesses: Iterable[Access]) -> Axis | None:
    """If some access jumps through memory from column to column, the axis along which it is nearly contiguous."""
    for index, access in enumerate(accesses):
        skip = abs(columns.strides[index])
        nearer = [axis for axis in axes if 0 < abs(axis.strides[index]) < min(skip, CACHE_LINE)]
        if skip > access.size and nearer and access.role != "position":
            return min(nearer, key=lambda axis: abs(axis.strides[index]))
    return None
