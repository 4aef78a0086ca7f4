"""The kernel of a reduction or scan: it evaluates a formula over one tile, and folds down its rows or along them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

from onepass.backends.jit.kernels.binding import bind_accesses
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.loops import sweep
from onepass.backends.jit.kernels.monoids import State, monoid
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.planning.folds import FoldSchedule
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function, Module, Variable
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, Value, unsigned
from onepass.ir.problem import Formula, stores
from onepass.runtime.kernel_abi import RESUME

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
        self.code, self.schedule, self.stores = code, schedule, stores(formula)
        self.rows, self.columns, flags = code.arguments[2:]
        self.resumes = flags & RESUME != 0
        self.status = Status(code, watched=schedule.signals)
        accesses, words = bind_accesses(code, formula, schedule.patterns, target)
        self.start, self.run = next(words), next(words)
        self.kernel = Kernel(code, Numbers(target, self.status), formula, accesses)
        self.monoid = monoid(self.kernel.numbers, schedule.opcode, schedule.number)

    def down_columns(self) -> None:
        """Each lane has a column, and goes down the rows in their order."""
        if self.schedule.has_whole_rows:
            self._down(0, self.schedule.widths)
            return
        done = self.code.variable(0)
        for width in self.schedule.widths:
            with sweep(self.code, done, self.columns, width, self.code.constant(BIT, 0)) as column:
                self._down(column, (width,))

    def _down(self, column: Value | int, widths: Sequence[int]) -> None:
        """Blocks that lie side by side go down together."""
        first = Block.first(self.kernel)
        starts = [column + sum(widths[:index]) for index in range(len(widths))]
        blocks = [first.at_column(start, width) for start, width in zip(starts, widths, strict=True)]  # type: ignore[arg-type]
        running = [self._begin(block, self.resumes) for block in blocks]
        for block in blocks:
            block.evaluate(self.kernel.invariant_in(ROWS))
        with self.code.count(self.rows) as row:
            for block, each in zip([block.at_row(row) for block in blocks], running, strict=True):
                self._absorb(each, block)
                if self.schedule.is_scan:
                    self._store(block, each.state)
        for block, each in zip(blocks, running, strict=True):
            if not self.schedule.is_scan:
                self._store(block, each.state)

    def along_rows(self) -> None:
        """Lanes share a row, and are combined at its end."""
        first = Block.first(self.kernel)
        first.evaluate(self.kernel.invariant_in(ROWS | COLUMNS))
        with self.code.count(self.rows) as row:
            start = first.at_row(row)
            start.evaluate(self.kernel.invariant_in(COLUMNS))
            total = self._begin(start, self.resumes | (row != 0) if self.schedule.folds_rows else self.resumes)
            if self.schedule.leaf:
                self._in_runs(start, total)
            else:
                total.state = self.monoid.combine(total.state, self._in_any_order(start))
            self._store(start, total.state)

    def _in_any_order(self, start: Block) -> State:
        state, done = self._neutral(self.schedule.widths[0]), self.code.variable(0)
        for width in self.schedule.widths:
            running = _Running(self.code, self._narrowed(state, width, in_pairs=False))
            self._sweep(running, start, done, self.columns, width)
            state = running.state
        return state

    def _in_runs(self, start: Block, total: _Running) -> None:
        done = self.code.variable(0)
        with self.code.loop() as runs:
            run = self._pairwise(start, done, self.run.minimum(self.columns - done.value))
            total.state = self.monoid.combine(total.state, [run])
            runs.leave_if(done.value == self.columns)

    def _pairwise(self, start: Block, done: Variable, length: Value) -> Value:
        """The sum of the next `length` items, in the order of `Pairwise`.

        For each halving under way, a stack holds the length of the second half; or 0 and the sum of the first.
        """
        code, lanes, zero = self.code, self.schedule.widths[0], self._neutral(1)[0]
        waiting, sums = (Memory.on_stack(code, ctypes.c_int64, _DEEPEST) for _ in range(2))
        depth, items, total = code.variable(0), code.variable(length), code.variable(zero)
        with code.loop() as leaves:
            with code.loop() as descent:
                descent.leave_if(items.value <= self.schedule.leaf)
                half = items.value >> 1 & -lanes
                waiting[depth.value], items.value = items.value - half, half
                depth.value += 1
            total.value = self._leaf(start, done, done.value + items.value)
            with code.loop() as ascent:
                leaves.leave_if(depth.value == 0)
                items.value = waiting[depth.value - 1]
                ascent.leave_if(items.value != 0)
                depth.value -= 1
                total.value = sums.skip(depth.value).pointer.load(zero.type) + total.value
            waiting[depth.value - 1], sums[depth.value - 1] = 0, total.value
        return total.value

    def _leaf(self, start: Block, done: Variable, end: Value) -> Value:
        state = self._neutral(self.schedule.widths[0])
        for width in self.schedule.widths:
            running = _Running(self.code, self._narrowed(state, width, in_pairs=True))
            self._sweep(running, start, done, end, width)
            state = running.state
        return state[0]

    def _sweep(self, running: _Running, start: Block, done: Variable, end: Value, width: int) -> None:
        """Take in as many whole blocks as there are before `end`."""
        stop = end - (end - done.value & width - 1)
        with self.code.count(stop, done.value, width) as column:
            self._absorb(running, start.at_column(column, width))
        done.value = stop

    def _narrowed(self, state: State, lanes: int, in_pairs: bool) -> State:
        """Combine lanes, either neighbours or the two halves of a vector, until there are so many."""
        while (width := state[0].type.lanes) > lanes:
            if state[0].type.kind == "float" and state[0].type.size <= SHUFFLE_BYTES:
                # Half a register would be padded with lanes that might raise a floating-point flag.
                singles = [[value.lane(lane) for value in state] for lane in range(width)]
                pairs = [self.monoid.combine(*singles[lane : lane + 2]) for lane in range(0, width, 2)]
                return functools.reduce(self.monoid.combine, pairs)
            halves = (
                [range(0, width, 2), range(1, width, 2)] if in_pairs else [range(width // 2), range(width // 2, width)]
            )
            state = self.monoid.combine(*([value.shuffle(half) for value in state] for half in halves))
        return state

    def _absorb(self, running: _Running, block: Block) -> None:
        block.evaluate(range(len(self.kernel.formula)))
        items = [as_bits(block.spread(store.arguments[0], ROWS | COLUMNS)) for store in self.stores]
        running.state = self.monoid.combine(running.state, self.monoid.enter(items))

    def _neutral(self, lanes: int) -> State:
        return self._filled(self.code.constant(I64, self.schedule.neutral), lanes)

    def _filled(self, bits: Value, lanes: int) -> State:
        """A position that goes with the value starts at 0."""
        words = zip([bits, bits.like(0)], self.stores, strict=False)
        return self.monoid.enter([word.to(unsigned(8 * store.result.size)).splat(lanes) for word, store in words])

    def _begin(self, block: Block, resumes: Value) -> _Running:
        """The initial value, or what earlier rows came to. For a scan that lies in the row before."""
        running = _Running(self.code, self._filled(self.start, block.columns))
        with self.code.when(resumes):
            cursors = [block.cursor(store).moved(-self.schedule.is_scan, 0) for store in self.stores]
            running.state = self.monoid.enter([cursor.load(1, block.columns) for cursor in cursors])
        return running

    def _store(self, block: Block, state: State) -> None:
        for store, items in zip(self.stores, self.monoid.leave(state), strict=True):
            block.cursor(store).store(items, 1, block.columns)
