"""The writes that a mask can leave out. None touches an item that is not chosen, even to put back what it held."""

from __future__ import annotations

from onepass.backends.jit.kernels import packing
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block
from onepass.backends.jit.kernels.loops import set_bits
from onepass.backends.jit.kernels.numbers import as_bits
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.codegen.target import Target
from onepass.codegen.values import I32, I64, VOID, Value, signed
from onepass.ir.problem import Instruction

_I8 = signed(8)
_MOST_UNROLLED = 32
"""With more lanes, a loop over the chosen ones is quicker. Set by filling random halves of arrays."""


def write(block: Block, instruction: Instruction) -> None:
    mask, *rest = instruction.arguments
    chosen, cursor = block.mask(mask), block.cursor(instruction)
    if instruction.opcode == "count":
        is_mask = instruction.reads.kind == "b"
        added = packing.population(chosen, block.rows * block.columns) if is_mask else _sum(_times(block, mask))
        cursor.pointer.store(cursor.pointer.load(I64) + added)
        return
    items = as_bits(block.spread(rest[0], ROWS | COLUMNS))
    if instruction.opcode == "repeat":
        packing.repeat(block.packed(instruction, *rest[1:]), _times(block, mask), items)
        return
    if instruction.opcode == "compress":
        packing.compress(block.packed(instruction, *rest[1:]), chosen, items)
        return
    if instruction.opcode == "scatter":  # The schedule has seen to it that the block goes to one place.
        (cursor,) = block.gathered(instruction)
    code = block.kernel.code
    if chosen.type.lanes == 1:
        with code.when(chosen):
            cursor.store(items, block.rows, block.columns)
        return
    count = packing.population(chosen, items.type.lanes)
    for is_partial in code.either(count != items.type.lanes):
        if is_partial:
            with code.when(count != 0):
                _store_some(block, cursor, chosen, items)
        else:
            cursor.store(items, block.rows, block.columns)


def _times(block: Block, mask: int) -> Value:
    return block.spread(mask, ROWS | COLUMNS).to(I64)


def _sum(vector: Value) -> Value:
    if vector.type.lanes == 1:
        return vector
    return vector.code.call(f"llvm.vector.reduce.add.{vector.type.suffix}", I64, vector)


def _store_some(block: Block, cursor: Cursor, chosen: Value, items: Value) -> None:
    """Without an instruction for it, the lanes go one by one. A branch for each would often be mispredicted."""
    code, size, lanes = block.kernel.code, cursor.item.size, items.type.lanes
    if has_masked_store(block.kernel.numbers.target, size) and cursor.is_dense(block.rows, block.columns):
        unaligned = code.constant(I32, 1)
        code.call(f"llvm.masked.store.{items.type.suffix}.p0", VOID, items, cursor.pointer, unaligned, chosen)
        return
    values = code.stack(lanes * size, 64)
    values.store(items)
    if lanes > _MOST_UNROLLED:  # A loop visits the chosen lanes, and only its end is mispredicted.
        for number, word in enumerate(packing.as_words(chosen)):
            with set_bits(code, word) as bit:
                lane = (bit + 64 * number).bits
                _lane(cursor, lane, block.rows, block.columns).store(values.at(lane * size).load(cursor.item))
        return
    flags, unwanted = code.stack(lanes), code.stack(size)  # Every lane is stored, but those left out on the stack.
    flags.store(chosen.select(code.constant(_I8, -1), 0))
    for each in range(lanes):
        apart = cursor.moved(*divmod(each, block.columns)).pointer.address - unwanted.address
        unwanted.at(apart & flags.at(each).load(_I8).to(I64)).store(values.at(each * size).load(cursor.item))


def has_masked_store(target: Target, size: int) -> bool:
    """AVX2 has one for 4 and 8 bytes, but AMD's takes longer than a store for each lane."""
    return target.vector_bytes == 64 or (target.vector_bytes == 32 and size >= 4 and not target.cpu.startswith("znver"))


def _lane(cursor: Cursor, lane: Value, rows: int, columns: int) -> Value:
    if cursor.is_dense(rows, columns):
        return cursor.pointer.at(lane * cursor.item.size)
    return (cursor.moved(0, lane) if rows == 1 else cursor.moved(lane // columns, lane % columns)).pointer
