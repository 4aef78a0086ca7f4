"""Chooses a region's schedule: which two axes a kernel walks, and how."""

import functools
import math
from typing import NamedTuple

from onepass.hardware import CACHE_LINE
from onepass.kernels.schedule import Schedule, Walk
from onepass.kernels.transfer import WIDEST_GAP
from onepass.planning.axes import Axis, simplify
from onepass.problem import Formula, Region

_LONGEST_SHORT_ROW = 16
_SHORT_FROM_ROWS = 128
"""Fewer short rows than this do not repay a kernel of their own width."""
_MOST_LANES = 128
"""Wider blocks only lengthen the compile."""
_MOST_STAGED = 4
_FEW_STEPS = 8
"""So short a formula does two cache lines a step, or the loop itself would take much of the time."""


class Traits(NamedTuple):
    """What planning needs to know of a formula."""

    roles: dict[int | None, str]
    """Whether each access is a "load", "gather" or "store". One that only gives an extent is missing."""
    lead: int
    """The access whose order in memory the loops follow."""
    widest: int
    sources: dict[int, set[int]]
    """For each gather's access, those that its index is computed from."""


@functools.lru_cache(256)
def traits(formula: Formula) -> Traits:
    roles = {step.access: step.operation for step in formula if step.operand is None and step.access is not None}
    lead = next((access for access, role in roles.items() if role == "store"), 0)
    reads: list[set[int]] = []
    sources = {}
    for step in formula:
        reads.append(set().union(*(reads[argument] for argument in step.arguments)))
        if step.access is not None and step.operand is None:
            if step.operation == "gather":
                sources[step.access] = set(reads[-1])
            reads[-1].add(step.access)
    widest = max(step.result.size for step in formula)
    return Traits(dict(roles.items()), lead, widest, sources)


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
    unit = Axis(1, (0,) * len(sizes))
    columns = axes.pop() if axes else Axis(1, tuple(sizes))
    tables = [1 if access.table[1] == access.size else None for access in region.accesses]

    lanes = CACHE_LINE // facts.widest
    if short_rows and columns.extent <= _LONGEST_SHORT_ROW and columns.extent < 2 * lanes:
        height = max(4, min(vector_bytes // facts.widest, 1 << (_MOST_LANES // columns.extent).bit_length() - 1))
        tall = [axis for axis in axes if axis.extent >= height]
        if tall and math.prod(axis.extent for axis in axes) >= _SHORT_FROM_ROWS:
            axes.remove(rows := tall[-1])
            walks = (
                Walk(_known(row, size, WIDEST_GAP * columns.extent), _known(column, size, WIDEST_GAP), table)
                for row, column, size, table in zip(rows.strides, columns.strides, sizes, tables, strict=True)
            )
            return Walking(Schedule(tuple(walks), (columns.extent,), height), axes, rows, columns, shifts, False)

    across = _crosswise_axis(axes, columns, sizes)
    rows = across or (axes[-1] if axes else unit)
    if axes:
        axes.remove(rows)
    stageable = [
        index
        for index, size in enumerate(sizes)
        if facts.roles.get(index) == "load"
        and rows.strides[index] == size
        and _known(columns.strides[index], size, WIDEST_GAP) is None
        and rows.extent * size >= 16
        and columns.extent * size >= vector_bytes
    ][:_MOST_STAGED]
    walks = tuple(
        Walk(None, _known(column, size, WIDEST_GAP), table, index in stageable)
        for index, (column, size, table) in enumerate(zip(columns.strides, sizes, tables, strict=True))
    )
    is_light = len(region.formula) <= _FEW_STEPS and all(walk.column in (0, 1) or walk.staged for walk in walks)
    if is_light and not any(columns.strides[source] for sources in facts.sources.values() for source in sources):
        lanes *= 2
    widths = (lanes, max(lanes // 4, 4)) if lanes >= 16 else (lanes,)
    return Walking(Schedule(tuple(walks), widths), axes, rows, columns, shifts, across is not None)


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
