"""Rewrites passes over whole arrays as passes over one chunk, with their private temporaries shrunk to scratch."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from onepass.ir.costs import cost_of
from onepass.ir.passes import Advance, ChunkedPass, Chunks, Fold, Pairwise, Pass, Stage, buffers_of
from onepass.ir.problem import Access, Instruction, Place, c_strides, stores
from onepass.staging.allocation import Lifetime, allocate
from onepass.staging.chunking import Chunking, footprint
from onepass.staging.cutting import Cut, Member, Window
from onepass.support.hardware import CACHE_LINE

_HALVING = Pairwise(run=1 << 62, lanes=1, leaf=1)
"""Adds up a power of two of partial sums in pairs, and those in pairs, and so on."""


class Staged(NamedTuple):
    stage: Stage
    scratch: dict[int, Place]
    finishing: list[Fold]
    """These combine the chunks' partial results, after the stage."""


def whole(work: Pass) -> Stage:
    """A stage of one chunk, for a pass that cannot be cut."""
    return Stage(Chunks(1, 1, 1), (ChunkedPass(work, None, 0, (Advance(0),) * len(work.accesses), 0),), cost_of(work))


def can_shrink(cut: Cut, buffer: int) -> bool:
    uses = cut.uses(buffer)
    is_result = any(member.is_split and access.role == "store" for member, access in uses)
    return cut.spans.get(buffer, 0) > 0 and not is_result and not any(access.tables for _, access in uses)


def stage(
    chunking: Chunking, private: Collection[int], sizes: Mapping[int, int], new_temporary: Callable[[int], int]
) -> Staged:
    cut, chunks = chunking.cut, chunking.chunks
    passes = [member.work for member in cut.members]
    layouts, lifetimes = {}, {}
    for buffer in private:
        window = cut.window(buffer)
        assert window
        layouts[buffer] = layout = _Scratch(window, chunking.most_cells)
        times = [time for time, work in enumerate(passes) if any(each.buffer == buffer for each in work.accesses)]
        lifetimes[buffer] = Lifetime(layout.size(sizes[buffer]), times[0], times[-1])

    chunked, finishing, traffic = [], [], footprint(cut, private)
    for time, member in enumerate(cut.members):
        scale = 0 if member.is_split else member.extent // cut.cells
        length = chunking.longest if member.is_split else chunking.most_cells * scale
        placed = [_placed(member, access, cut.cells, layouts.get(access.buffer)) for access in member.work.accesses]
        shape = (*member.work.shape[: member.axis], length, *member.work.shape[member.axis + 1 :])
        work = member.work._replace(shape=shape, accesses=tuple([access for access, _ in placed]))
        advances = [advance for _, advance in placed]
        if member.is_split:
            assert isinstance(work, Fold)
            work, finish = _split(work, chunks, advances, new_temporary)
            finishing.append(finish)
        is_read_again = buffers_of([work], "store") & {*private, *buffers_of(passes[time + 1 :], "load")}
        axis = member.axis if chunks.pieces > 1 and length > 1 else None
        chunked.append(ChunkedPass(work, axis, scale, tuple(advances), 0 if is_read_again else traffic))
    scratch = {buffer: Place(at, lifetimes[buffer].size, True) for buffer, at in allocate(lifetimes).items()}
    return Staged(Stage(chunks, tuple(chunked), cut.cost), scratch, finishing)


class _Scratch(NamedTuple):
    """Holds so many cells of a buffer: one row of them, or one for each time that the window repeats."""

    window: Window
    cells: int

    @property
    def pitch(self) -> int:
        """An odd number of cache lines, which spreads rows over the cache's sets. The gap keeps them from merging."""
        return (self.cells * self.window.stride // CACHE_LINE + 1 | 1) * CACHE_LINE

    def size(self, whole: int) -> int:
        return self.pitch * (whole // self.window.period + 2 if self.window.period else 1)

    def moved(self, access: Access) -> Access:
        start, _, period = self.window
        if not period:
            return access._replace(offset=access.offset - start)
        row, column = divmod(access.offset - start % period, period)
        strides = [each // period * self.pitch if each % period == 0 else each for each in access.strides]
        return access._replace(offset=(row + 1) * self.pitch + column, strides=tuple(strides))


def _placed(member: Member, access: Access, cells: int, scratch: _Scratch | None) -> tuple[Access, Advance]:
    stride = access.strides[member.axis]
    per_item = stride if member.is_split else 0
    if scratch:
        return scratch.moved(access), Advance(0, per_item)
    return access, Advance(stride * member.extent // cells, per_item)


def _split(
    fold: Fold, chunks: Chunks, advances: list[Advance], new_temporary: Callable[[int], int]
) -> tuple[Fold, Fold]:
    """A fold that leaves each chunk's result in a temporary, and the fold that combines those. Updates `advances`."""
    kept, accesses = fold.shape[: -fold.folded], list(fold.accesses)
    loads, writes, finishing = list[Instruction](), list[Instruction](), list[Access]()
    for store in stores(fold.formula):
        assert store.access is not None
        result = accesses[store.access]
        strides = c_strides(kept, result.size)
        pitch = result.size * math.prod(kept)
        buffer = new_temporary(pitch * chunks.pieces)
        accesses[store.access] = Access(buffer, 0, result.size, strides + (0,) * fold.folded, role="store")
        advances[store.access] = Advance(0, 0, pitch)
        writes.append(store._replace(arguments=(len(loads),), access=len(finishing) + 1))
        loads.append(Instruction("load", store.result, store.reads, access=len(finishing)))
        finishing.append(Access(buffer, 0, result.size, (*strides, pitch)))
        finishing.append(result._replace(strides=result.strides[: len(kept) + 1]))
    finish = fold._replace(formula=(*loads, *writes), shape=(*kept, chunks.pieces), accesses=tuple(finishing), folded=1)
    if isinstance(fold.order, Pairwise):
        finish = finish._replace(order=_HALVING if chunks.halves else "sequential")
    return fold._replace(accesses=tuple(accesses), start=fold.neutral), finish
