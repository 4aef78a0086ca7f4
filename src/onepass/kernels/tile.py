"""A kernel: the loops that carry a formula over one tile of rows and columns."""

from __future__ import annotations

import ctypes
from dataclasses import replace

from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import I64, POINTER, VOID, Value, unsigned
from onepass.hardware import CACHE_LINE
from onepass.kernels.block import COLUMNS, ROWS, Block, Kernel, Operand
from onepass.kernels.loops import sweep
from onepass.kernels.numbers import Numbers, as_bits
from onepass.kernels.operations import signals
from onepass.kernels.schedule import IN_PLACE, PREFETCH, STAGE_BYTES, STREAM, Schedule
from onepass.kernels.status import Status
from onepass.kernels.transfer import Cursor
from onepass.kernels.transpose import stage
from onepass.problem import Formula, Step

# Set by the row and element gathers of benchmark list C.
_ITEMS_AHEAD, _ROWS_AHEAD, _ROW_BYTES_AHEAD = 64, 8, 4 * CACHE_LINE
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
        sizes = {step.access: step.result.size for step in formula if step.operand is None}
        operands = [
            self._operand(index, sizes.get(index, 1), Memory(pointers, ctypes.c_void_p), Memory(strides, Strides))
            for index in range(len(schedule.walks))
        ]
        self.kernel = Kernel(code, Numbers(target, self.status), formula, operands)
        self.stores = [step for step in formula if step.operation == "store"]

    def emit(self) -> None:
        row = self.code.variable(0)
        if self.schedule.rows > 1:
            self._short_rows(row)
            self._rows(row, (1,))
        else:
            self._rows(row, (*self.schedule.widths, 1))
        if self.target.is_x86:
            with self.code.when(self.streams):
                self.code.call("llvm.x86.sse.sfence", VOID)  # No ordinary release orders a streaming store.
        self.code.give(self.status.bits.value)

    def _rows(self, position: Variable, widths: tuple[int, ...]) -> None:
        """One row at a time, in the widest vectors that fit."""
        with sweep(self.code, position, self.rows, 1, self.may_repeat) as row:
            start = Block(self.kernel).at_row(row)
            if widths[0] > 1:
                self._prefetch_rows(start, row)
            start.evaluate(self.kernel.steps_without(COLUMNS))
            done = self.code.variable(0)
            for width in widths:
                is_main = width == widths[0] > 1
                first_step = self._step_to_alignment(start, width) if is_main else None
                with sweep(self.code, done, self.columns, width, self.may_repeat, first_step) as column:
                    if is_main:
                        ahead = (column + _ITEMS_AHEAD).minimum(self.columns - width)
                        self._prefetch(start.at_column(ahead, width), COLUMNS)
                    self._finish(start.at_column(column, width), may_stream=is_main)

    def _short_rows(self, position: Variable) -> None:
        """Several whole rows in each vector."""
        height = self.schedule.rows
        repeated = Block(self.kernel, height, self.schedule.widths[0])
        repeated.evaluate(self.kernel.steps_without(ROWS))
        with sweep(self.code, position, self.rows, height, self.may_repeat) as row:
            self._prefetch(repeated.at_row((row + _ITEMS_AHEAD).minimum(self.rows - height)), ROWS)
            self._finish(repeated.at_row(row), may_stream=True)

    def _finish(self, block: Block, may_stream: bool) -> None:
        block.evaluate(range(len(self.kernel.formula)))
        for step in self.stores:
            cursor, items = block.cursor(step), as_bits(block.spread(step.arguments[0], ROWS | COLUMNS))
            alignment = min(items.type.size & -items.type.size, self.target.vector_bytes)
            if not (may_stream and alignment >= 16 and cursor.is_dense(block.rows, block.columns)):
                cursor.store(items, block.rows, block.columns)
                continue
            # One test serves for both conditions: no address has all its bits clear.
            streams = cursor.pointer.address & self.streams.select(alignment - 1, -1) == 0
            for streamed in self.code.either(streams, rarely=True):  # Streaming waits on memory, not on jumps.
                if streamed:
                    cursor.pointer.stream(items, alignment)
                else:
                    cursor.pointer.store(items)

    def _step_to_alignment(self, start: Block, width: int) -> Value | None:
        if not self.stores or not (cursor := start.cursor(self.stores[0])).is_dense(1, width):
            return None
        size = cursor.item.size
        head = ((0 - cursor.pointer.address) & min(width * size, CACHE_LINE) - 1) >> size.bit_length() - 1
        pays = self.may_repeat & (self.columns >= _ALIGN_FROM_BLOCKS * width)
        return pays.select(head, 0)

    def _gathers(self, along: int) -> list[tuple[int, Step]]:
        """The gathers whose index changes with every step `along` rows or columns, and with nothing faster."""
        kernel = self.kernel
        gathers = [(index, step) for index, step in enumerate(kernel.formula) if step.operation == "gather"]
        return [each for each in gathers if kernel.varies[each[1].arguments[0]] in (along, along | ROWS)]

    def _prefetch(self, ahead: Block, along: int) -> None:
        with self.code.when(self.prefetches):
            for index, step in self._gathers(along):
                ahead.evaluate(self.kernel.leading_to(index))
                for cursor in ahead.gathered(step):
                    cursor.pointer.prefetch()

    def _prefetch_rows(self, start: Block, row: Value) -> None:
        """Fetch the head of a coming gathered row; the hardware follows on from there."""
        with self.code.when(self.prefetches):
            ahead = start.at_row((row + _ROWS_AHEAD).minimum(self.rows - 1))
            for index, step in self._gathers(ROWS):
                ahead.evaluate(self.kernel.leading_to(index))
                (cursor,) = ahead.gathered(step)
                length = (self.columns * step.result.size + (CACHE_LINE - 1)).minimum(_ROW_BYTES_AHEAD)
                with self.code.count(length, step=CACHE_LINE) as offset:
                    cursor.pointer.at(offset).prefetch()

    def _operand(self, index: int, size: int, pointers: Memory, strides: Memory) -> Operand:
        walk, given = self.schedule.walks[index], strides[index]
        row, column, table = (
            getattr(given, name) if (known := getattr(walk, name)) is None else known * size
            for name in ("row", "column", "table")
        )
        cursor = Cursor(pointers[index], unsigned(8 * size), row, column)
        if walk.staged:
            space = STAGE_BYTES // sum(each.staged for each in self.schedule.walks)
            source = replace(cursor, row=size)
            cursor = stage(self.code, source, self.rows, self.columns, space, self.target.vector_bytes)
        return Operand(cursor, given.extent, table)
