"""The default back end: plans a Problem's tiles, compiles its kernels, and writes it all down as an executable."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from onepass.backends.jit import kernel_cache
from onepass.backends.jit.planning import chunks, hazards, tasks
from onepass.backends.jit.planning.grids import Grid, KernelKey
from onepass.backends.jit.planning.interleaving import interleave
from onepass.backends.jit.planning.nests import LoopNest
from onepass.codegen.target import host
from onepass.ir.costs import LARGEST_TASK, task_count
from onepass.ir.passes import LoopCall, Pass, Stage, passes_of
from onepass.ir.problem import Access, Place, Problem, Refusal, Region, View
from onepass.runtime import executable, loader, replaced_loops
from onepass.runtime.state import POOLED_FROM
from onepass.support.hardware import CACHE_LINE

# Costs are in bytes of streaming, and set by the small cases of benchmark list A, hot and paced.
_COST_PER_THREAD = 160 << 10
"""Where two cores share no cache, handing work over takes more than a microsecond."""
_COST_TO_WAKE = 1 << 20
_COST_TO_RELEASE_GIL = 2 * _COST_PER_THREAD

_POOLED_PIECE_FROM = 16 << 10
"""Where a call's results add up to `POOLED_FROM`, each one of this many bytes comes from the pool."""
_UNCUT = 1 << 62
"""Beyond any length."""
_MOST_KERNELS = 24
"""A stage that needs more would spend longer compiling than NumPy spends on all of it."""


class Launchable:
    """A primitive that the native code runs by itself."""

    def __init__(self, writer: Writer) -> None:
        self.launch = loader.load().launch
        self.hazards, self._referents = writer.hazards, writer.referents
        self.executable = np.frombuffer(writer.data, np.uint8)
        self.size = 2 * self.executable.size  # The keys take about as much again.

    def run(self, operands: list[Any]) -> Any:
        return self.launch(self.executable, operands)


def build(problem: Problem) -> Launchable:
    return Launchable(Writer(problem))


class WrittenRegion(NamedTuple):
    """Where a region's record and its grid lie in the executable."""

    record: int
    grid: int
    nest: LoopNest


class Writer:
    """Writes a Problem's executable. Passes that differ only in buffers and offsets, as a loop's do, share a plan."""

    def __init__(self, problem: Problem) -> None:
        loader.load()  # It refuses where generated code cannot run.
        slots = replaced_loops.slots_of(problem)
        self.hazards = hazards.hazards(problem)
        self.regions: list[WrittenRegion] = []
        self.data = bytearray(ctypes.sizeof(executable.Launch))
        self.referents: list[object] = [view.dtype for view in (*problem.operands, *problem.results)]
        """Keeps alive the objects whose addresses the executable holds."""
        self._temporaries, self._cost = problem.temporaries, 0
        self._plans: dict[Hashable, tuple[tasks.StagePlan, dict[tasks.RegionPlan, int]]] = {}
        self._grids: dict[Hashable, tuple[Grid, int]] = {}
        self._kernels: dict[int, KernelKey] = {}
        """By the offset of the grid that is to hold its address."""
        stages = [self._chunked(each) if isinstance(each, Stage) else self._plain(each) for each in problem.stages]
        self._link()
        for stage in stages:
            stage.wakes = self._cost >= _COST_TO_WAKE
        overlaps = [_overlap(problem, hazard) for hazard in self.hazards]
        total = sum(view.nbytes for view in problem.results)
        results = [self._result(view, total) for view in problem.results]
        workspace, scratch = (_room(problem.temporaries.values(), is_scratch) for is_scratch in (False, True))
        is_pooled = total >= POOLED_FROM or workspace + scratch > executable.STACK_WORKSPACE
        is_long = is_pooled or self._cost >= _COST_TO_RELEASE_GIL
        launch = executable.Launch(
            name=self._text(problem.name) if problem.name else 0,
            operand_count=len(problem.operands),
            dtypes=self._words([id(view.dtype) for view in problem.operands]),
            result_count=len(results),
            results=self._records(results),
            hazard_count=len(overlaps),
            hazards=self._records(overlaps),
            slot_count=len(slots),
            slots=self._words(chain(*slots)),
            stage_count=len(stages),
            stages=self._records(stages),
            return_count=len(problem.returns),
            returns=self._words(problem.returns),
            form=executable.FORMS.index(problem.form),
            workspace_bytes=workspace,
            scratch_bytes=scratch,
            threads=max([1, *(stage.threads for stage in stages)]) if is_long else 0,
        )
        self.data[: ctypes.sizeof(launch)] = bytes(launch)

    def _link(self) -> None:
        """The kernels are asked for together, so that they can be compiled side by side."""
        for offset, kernel in zip(self._kernels, kernel_cache.kernels(self._kernels.values()), strict=True):
            executable.Grid.from_buffer(self.data, offset).kernel = kernel.address
            self.referents.append(kernel)

    def _words(self, words: Iterable[int]) -> int:
        offset = len(self.data)
        self.data += array("q", words)
        return offset

    def _text(self, text: str) -> int:
        return self._words(array("q", text.encode().ljust(len(text) + 8 & -8, b"\0")))

    def _records(self, records: Sequence[ctypes.Structure]) -> int:
        offset = len(self.data)
        self.data += b"".join(map(bytes, records))
        return offset

    def _result(self, view: View, total: int) -> executable.Result:
        size = view.nbytes
        pooled = size if total >= POOLED_FROM and size >= _POOLED_PIECE_FROM else 0
        strides = view.strides if size else (0,) * len(view.shape)
        return executable.Result(id(view.dtype), len(view.shape), self._words(view.shape), self._words(strides), pooled)

    def _plain(self, regions: Sequence[Region]) -> executable.Stage:
        regions = interleave(regions)
        keys = tuple([tasks.layout_of(region) for region in regions])
        if (known := self._plans.get(keys)) is None:
            plan = tasks.plan_stage(regions, keys, host().vector_bytes)
            grids = {region_plan: region_plan.grid for region_plan in set(plan.region_plans)}
            if (needed := len({grid.kernel for grid in grids.values()})) > _MOST_KERNELS:
                raise Refusal(f"the operands' layouts and dtypes call for {needed} different kernels")
            known = self._plans[keys] = plan, {each: self._grid(grid, each.region) for each, grid in grids.items()}
        plan, offsets = known
        groups, first_region, first_task = [], 0, 0
        for group in plan.groups:
            words: list[int] = []
            for index in range(first_region, first_region + group.regions):
                region_plan = plan.region_plans[index]
                self.regions.append(
                    WrittenRegion(len(self.data) + 8 * len(words), offsets[region_plan], region_plan.nest)
                )
                words += (offsets[region_plan], _UNCUT)
                for access, shift in zip(regions[index].accesses, region_plan.nest.shifts, strict=True):
                    words += self._start(access, shift)
            groups.append(executable.Group(first_task, group.tasks, group.regions, self._words(words)))
            first_region, first_task = first_region + group.regions, first_task + group.tasks
        return self._stage(groups, first_task, plan.cost)

    def _chunked(self, stage: Stage) -> executable.Stage:
        words = []
        for chunked in stage.passes:
            key = (tasks.layout_of(chunked.work), chunked.axis, chunked.scale, chunked.footprint)
            if (known := self._grids.get(key)) is None:
                grid = chunks.plan_pass(chunked, host().vector_bytes)
                known = self._grids[key] = grid, self._grid(grid, chunked.work)
            words.append(known[1])
            for access, shift, advance in zip(chunked.work.accesses, known[0].shifts, chunked.advances, strict=True):
                words += (*self._start(access, shift), *advance)
        extent, pieces, step, halves, cell = stage.chunks
        count = min(pieces, max(task_count(stage.cost), stage.cost // LARGEST_TASK))
        limits = [work.most_threads for work in passes_of(stage) if isinstance(work, LoopCall) and work.most_threads]
        group = executable.Group(0, count, len(stage.passes), self._words(words))
        record = self._stage([group], count, stage.cost, *limits)
        record.extent, record.chunks, record.step, record.halves, record.cell = extent, pieces, step, halves, cell
        return record

    def _stage(self, groups: Sequence[executable.Group], count: int, cost: int, *most_threads: int) -> executable.Stage:
        self._cost += cost
        threads = min(count, cost // _COST_PER_THREAD, *most_threads)
        return executable.Stage(len(groups), self._records(groups), count, threads)

    def _start(self, access: Access, shift: int) -> tuple[int, int]:
        if place := self._temporaries.get(access.buffer):
            space = executable.SCRATCH if place.is_scratch else executable.WORKSPACE
            return space if place.reuses_operand is None else place.reuses_operand, place.offset + access.offset + shift
        return access.buffer, access.offset + shift

    def _grid(self, grid: Grid, work: Pass) -> int:
        if len(work.accesses) > executable.MOST_ACCESSES:
            raise Refusal(f"a kernel takes at most {executable.MOST_ACCESSES} arrays")
        if isinstance(work, LoopCall):
            self.referents.append(work.loop)
        accesses = zip(grid.rows.strides, grid.columns.strides, work.accesses, strict=True)
        strides = [word for row, column, access in accesses for word in (row, column, *chain(*access.tables))]
        record = executable.Grid(
            flags=grid.flags,
            runs=grid.runs,
            grain=grid.grain,
            accesses=len(work.accesses),
            strides=self._words([*strides, *grid.parameters]),
            loop_count=len(grid.loops),
            loops=self._words([word for loop in grid.loops for word in (*loop[:-1], *loop.strides)]),
            rows=grid.rows.extent,
            tile_rows=grid.tile_rows,
            columns=grid.columns.extent,
            tile_columns=grid.tile_columns,
            cut=grid.cut,
            scale=grid.scale,
        )
        self._kernels[offset := self._records([record])] = grid.kernel
        return offset


def _room(places: Iterable[Place], is_scratch: bool) -> int:
    """The bytes that the workspace or one thread's scratch takes, in pairs of lines, which CPUs fetch together."""
    ends = [each.offset + each.size for each in places if each.is_scratch == is_scratch and each.reuses_operand is None]
    end = max(ends, default=0)
    return end + -end % (2 * CACHE_LINE)


def _overlap(problem: Problem, hazard: hazards.Hazard) -> executable.Overlap:
    output, source = problem.operands[hazard.output], problem.operands[hazard.input]
    return executable.Overlap(hazard.output, *output.bounds, hazard.input, *source.bounds, hazard.may_coincide)
