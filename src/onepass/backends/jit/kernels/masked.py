"""The writes that a mask can leave out. None touches an item that is not chosen, even to put back what it held."""

from __future__ import annotations

from onepass.backends.jit.kernels import packing
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block
from onepass.backends.jit.kernels.numbers import as_bits
from onepass.backends.jit.kernels.transfer import Cursor
from onepass.codegen.values import I32, I64, VOID, Value
from onepass.ir.problem import Instruction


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
    for is_partial in code.either((~chosen).any()):
        if is_partial:
            _store_some(block, cursor, chosen, items)
        else:
            cursor.store(items, block.rows, block.columns)


def _times(block: Block, mask: int) -> Value:
    return block.spread(mask, ROWS | COLUMNS).to(I64)


def _sum(vector: Value) -> Value:
    return (
        vector.code.call(f"llvm.vector.reduce.add.{vector.type.suffix}", I64, vector)
        if vector.type.lanes > 1
        else vector
    )


def _store_some(block: Block, cursor: Cursor, chosen: Value, items: Value) -> None:
    code, target = block.kernel.code, block.kernel.numbers.target
    has_instruction = target.vector_bytes == 64 or (target.vector_bytes == 32 and cursor.item.size >= 4)
    with code.when(chosen.any()):
        if has_instruction and cursor.is_dense(block.rows, block.columns):
            unaligned = code.constant(I32, 1)
            code.call(f"llvm.masked.store.{items.type.suffix}.p0", VOID, items, cursor.pointer, unaligned, chosen)
            return
        # A branch for each lane would be mispredicted, so the lanes that are left out are stored on the stack.
        unwanted, words = code.stack(cursor.item.size), packing.as_words(chosen)
        for lane in range(items.type.lanes):
            place = cursor.moved(*divmod(lane, block.columns)).pointer
            (words[lane // 64] & 1 << lane % 64 != 0).select(place, unwanted).store(items.lane(lane))
