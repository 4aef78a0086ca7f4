"""How a kernel walks its tile: the compile-time half of a plan, which holds no size."""

from typing import NamedTuple

from onepass.runtime.executable import IN_PLACE as IN_PLACE

STREAM, PREFETCH, DIRECT = 2, 4, 8
"""A kernel's run-time flags, beside `IN_PLACE`. A direct transposition needs no stage."""

STAGE_BYTES = 40 << 10
"""Stack for all the transposed copies of one tile."""


class Walk(NamedTuple):
    """An access's strides in items, where the code is specialised to them; None where it reads them."""

    row: int | None
    column: int | None
    table: int | None = None
    staged: bool = False
    """The access is contiguous down the rows, so the tile is first transposed on to the stack."""
    entries: int = 0
    """For a gather that is done by shuffles, the most entries that its table has."""


class Schedule(NamedTuple):
    walks: tuple[Walk, ...]
    widths: tuple[int, ...]
    """Columns per step, widest first."""
    rows: int = 1
    """Rows per step. With several, they are short, and the one width is the whole row."""
    lists: bool = False
    """The indices are the same for all rows, each of which is a table, so they are listed once for the tile."""
