"""A kernel: the loops that carry a formula over one tile of rows and columns."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from dataclasses import replace

from onepass.backends.jit.kernels import lookup
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, BoundAccess, Kernel
from onepass.backends.jit.kernels.loops import blocks, span, sweep
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.prefetch import Prefetcher
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.kernels.stores import Stores
from onepass.backends.jit.kernels.transfer import Cursor, Stride
from onepass.backends.jit.kernels.transpose import new_buffer, transpose
from onepass.backends.jit.planning.schedule import STACK_BYTES, AccessPattern, Schedule
from onepass.backends.jit.planning.traits import is_bare_move
from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, U8, VOID, Type, Value, unsigned
from onepass.ir.opcodes import sets_hardware_flags
from onepass.ir.problem import Formula, Instruction
from onepass.runtime.kernel_abi import DIRECT, IN_PLACE, PREFETCH, STREAM


def generate(formula: Formula, schedule: Schedule, target: Target) -> Module:
    """`kernel(pointers, strides, rows, columns, flags)`, which returns its status bits.

    For each access in turn, `strides` holds those of a row and a column, and then the extent and stride of each table.
    """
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
        self.status = Status(code, watched=any(map(sets_hardware_flags, formula)))
        items = {each.access: _item(each) for each in formula if each.touches_memory}
        words = map(Memory(strides, ctypes.c_int64).__getitem__, itertools.count())
        accesses = [
            self._bind(pattern, Memory(pointers, ctypes.c_void_p)[index], items.get(index, U8), words)
            for index, pattern in enumerate(schedule.patterns)
        ]
        output = accesses[1].cursor if is_bare_move(formula) else None
        accesses = [
            self._transposed(access, output) if pattern.transposed else access
            for access, pattern in zip(accesses, schedule.patterns, strict=True)
        ]
        self.kernel = Kernel(code, Numbers(target, self.status), formula, accesses)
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
        code, prefetch, lists = self.code, self.prefetch, self.schedule.shares_indices
        first = self._with_listed_indices((widths[0], 1)) if lists else Block.first(self.kernel)
        distance, pace, done = prefetch.rows_ahead(), prefetch.table_pace() if lists else None, code.variable(0)
        for width in widths:
            is_main = width == widths[0] > 1
            with span(code, done, self.columns, width, self.may_repeat) as ends:
                with code.count(self.rows, position.value) as row:
                    start = first.at_row(row)
                    start.evaluate(self.kernel.invariant_in(COLUMNS))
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
        repeated.evaluate(self.kernel.invariant_in(ROWS))
        repeated.prepare_permutations()
        with sweep(self.code, position, self.rows, self.schedule.rows, self.may_repeat) as row:
            self.prefetch.short_rows(repeated, row)
            self.stores.write(repeated.at_row(row), may_stream=True)

    def _with_listed_indices(self, widths: tuple[int, ...]) -> Block:
        """Indices that all rows share are made safe once, on to the stack. Loading one beats extracting a lane."""
        kernel, code, done = self.kernel, self.code, self.code.variable(0)
        used = {instruction.arguments[0] for instruction in kernel.formula if instruction.opcode == "gather"}
        items = {index: _item(kernel.formula[index]) for index in sorted(used) if kernel.varies[index] == COLUMNS}
        entries = STACK_BYTES // sum(item.size for item in items.values())
        lists = {index: Cursor(code.stack(entries * item.size), item, 0, item.size) for index, item in items.items()}
        for width in widths:
            with sweep(code, done, self.columns, width, code.constant(BIT, 1)) as column:
                block = Block.first(kernel).at_column(column, width)
                for index, listed in lists.items():
                    block.evaluate([*kernel.leading_to(index), index])
                    listed.moved(0, column).store(as_bits(block.values[index]), 1, width)
        return replace(Block.first(kernel), lists=lists)

    def _bind(self, pattern: AccessPattern, pointer: Value, item: Type, words: Iterator[Value]) -> BoundAccess:
        """An access, whose strides and extents are the next of `words`."""

        def stride(known: int | None) -> Stride:
            given = next(words)
            return given if known is None else known * item.size

        cursor = Cursor(pointer, item, stride(pattern.row), stride(pattern.column))
        tables = [(next(words), stride(known)) for known in pattern.tables]
        bound = BoundAccess(cursor, [extent for extent, _ in tables], [stride for _, stride in tables])
        if not pattern.entries or not lookup.can_shuffle(self.target):
            return bound
        if pattern.row:
            return replace(bound, entries=pattern.entries)
        registers = lookup.load_table(self.code, self.target, pointer, *tables[0], pattern.entries)
        return replace(bound, entries=pattern.entries, registers=registers)

    def _transposed(self, access: BoundAccess, output: Cursor | None) -> BoundAccess:
        """An access whose tile has been copied to a transpose buffer.

        Under the DIRECT flag, which only a bare move gets, it is copied to the `output` instead, and the kernel ends.
        """
        source = replace(access.cursor, row=access.cursor.item.size)
        space = STACK_BYTES // sum(pattern.transposed for pattern in self.schedule.patterns)
        copy = buffer = new_buffer(self.code, source.item, self.columns, space)
        if output:
            pitch = self.direct.select(output.row, buffer.row)
            copy = replace(buffer, pointer=self.direct.select(output.pointer, buffer.pointer), row=pitch)
        transpose(self.code, source, copy, self.rows, self.columns, self.target.vector_bytes, self.prefetches)
        self.code.give_if(self.direct, 0)
        return replace(access, cursor=buffer, transposed=True)


def _item(instruction: Instruction) -> Type:
    """What an access moves for one element. A store of several values lays them side by side."""
    return unsigned(8 * instruction.result.size).times(
        len(instruction.arguments) if instruction.opcode == "store" else 1
    )
