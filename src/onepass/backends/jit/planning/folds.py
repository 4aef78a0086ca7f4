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
"""So many vectors in flight hide the latency of an addition."""
_HEAVY_WORK = 24
"""A longer formula hides it by itself."""
_LONGEST_WHOLE_ROW = 16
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
    along_rows: bool = False
    """The columns are folded. Otherwise the rows are."""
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
    signals = any(map(sets_hardware_flags, fold.formula)) or (
        fold.number.kind == "f" and fold.opcode in ("add", "multiply")
    )
    schedule = FoldSchedule(fold.opcode, fold.number, fold.neutral, signals, (), ())

    def slowness(axis: Axis) -> float:
        """How badly an axis suits vectors: by the bytes that they would skip, or by their being too short."""
        strides = [abs(stride) for stride, each in zip(axis.strides, fold.accesses, strict=True) if each.role == "load"]
        return sum([min(stride, CACHE_LINE) for stride in strides]) + CACHE_LINE / axis.extent

    across = min(reversed(kept), key=slowness, default=still)
    along = min(reversed(folded), key=slowness) if fold.order == "any" else folded[-1]
    if isinstance(fold.order, Pairwise) or (fold.order == "any" and (not kept or slowness(along) < slowness(across))):
        columns, rows = along, max(kept[-1:] or [each for each in folded if each is not along] or [still], key=_extent)
        widths = _widths(fold, columns, vector_bytes, 8)
        if isinstance(fold.order, Pairwise):
            widths, schedule = tuple(sorted({fold.order.lanes, 1})[::-1]), schedule._replace(leaf=fold.order.leaf)
        schedule = schedule._replace(widths=widths, along_rows=True, folds_rows=rows.ordered)
        tile_rows = rows.extent
    else:
        columns, rows = across, folded[-1]
        schedule = schedule._replace(widths=_widths(fold, columns, vector_bytes, 4), is_scan=fold.is_scan)
        if columns.extent <= _LONGEST_WHOLE_ROW and columns is not cut and _is_dense(fold, columns):
            schedule = schedule._replace(widths=_parts(columns.extent), has_whole_rows=True)
        is_row_major = slowness(columns) < slowness(rows) and not schedule.has_whole_rows
        row_bytes = columns.extent * traits(fold.formula).widest(columns)
        tile_rows = max(_FEWEST_ROWS, _TILE_BYTES // row_bytes) if is_row_major else rows.extent

    patterns = [
        AccessPattern(None if row else 0, known_stride(column, access.size, WIDEST_GAP), table_strides(access))
        for access, row, column in zip(fold.accesses, rows.strides, columns.strides, strict=True)
    ]
    outer = [axis for axis in axes if axis is not rows and axis is not columns]
    return FoldNest(schedule._replace(patterns=tuple(patterns)), rows, columns, outer, min(tile_rows, rows.extent))


def _extent(axis: Axis) -> int:
    return axis.extent


def _is_dense(fold: Fold, axis: Axis) -> bool:
    """Whether vectors along an axis can be loaded whole, rather than item by item."""
    pairs = zip(axis.strides, fold.accesses, strict=True)
    return all(abs(stride) <= WIDEST_GAP * access.size for stride, access in pairs if access.role == "load")


def _widths(fold: Fold, columns: Axis, vector_bytes: int, narrowest: int) -> tuple[int, ...]:
    facts = traits(fold.formula)
    if not _is_dense(fold, columns):
        return (4, 1)
    lanes = max(vector_bytes // max(facts.widest(columns), fold.number.size), 4)
    most = lanes * (_ACCUMULATORS if facts.work <= _HEAVY_WORK else 1)
    return tuple(sorted({min(most, 128), lanes, min(lanes, narrowest), 1}, reverse=True))


def _parts(width: int) -> tuple[int, ...]:
    """Whole registers and single items, so that no lane is padding."""
    return (*(lanes for lanes in (16, 8, 4) if width & lanes), *(1,) * (width % 4))
