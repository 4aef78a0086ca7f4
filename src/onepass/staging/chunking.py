"""Chooses how long a stage's chunks are: short enough to stay in a cache, long enough to repay calling its passes."""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from onepass.ir.costs import LARGEST_TASK, MOST_TASKS, task_count
from onepass.ir.passes import Chunks, Fold
from onepass.ir.problem import Region
from onepass.staging.cutting import Cut, Member
from onepass.support.hardware import cpus

# These are set by benchmark list E.
_CHUNK_BYTES = 256 << 10
"""What a chunk touches should fit the second-level cache with room to spare."""
_LARGEST_CHUNK = 2 << 20
"""Passes that could only share chunks larger than this are better off in stages of their own."""
_FEWEST_CHUNKS = 8
"""Passes share a stage only if it can still be cut into this many chunks, so that a long pass keeps the cores busy."""
_SHORTEST_RUN, _SHORTEST_SHARED_RUN, _LONG_RUN = 256, 2048, 4096
"""A chunk of some columns reads memory in runs, which take more time for each byte the shorter they are.

A pass that is alone takes short ones for the sake of the cores; sharing a stage has to repay longer ones.
"""
_FEWEST_LANES, _FEWEST_FOLDED, _FEWEST_OVERLAPPING = 8, 32, 16
"""The fewest that a chunk may have: results of a sequential fold, to fill a vector; items for each partial result;
and cells, if it shares one with the next chunk and so computes that twice."""
_NEGLIGIBLE = 16
"""What is this many times smaller than a stage costs little, however it is read."""

_cpus = functools.cache(cpus)


class Chunking(NamedTuple):
    cut: Cut
    chunks: Chunks
    longest: int
    """The most items in a chunk."""
    least_bytes: int
    """How large the chunks have to be, or the preferred size if they could be smaller."""
    is_worthwhile: bool
    """Whether the passes gain by sharing this stage."""

    @property
    def most_cells(self) -> int:
        cell = self.chunks.cell
        return min(-(-self.longest // cell) + _overlaps(self.chunks), self.cut.cells)


def footprint(cut: Cut, scratch: Collection[int] = ()) -> int:
    """The bytes that the passes touch outside `scratch`."""
    largest = dict(sorted([pair for member in cut.members for pair in member.sizes]))
    return sum([size for buffer, size in largest.items() if buffer not in scratch])


def chunking(cut: Cut, scratch: Callable[[Cut], Collection[int]]) -> Chunking:
    """`scratch` returns the buffers that no other stage uses."""
    summing, is_shared = cut.summing, len(cut.members) > 1
    extent = next((member.extent for member in cut.members if member.is_split), cut.cells)
    cell, total = extent // cut.cells, max(footprint(cut), 1)
    tasks = task_count(cut.cost)
    pieces = max(tasks, -(-total // (_CHUNK_BYTES if is_shared else LARGEST_TASK)))
    pieces = pieces if pieces > MOST_TASKS else 1 << (pieces - 1).bit_length()
    least = max([_fewest_cells(member, cut, total) for member in cut.members]) * cell

    if summing and summing.run < extent:
        chunks, longest = Chunks(extent, -(-extent // summing.run), summing.run, cell=cell), summing.run
        is_legal = not _overlaps(chunks) or longest >= _FEWEST_OVERLAPPING * cell
        least = longest
    elif summing:
        least = max(least, summing.leaf, _FEWEST_OVERLAPPING * cell if cell > 1 else 0)
        halvings = min((pieces - 1).bit_length(), max(extent // least, 1).bit_length() - 1)
        chunks = Chunks(extent, 1 << halvings, summing.lanes, halves=True, cell=cell)
        longest = min((extent >> halvings) + 2 * summing.lanes, extent)
        is_legal = not is_shared or summing.leaf * total <= _CHUNK_BYTES * extent
    else:
        longest = min(_rounded(max(-(-cut.cells // pieces), least // cell, _long_run_cells(cut, total))) * cell, extent)
        chunks, is_legal = Chunks(extent, -(-extent // longest), longest, cell=cell), True

    least_bytes = max(total * least // extent, _CHUNK_BYTES)
    is_legal = is_legal and (not _overlaps(chunks) or _may_repeat(cut, scratch(cut)))
    is_parallel = extent // least >= min(tasks, _FEWEST_CHUNKS) or tasks == 1
    pays = is_parallel and least_bytes <= _LARGEST_CHUNK and _repays_its_runs(cut, total)
    return Chunking(cut, chunks, longest, least_bytes, is_legal and pays)


def _overlaps(chunks: Chunks) -> bool:
    """Whether a chunk may end within a cell, which the passes that take whole cells then compute twice."""
    return chunks.pieces > 1 and chunks.step % chunks.cell != 0


def _may_repeat(cut: Cut, scratch: Collection[int]) -> bool:
    """Whether two threads can run one cell at once: outside scratch, each byte only ever gets one value."""
    seen: set[int] = set()
    for member in cut.members:
        work = member.work
        seen.update(access.buffer for access in work.accesses if access.role == "load")
        for access in work.accesses:
            if access.role == "store" and access.buffer not in scratch and not member.is_split:
                if access.buffer in seen or not isinstance(work, Region):
                    return False
                seen.add(access.buffer)
    return True


def _repays_its_runs(cut: Cut, total: int) -> bool:
    """A cut along an inner axis makes the latest pass read memory in short runs.

    Sharing the earlier passes' data has to repay that, and cannot if they are tiny, as when they only make a mask.
    """
    *earlier, latest = cut.members
    touched = sum([size for member in earlier for _, size in member.sizes])
    return not (earlier and _inner_spans(latest, total)) or touched * _NEGLIGIBLE >= total


def _fewest_cells(member: Member, cut: Cut, total: int) -> int:
    work, cells, fewest_items = member.work, cut.cells, 1
    if isinstance(work, Fold):
        kept = math.prod(work.shape[: -work.folded])
        if member.is_split:
            fewest_items = _FEWEST_FOLDED if kept > 1 else 1  # Or the partial results would be as large as the source.
        elif work.order == "sequential" and kept == member.extent:
            fewest_items = _FEWEST_LANES
    run = _SHORTEST_SHARED_RUN if len(cut.members) > 1 else _SHORTEST_RUN
    runs = [-(-run * cells // span) for span in _inner_spans(member, total)]
    return max([-(-fewest_items * cells // member.extent), *runs])


def _long_run_cells(cut: Cut, total: int) -> int:
    """Runs are as long as they can be while each CPU still has two chunks, and each chunk fits a cache."""
    spans = [span for member in cut.members for span in _inner_spans(member, total)]
    if not spans or any(member.is_split for member in cut.members):  # A sum's order must not depend on the CPUs.
        return 1
    cached = cut.cells * _LARGEST_CHUNK // total if len(cut.members) > 1 else cut.cells
    return min(_LONG_RUN * cut.cells // min(spans), -(-cut.cells // (2 * _cpus())), cached)


def _inner_spans(member: Member, total: int) -> list[int]:
    return [span for span, size in member.inner_spans if size * _NEGLIGIBLE >= total]


def _rounded(cells: int) -> int:
    """Round a chunk's length up so that it splits no vector or cache line, if that adds little."""
    grain = min(64, 1 << max(cells.bit_length() - 3, 0))
    return cells + -cells % grain
