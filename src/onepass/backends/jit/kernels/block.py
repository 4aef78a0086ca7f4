"""Evaluates a formula on one block of a tile. How the blocks follow each other is `tile`'s business."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from onepass.backends.jit.kernels import lookup
from onepass.backends.jit.kernels.indices import INDEX_MODES
from onepass.backends.jit.kernels.numbers import Numbers, as_bits, as_mask
from onepass.backends.jit.kernels.operations import OPERATIONS
from onepass.backends.jit.kernels.transfer import SHUFFLE_BYTES, Cursor, Stride, is_known, join_rows
from onepass.codegen.function import Function
from onepass.codegen.values import I64, Value, join, signed, unsigned
from onepass.ir.problem import Formula, Refusal, Step

ROWS, COLUMNS = 1, 2
"""What a value varies with. It has one lane if neither, one for each row if only ROWS, else a whole block."""


@dataclass(frozen=True)
class Operand:
    """An access, inside the kernel."""

    cursor: Cursor
    extent: Value
    table_stride: Stride
    entries: int = 0
    registers: list[Value] | None = None
    """The table itself, if it is small and the same throughout the tile."""
    staged: bool = False

    @property
    def varies(self) -> int:
        return (0 if is_known(self.cursor.row, 0) else ROWS) | (0 if is_known(self.cursor.column, 0) else COLUMNS)


@dataclass(frozen=True)
class Kernel:
    """What all the blocks of a kernel share."""

    code: Function
    numbers: Numbers
    formula: Formula
    operands: Sequence[Operand]

    @functools.cached_property
    def varies(self) -> list[int]:
        varies: list[int] = []
        for step in self.formula:
            own = ROWS | COLUMNS if step.operation == "store" else 0
            if step.operation in ("load", "gather"):
                own = self.operand(step).varies
            varies.append(functools.reduce(operator.or_, (varies[each] for each in step.arguments), own))
        return varies

    def operand(self, step: Step) -> Operand:
        assert step.access is not None
        return self.operands[step.access]

    def steps_without(self, varying: int) -> list[int]:
        return [index for index, varies in enumerate(self.varies) if not varies & varying]

    def leading_to(self, index: int) -> list[int]:
        """The steps that a step needs, in order."""
        needed = set(self.formula[index].arguments)
        for earlier in reversed(range(index)):
            if earlier in needed:
                needed.update(self.formula[earlier].arguments)
        return sorted(needed)


@dataclass(frozen=True)
class Block:
    """`rows` by `columns` elements, with the steps evaluated for it so far."""

    kernel: Kernel
    starts: Sequence[Cursor]
    """Each access at the start of the block's first row."""
    rows: int = 1
    columns: int = 1
    column: Value | int = 0
    values: dict[int, Value] = field(default_factory=dict)
    permutations: dict[Step, lookup.Permutation] = field(default_factory=dict)
    lists: dict[int, Cursor] = field(default_factory=dict)
    """Where the steps lie that have been computed for every column of the tile."""

    @classmethod
    def first(cls, kernel: Kernel, rows: int = 1, columns: int = 1) -> Block:
        return cls(kernel, [operand.cursor for operand in kernel.operands], rows, columns)

    def at_row(self, row: Value) -> Block:
        starts = [operand.cursor.moved(row, 0) for operand in self.kernel.operands]
        return replace(self, starts=starts, values=self._values_without(ROWS))

    def at_column(self, column: Value, columns: int) -> Block:
        return replace(self, column=column, columns=columns, values=self._values_without(COLUMNS))

    def _values_without(self, varying: int) -> dict[int, Value]:
        return {index: value for index, value in self.values.items() if not self.kernel.varies[index] & varying}

    def evaluate(self, steps: Iterable[int]) -> None:
        for index in steps:
            step = self.kernel.formula[index]
            if index not in self.values and step.operation != "store":
                if index in self.lists:
                    value = self.lists[index].moved(0, self.column).load(1, self.columns)
                else:
                    value = self._compute(step, self.kernel.varies[index])
                # LLVM takes a vector apart to carry it past a branch, unless its length is a power of two.
                lanes = value.type.lanes
                self.values[index] = value.shuffle([*range(lanes), *[-1] * ((1 << (lanes - 1).bit_length()) - lanes)])

    def prepare_permutations(self) -> None:
        """For gathers within short rows, such as a change of channels: their masks are the same for every block."""
        for step in self.kernel.formula:
            if step.operation == "gather" and (entries := self.kernel.operand(step).entries):
                indices = self.spread(step.arguments[0], ROWS | COLUMNS)
                self.permutations[step] = lookup.permutation(indices, self.cursor(step), entries, self.columns)

    def cursor(self, step: Step) -> Cursor:
        assert step.access is not None
        return self.starts[step.access].moved(0, self.column)

    def spread(self, index: int, varies: int) -> Value:
        """A step's value with as many lanes as one that varies so."""
        own, wanted = (math.prod(self._shape(each)) for each in (self.kernel.varies[index], varies))
        return self.values[index].shuffle([lane * own // wanted for lane in range(wanted)])

    def gathered(self, step: Step) -> list[Cursor]:
        """Where each lane of a gather's index leads."""
        (index,) = step.arguments
        indices, stride, origin = self._lanes(index), self.kernel.operand(step).table_stride, self.cursor(step)
        rows, columns = self._shape(self.kernel.varies[index])
        starts = [origin.moved(down, 0) for down in range(rows)]
        return [
            start.moved(0, across).shifted(indices[down * columns + across].to(I64) * stride)
            for down, start in enumerate(starts)
            for across in range(columns)
        ]

    def _lanes(self, index: int) -> list[Value]:
        """A step's lanes one by one. Listed ones are loaded in pairs, since it is loads that a gather is short of."""
        lanes = math.prod(self._shape(self.kernel.varies[index]))
        if index not in self.lists:
            return [self.values[index].lane(lane) for lane in range(lanes)]
        start = self.lists[index].moved(0, self.column)
        item, together = start.item, 2 if start.item.size <= 4 and lanes > 1 else 1
        words = [
            start.moved(0, lane).pointer.load(unsigned(item.bits * together)) for lane in range(0, lanes, together)
        ]
        return [(word >> item.bits * part).to(item) for word in words for part in range(together)]

    def _gather(self, step: Step, rows: int, columns: int) -> Value:
        registers, target = self.kernel.operand(step).registers, self.kernel.numbers.target
        if step in self.permutations:
            return lookup.permute(target, self.cursor(step), self.permutations[step])
        if registers and rows * columns % SHUFFLE_BYTES == 0:
            return lookup.look_up(target, registers, self.spread(step.arguments[0], ROWS | COLUMNS))
        cursors = self.gathered(step)
        if len(cursors) == 1:
            return cursors[0].load(rows, columns)
        if len(cursors) == rows:
            return join_rows([cursor.load(1, columns) for cursor in cursors])
        return join([cursor.load(1, 1) for cursor in cursors])

    def _shape(self, varies: int) -> tuple[int, int]:
        return self.rows if varies else 1, self.columns if varies & COLUMNS else 1

    def _compute(self, step: Step, varies: int) -> Value:
        code, numbers, (rows, columns) = self.kernel.code, self.kernel.numbers, self._shape(varies)
        match step.operation:
            case "load":
                return self.cursor(step).load(rows, columns)
            case "gather":
                return self._gather(step, rows, columns)
            case "zero":
                return code.constant(unsigned(8 * step.result.size), 0)
        items = [self.spread(argument, varies) for argument in step.arguments]
        if step.operation == "select":
            return as_mask(items[0]).select(as_bits(items[1]), as_bits(items[2]))
        assert step.operand is not None
        if step.operation in INDEX_MODES:
            index = items[0].to(signed(items[0].type.bits))
            extent = self.kernel.operand(step).extent.to(index.type).splat(index.type.lanes)
            return INDEX_MODES[step.operation](code, numbers.status, index, extent).bits
        if step.operation != "cast" and OPERATIONS[step.operation].takes_scalar:
            last = self.values[step.arguments[-1]]
            return self._apply(step, [*items[:-1], last if last.type.lanes == 1 else items[-1]])
        if numbers.status.watched:
            # LLVM pads a vector to a power of two, and what lies in the padding could raise a floating-point flag.
            parts = zip(*map(_powers_of_two, items), strict=True)
            return join([self._apply(step, part) for part in parts])
        return self._apply(step, items)

    def _apply(self, step: Step, items: Sequence[Value]) -> Value:
        numbers = self.kernel.numbers
        assert step.operand is not None
        if step.operation == "cast":
            return numbers.cast(items[0], step.operand, step.result)
        if emit := OPERATIONS[step.operation].emitter(step.operand):
            return emit(numbers, step.operand, *items)
        raise Refusal(f"no kernel has {step.operation} for numbers of kind {step.operand.kind!r}")


def _powers_of_two(vector: Value) -> list[Value]:
    """A vector in parts, the longest first: 12 lanes as 8 and 4."""
    lanes = vector.type.lanes
    lengths = [1 << bit for bit in reversed(range(lanes.bit_length())) if lanes >> bit & 1]
    return [vector.shuffle(range(lanes & -2 * length, lanes & -length)) for length in lengths]
