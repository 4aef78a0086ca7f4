"""Asks early for the memory that the hardware cannot foresee: gathered items, and the rows to come."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.codegen.values import Value
from onepass.ir.problem import Instruction
from onepass.support.hardware import CACHE_LINE

# Set by the gathers of benchmark lists A and C.
ITEMS_AHEAD, _ROWS_AHEAD, _BYTES_AHEAD, _TABLES_AHEAD = 64, 24, 4096, 2


@dataclass(frozen=True)
class Prefetcher:
    """Prefetches for one tile. A prefetch may point anywhere, but the indices that it needs come only from the tile."""

    kernel: Kernel
    rows: Value
    columns: Value
    enabled: Value

    def rows_ahead(self) -> Value:
        """How many rows in advance to prefetch."""
        distance = self.kernel.code.variable(0)
        with self.kernel.code.when(self.enabled, rarely=True):
            row_bytes = self.columns * max([each.result.size for each in self.kernel.formula if each.writes], default=8)
            distance.value = (row_bytes.like(_BYTES_AHEAD) // row_bytes + 1).minimum(_ROWS_AHEAD)
        return distance.value

    def coming_rows(self, start: Block, row: Value, distance: Value) -> list[Cursor]:
        """Where the rows that are read whole will be, `distance` rows on or else in the next chunk."""
        kernel = self.kernel
        loads = [
            instruction
            for instruction in kernel.formula
            if instruction.opcode == "load" and not kernel.access(instruction).transposed
        ]
        cursors = [
            start.cursor(each).moved(self.rows * tiles[0], self.columns * tiles[1])
            for each in loads
            if (tiles := kernel.access(each).next_tile)
        ] or [start.cursor(each).moved(distance, 0) for each in loads]
        cursors += self._gathered(start.at_row((row + distance).minimum(self.rows - 1)), ROWS)
        return [cursor for cursor in cursors if cursor.is_dense(1, 2)]

    def along_row(self, start: Block, coming: list[Cursor], column: Value, width: int, pace: Value | None) -> None:
        """Prefetches this block's columns in the `coming` rows, and the items that a later block will gather.

        Where each row is a table, it prefetches a later table instead of the items, at the `pace` of `table_pace`.
        """
        with self.kernel.code.when(self.enabled, rarely=pace is None):
            for cursor in coming:
                for offset in range(0, width * cursor.item.size, CACHE_LINE):
                    cursor.moved(0, column).pointer.at(offset).prefetch()
            if pace is None:
                ahead = start.at_column((column + ITEMS_AHEAD).minimum(self.columns - width), width)
                for cursor in self._gathered(ahead, COLUMNS):
                    cursor.pointer.prefetch()
                return
            # A table is read in any order, so each block asks for its share of one, from end to end.
            table = start.cursor(self._table_gather()).moved(_TABLES_AHEAD, 0).pointer
            first, end = ((pace * edge >> 4) & -CACHE_LINE for edge in (column, column + width))
            with self.kernel.code.count(end, first, CACHE_LINE) as line:
                table.at(line).prefetch()

    def narrow_rows(self, start: Block, row: Value, distance: Value, longest: int) -> None:
        """Prefetches the whole of the coming rows, which have fewer than `longest` columns."""
        with self.kernel.code.when(self.enabled):
            for cursor in self.coming_rows(start, row, distance):
                end = self.columns * cursor.item.size - 1
                for offset in range(0, longest * cursor.item.size + 1, CACHE_LINE):
                    cursor.pointer.at(end.minimum(offset) if offset else 0).prefetch()

    def short_rows(self, block: Block, ahead: Value) -> None:
        """Prefetches the rows that the block at row `ahead` will gather or scatter."""
        with self.kernel.code.when(self.enabled, rarely=True):
            for cursor in self._gathered(block.at_row(ahead.minimum(self.rows - block.rows)), ROWS):
                cursor.pointer.prefetch()
                if block.columns * cursor.item.size > 8:  # The row may end in the next line.
                    cursor.moved(0, block.columns - 1).pointer.prefetch()

    def table_pace(self) -> Value:
        """For rows that are each a table: how many sixteenths of a byte of it there are to each column."""
        table = self.kernel.access(self._table_gather())
        return (table.extents[0] * table.table_strides[0] << 4) // self.columns + 1

    def _table_gather(self) -> Instruction:
        instructions = [self.kernel.formula[index] for index in self._gathers(COLUMNS)]
        return next(each for each in instructions if self.kernel.access(each).varies & ROWS)

    def _gathers(self, along: int) -> list[int]:
        """The gathers and scatters whose place changes at every step `along` rows or columns, and no faster."""
        kernel = self.kernel
        return [
            index
            for index, instruction in enumerate(kernel.formula)
            if instruction.indices
            and not kernel.access(instruction).entries
            and not kernel.access(instruction).carried
            and functools.reduce(operator.or_, [kernel.varies[each] for each in instruction.indices])
            in (along, along | ROWS)
        ]

    def _is_deep(self, index: int) -> bool:
        """Whether its place comes from a chain of gathers, as in a binary search, which is too much to do twice."""
        formula = self.kernel.formula
        return sum(formula[each].opcode == "gather" for each in self.kernel.leading_to(index)) > 2

    def _gathered(self, ahead: Block, along: int) -> Iterator[Cursor]:
        for index in itertools.filterfalse(self._is_deep, self._gathers(along)):
            for each in self.kernel.formula[index].indices:
                ahead.evaluate([*self.kernel.leading_to(each), each])
            yield from ahead.gathered(self.kernel.formula[index])
