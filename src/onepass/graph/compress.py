"""Compress, expand and repeat: moves whose places depend on how many elements were chosen before.

The elements are cut into chunks in C order. One pass counts what each chunk chooses, and the running total of the
counts gives each chunk its *offset* in the packed array. A second pass then moves all chunks at once, each within
its own range, so a mask that changes in between can lead nowhere else.

The last offset is the packed array's length. The caller allocates that between the two passes, whose plans do not
depend on it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from onepass.graph.sources import Source
from onepass.ir.builder import BOOL, INT64, Counter, Expression, Index, Term, fill, in_runs
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import NOWHERE, Region, Shape, View
from onepass.support.hardware import CACHE_LINE

_SMALLEST_CHUNK, _MOST_CHUNKS = 8192, 512
"""A chunk's last few items are moved slowly, so it is long; and there are enough for 64 threads to share evenly."""
_MOST_REPEATS = 1 << 31
"""With more, the total could overflow."""


class MaskChunking(NamedTuple):
    """Cuts `shape` along `axis` into runs of `length`. Each run at each place on the earlier axes is a chunk."""

    shape: Shape
    axis: int
    length: int

    @classmethod
    def of(cls, shape: Shape, row: int = 1) -> MaskChunking:
        """For a mask of this shape, each element of which stands for `row` items."""
        wanted = max(_SMALLEST_CHUNK // row, math.prod(shape) // _MOST_CHUNKS, 1)
        axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= wanted)
        runs = max(shape[axis] * math.prod(shape[axis + 1 :]) // wanted, 1)
        return cls(shape, axis, -(-shape[axis] // runs))

    @property
    def grid(self) -> Shape:
        return (*self.shape[: self.axis], -(-self.shape[self.axis] // self.length))

    @property
    def offsets(self) -> View:
        """The layout of the array that `count` writes."""
        return View.dense(0, INT64, (math.prod(self.grid) + 1,))

    def regions(self, expression: Expression, *cells: View) -> tuple[Region, ...]:
        """The expression on each chunk. It has reached the `cells`, one for each chunk, through `own`."""
        region = expression.region()
        region = region._replace(ordered=tuple(range(self.axis, len(region.shape))))
        return in_runs(region, self.axis, self.length, {each.buffer: each.strides[0] for each in cells})

    def own(self, cells: View, rank: int) -> View:
        """An array with an item for each chunk, as an expression of this rank takes it."""
        strides = [cells.strides[0] * each for each in View.dense(0, BOOL, self.grid).strides]
        return cells._replace(shape=self.grid, strides=tuple(strides)).splice(self.axis, 1, rank - self.axis)


def count(chunking: MaskChunking, mask: Source, offsets: View, temporary: Temporary, repeats: bool = False) -> Phases:
    """Writes the chunks' `offsets`. If `repeats`, the mask is of integers that say how often an element is chosen."""
    chunks, phases = offsets.size - 1, Phases()
    mask, counts = _in_c_order(mask, phases, temporary), _counters(chunks, temporary)
    counting = Expression(chunking.shape)
    counting.count(_times(counting, mask, repeats), chunking.own(counts, len(chunking.shape)))

    total = Expression((chunks,))
    before, after = offsets.section(0, 0, chunks), offsets.section(0, 1, chunks)
    total.store(after, total.apply("add", total.load(before), total.load(counts)))
    cleared = (fill(counts, 0), fill(offsets.section(0, 0, 1), 0))
    return [*phases, cleared, chunking.regions(counting, counts), (total.region(ordered=[0]),)]


def compress(
    chunking: MaskChunking,
    mask: Source,
    values: Source,
    offsets: View,
    packed: View,
    temporary: Temporary,
    repeats: bool = False,
) -> Phases:
    """`values[mask]`, where the mask covers the first axes. `packed` need only have about the right length.

    If `repeats`, it is `np.repeat`, and each value has to be a single word.
    """
    phases, shape = Phases(), values.layout.shape
    values, packed = _in_c_order(values, phases, temporary).moved_to(packed)
    expression = Expression(shape, packed.dtype)
    times = _times(expression, _over_rows(mask, shape, phases, temporary), repeats)
    counter, cells = _resume(chunking, expression, times, offsets, phases, temporary)
    expression.compress(packed, values.read(expression), counter)
    return [*phases, chunking.regions(expression, *cells)]


def nonzero(chunking: MaskChunking, mask: Source, offsets: View, packed: View, temporary: Temporary) -> Phases:
    """The coordinates of each chosen element, side by side."""
    shape, rank = chunking.shape, len(chunking.shape)
    if rank == 1:
        return flatnonzero(chunking, mask, offsets, packed, temporary)

    def coordinates(expression: Expression) -> Term:
        *along, which = (
            expression.position(View(NOWHERE, BOOL, (extent,), (1,)).splice(1, 0, rank - axis))
            for axis, extent in enumerate((*shape, rank))
        )
        chosen = along[0]
        for axis in range(1, rank):
            is_this = expression.apply("equal", which, expression.constant(axis, INT64), result=BOOL)
            chosen = expression.select(is_this, along[axis], chosen)
        return chosen

    values = Source(View.dense(NOWHERE, INT64, (*shape, rank)), coordinates)
    return compress(chunking, mask, values, offsets, packed, temporary)


def flatnonzero(chunking: MaskChunking, mask: Source, offsets: View, packed: View, temporary: Temporary) -> Phases:
    return compress(chunking, mask, places(chunking.shape), offsets, packed, temporary)


def places(shape: Shape) -> Source:
    """Each element's place in C order."""
    return Source(View.dense(NOWHERE, INT64, shape), lambda each: each.position(View.dense(NOWHERE, BOOL, shape)))


def expand(
    chunking: MaskChunking, mask: Source, values: Source, offsets: View, target: View, temporary: Temporary
) -> Phases:
    """`target[mask] = values`, where the last offset is the number of values."""
    phases = Phases()
    dense = View.dense(0, target.dtype, (values.layout.shape[0], *target.shape[len(chunking.shape) :]))
    if values.formula or values.layout._replace(buffer=0, offset=0) != dense:
        values = Source(Source(dense, values.read).copied(target.dtype, phases, temporary))
    values, target = values.moved_to(target)

    expression = Expression(target.shape, target.dtype)
    chosen = _times(expression, _over_rows(mask, target.shape, phases, temporary), repeats=False)
    counter, cells = _resume(chunking, expression, chosen, offsets, phases, temporary)
    expression.store(target, expression.expand(values.layout, counter), where=chosen)
    return [*phases, chunking.regions(expression, *cells)]


def _resume(
    chunking: MaskChunking, expression: Expression, mask: Term, offsets: View, phases: Phases, temporary: Temporary
) -> tuple[Counter, list[View]]:
    """A counter that starts at each chunk's offset and ends at the next one's, and the two arrays that it uses."""
    chunks, rank = offsets.size - 1, len(expression.shape)
    cells = [_counters(chunks, temporary), temporary(INT64, (chunks,))]
    start = Expression((chunks,))
    words = start.integer(math.prod(expression.shape[len(chunking.shape) :]) * expression.words)
    for first, each in enumerate(cells):
        start.store(each, start.apply("multiply", start.load(offsets.section(0, first, chunks)), words))
    phases.append((start.region(),))
    return expression.count(mask, *[chunking.own(each, rank) for each in cells]), cells


def _times(expression: Expression, mask: Source, repeats: bool) -> Term:
    if not repeats:
        return expression.cast(mask.read(expression), BOOL)
    times = expression.cast(mask.read(expression), INT64)
    return expression.bounded(Index(times, _MOST_REPEATS, 0, "strict"))


def _counters(chunks: int, temporary: Temporary) -> View:
    """Each has a cache line to itself, since different threads write them."""
    lines = temporary(INT64, (chunks, CACHE_LINE // INT64.itemsize))
    return lines.splice(1, 1, 0)


def _in_c_order(source: Source, phases: Phases, temporary: Temporary) -> Source:
    """An array that lies across the order of the chunks is transposed first, which is done tile by tile."""
    strides = [abs(stride) for stride in source.layout.strides_in(source.layout.shape) if stride]
    is_across = strides and strides[-1] > max(min(strides), CACHE_LINE // 2)
    return Source(source.copied(source.layout.dtype, phases, temporary)) if is_across else source


def _over_rows(mask: Source, shape: Shape, phases: Phases, temporary: Temporary) -> Source:
    """The mask, repeated along the axes of `shape` that follow its own."""
    mask, rank = _in_c_order(mask, phases, temporary), len(mask.layout.shape)
    return mask if rank == len(shape) else Source(mask.in_memory(phases, temporary).splice(rank, 0, len(shape) - rank))
