"""The kernel of a reduction or scan: it evaluates a formula over one tile, and folds down its rows or along them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onepass.backends.jit.kernels import pairwise
from onepass.backends.jit.kernels.block import COLUMNS, ROWS, Block
from onepass.backends.jit.kernels.folder import BYTES_AHEAD, Folder
from onepass.backends.jit.kernels.loops import sweep
from onepass.backends.jit.planning.folds import FoldSchedule
from onepass.codegen.function import Module
from onepass.codegen.target import Target
from onepass.codegen.values import BIT, I64, POINTER, Value
from onepass.ir.problem import Formula

_WIDE_TILE_BYTES, _COLUMNS_AHEAD = 8192, 128
"""Going down the columns of a narrower tile prefetches the next tile, and of a wider one so far along its own rows."""


def generate(formula: Formula, schedule: FoldSchedule, target: Target) -> Module:
    """A kernel like a region's. Two words follow its strides: the initial value's bits, and the length of a run."""
    module = Module()
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    fold = Folder(code, formula, schedule, target)
    if schedule.along_rows:
        _along_rows(fold)
    else:
        _down_columns(fold)
    code.ret(fold.status.bits.value)
    return module


def _down_columns(fold: Folder) -> None:
    """Each lane has a column, and goes down the rows in their order."""
    code, schedule = fold.code, fold.schedule
    if schedule.has_whole_rows:
        _down(fold, code.constant(I64, 0), schedule.widths)
        return
    done = code.variable(0)
    for width in schedule.widths:
        with sweep(code, done, fold.columns, width, code.constant(BIT, 0)) as column:
            lanes = min(width, schedule.lanes)
            _down(fold, column, [lanes] * (width // lanes))


def _down(fold: Folder, column: Value, widths: Sequence[int]) -> None:
    """Blocks that lie side by side go down together."""
    first = Block.first(fold.kernel)
    blocks = [first.at_column(column + sum(widths[:index]), width) for index, width in enumerate(widths)]
    running = [fold.begin(block, fold.resumes) for block in blocks]
    for block in blocks:
        block.evaluate(fold.kernel.invariant_in(ROWS))
    is_wide = fold.columns > _WIDE_TILE_BYTES // fold.schedule.number.size
    with fold.code.count(fold.rows) as row:
        if fold.schedule.has_whole_rows:
            fold.prefetch(blocks[0].at_row(row), sum(widths), ROWS, BYTES_AHEAD)
        elif widths[0] == fold.schedule.lanes:
            ahead = first.at_row(is_wide.select(row, row + fold.rows))
            further = is_wide.select(_COLUMNS_AHEAD, 0)
            fold.prefetch(ahead.at_column(column + further, 1), sum(widths), ROWS)
        for block, each in zip([block.at_row(row) for block in blocks], running, strict=True):
            each.state = fold.monoid.absorb(each.state, fold.items(block))
            if fold.schedule.is_scan:
                fold.store(block, each.state)
    for block, each in zip(blocks, running, strict=True):
        if not fold.schedule.is_scan:
            fold.store(block, each.state)


def _along_rows(fold: Folder) -> None:
    """Lanes share a row, and are combined at its end. Several rows go together while there are enough."""
    first, done = Block.first(fold.kernel), fold.code.variable(0)
    first.evaluate(fold.kernel.invariant_in(ROWS | COLUMNS))
    for height in sorted({fold.schedule.rows_together, 1}, reverse=True):
        with sweep(fold.code, done, fold.rows, height, fold.code.constant(BIT, 0)) as row:
            starts = [first.at_row(row + down) for down in range(height)]
            for start in starts:
                start.evaluate(fold.kernel.invariant_in(COLUMNS))
            results = replace(starts[0], rows=height)
            total = fold.begin(results, fold.resumes | (row != 0) if fold.schedule.folds_rows else fold.resumes)
            if fold.schedule.leaf:
                pairwise.add_rows(fold, starts, total)
            else:
                whole = fold.stretch(starts, fold.code.variable(0), fold.columns)
                total.state = fold.monoid.combine(total.state, whole)
            fold.store(results, total.state)
