"""Sums rows in NumPy's order, which `ir.passes.Pairwise` describes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from onepass.backends.jit.kernels.block import COLUMNS, Block
from onepass.backends.jit.kernels.folder import BYTES_AHEAD, Folder, Running
from onepass.backends.jit.kernels.monoids import State
from onepass.backends.jit.kernels.transfer import pieces
from onepass.codegen.function import Variable
from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, I64, Value, unsigned

_DEEPEST = 64
"""No run can be halved more often than this."""


def add_rows(fold: Folder, starts: Sequence[Block], total: Running) -> None:
    """Add each row to its lane of `total`, run by run."""
    code, done = fold.code, fold.code.variable(0)
    with code.loop() as runs:
        end = done.value + fold.run.minimum(fold.columns - done.value)
        if (mask := fold.stores[0].mask) is None:
            total.state = fold.monoid.combine(total.state, [_pairwise(fold, starts, done, end - done.value)])
        else:
            with code.loop() as stretches:
                done.value = _next(fold, starts[0], mask, True, done.value, end)
                stretches.leave_if(done.value == end)
                stop = _next(fold, starts[0], mask, False, done.value, end)
                for is_short in code.either(stop - done.value < fold.schedule.widths[0]):
                    if is_short:
                        stretch = fold.stretch(starts, done, stop, widths=(1,))
                    else:
                        stretch = [_pairwise(fold, starts, done, stop - done.value)]
                    total.state = fold.monoid.combine(total.state, stretch)
        runs.leave_if(done.value == fold.columns)


def _next(fold: Folder, start: Block, mask: int, wanted: bool, first: Value, end: Value) -> Value:
    """The first column at which a mask is as wanted, or else `end`."""
    code, column, lanes = fold.code, fold.code.variable(first), fold.schedule.lanes

    def hits(width: int) -> Value:
        block = start.at_column(column.value, width)
        block.evaluate([*fold.kernel.leading_to(mask), mask])
        return (block.mask(mask) == wanted).splat(width).bitcast(unsigned(width))

    with code.loop() as search:
        with code.when(end - column.value >= lanes), code.loop() as by_vectors:
            with code.when((found := hits(lanes)) != 0):
                column.value += code.call("llvm.cttz.i64", I64, found.to(I64), code.constant(BIT, 0))
                search.leave_if(code.constant(BIT, 1))
            column.value += lanes
            by_vectors.leave_if(end - column.value < lanes)
        search.leave_if(column.value == end)
        search.leave_if(hits(1) != 0)
        column.value += 1
    return column.value


def _pairwise(fold: Folder, starts: Sequence[Block], done: Variable, length: Value) -> Value:
    """For each row, the sum of its next `length` items in the order of `Pairwise`.

    For each halving under way, a stack holds the length of the second half; or 0 and the sum of the first.
    """
    code, (zero,) = fold.code, fold.neutral(len(starts))
    waiting, sums = Memory.on_stack(code, ctypes.c_int64, _DEEPEST), code.stack(_DEEPEST * zero.type.size)
    depth, items, total = code.variable(0), code.variable(length), code.variable(zero)
    lanes = fold.schedule.widths[0]
    in_twos = len(starts) == 1 and lanes > 1  # One leaf alone would wait for each addition.
    with code.loop() as leaves:
        with code.loop() as descent:
            half = items.value >> 1 & -lanes
            descent.leave_if((items.value - half if in_twos else items.value) <= fold.schedule.leaf)
            waiting[depth.value], items.value = items.value - half, half
            depth.value += 1
        end = done.value + items.value
        if in_twos:
            (total.value,) = _two_leaves(fold, starts[0], done, (items.value > fold.schedule.leaf).select(half, 0), end)
        else:
            (total.value,) = fold.stretch(starts, done, end)
        with code.loop() as ascent:
            leaves.leave_if(depth.value == 0)
            items.value, first_half = waiting[depth.value - 1], sums.at((depth.value - 1) * zero.type.size)
            ascent.leave_if(items.value != 0)
            total.value = first_half.load(zero.type) + total.value
            depth.value -= 1
        waiting[depth.value - 1] = 0
        first_half.store(total.value)
    return total.value


def _two_leaves(fold: Folder, start: Block, done: Variable, half: Value, end: Value) -> State:
    """The sum of a leaf of `half` items and the leaf that follows it, which is no shorter."""
    width = fold.schedule.widths[0]
    lanes, running = min(width, fold.schedule.lanes), Running(fold.code, fold.neutral(2 * width))
    with fold.code.count(done.value + half, done.value, width) as column:
        fold.prefetch(start.at_column(2 * column - done.value, width), 2 * width, COLUMNS, BYTES_AHEAD)
        places = [first + at for first in (column, column + half) for at in range(0, width, lanes)]
        running.state = fold.absorbed(running.state, [start.at_column(place, lanes) for place in places])
    done.value += 2 * half
    first, second = pieces(running.state[0], width)
    return fold.monoid.combine(fold.narrowed([first], 1, 1), fold.stretch([start], done, end, [second]))
