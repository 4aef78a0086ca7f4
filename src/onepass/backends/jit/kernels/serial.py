"""Takes a block apart where each element must see what the ones before it stored, as in `np.add.at`.

Whatever does not depend on those stores, such as the indices, is still computed on whole vectors.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block, Kernel
from onepass.backends.jit.kernels.numbers import as_bits
from onepass.backends.jit.kernels.packing import as_word
from onepass.codegen.function import Function
from onepass.codegen.values import BIT, I64, Value


@contextmanager
def parts(block: Block) -> Iterator[Block]:
    """A loop over the block's rows, or over its elements if it has one row. It skips those that nothing would write."""
    kernel, code = block.kernel, block.kernel.code
    along, count, width = (ROWS, block.rows, block.columns) if block.rows > 1 else (COLUMNS, block.columns, 1)
    dependent = _dependent(kernel)
    block.evaluate(index for index in range(len(kernel.formula)) if index not in dependent)
    kept = {index: value for index, value in block.values.items() if index not in dependent}

    mask, *others = {each.mask for each in kernel.formula if each.writes}
    skips = mask in kept and not others and kernel.varies[mask] | ROWS == along | ROWS and kernel.varies[mask] & along
    # A part takes its lanes from the stack, but loads again what came straight from an array.
    needed = {argument for index in dependent for argument in kernel.formula[index].arguments} - dependent
    varying = [index for index in sorted(needed) if kept[index].type.lanes > 1]
    spilled = {index: as_bits(kept[index]) for index in varying if kernel.formula[index].opcode != "load"}
    slots = {index: code.stack(value.type.size, 64) for index, value in spilled.items()}
    for index, value in spilled.items():
        slots[index].store(value)

    chosen = as_word(block.mask(mask).shuffle(range(0, count * width, width))) if skips and mask is not None else None
    with code.count(count) if chosen is None else _set_bits(code, chosen) as at:
        values = {index: value for index, value in kept.items() if index not in varying}
        for index, value in spilled.items():
            lanes = value.type.times(width if kernel.varies[index] & COLUMNS else 1)
            values[index] = slots[index].at(at * lanes.size).load(lanes)
        if skips and mask is not None:
            values[mask] = code.constant(BIT, 1)
        down, across = (at, 0) if along == ROWS else (0, at)
        starts = [start.moved(down, across) for start in block.starts]
        yield replace(block, starts=starts, rows=1, columns=width, values=values)


def _dependent(kernel: Kernel) -> set[int]:
    """The writes, and the instructions that depend on a load of what is written."""
    found: set[int] = set()
    for index, each in enumerate(kernel.formula):
        is_carried = each.access is not None and kernel.access(each).carried
        if each.writes or is_carried or found.intersection(each.arguments):
            found.add(index)
    return found


@contextmanager
def _set_bits(code: Function, word: Value) -> Iterator[Value]:
    """A loop over the places of a word's set bits, lowest first."""
    left = code.variable(word)
    with code.when(word != 0), code.loop() as loop:
        yield code.call("llvm.cttz.i64", I64, left.value, code.constant(BIT, 1))
        left.value &= left.value - 1
        loop.leave_if(left.value == 0)
