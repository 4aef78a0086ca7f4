"""Skips the rows that a mask leaves out of every write.

A branch for each row would often be mispredicted. So the chosen rows of a band are first listed, in vector code, and
the list also tells which rows to prefetch.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onepass.backends.jit.kernels import packing
from onepass.backends.jit.kernels.block import ROWS, Block, Kernel
from onepass.backends.jit.kernels.loops import sweep
from onepass.backends.jit.planning.traits import common_mask
from onepass.codegen.values import BIT, U16, Value

_BAND, _LANES = 4096, 32


def row_mask(kernel: Kernel) -> int | None:
    """The mask that leaves out whole rows, if there is one."""
    mask = common_mask(kernel.formula)
    return mask if mask is not None and kernel.varies[mask] == ROWS else None


def as_chosen(block: Block) -> Block:
    """A block of a row that `chosen_rows` gave, which need not compute its mask again."""
    if (mask := row_mask(block.kernel)) is not None:
        block.values[mask] = block.kernel.code.constant(BIT, 1)
    return block


@contextmanager
def chosen_rows(kernel: Kernel, top: Value, bottom: Value, distance: Value) -> Iterator[tuple[Value, Value]]:
    """Yield each row that is not left out, and the one that comes about `distance` iterations later."""
    code, mask = kernel.code, row_mask(kernel)
    if mask is None:
        with code.count(bottom, top) as row:
            yield row, row + distance
        return
    listed = code.stack((_BAND + _LANES) * U16.size)
    with code.count(bottom, top, _BAND) as band:
        found = _list_rows(kernel, mask, band, (bottom - band).minimum(_BAND), listed)
        with code.count(found) as iteration:
            places = (iteration, (iteration + distance).minimum(found - 1))
            row, ahead = (band + listed.at(each * U16.size).load(U16).to(band.type) for each in places)
            yield row, ahead


def _list_rows(kernel: Kernel, mask: int, band: Value, height: Value, listed: Value) -> Value:
    code = kernel.code
    done, found = code.variable(0), code.variable(0)
    for lanes in (_LANES, 1):
        with sweep(code, done, height, lanes, code.constant(BIT, 0)) as row:
            block = Block.first(kernel, lanes).at_row(band + row)
            block.evaluate([*kernel.leading_to(mask), mask])
            numbers = row.to(U16).splat(lanes) + (code.constant(U16.times(lanes), range(lanes)) if lanes > 1 else 0)
            room = packing.Packed(
                kernel.numbers.target, listed.at(found.value * U16.size), U16, row.like(_LANES), lanes
            )
            if lanes > 1:
                packing.store_chosen(room, room.start, block.mask(mask), numbers)
            else:
                room.start.store(numbers)
            found.value += packing.population(block.mask(mask), lanes)
    return found.value
