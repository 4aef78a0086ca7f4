"""The writes that a mask can leave out. None touches an item that is not chosen, even to put back what it held."""

from __future__ import annotations

from onepass.backends.jit.kernels import packing
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block
from onepass.backends.jit.kernels.loops import set_bits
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
        # A branch for each lane would often be mispredicted, so a loop visits only the chosen ones.
        lanes = code.stack(items.type.size, 64)
        lanes.store(items)
        for number, word in enumerate(packing.as_words(chosen)):
            with set_bits(code, word) as bit:
                lane = (bit + 64 * number).bits
                place = _lane(cursor, lane, block.rows, block.columns)
                place.store(lanes.at(lane * cursor.item.size).load(cursor.item))


def _lane(cursor: Cursor, lane: Value, rows: int, columns: int) -> Value:
    if cursor.is_dense(rows, columns):
        return cursor.pointer.at(lane * cursor.item.size)
    return (cursor.moved(0, lane) if rows == 1 else cursor.moved(lane // columns, lane % columns)).pointer
