"""The kernel of a reduction or scan: it evaluates a formula over one tile, and folds down its rows or along them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import replace

from onepass.backends.jit.kernels.binding import bind_accesses
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.loops import sweep
from onepass.backends.jit.kernels.monoids import State, monoid
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.kernels.transfer import pieces
from onepass.backends.jit.planning.folds import FoldSchedule
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, Value, join, unsigned
from onepass.ir.problem import Formula
from onepass.runtime.kernel_abi import RESUME
from onepass.support.hardware import CACHE_LINE

_BYTES_AHEAD = 2048
_DEEPEST = 64
"""No run can be halved more often than this."""


def generate(formula: Formula, schedule: FoldSchedule, target: Target) -> Module:
    """A kernel like a region's. Two words follow its strides: the initial value's bits, and the length of a run."""
    module = Module()
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    fold = _Fold(code, formula, schedule, target)
    if schedule.along_rows:
        fold.along_rows()
    else:
        fold.down_columns()
    code.give(fold.status.bits.value)
    return module


class _Running:
    """A fold's state, as loops carry it."""

    def __init__(self, code: Function, initial: State) -> None:
        self._variables = [code.variable(value) for value in initial]

    @property
    def state(self) -> State:
        return [variable.value for variable in self._variables]

    @state.setter
    def state(self, new: State) -> None:
        for variable, value in zip(self._variables, new, strict=True):
            variable.value = value


class _Fold:
    def __init__(self, code: Function, formula: Formula, schedule: FoldSchedule, target: Target) -> None:
        self.code, self.schedule, self.stores = code, schedule, [each for each in formula if each.writes]
        self.rows, self.columns, flags = code.arguments[2:]
        self.resumes = flags & RESUME != 0
        self.status = Status(code, watched=schedule.signals)
        accesses, words = bind_accesses(code, formula, schedule.patterns, target)
        self.start, self.run = next(words), next(words)
        self.kernel = Kernel(code, Numbers(target, self.status), formula, accesses)
        self.monoid = monoid(self.kernel.numbers, schedule.opcode, schedule.number)

    def down_columns(self) -> None:
        """Each lane has a column, and goes down the rows in their order."""
        code, schedule = self.code, self.schedule
        if schedule.has_whole_rows:
            self._down(code.constant(I64, 0), schedule.widths)
            return
        done = code.variable(0)
        for width in schedule.widths:
            with sweep(code, done, self.columns, width, code.constant(BIT, 0)) as column:
                lanes = min(width, schedule.lanes)
                self._down(column, [lanes] * (width // lanes))

    def _down(self, column: Value, widths: Sequence[int]) -> None:
        """Blocks that lie side by side go down together."""
        first = Block.first(self.kernel)
        blocks = [first.at_column(column + sum(widths[:index]), width) for index, width in enumerate(widths)]
        running = [self._begin(block, self.resumes) for block in blocks]
        for block in blocks:
            block.evaluate(self.kernel.invariant_in(ROWS))
        with self.code.count(self.rows) as row:
            if self.schedule.has_whole_rows:
                self._prefetch(blocks[0].at_row(row), sum(widths), ROWS, _BYTES_AHEAD)
            elif widths[0] == self.schedule.lanes:  # The same columns of the next tile.
                self._prefetch(blocks[0].at_row(row + self.rows), sum(widths), ROWS)
            for block, each in zip([block.at_row(row) for block in blocks], running, strict=True):
                each.state = self.monoid.absorb(each.state, self._items(block))
                if self.schedule.is_scan:
                    self._store(block, each.state)
        for block, each in zip(blocks, running, strict=True):
            if not self.schedule.is_scan:
                self._store(block, each.state)

    def _prefetch(self, block: Block, columns: int, along: int, ahead: int = 0) -> None:
        for instruction in self.kernel.formula:
            if instruction.opcode == "load" and self.kernel.access(instruction).varies & along:
                if (cursor := block.cursor(instruction)).is_dense(1, 2):
                    for offset in range(ahead, ahead + columns * cursor.item.size, CACHE_LINE):
                        cursor.pointer.at(offset).prefetch()

    def along_rows(self) -> None:
        """Lanes share a row, and are combined at its end. Several rows go together while there are enough."""
        first, done = Block.first(self.kernel), self.code.variable(0)
        first.evaluate(self.kernel.invariant_in(ROWS | COLUMNS))
        for height in sorted({self.schedule.rows_together, 1}, reverse=True):
            with sweep(self.code, done, self.rows, height, self.code.constant(BIT, 0)) as row:
                starts = [first.at_row(row + down) for down in range(height)]
                for start in starts:
                    start.evaluate(self.kernel.invariant_in(COLUMNS))
                results = replace(starts[0], rows=height)
                total = self._begin(results, self.resumes | (row != 0) if self.schedule.folds_rows else self.resumes)
                if self.schedule.leaf:
                    self._in_runs(starts, total)
                else:
                    whole = self._stretch(starts, self.code.variable(0), self.columns)
                    total.state = self.monoid.combine(total.state, whole)
                self._store(results, total.state)

    def _in_runs(self, starts: Sequence[Block], total: _Running) -> None:
        code, done = self.code, self.code.variable(0)
        with code.loop() as runs:
            end = done.value + self.run.minimum(self.columns - done.value)
            if (mask := self.stores[0].mask) is None:
                total.state = self.monoid.combine(total.state, [self._pairwise(starts, done, end - done.value)])
            else:
                with code.loop() as stretches:
                    done.value = self._next(starts[0], mask, True, done.value, end)
                    stretches.leave_if(done.value == end)
                    chosen = self._next(starts[0], mask, False, done.value, end) - done.value
                    total.state = self.monoid.combine(total.state, [self._pairwise(starts, done, chosen)])
            runs.leave_if(done.value == self.columns)

    def _next(self, start: Block, mask: int, wanted: bool, first: Value, end: Value) -> Value:
        """The first column at which a mask is as wanted, or else `end`."""
        column = self.code.variable(first)
        with self.code.loop() as search:
            search.leave_if(column.value == end)
            block = start.at_column(column.value, 1)
            block.evaluate([*self.kernel.leading_to(mask), mask])
            search.leave_if(block.mask(mask) == wanted)
            column.value += 1
        return column.value

    def _pairwise(self, starts: Sequence[Block], done: Variable, length: Value) -> Value:
        """For each row, the sum of its next `length` items in the order of `Pairwise`.

        For each halving under way, a stack holds the length of the second half; or 0 and the sum of the first.
        """
        code, (zero,) = self.code, self._neutral(len(starts))
        waiting, sums = Memory.on_stack(code, ctypes.c_int64, _DEEPEST), code.stack(_DEEPEST * zero.type.size)
        depth, items, total = code.variable(0), code.variable(length), code.variable(zero)
        lanes = self.schedule.widths[0]
        in_twos = len(starts) == 1 and lanes > 1  # One leaf alone would wait for each addition.
        with code.loop() as leaves:
            with code.loop() as descent:
                half = items.value >> 1 & -lanes
                descent.leave_if((items.value - half if in_twos else items.value) <= self.schedule.leaf)
                waiting[depth.value], items.value = items.value - half, half
                depth.value += 1
            end = done.value + items.value
            if in_twos:
                (total.value,) = self._two_leaves(
                    starts[0], done, (items.value > self.schedule.leaf).select(half, 0), end
                )
            else:
                (total.value,) = self._stretch(starts, done, end)
            with code.loop() as ascent:
                leaves.leave_if(depth.value == 0)
                items.value, first_half = waiting[depth.value - 1], sums.at((depth.value - 1) * zero.type.size)
                ascent.leave_if(items.value != 0)
                total.value = first_half.load(zero.type) + total.value
                depth.value -= 1
            waiting[depth.value - 1] = 0
            first_half.store(total.value)
        return total.value

    def _two_leaves(self, start: Block, done: Variable, half: Value, end: Value) -> State:
        """The sum of a leaf of `half` items and the leaf that follows it, which is no shorter."""
        width = self.schedule.widths[0]
        lanes, running = min(width, self.schedule.lanes), _Running(self.code, self._neutral(2 * width))
        with self.code.count(done.value + half, done.value, width) as column:
            self._prefetch(start.at_column(2 * column - done.value, width), 2 * width, COLUMNS, _BYTES_AHEAD)
            places = [first + at for first in (column, column + half) for at in range(0, width, lanes)]
            running.state = self._absorbed(running.state, [start.at_column(place, lanes) for place in places])
        done.value += 2 * half
        first, second = pieces(running.state[0], width)
        return self.monoid.combine(self._narrowed([first], 1, 1), self._stretch([start], done, end, [second]))

    def _stretch(self, starts: Sequence[Block], done: Variable, end: Value, state: State = ()) -> State:
        """Fold each row from `done` to `end`, in ever narrower blocks. The state has a lane for each row."""
        widths = self.schedule.widths
        if len(starts) > 1 and not self.schedule.leaf:  # The rows themselves keep enough vectors in flight.
            widths = tuple([width for width in widths if width <= self.schedule.lanes])
        state = state or self._neutral(len(starts) * widths[0])
        for width in widths:
            running = _Running(self.code, self._narrowed(state, len(starts), width))
            stop, lanes = end - (end - done.value & width - 1), min(width, self.schedule.lanes)
            with self.code.count(stop, done.value, width) as column:
                if len(starts) == 1 and width > self.schedule.lanes:  # Several rows keep the memory busy by themselves.
                    self._prefetch(starts[0].at_column(column, width), width, COLUMNS, _BYTES_AHEAD)
                blocks = [start.at_column(column + at, lanes) for start in starts for at in range(0, width, lanes)]
                running.state = self._absorbed(running.state, blocks)
            done.value, state = stop, running.state
        return state

    def _absorbed(self, state: State, blocks: Sequence[Block]) -> State:
        """Each block goes into its own lanes, separately: LLVM is slow with masks that are wider than a register."""
        items = [self._items(block) for block in blocks]
        if blocks[0].columns == 1:
            return self.monoid.absorb(state, [join(each) for each in zip(*items, strict=True)])
        parts = zip(*(pieces(value, blocks[0].columns) for value in state), strict=True)
        return [join(each) for each in zip(*map(self.monoid.absorb, parts, items), strict=True)]

    def _narrowed(self, state: State, rows: int, width: int) -> State:
        """Combine each row's lanes until it has `width`: neighbours in a pairwise sum, or else the row's halves."""
        while (lanes := state[0].type.lanes) > rows * width:
            if state[0].type.kind == "float" and state[0].type.size <= SHUFFLE_BYTES:
                # Half a register would be padded with lanes that might raise a floating-point flag.
                singles = [[value.lane(lane) for value in state] for lane in range(lanes)]
                pairs = [self.monoid.combine(*singles[lane : lane + 2]) for lane in range(0, lanes, 2)]
                return functools.reduce(self.monoid.combine, pairs)
            apart = 1 if self.schedule.leaf else lanes // rows // 2
            halves = [[lane for lane in range(lanes) if lane & apart == side] for side in (0, apart)]
            state = self.monoid.combine(*([value.shuffle(half) for value in state] for half in halves))
        return state

    def _items(self, block: Block) -> list[Value]:
        block.evaluate(range(len(self.kernel.formula)))
        return [as_bits(block.spread(store.arguments[-1], ROWS | COLUMNS)) for store in self.stores]

    def _neutral(self, lanes: int) -> State:
        return self._filled(self.code.constant(I64, self.schedule.neutral), lanes)

    def _filled(self, bits: Value, lanes: int) -> State:
        """A position that goes with the value starts at 0."""
        words = zip([bits, bits.like(0)], self.stores, strict=False)
        return self.monoid.enter([word.to(unsigned(8 * store.result.size)).splat(lanes) for word, store in words])

    def _begin(self, block: Block, resumes: Value) -> _Running:
        """The initial value, or what earlier rows came to. For a scan that lies in the row before."""
        running = _Running(self.code, self._filled(self.start, block.rows * block.columns))
        with self.code.when(resumes):
            cursors = [block.cursor(store).moved(-self.schedule.is_scan, 0) for store in self.stores]
            running.state = self.monoid.enter([cursor.load(block.rows, block.columns) for cursor in cursors])
        return running

    def _store(self, block: Block, state: State) -> None:
        for store, items in zip(self.stores, self.monoid.leave(state), strict=True):
            block.cursor(store).store(items, block.rows, block.columns)
