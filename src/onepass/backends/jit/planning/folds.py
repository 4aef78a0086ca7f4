"""Chooses a fold's schedule and tiles: whether vectors run along the folded axis, or across the results."""

from typing import NamedTuple

from onepass.backends.jit.planning.nests import known_stride, table_strides
from onepass.backends.jit.planning.schedule import WIDEST_GAP, AccessPattern
from onepass.backends.jit.planning.traits import traits
from onepass.ir.axes import Axis
from onepass.ir.opcodes import sets_hardware_flags
from onepass.ir.passes import Fold, Pairwise
from onepass.ir.problem import Number
from onepass.support.hardware import CACHE_LINE

_ACCUMULATORS = 4
"""This many independent accumulators hide the latency of an addition."""
_HEAVY_WORK = 24
"""A longer formula hides it by itself."""
_ROW_COST = 512
"""Combining the lanes at the end of a row takes as long as streaming so many bytes."""
_MOST_LANES = 128
_MOST_REGISTERS = 8
"""A row of results that fits so many registers stays in them, in a kernel for its own length."""
_FEWEST_ROWS, _TILE_BYTES = 8, 16 << 10
"""A wide tile has as many rows as the hardware can prefetch at once. A narrow one stays in the first-level cache."""


class FoldSchedule(NamedTuple):
    opcode: str
    number: Number
    neutral: int
    signals: bool
    patterns: tuple[AccessPattern, ...]
    widths: tuple[int, ...]
    """Columns in a block, widest first."""
    lanes: int
    """Wider blocks are computed in parts of so many columns."""
    along_rows: bool = False
    """The columns are folded. Otherwise the rows are."""
    rows_together: int = 1
    """How many rows are folded along at once."""
    leaf: int = 0
    """For a pairwise sum, the most items in a leaf."""
    folds_rows: bool = False
    """The rows are folded as well as the columns."""
    is_scan: bool = False
    has_whole_rows: bool = False
    """The blocks of `widths` lie side by side, and make up the row."""


class FoldNest(NamedTuple):
    schedule: FoldSchedule
    rows: Axis
    columns: Axis
    outer: list[Axis]
    tile_rows: int


def choose(fold: Fold, axes: list[Axis], cut: Axis | None, vector_bytes: int) -> FoldNest:
    """`axes` are the fold's, and `cut` is the one whose extent is only known at run time."""
    still = Axis(1, (0,) * len(fold.accesses))
    kept, folded = axes[: -fold.folded], axes[-fold.folded :]

    def slowness(axis: Axis, row_cost: int = CACHE_LINE) -> float:
        """How badly an axis suits vectors: by the bytes that they would skip, or by their being too short."""
        strides = [abs(stride) for stride, each in zip(axis.strides, fold.accesses, strict=True) if each.role == "load"]
        return sum([min(stride, CACHE_LINE) for stride in strides]) + row_cost / axis.extent

    across = min(reversed(kept), key=slowness, default=still)
    along = min(reversed(folded), key=lambda axis: slowness(axis, _ROW_COST)) if fold.order == "any" else folded[-1]
    if isinstance(fold.order, Pairwise) or (fold.order == "any" and (not kept or slowness(along) < slowness(across))):
        others = [each for each in folded if each is not along] if fold.order == "any" else folded[-2:-1]
        columns, rows = along, max(kept[-1:] or others or [still], key=lambda axis: axis.extent)
        schedule, tile_rows = _along_rows(fold, _schedule(fold, rows, columns, vector_bytes), rows), rows.extent
    else:
        columns, rows = across, folded[-1]
        schedule = _schedule(fold, rows, columns, vector_bytes)
        if (
            columns.extent <= min(schedule.lanes * _MOST_REGISTERS, _MOST_LANES)
            and columns is not cut
            and _is_dense(fold, columns)
        ):
            schedule = schedule._replace(widths=_parts(columns.extent, schedule.lanes), has_whole_rows=True)
        is_row_major = slowness(columns) < slowness(rows) and not schedule.has_whole_rows
        row_bytes = columns.extent * traits(fold.formula).widest(columns)
        tile_rows = max(_FEWEST_ROWS, _TILE_BYTES // row_bytes) if is_row_major else rows.extent
    outer = [axis for axis in axes if axis is not rows and axis is not columns]
    return FoldNest(schedule, rows, columns, outer, min(tile_rows, rows.extent))


def _schedule(fold: Fold, rows: Axis, columns: Axis, vector_bytes: int) -> FoldSchedule:
    facts = traits(fold.formula)
    patterns = [
        AccessPattern(None if row else 0, known_stride(column, access.size, WIDEST_GAP), table_strides(access))
        for access, row, column in zip(fold.accesses, rows.strides, columns.strides, strict=True)
    ]
    lanes = widest = 4
    if _is_dense(fold, columns):
        sizes = [
            size
            for index, size in facts.widths.items()
            if columns.strides[index] and fold.accesses[index].role == "load"
        ]
        lanes = max(vector_bytes // max([*sizes, fold.number.size]), 4)
        widest = min(lanes * _ACCUMULATORS, _MOST_LANES) if facts.work <= _HEAVY_WORK else lanes
    is_arithmetic = fold.number.kind == "f" and fold.opcode in ("add", "multiply")
    signals = is_arithmetic or any(map(sets_hardware_flags, fold.formula))
    widths = tuple(sorted({widest, lanes, min(lanes, 8), 1}, reverse=True))
    return FoldSchedule(
        fold.opcode, fold.number, fold.neutral, signals, tuple(patterns), widths, lanes, is_scan=fold.is_scan
    )


def _along_rows(fold: Fold, schedule: FoldSchedule, rows: Axis) -> FoldSchedule:
    if isinstance(fold.order, Pairwise):
        schedule = schedule._replace(widths=tuple(sorted({fold.order.lanes, 1}, reverse=True)), leaf=fold.order.leaf)
    are_alike = rows.extent > 1 and not rows.ordered and not fold.is_masked
    together = _ACCUMULATORS if are_alike and traits(fold.formula).work <= _HEAVY_WORK else 1
    return schedule._replace(along_rows=True, rows_together=together, folds_rows=rows.ordered)


def _is_dense(fold: Fold, axis: Axis) -> bool:
    """Whether vectors along an axis can be loaded whole, rather than item by item."""
    pairs = zip(axis.strides, fold.accesses, strict=True)
    return all(abs(stride) <= WIDEST_GAP * access.size for stride, access in pairs if access.role == "load")


def _parts(width: int, lanes: int) -> tuple[int, ...]:
    """Whole registers, then at least four lanes, then single items: so no lane is padding."""
    narrower = [each for each in (32, 16, 8, 4) if width % lanes & each]
    return (*[lanes] * (width // lanes), *narrower, *[1] * (width % 4))
