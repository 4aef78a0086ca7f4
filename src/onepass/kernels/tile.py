"""A kernel: the loops that carry a formula over one tile of rows and columns."""

from __future__ import annotations

import ctypes
from dataclasses import replace

from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import I64, POINTER, U8, VOID, Type, Value, join, unsigned
from onepass.hardware import CACHE_LINE
from onepass.kernels import lookup
from onepass.kernels.block import COLUMNS, ROWS, Block, Kernel, Operand
from onepass.kernels.loops import sweep
from onepass.kernels.numbers import Numbers, as_bits
from onepass.kernels.operations import signals
from onepass.kernels.schedule import IN_PLACE, PREFETCH, STAGE_BYTES, STREAM, Schedule
from onepass.kernels.status import Status
from onepass.kernels.transfer import Cursor, interleaved, pieces
from onepass.kernels.transpose import stage
from onepass.problem import Formula, Step

# Set by the row and element gathers of benchmark list C.
_ITEMS_AHEAD, _ROWS_AHEAD, _BYTES_AHEAD = 64, 24, 4096
_STREAM_RAGGED_FROM = 32 << 10
"""A cache line that is partly streamed and partly not costs as much as streaming gains on half so many bytes."""
_ALIGN_FROM_BLOCKS = 8
"""Aligning a row's stores costs one more block, which only a row of this many repays."""


class Strides(ctypes.Structure):
    """The run-time half of an access."""

    _fields_ = tuple((name, ctypes.c_int64) for name in ("row", "column", "extent", "table"))


def generate(formula: Formula, schedule: Schedule, target: Target) -> Module:
    """`kernel(pointers, strides, rows, columns, flags)`, which returns its status bits."""
    module = Module()
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    _Tile(code, formula, schedule, target).emit()
    return module


class _Tile:
    def __init__(self, code: Function, formula: Formula, schedule: Schedule, target: Target) -> None:
        self.code, self.schedule, self.target = code, schedule, target
        pointers, strides, self.rows, self.columns, flags = code.arguments
        self.may_repeat = flags & IN_PLACE == 0
        self.streams = (flags & STREAM != 0) & self.may_repeat
        self.prefetches = flags & PREFETCH != 0
        self.status = Status(code, watched=any(map(signals, formula)))
        items = {step.access: _item(step) for step in formula if step.operand is None}
        operands = [
            self._operand(index, items.get(index, U8), Memory(pointers, ctypes.c_void_p), Memory(strides, Strides))
            for index in range(len(schedule.walks))
        ]
        self.kernel = Kernel(code, Numbers(target, self.status), formula, operands)
        self.stores = {step: self._stream_mask(step) for step in formula if step.operation == "store"}

    def emit(self) -> None:
        row = self.code.variable(0)
        widths = (*self.schedule.widths, 1)
        if self.schedule.rows > 1:
            self._short_rows(row)
            widths = (1,)
        elif self.schedule.jam > 1:
            self._jammed_rows(row, widths)
        self._rows(row, widths)
        if self.target.is_x86:
            with self.code.when(self.streams):
                self.code.call("llvm.x86.sse.sfence", VOID)  # No ordinary release orders a streaming store.
        self.code.give(self.status.bits.value)

    def _rows(self, position: Variable, widths: tuple[int, ...]) -> None:
        """One row at a time, in the widest vectors that fit."""
        distance = self.code.variable(0)
        with self.code.when(self.prefetches, rarely=True):
            row_bytes = self.columns * self.kernel.formula[-1].result.size
            distance.value = (row_bytes.like(_BYTES_AHEAD) // row_bytes + 1).minimum(_ROWS_AHEAD)
        with sweep(self.code, position, self.rows, 1, self.may_repeat) as row:
            start = Block.first(self.kernel).at_row(row)
            start.evaluate(self.kernel.steps_without(COLUMNS))
            coming = self._coming_rows(start, row, distance.value) if widths[0] > 1 else []
            done = self.code.variable(0)
            for width in widths:
                is_main = width == widths[0] > 1
                first_step = self._step_to_alignment(start, width) if is_main else None
                with sweep(self.code, done, self.columns, width, self.may_repeat, first_step) as column:
                    with self.code.when(self.prefetches, rarely=True):
                        for cursor in coming if width > 1 else []:
                            for offset in range(0, width * cursor.item.size, CACHE_LINE):
                                cursor.moved(0, column).pointer.at(offset).prefetch()
                        if is_main and self.schedule.jam == 1:
                            ahead = (column + _ITEMS_AHEAD).minimum(self.columns - width)
                            self._prefetch_gathers(start.at_column(ahead, width), COLUMNS)
                    self._finish(start.at_column(column, width), may_stream=is_main)

    def _coming_rows(self, start: Block, row: Value, distance: Value) -> list[Cursor]:
        """Where the rows that are read whole will be, so many rows on. The hardware cannot foresee that jump."""
        loads = [step for step in self.kernel.formula if step.operation == "load"]
        cursors = [
            start.cursor(step).moved(distance, 0) for step in loads if not self.schedule.walks[step.access or 0].staged
        ]
        ahead = start.at_row((row + distance).minimum(self.rows - 1))
        for index, step in self._gathers(ROWS):
            ahead.evaluate(self.kernel.leading_to(index))
            cursors += ahead.gathered(step)
        return [cursor for cursor in cursors if cursor.is_dense(1, 2)]

    def _short_rows(self, position: Variable) -> None:
        """Several whole rows in each vector."""
        height = self.schedule.rows
        repeated = Block.first(self.kernel, height, self.schedule.widths[0])
        repeated.evaluate(self.kernel.steps_without(ROWS))
        with sweep(self.code, position, self.rows, height, self.may_repeat) as row:
            with self.code.when(self.prefetches, rarely=True):
                self._prefetch_gathers(repeated.at_row((row + _ITEMS_AHEAD).minimum(self.rows - height)), ROWS)
            self._finish(repeated.at_row(row), may_stream=True)

    def _jammed_rows(self, position: Variable, widths: tuple[int, ...]) -> None:
        """Several rows side by side, each a table that the same indices pick from."""
        height, kernel = self.schedule.jam, self.kernel
        table = next(kernel.operand(step) for _, step in self._gathers(COLUMNS) if kernel.operand(step).varies & ROWS)
        span = table.extent * table.table_stride
        share = (span * widths[0] // self.columns + (CACHE_LINE - 1)) & -CACHE_LINE
        with sweep(self.code, position, self.rows, height, self.may_repeat) as row:
            starts = [Block.first(kernel).at_row(row + down) for down in range(height)]
            done, fetched = self.code.variable(0), self.code.variable(0)
            for width in widths:
                with sweep(self.code, done, self.columns, width, self.may_repeat) as column:
                    if width == widths[0]:
                        # No hardware can foresee such reads, so each step fetches its share of the next tables.
                        with self.code.when(self.prefetches):
                            until = (fetched.value + share).minimum(span)
                            with self.code.count(until, fetched.value, CACHE_LINE) as offset:
                                for down in range(height, 2 * height):
                                    table.cursor.moved(row, 0).moved(down, 0).pointer.at(offset).prefetch()
                            fetched.value = until
                    shared = Block.first(kernel).at_column(column, width)
                    shared.evaluate(kernel.steps_without(ROWS))
                    for start in starts:
                        block = start.at_column(column, width)
                        block.values.update(shared.values)
                        self._finish(block, may_stream=width == widths[0])

    def _finish(self, block: Block, may_stream: bool) -> None:
        block.evaluate(range(len(self.kernel.formula)))
        for step in self.stores:
            strands = [as_bits(block.spread(argument, ROWS | COLUMNS)) for argument in step.arguments]
            items = join(strands).shuffle(interleaved(len(strands), block.rows * block.columns))
            self._store(step, items, block, may_stream)

    def _stream_mask(self, store: Step) -> Value:
        """No bits if the tile is to be streamed to this output, else all."""
        cursor = self.kernel.operand(store).cursor
        run, places = self.columns * cursor.item.size, cursor.pointer.address
        if self.schedule.rows > 1:
            run *= self.rows
        else:
            places |= cursor.row
        is_ragged = (places | run) & CACHE_LINE - 1 != 0
        return (self.streams & (~is_ragged | (run >= _STREAM_RAGGED_FROM))).select(0, -1)

    def _store(self, store: Step, items: Value, block: Block, may_stream: bool) -> None:
        cursor = block.cursor(store)
        alignment = min(items.type.size & -items.type.size, self.target.vector_bytes)
        if not (may_stream and alignment >= 16 and cursor.is_dense(block.rows, block.columns)):
            cursor.store(items, block.rows, block.columns)
            return
        # One test serves for both conditions: no address has all its bits clear.
        streams = cursor.pointer.address & (self.stores[store] | alignment - 1) == 0
        vectors = pieces(items, 8 * alignment // items.type.bits)
        for streamed in self.code.either(streams, rarely=True):  # Streaming waits on memory, not on jumps.
            for index, piece in enumerate(vectors):
                place = cursor.pointer.at(index * alignment)
                place.stream(piece, alignment) if streamed else place.store(piece)

    def _step_to_alignment(self, start: Block, width: int) -> Value | None:
        if not self.stores or not (cursor := start.cursor(next(iter(self.stores)))).is_dense(1, width):
            return None
        size = cursor.item.size
        if size & size - 1:
            return None
        head = ((0 - cursor.pointer.address) & min(width * size, CACHE_LINE) - 1) >> size.bit_length() - 1
        pays = self.may_repeat & (self.columns >= _ALIGN_FROM_BLOCKS * width)
        return pays.select(head, 0)

    def _gathers(self, along: int) -> list[tuple[int, Step]]:
        """The gathers whose index changes with every step `along` rows or columns, and with nothing faster."""
        kernel = self.kernel
        gathers = [(index, step) for index, step in enumerate(kernel.formula) if step.operation == "gather"]
        gathers = [each for each in gathers if not kernel.operand(each[1]).entries]
        return [each for each in gathers if kernel.varies[each[1].arguments[0]] in (along, along | ROWS)]

    def _prefetch_gathers(self, ahead: Block, along: int) -> None:
        for index, step in self._gathers(along):
            ahead.evaluate(self.kernel.leading_to(index))
            for cursor in ahead.gathered(step):
                cursor.pointer.prefetch()
                if along == ROWS and ahead.columns * cursor.item.size > 8:  # The row may end in the next line.
                    cursor.moved(0, ahead.columns - 1).pointer.prefetch()

    def _operand(self, index: int, item: Type, pointers: Memory, strides: Memory) -> Operand:
        walk, given, size = self.schedule.walks[index], strides[index], item.size
        row, column, table = (
            getattr(given, name) if (known := getattr(walk, name)) is None else known * size
            for name in ("row", "column", "table")
        )
        cursor = Cursor(pointers[index], item, row, column)
        if walk.staged:
            space = STAGE_BYTES // sum(each.staged for each in self.schedule.walks)
            source = replace(cursor, row=size)
            cursor = stage(self.code, source, self.rows, self.columns, space, self.target.vector_bytes, self.prefetches)
        if not walk.entries or not lookup.can_shuffle(self.target):
            return Operand(cursor, given.extent, table)
        if walk.row:
            return Operand(cursor, given.extent, table, walk.entries)
        registers = lookup.load_table(self.code, cursor.pointer, given.extent, table, walk.entries)
        return Operand(cursor, given.extent, table, walk.entries, registers)


def _item(step: Step) -> Type:
    """What an access moves for one element. A store of several values lays them side by side."""
    return unsigned(8 * step.result.size).times(len(step.arguments) if step.operation == "store" else 1)
