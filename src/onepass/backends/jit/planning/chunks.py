"""Plans each pass of a chunked stage: its kernel, and its tiles within one chunk."""

import math

from onepass.backends.jit.planning import folds, nests, tiles
from onepass.backends.jit.planning.grids import Grid, KernelKey, Loop, LoopCaller, region_grid
from onepass.ir.axes import Axis
from onepass.ir.builder import as_int64
from onepass.ir.passes import ChunkedPass, LoopCall, Pairwise
from onepass.ir.problem import Refusal, Region
from onepass.runtime.executable import COLUMNS, PLANES, ROWS, SIGNALS
from onepass.runtime.kernel_abi import PREFETCH, RESUME
from onepass.staging.cutting import axes_of
from onepass.support.hardware import cache_sizes


def plan_pass(chunked: ChunkedPass, vector_bytes: int) -> Grid:
    work, axes = chunked.work, axes_of(chunked.work)
    cut = None if chunked.axis is None else axes[chunked.axis]
    if isinstance(work, Region):
        return _region(work, cut, chunked, vector_bytes)
    if isinstance(work, LoopCall):
        *outer, rows, columns = axes if len(axes) > 1 else [Axis(1, (0,) * len(work.accesses)), *axes]
        kernel = LoopCaller(len(work.accesses), len(work.core_shape), len(work.core_strides), work.fails_if_invalid)
        grid = _nested(kernel, rows, columns, outer, rows.extent, cut)
        parameters = (work.loop.function, work.loop.context, work.loop.data, *work.core_shape, *work.core_strides)
        return grid._replace(flags=SIGNALS * work.loop.signals, parameters=parameters, scale=chunked.scale)
    nest = folds.choose(work, axes, cut, vector_bytes)
    grid = _nested((work.formula, nest.schedule), nest.rows, nest.columns, nest.outer, nest.tile_rows, cut)
    start = as_int64(work.start)
    run = work.order.run if isinstance(work.order, Pairwise) else 0
    return grid._replace(flags=SIGNALS * nest.schedule.signals, parameters=(start, run), scale=chunked.scale)


def _nested(kernel: KernelKey, rows: Axis, columns: Axis, outer: list[Axis], tile_rows: int, cut: Axis | None) -> Grid:
    """Tiles of whole rows, which follow each other in the order of the axes."""
    down = tuple([stride * tile_rows for stride in rows.strides])
    loops = [Loop(-(-rows.extent // tile_rows), tile_rows, 0, 0, RESUME * rows.ordered, down)]
    loops += [Loop(axis.extent, 0, 0, axis is cut, RESUME * axis.ordered, axis.strides) for axis in reversed(outer)]
    coordinate = 0 if cut is None else ROWS if cut is rows else COLUMNS if cut is columns else PLANES
    loops = [loop for loop in loops if loop.iterations > 1]
    return Grid(kernel, rows, columns, tile_rows, columns.extent, loops, [0] * len(rows.strides), cut=coordinate)


def _region(region: Region, cut: Axis | None, chunked: ChunkedPass, vector_bytes: int) -> Grid:
    nest = nests.choose(region, vector_bytes, short_rows=True)
    if cut and nest.schedule.short_rows and _contains(nest.columns, cut):  # Short rows have their width in the code.
        nest = nests.choose(region, vector_bytes, short_rows=False)
    grid = region_grid(region, nest, tiles.choose(region, nest, math.prod(region.shape), chunked.footprint))
    if cut is None:
        return grid
    coordinate, axis = coordinate_of(nest, cut)
    loops = [loop._replace(planes=coordinate == PLANES and loop.strides == axis.strides) for loop in grid.loops]
    grid = grid._replace(loops=loops, cut=coordinate, scale=chunked.scale * axis.extent // cut.extent)
    is_last = chunked.footprint and coordinate != PLANES and not nest.schedule.short_rows
    return _prefetching(grid, region, nest, chunked) if is_last else grid


def _prefetching(grid: Grid, region: Region, nest: nests.LoopNest, chunked: ChunkedPass) -> Grid:
    """The pass that writes a chunk out asks for the next one. Reading and writing then overlap, as in a single pass."""
    step = (1, 0) if grid.cut == ROWS else (0, 1)
    patterns = [
        pattern._replace(next_tile=step) if access.role == "load" and advance.per_cell and pattern.column else pattern
        for pattern, access, advance in zip(nest.schedule.patterns, region.accesses, chunked.advances, strict=True)
    ]
    is_wanted = any(pattern.next_tile for pattern in patterns) and chunked.footprint > cache_sizes()[-1] // 4
    schedule = nest.schedule._replace(patterns=tuple(patterns))
    return grid._replace(kernel=(region.formula, schedule), flags=grid.flags | PREFETCH * is_wanted)


def coordinate_of(nest: nests.LoopNest, cut: Axis) -> tuple[int, Axis]:
    """Which of a nest's axes ends earlier if one of the region's does."""
    for coordinate, axis in ((ROWS, nest.rows), (COLUMNS, nest.columns), *[(PLANES, axis) for axis in nest.outer]):
        if _contains(axis, cut):
            return coordinate, axis
    raise Refusal("the axis has been reversed, or merged with one outside it")


def _contains(merged: Axis, axis: Axis) -> bool:
    """Whether an axis is the outermost of those that were merged into another."""
    return [stride * merged.extent for stride in merged.strides] == [stride * axis.extent for stride in axis.strides]
