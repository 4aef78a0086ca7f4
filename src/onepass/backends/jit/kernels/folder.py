"""What the loops of a fold's kernel are made of: its running state, and the steps that take items into it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onepass.backends.jit.kernels.binding import bind_accesses
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.monoids import State, monoid
from onepass.backends.jit.kernels.numbers import Numbers, as_bits
from onepass.backends.jit.kernels.status import Status
from onepass.backends.jit.kernels.transfer import pieces
from onepass.backends.jit.planning.folds import FoldSchedule
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function, Variable
from onepass.codegen.target import Target
from onepass.codegen.values import I64, Value, join, unsigned
from onepass.ir.problem import Formula
from onepass.runtime.kernel_abi import RESUME
from onepass.support.hardware import CACHE_LINE

BYTES_AHEAD = 2048
"""How far along a row to prefetch. Set by benchmark list E."""


class Running:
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


class Folder:
    """For one kernel."""

    def __init__(self, code: Function, formula: Formula, schedule: FoldSchedule, target: Target) -> None:
        self.code, self.schedule, self.stores = code, schedule, [each for each in formula if each.writes]
        self.rows, self.columns, flags = code.arguments[2:]
        self.resumes = flags & RESUME != 0
        self.status = Status(code, watched=schedule.signals)
        accesses, words = bind_accesses(code, formula, schedule.patterns, target)
        self.start, self.run = next(words), next(words)
        self.kernel = Kernel(code, Numbers(target, self.status), formula, accesses)
        self.monoid = monoid(self.kernel.numbers, schedule.opcode, schedule.number)

    def begin(self, block: Block, resumes: Value) -> Running:
        """The initial value, or what earlier rows came to. For a scan that lies in the row before."""
        running = Running(self.code, self._filled(self.start, block.rows * block.columns))
        with self.code.when(resumes):
            cursors = [block.cursor(store).moved(-self.schedule.is_scan, 0) for store in self.stores]
            running.state = self.monoid.enter([cursor.load(block.rows, block.columns) for cursor in cursors])
        return running

    def store(self, block: Block, state: State) -> None:
        for store, items in zip(self.stores, self.monoid.leave(state), strict=True):
            block.cursor(store).store(items, block.rows, block.columns)

    def items(self, block: Block) -> list[Value]:
        block.evaluate(range(len(self.kernel.formula)))
        return [as_bits(block.spread(store.arguments[-1], ROWS | COLUMNS)) for store in self.stores]

    def neutral(self, lanes: int) -> State:
        return self._filled(self.code.constant(I64, self.schedule.neutral), lanes)

    def _filled(self, bits: Value, lanes: int) -> State:
        """A position that goes with the value starts at 0."""
        words = zip([bits, bits.like(0)], self.stores, strict=False)
        return self.monoid.enter([word.to(unsigned(8 * store.result.size)).splat(lanes) for word, store in words])

    def stretch(
        self, starts: Sequence[Block], done: Variable, end: Value, state: State = (), widths: Sequence[int] = ()
    ) -> State:
        """Fold each row from `done` to `end`, in ever narrower blocks. The state has a lane for each row."""
        widths = widths or self.schedule.widths
        if len(starts) > 1 and not self.schedule.leaf:  # The rows themselves keep enough vectors in flight.
            widths = tuple([width for width in widths if width <= self.schedule.lanes])
        state = state or self.neutral(len(starts) * widths[0])
        for width in widths:
            running = Running(self.code, self.narrowed(state, len(starts), width))
            stop, lanes = end - (end - done.value & width - 1), min(width, self.schedule.lanes)
            with self.code.count(stop, done.value, width) as column:
                if len(starts) == 1 and width > self.schedule.lanes:  # Several rows keep the memory busy by themselves.
                    self.prefetch(starts[0].at_column(column, width), width, COLUMNS, BYTES_AHEAD)
                blocks = [start.at_column(column + at, lanes) for start in starts for at in range(0, width, lanes)]
                running.state = self.absorbed(running.state, blocks)
            done.value, state = stop, running.state
        return state

    def absorbed(self, state: State, blocks: Sequence[Block]) -> State:
        """Each block goes into its own lanes, separately: LLVM is slow with masks that are wider than a register."""
        items = [self.items(block) for block in blocks]
        if blocks[0].columns == 1:
            return self.monoid.absorb(state, [join(each) for each in zip(*items, strict=True)])
        parts = zip(*(pieces(value, blocks[0].columns) for value in state), strict=True)
        return [join(each) for each in zip(*map(self.monoid.absorb, parts, items), strict=True)]

    def narrowed(self, state: State, rows: int, width: int) -> State:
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

    def prefetch(self, block: Block, columns: int, along: int, ahead: int = 0) -> None:
        """Ask for so many columns, `ahead` bytes on, of each array that varies `along` the rows or columns."""
        for instruction in self.kernel.formula:
            if instruction.opcode == "load" and self.kernel.access(instruction).varies & along:
                cursor = block.cursor(instruction)
                reach = columns * cursor.column if isinstance(cursor.column, int) else 0
                for offset in range(ahead, ahead + reach, CACHE_LINE):
                    cursor.pointer.at(offset).prefetch()
