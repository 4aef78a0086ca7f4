"""The default back end: plans a Problem's tiles, compiles its kernels, and writes it all down as an executable."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from onepass.backends.jit import kernel_cache
from onepass.backends.jit.kernels import tile
from onepass.backends.jit.planning import hazards, tasks
from onepass.backends.jit.planning.interleaving import interleave
from onepass.backends.jit.planning.schedule import Schedule
from onepass.codegen.target import host
from onepass.ir.opcodes import sets_hardware_flags
from onepass.ir.passes import Stage
from onepass.ir.problem import Formula, Place, Problem, Refusal, Region, View
from onepass.runtime import executable, loader
from onepass.runtime.kernel_abi import IN_PLACE
from onepass.support.hardware import CACHE_LINE

# Costs are in bytes of streaming, and set by the small cases of benchmark list A, hot and paced.
_COST_PER_THREAD = 112 << 10
_COST_TO_WAKE = 1 << 20
_COST_TO_RELEASE_GIL = 2 * _COST_PER_THREAD

_POOLED_FROM, _POOLED_PIECE_FROM = 64 << 10, 16 << 10
"""Smaller results are `malloc`'s, which keeps their pages mapped by itself unless there are many."""
_MOST_KERNELS = 24
"""A call that needs more would spend longer compiling than NumPy spends on all of it."""


class Launchable:
    """A primitive that the native code runs by itself."""

    def __init__(self, problem: Problem) -> None:
        self._launch = loader.load().launch
        self.hazards = hazards.hazards(problem)
        writer = _Writer(problem, self.hazards)
        self.executable = np.frombuffer(writer.data, np.uint8)
        self.size = 2 * self.executable.size  # The keys take about as much again.
        self._referents = (writer.kernels, [view.dtype for view in (*problem.operands, *problem.results)])

    def run(self, operands: list[Any]) -> Any:
        return self._launch(self.executable, operands)


build = Launchable


class _Kernel:
    def __init__(self, formula: Formula, schedule: Schedule) -> None:
        from onepass.codegen.engine import Code

        self._code = Code(tile.generate(formula, schedule, host()))
        self.address = self._code.address("kernel")
        self.flags = executable.SIGNALS if any(map(sets_hardware_flags, formula)) else 0


class _Writer:
    def __init__(self, problem: Problem, risks: Sequence[hazards.Hazard]) -> None:
        self.data = bytearray(ctypes.sizeof(executable.Launch))
        self.kernels: set[_Kernel] = set()
        self._temporaries = problem.temporaries
        interleaved = [interleave(regions) for regions in problem.stages if not isinstance(regions, Stage)]
        plans = [tasks.plan_stage(regions, host().vector_bytes) for regions in interleaved]
        needed = {(each.region.formula, each.nest.schedule) for plan in plans for each in set(plan.patterns)}
        if len(needed) > _MOST_KERNELS:
            raise Refusal(f"the operands' layouts and dtypes call for {len(needed)} different kernels")
        stages = [self._stage(*each) for each in zip(interleaved, plans, strict=True)]
        overlaps = [_overlap(problem, hazard) for hazard in risks]
        total = sum(view.size * view.dtype.itemsize for view in problem.results)
        results = [self._result(view, total) for view in problem.results]
        workspace, scratch = (_room(problem.temporaries.values(), is_scratch) for is_scratch in (False, True))
        is_pooled = total >= _POOLED_FROM or workspace + scratch > executable.STACK_WORKSPACE
        is_long = is_pooled or sum(plan.cost for plan in plans) >= _COST_TO_RELEASE_GIL
        launch = executable.Launch(
            name=self._text(problem.name) if problem.name else 0,
            operand_count=len(problem.operands),
            dtypes=self._words([id(view.dtype) for view in problem.operands]),
            result_count=len(results),
            results=self._records(results),
            hazard_count=len(overlaps),
            hazards=self._records(overlaps),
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
        size = view.size * view.dtype.itemsize
        pooled = size if total >= _POOLED_FROM and size >= _POOLED_PIECE_FROM else 0
        strides = view.strides if size else (0,) * len(view.shape)
        return executable.Result(id(view.dtype), len(view.shape), self._words(view.shape), self._words(strides), pooled)

    def _stage(self, regions: Sequence[Region], plan: tasks.StagePlan) -> executable.Stage:
        grids = {pattern: self._grid(pattern) for pattern in set(plan.patterns)}
        groups, first_region, first_task = [], 0, 0
        for group in plan.groups:
            words = []
            for index in range(first_region, first_region + group.regions):
                pattern = plan.patterns[index]
                words.append(grids[pattern])
                for access, shift in zip(regions[index].accesses, pattern.nest.shifts, strict=True):
                    words += self._start(access.buffer, access.offset + shift)
            groups.append(executable.Group(first_task, group.tasks, group.regions, self._words(words)))
            first_region, first_task = first_region + group.regions, first_task + group.tasks
        threads = min(first_task, plan.cost // _COST_PER_THREAD)
        return executable.Stage(len(groups), self._records(groups), first_task, threads, plan.cost >= _COST_TO_WAKE)

    def _start(self, buffer: int, offset: int) -> tuple[int, int]:
        if place := self._temporaries.get(buffer):
            return executable.SCRATCH if place.is_scratch else executable.WORKSPACE, place.offset + offset
        return buffer, offset

    def _grid(self, pattern: tasks.Pattern) -> int:
        region, nest, tiling = pattern.region, pattern.nest, pattern.tiling
        assert tiling
        if len(region.accesses) > executable.MOST_ACCESSES:
            raise Refusal(f"a kernel takes at most {executable.MOST_ACCESSES} arrays")
        key = (region.formula, nest.schedule)
        self.kernels.add(kernel := kernel_cache.kernel(key, lambda: _Kernel(*key)))
        strides = zip(nest.rows.strides, nest.columns.strides, region.accesses, strict=True)
        grid = executable.Grid(
            kernel=kernel.address,
            flags=tiling.flags | kernel.flags | (IN_PLACE if hazards.updates_in_place(region) else 0),
            runs=tiling.tiles // tiling.grain,
            grain=tiling.grain,
            accesses=len(region.accesses),
            strides=self._words(
                [word for row, column, access in strides for word in (row, column, *chain(*access.tables))]
            ),
            loop_count=len(tiling.loops),
            loops=self._words([word for loop in tiling.loops for word in (*loop[:3], 0, 0, *loop.strides)]),
            rows=nest.rows.extent,
            tile_rows=tiling.rows,
            columns=nest.columns.extent,
            tile_columns=tiling.columns,
        )
        return self._records([grid])


def _room(places: Iterable[Place], is_scratch: bool) -> int:
    """The bytes that the workspace or one thread's scratch takes, in pairs of lines, which CPUs fetch together."""
    end = max([place.offset + place.size for place in places if place.is_scratch == is_scratch], default=0)
    return end + -end % (2 * CACHE_LINE)


def _overlap(problem: Problem, hazard: hazards.Hazard) -> executable.Overlap:
    output, source = problem.operands[hazard.output], problem.operands[hazard.input]
    return executable.Overlap(hazard.output, *output.bounds, hazard.input, *source.bounds, hazard.may_coincide)
