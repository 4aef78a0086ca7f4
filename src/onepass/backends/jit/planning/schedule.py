"""How a kernel goes through its tile: the compile-time half of a plan, which holds no size."""

from typing import NamedTuple, TypeVar

from onepass.codegen.values import Value
from onepass.support.hardware import CACHE_LINE

STACK_BYTES = 40 << 10
"""What a kernel may keep on the stack for one tile: its transpose buffers, or its shared indices."""

SHUFFLE_BYTES = 16
"""Before AVX-512, shuffles are cheap only within this many bytes, however wide a vector is."""

WIDEST_GAP = 4
"""Items up to this far apart are loaded with what lies between them, and picked out by a shuffle."""

_Count = TypeVar("_Count", int, Value)


class AccessPattern(NamedTuple):
    """An access's strides in items where the code is specialised to them, and None where it reads them at run time."""

    row: int | None
    column: int | None
    tables: tuple[int | None, ...] = ()
    transposed: bool = False
    """The access is contiguous down the rows, so its tile is first copied to a transpose buffer on the stack."""
    entries: int = 0
    """For a gather that is done by shuffles, the most entries that its table has."""
    rows_like: int | None = None
    """An earlier access with the same row stride, as the shifted views of a stencil have. They share its products."""
    carried: bool = False
    """The access loads what an earlier element of its ordered region may have stored."""
    next_tile: tuple[int, int] | None = None
    """For a load in a stage's last pass: how many tiles down and across its next chunk lies, which is prefetched."""


class Schedule(NamedTuple):
    patterns: tuple[AccessPattern, ...]
    """One for each of the region's accesses."""
    widths: tuple[int, ...]
    """Columns in a block, widest first. The kernel uses the widest that fits the row."""
    short_rows: int = 0
    """If the rows are short, how many make a block. The one width is then the whole row."""
    shares_indices: bool = False
    """Each row is a table, and all are read at the same indices, which are therefore checked once for the tile."""
    ordered: bool = False
    """Each row is finished before the next begins."""


def buffer_pitch(columns: _Count, size: int) -> _Count:
    """The bytes in a transpose buffer's row: an odd number of cache lines, so that a column spreads over the sets."""
    return ((columns * size + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE
