"""A kernel: the loops that carry a formula over one tile of rows and columns."""

from __future__ import annotations

import ctypes
from dataclasses import replace

from onepass.backends.jit.kernels import lookup
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel, Operand
from onepass.backends.jit.kernels.loops import blocks, span, sweep
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.operations import signals
from onepass.backends.jit.kernels.prefetch import Prefetcher
from onepass.backends.jit.kernels.schedule import DIRECT, IN_PLACE, PREFETCH, STAGE_BYTES, STREAM, Schedule
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.kernels.stores import Stores
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.backends.jit.kernels.transpose import new_stage, transpose
from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, U8, VOID, Type, unsigned
from onepass.ir.problem import Formula, Step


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
        self.prefetches, self.direct = flags & PREFETCH != 0, flags & DIRECT != 0
        self.status = Status(code, watched=any(map(signals, formula)))
        items = {step.access: _item(step) for step in formula if step.operand is None}
        operands = [
            self._operand(index, items.get(index, U8), Memory(pointers, ctypes.c_void_p), Memory(strides, Strides))
            for index in range(len(schedule.walks))
        ]
        self.kernel = Kernel(code, Numbers(target, self.status), formula, operands)
        self.prefetch = Prefetcher(self.kernel, self.rows, self.columns, self.prefetches)
        is_short = schedule.rows > 1
        self.stores = Stores(self.kernel, self.columns * (self.rows if is_short else 1), is_short, self.streams)

    def emit(self) -> None:
        row = self.code.variable(0)
        widths = (*self.schedule.widths, 1)
        if self.schedule.rows > 1:
            self._short_rows(row)
            widths = (1,)
        self._rows(row, widths)
        if self.target.is_x86:
            with self.code.when(self.streams):
                self.code.call("llvm.x86.sse.sfence", VOID)  # No ordinary release orders a streaming store.
        self.code.give(self.status.bits.value)

    def _rows(self, position: Variable, widths: tuple[int, ...]) -> None:
        """One row at a time, in the widest vectors that fit. In place, narrower ones then go down the rows' ends."""
        code, prefetch, lists = self.code, self.prefetch, self.schedule.lists
        first = self._with_listed_indices((widths[0], 1)) if lists else Block.first(self.kernel)
        distance, pace, done = prefetch.rows_ahead(), prefetch.table_pace() if lists else None, code.variable(0)
        for width in widths:
            is_main = width == widths[0] > 1
            with span(code, done, self.columns, width, self.may_repeat) as ends:
                with code.count(self.rows, position.value) as row:
                    start = first.at_row(row)
                    start.evaluate(self.kernel.steps_without(COLUMNS))
                    if not is_main and width > 1:
                        prefetch.narrow_rows(start, row, distance, widths[0])
                    coming = prefetch.coming_rows(start, row, distance) if is_main else []
                    first_step = self.stores.step_to_alignment(start, width, self.may_repeat) if is_main else None
                    with blocks(code, *ends, width, first_step) as column:
                        if is_main:
                            prefetch.along_row(start, coming, column, width, pace)
                        self.stores.write(start.at_column(column, width), may_stream=is_main)

    def _short_rows(self, position: Variable) -> None:
        """Several whole rows in each vector."""
        repeated = Block.first(self.kernel, self.schedule.rows, self.schedule.widths[0])
        repeated.evaluate(self.kernel.steps_without(ROWS))
        repeated.prepare_permutations()
        with sweep(self.code, position, self.rows, self.schedule.rows, self.may_repeat) as row:
            self.prefetch.short_rows(repeated, row)
            self.stores.write(repeated.at_row(row), may_stream=True)

    def _with_listed_indices(self, widths: tuple[int, ...]) -> Block:
        """Indices that all rows share are made safe once, on to the stack. Loading one beats extracting a lane."""
        kernel, code, done = self.kernel, self.code, self.code.variable(0)
        used = {step.arguments[0] for step in kernel.formula if step.operation == "gather"}
        items = {index: _item(kernel.formula[index]) for index in sorted(used) if kernel.varies[index] == COLUMNS}
        entries = STAGE_BYTES // sum(item.size for item in items.values())
        lists = {index: Cursor(code.stack(entries * item.size), item, 0, item.size) for index, item in items.items()}
        for width in widths:
            with sweep(code, done, self.columns, width, code.constant(BIT, 1)) as column:
                block = Block.first(kernel).at_column(column, width)
                for index, listed in lists.items():
                    block.evaluate([*kernel.leading_to(index), index])
                    listed.moved(0, column).store(as_bits(block.values[index]), 1, width)
        return replace(Block.first(kernel), lists=lists)

    def _operand(self, index: int, item: Type, pointers: Memory, strides: Memory) -> Operand:
        walk, given, size = self.schedule.walks[index], strides[index], item.size
        row, column, table = (
            getattr(given, name) if (known := getattr(walk, name)) is None else known * size
            for name in ("row", "column", "table")
        )
        cursor = Cursor(pointers[index], item, row, column)
        if walk.staged:
            cursor = self._staged(replace(cursor, row=size), pointers, strides)
        if not walk.entries or not lookup.can_shuffle(self.target):
            return Operand(cursor, given.extent, table, staged=walk.staged)
        if walk.row:
            return Operand(cursor, given.extent, table, walk.entries)
        registers = lookup.load_table(self.code, self.target, cursor.pointer, given.extent, table, walk.entries)
        return Operand(cursor, given.extent, table, walk.entries, registers)

    def _staged(self, source: Cursor, pointers: Memory, strides: Memory) -> Cursor:
        """A transposed copy of an operand's tile.

        Under the DIRECT flag, which only a bare move gets, the copy is the output and the kernel ends with it.
        """
        space = STAGE_BYTES // sum(walk.staged for walk in self.schedule.walks)
        copy = stage = new_stage(self.code, source.item, self.columns, space)
        if len(self.schedule.walks) == 2:  # A bare move has a load and then a store.
            pitch = self.direct.select(strides[1].row, stage.row)
            copy = replace(stage, pointer=self.direct.select(pointers[1], stage.pointer), row=pitch)
        transpose(self.code, source, copy, self.rows, self.columns, self.target.vector_bytes, self.prefetches)
        self.code.give_if(self.direct, 0)
        return stage


def _item(step: Step) -> Type:
    """What an access moves for one element. A store of several values lays them side by side."""
    return unsigned(8 * step.result.size).times(len(step.arguments) if step.operation == "store" else 1)
