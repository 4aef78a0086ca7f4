"""A kernel: the loops that carry a formula over one tile of rows and columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onepass.backends.jit.kernels import skipping
from onepass.backends.jit.kernels.binding import bind_accesses
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, BoundAccess, Kernel, item_of
from onepass.backends.jit.kernels.loops import blocks, span, sweep
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.prefetch import ITEMS_AHEAD, Prefetcher
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.kernels.stores import Stores
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.backends.jit.kernels.transpose import new_buffer, transpose
from onepass.backends.jit.planning.schedule import STACK_BYTES, Schedule
from onepass.backends.jit.planning.traits import copies_rows, is_bare_move
from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, VOID, Value
from onepass.ir.opcodes import sets_hardware_flags
from onepass.ir.problem import Formula
from onepass.runtime.kernel_abi import DIRECT, IN_PLACE, MEMMOVE, PREFETCH, STREAM


def generate(formula: Formula, schedule: Schedule, target: Target) -> Module:
    """`kernel(pointers, strides, rows, columns, flags)`, which returns its status bits."""
    module = Module()
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    _Tile(code, formula, schedule, target).emit()
    return module


class _Tile:
    def __init__(self, code: Function, formula: Formula, schedule: Schedule, target: Target) -> None:
        self.code, self.schedule, self.target = code, schedule, target
        self.rows, self.columns, flags = code.arguments[2:]
        self.may_repeat = flags & IN_PLACE == 0
        self.streams = (flags & STREAM != 0) & self.may_repeat
        self.prefetches, self.direct = flags & PREFETCH != 0, flags & DIRECT != 0
        self.status = Status(code, watched=any(map(sets_hardware_flags, formula)))
        accesses, _ = bind_accesses(code, formula, schedule.patterns, target)
        if copies_rows(formula, schedule):
            with code.when(flags & MEMMOVE != 0):
                self._memmove_rows(accesses[0].cursor, accesses[1].cursor)
        output = accesses[1].cursor if is_bare_move(formula) else None
        accesses = [
            self._transposed(access, output) if pattern.transposed else access
            for access, pattern in zip(accesses, schedule.patterns, strict=True)
        ]
        self.kernel = Kernel(code, Numbers(target, self.status), formula, accesses)
        self.prefetch = Prefetcher(self.kernel, self.rows, self.columns, self.prefetches)
        is_short = schedule.short_rows > 1
        self.stores = Stores(self.kernel, self.columns * (self.rows if is_short else 1), is_short, self.streams)

    def emit(self) -> None:
        row, height, widths = self.code.variable(0), self.schedule.short_rows, self.schedule.widths
        if height == 1:
            self._single_short_rows()
        elif height:
            self._short_rows(row)
            self._rows(row.value, (1,))
        else:
            self._rows(row.value, (*widths, 1))
        if self.target.is_x86:
            with self.code.when(self.streams):
                self.code.call("llvm.x86.sse.sfence", VOID)  # No ordinary release orders a streaming store.
        self.code.ret(self.status.bits.value)

    def _memmove_rows(self, source: Cursor, target: Cursor) -> None:
        """Copies the whole tile, and ends the kernel."""
        with self.code.count(self.rows) as row:
            starts = [cursor.moved(row, 0).pointer for cursor in (target, source)]
            self.code.call("memmove", POINTER, *starts, self.columns * target.item.size)
        self.code.ret(0)

    def _rows(self, top: Value, widths: tuple[int, ...]) -> None:
        """One row at a time, in the widest vectors that fit. In place, narrower ones then finish the rows' ends."""
        code, prefetch, shares = self.code, self.prefetch, self.schedule.shares_indices
        first = self._with_shared_indices((widths[0], 1)) if shares else Block.first(self.kernel)
        first.evaluate(self.kernel.invariant_in(ROWS | COLUMNS))
        distance, pace = prefetch.rows_ahead(), prefetch.table_pace() if shares else None

        def along(row: Value, distance: Value, ends: tuple[Value, Value], width: int) -> None:
            start, is_main = skipping.as_chosen(first.at_row(row)), width == widths[0] > 1
            start.evaluate(self.kernel.invariant_in(COLUMNS))
            if not is_main and width > 1:
                prefetch.narrow_rows(start, row, distance, widths[0])
            coming = prefetch.coming_rows(start, row, distance) if is_main else []
            first_step = self.stores.step_to_alignment(start, width, self.may_repeat) if is_main else None
            with blocks(code, *ends, width, first_step) as column:
                if is_main:
                    prefetch.along_row(start, coming, column, width, pace)
                self.stores.write(start.at_column(column, width), may_stream=is_main)

        if self.schedule.ordered or skipping.row_mask(self.kernel) is not None:
            with skipping.chosen_rows(self.kernel, top, self.rows, distance) as (row, ahead):
                for width, ends in self._spans(widths):
                    along(row, ahead - row, ends, width)
        else:
            for width, ends in self._spans(widths):
                with code.count(self.rows, top) as row:
                    along(row, distance, ends, width)

    def _spans(self, widths: tuple[int, ...]) -> Iterator[tuple[int, tuple[Value, Value]]]:
        """For each width, where its first and its last block start. What the caller emits runs only if one fits."""
        done = self.code.variable(0)
        for width in widths:
            with span(self.code, done, self.columns, width, self.may_repeat) as ends:
                yield width, ends

    def _short_rows(self, position: Variable) -> None:
        """Several whole rows in each vector."""
        height = self.schedule.short_rows
        repeated = self._repeated(height)
        with sweep(self.code, position, self.rows, height, self.may_repeat) as row:
            self.prefetch.short_rows(repeated, row + ITEMS_AHEAD)
            self.stores.write(repeated.at_row(row), may_stream=True)

    def _single_short_rows(self) -> None:
        """One whole row in each vector, so that it can be skipped, or see what the one before it stored."""
        repeated, top = self._repeated(1), self.rows.like(0)
        for prefetches in self.code.either(self.prefetches):
            with skipping.chosen_rows(self.kernel, top, self.rows, top.like(ITEMS_AHEAD // 2)) as (row, ahead):
                if prefetches:
                    self.prefetch.short_rows(repeated, ahead)
                self.stores.write(skipping.as_chosen(repeated.at_row(row)), may_stream=False)

    def _repeated(self, height: int) -> Block:
        """A block of short rows, with all that is the same for every such block."""
        block = Block.first(self.kernel, height, self.schedule.widths[0])
        block.evaluate(self.kernel.invariant_in(ROWS))
        block.prepare_permutations()
        return block

    def _with_shared_indices(self, widths: tuple[int, ...]) -> Block:
        """Checks the indices that all rows share, and lists them on the stack: a load is cheaper than an extract."""
        kernel, code, done = self.kernel, self.code, self.code.variable(0)
        used = {index for instruction in kernel.formula for index in instruction.indices}
        items = {index: item_of(kernel.formula[index]) for index in sorted(used) if kernel.varies[index] == COLUMNS}
        entries = STACK_BYTES // sum(item.size for item in items.values())
        lists = {index: Cursor(code.stack(entries * item.size), item, 0, item.size) for index, item in items.items()}
        for width in widths:
            with sweep(code, done, self.columns, width, code.constant(BIT, 1)) as column:
                block = Block.first(kernel).at_column(column, width)
                for index, listed in lists.items():
                    block.evaluate([*kernel.leading_to(index), index])
                    listed.moved(0, column).store(as_bits(block.values[index]), 1, width)
        return replace(Block.first(kernel), lists=lists)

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
        self.code.ret_if(self.direct, 0)
        return replace(access, cursor=buffer, transposed=True)
