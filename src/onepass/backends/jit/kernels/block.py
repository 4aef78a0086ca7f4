"""Evaluates a formula on one block of a tile. How the blocks follow each other is `tile`'s business."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from onepass.backends.jit.kernels import lookup, packing
from onepass.backends.jit.kernels.indices import INDEX_MODES
from onepass.backends.jit.kernels.numbers import Numbers, as_bits, as_mask
from onepass.backends.jit.kernels.operations import BY_SCALAR, emitter
from onepass.backends.jit.kernels.transfer import Cursor, Stride, is_known, load_rows, powers_of_two
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function
from onepass.codegen.values import BIT, I64, Type, Value, join, signed, unsigned
from onepass.ir.problem import Formula, Instruction
from onepass.runtime.kernel_abi import BAD_INDEX

ROWS, COLUMNS = 1, 2
"""What a value varies with. It has one lane if neither, one for each row if only ROWS, else a whole block."""


@dataclass(frozen=True)
class BoundAccess:
    """An access with its pointer and strides, as the kernel was given them."""

    cursor: Cursor
    extents: Sequence[Value]
    table_strides: Sequence[Stride]
    entries: int = 0
    registers: list[Value] | None = None
    """The table itself, if it is small and the same throughout the tile."""
    transposed: bool = False
    carried: bool = False
    next_tile: tuple[int, int] | None = None

    @property
    def varies(self) -> int:
        if self.carried:
            return ROWS | COLUMNS
        return (0 if is_known(self.cursor.row, 0) else ROWS) | (0 if is_known(self.cursor.column, 0) else COLUMNS)


@dataclass(frozen=True)
class Kernel:
    """What all the blocks of a kernel share."""

    code: Function
    numbers: Numbers
    formula: Formula
    accesses: Sequence[BoundAccess]

    @functools.cached_property
    def varies(self) -> list[int]:
        varies: list[int] = []
        for instruction in self.formula:
            own = ROWS | COLUMNS if instruction.writes or instruction.opcode == "counter" else 0
            if instruction.opcode in ("load", "gather", "position"):
                own = self.access(instruction).varies
            varies.append(functools.reduce(operator.or_, (varies[each] for each in instruction.arguments), own))
        return varies

    def access(self, instruction: Instruction) -> BoundAccess:
        assert instruction.access is not None
        return self.accesses[instruction.access]

    def invariant_in(self, varying: int) -> list[int]:
        return [index for index, varies in enumerate(self.varies) if not varies & varying]

    def leading_to(self, index: int) -> list[int]:
        """The instructions that an instruction needs, in order."""
        needed = set(self.formula[index].arguments)
        for earlier in reversed(range(index)):
            if earlier in needed:
                needed.update(self.formula[earlier].arguments)
        return sorted(needed)


@dataclass(frozen=True)
class Block:
    """`rows` by `columns` elements, with the instructions evaluated for it so far."""

    kernel: Kernel
    starts: Sequence[Cursor]
    """Each access at the start of the block's first row."""
    rows: int = 1
    columns: int = 1
    column: Value | int = 0
    values: dict[int, Value] = field(default_factory=dict)
    permutations: dict[Instruction, lookup.Permutation] = field(default_factory=dict)
    lists: dict[int, Cursor] = field(default_factory=dict)
    """The shared indices, which are on the stack for every column of the tile, by their instruction."""

    @classmethod
    def first(cls, kernel: Kernel, rows: int = 1, columns: int = 1) -> Block:
        return cls(kernel, [access.cursor for access in kernel.accesses], rows, columns)

    def at_row(self, row: Value) -> Block:
        starts = [access.cursor.moved(row, 0) for access in self.kernel.accesses]
        return replace(self, starts=starts, values=self._values_without(ROWS))

    def at_column(self, column: Value, columns: int) -> Block:
        return replace(self, column=column, columns=columns, values=self._values_without(COLUMNS))

    def _values_without(self, varying: int) -> dict[int, Value]:
        return {index: value for index, value in self.values.items() if not self.kernel.varies[index] & varying}

    def evaluate(self, instructions: Iterable[int]) -> None:
        for index in instructions:
            instruction = self.kernel.formula[index]
            if index not in self.values and not instruction.writes:
                if index in self.lists:
                    value = self.lists[index].moved(0, self.column).load(1, self.columns)
                else:
                    value = self._compute(instruction, self.kernel.varies[index])
                # LLVM takes a vector apart to carry it past a branch, unless its length is a power of two.
                lanes = value.type.lanes
                self.values[index] = value.shuffle([*range(lanes), *[-1] * ((1 << (lanes - 1).bit_length()) - lanes)])

    def prepare_permutations(self) -> None:
        """For gathers within short rows, such as a change of channels: their masks are the same for every block."""
        for instruction in self.kernel.formula:
            if instruction.opcode == "gather" and (entries := self.kernel.access(instruction).entries):
                indices = self.spread(instruction.arguments[0], ROWS | COLUMNS)
                self.permutations[instruction] = lookup.permutation(
                    indices, self.cursor(instruction), entries, self.columns
                )

    def cursor(self, instruction: Instruction) -> Cursor:
        assert instruction.access is not None
        return self.starts[instruction.access].moved(0, self.column)

    def spread(self, index: int, varies: int) -> Value:
        """An instruction's value, broadcast to the lanes of a value that `varies` with rows, columns or both."""
        own, wanted = (math.prod(self._shape(each)) for each in (self.kernel.varies[index], varies))
        return self.values[index].shuffle([lane * own // wanted for lane in range(wanted)])

    def mask(self, index: int) -> Value:
        """A mask with a lane for each element, or with just one if it is the same for all."""
        is_uniform = math.prod(self._shape(self.kernel.varies[index])) == 1
        return as_mask(self.values[index] if is_uniform else self.spread(index, ROWS | COLUMNS))

    def packed(self, instruction: Instruction, place: int, end: int) -> packing.Packed:
        """The rest of the array that a compress or expand goes through."""
        cursor, done = self.cursor(instruction), self.values[place]
        room = (self.values[end].lane(0).to(I64) - done).maximum(0)
        start = cursor.pointer.at(done * cursor.item.size)
        return packing.Packed(self.kernel.numbers.target, start, cursor.item, room, self.rows * self.columns)

    def gathered(self, instruction: Instruction) -> list[Cursor]:
        """Where the indices of a gather or scatter lead: for the whole block, for each row, or for each element."""
        cursors, known = [self.cursor(instruction)], 0
        strides = zip(instruction.indices, self.kernel.access(instruction).table_strides, strict=True)
        for index, stride in sorted(strides, key=lambda pair: self.kernel.varies[pair[0]]):
            varies = known | self.kernel.varies[index]
            (rows, columns), (had_rows, had_columns) = self._shape(varies), self._shape(known)
            if rows > had_rows:
                cursors = [cursors[0].moved(down, 0) for down in range(rows)]
            if columns > had_columns:
                cursors = [cursor.moved(0, across) for cursor in cursors for across in range(columns)]
            offsets = [lane.to(I64) * stride for lane in self._lanes(index)]
            cursors = [each.shifted(offsets[at * len(offsets) // len(cursors)]) for at, each in enumerate(cursors)]
            known = varies
        return cursors

    def _lanes(self, index: int) -> list[Value]:
        """A value's lanes one by one. They come in whole words, since a shift is cheaper than a load or an extract."""
        lanes, item = math.prod(self._shape(self.kernel.varies[index])), item_of(self.kernel.formula[index])
        together = min(lanes & -lanes, 8 // item.size, 4)
        word = unsigned(item.bits * together)
        if index in self.lists:
            start = self.lists[index].moved(0, self.column)
            words = [start.moved(0, lane).pointer.load(word) for lane in range(0, lanes, together)]
        else:
            vector = as_bits(self.values[index]).bitcast(word)
            words = [vector.lane(lane) for lane in range(lanes // together)]
        return [(each >> item.bits * part).to(item) for each in words for part in range(together)]

    def _gather(self, instruction: Instruction, rows: int, columns: int) -> Value:
        registers, target = self.kernel.access(instruction).registers, self.kernel.numbers.target
        if instruction in self.permutations:
            return lookup.permute(target, self.cursor(instruction), self.permutations[instruction])
        if registers and rows * columns % SHUFFLE_BYTES == 0:
            return lookup.look_up(target, registers, self.spread(instruction.arguments[0], ROWS | COLUMNS))
        cursors = self.gathered(instruction)
        if len(cursors) == 1:
            return cursors[0].load(rows, columns)
        if len(cursors) == rows:
            return load_rows(cursors, columns)
        return join([cursor.load(1, 1) for cursor in cursors])

    def _shape(self, varies: int) -> tuple[int, int]:
        return self.rows if varies else 1, self.columns if varies & COLUMNS else 1

    def _compute(self, instruction: Instruction, varies: int) -> Value:
        code, numbers, (rows, columns) = self.kernel.code, self.kernel.numbers, self._shape(varies)
        match instruction.opcode:
            case "load":
                return self.cursor(instruction).load(rows, columns)
            case "gather":
                return self._gather(instruction, rows, columns)
            case "constant":
                is_mask = instruction.result.kind == "b"
                return code.constant(BIT if is_mask else unsigned(8 * instruction.result.size), instruction.bits)
            case "position":
                return self.cursor(instruction).addresses(rows, columns).bits
            case "counter":
                return self.cursor(instruction).pointer.load(I64)
            case "expand":
                mask, place, end = instruction.arguments
                return packing.expand(self.packed(instruction, place, end), self.mask(mask))
        items = [self.spread(argument, varies) for argument in instruction.arguments]
        if instruction.opcode == "select":
            return as_mask(items[0]).select(as_bits(items[1]), as_bits(items[2]))
        if instruction.opcode == "require":
            numbers.status.flag(BAD_INDEX, ~as_mask(items[0]))
            return items[0]
        if instruction.opcode in INDEX_MODES:
            index, extent = (item.to(signed(item.type.bits)) for item in items)
            return INDEX_MODES[instruction.opcode](code, numbers.status, index, extent).bits
        if instruction.opcode in BY_SCALAR:
            last = self.values[instruction.arguments[-1]]
            return self._apply(instruction, [*items[:-1], last if last.type.lanes == 1 else items[-1]])
        if numbers.status.watched:
            # LLVM pads a vector to a power of two, and what lies in the padding could raise a floating-point flag.
            parts = zip(*map(powers_of_two, items), strict=True)
            return join([self._apply(instruction, part) for part in parts])
        return self._apply(instruction, items)

    def _apply(self, instruction: Instruction, items: Sequence[Value]) -> Value:
        numbers = self.kernel.numbers
        if instruction.opcode == "cast":
            return numbers.cast(items[0], instruction.reads, instruction.result)
        return emitter(instruction.opcode, instruction.reads)(numbers, instruction.reads, *items)


def item_of(instruction: Instruction) -> Type:
    """What an instruction moves for one element. A store of several values lays them side by side."""
    return unsigned(8 * instruction.result.size).times(
        len(instruction.arguments) if instruction.opcode == "store" else 1
    )
