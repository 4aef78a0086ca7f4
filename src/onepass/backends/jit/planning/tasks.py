"""Plans a stage: its regions' tiles, dealt into tasks of about equal cost for threads to claim."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onepass.backends.jit.planning import nests, tiles
from onepass.backends.jit.planning.grids import Grid, region_grid
from onepass.backends.jit.planning.hazards import updates_in_place
from onepass.ir.costs import LARGEST_TASK, task_count
from onepass.ir.passes import Pass
from onepass.ir.problem import Region
from onepass.support.hardware import CACHE_LINE

_MOST_TOGETHER, _SMALLEST_SHARE = 16, 2 << 10
"""More pieces than this advance together only if they share cache lines, and each still gets a fair piece of a task."""
_MOST_WIDTHS = 4
"""Pieces of more widths than this share one general kernel, rather than wait for one each."""


@dataclass(eq=False)
class RegionPlan:
    """The plan that regions share when they differ only in where they start."""

    region: Region
    nest: nests.LoopNest
    element_cost: int
    cost: int
    footprint: int
    tiling: tiles.Tiling | None = None

    @property
    def grid(self) -> Grid:
        assert self.tiling
        return region_grid(self.region, self.nest, self.tiling)


class Group(NamedTuple):
    """Consecutive regions. Each of the group's tasks does the same fraction of every one."""

    regions: int
    tasks: int


class StagePlan(NamedTuple):
    region_plans: list[RegionPlan]
    """One for each region."""
    groups: list[Group]
    cost: int


def layout_of(work: Pass) -> Hashable:
    """All that a pass's plan depends on. That leaves out where its accesses start."""
    return (*work[:2], *work[3:], updates_in_place(work), *[access[2:] for access in work.accesses])


def plan_stage(
    regions: Sequence[Region], layouts: Sequence[Hashable], vector_bytes: int, short_rows: bool = True
) -> StagePlan:
    shared: dict[Hashable, RegionPlan] = {}
    region_plans, largest = [], max([math.prod(shape) for shape in {region.shape for region in regions}], default=0)
    for region, key in zip(regions, layouts, strict=True):
        if (region_plan := shared.get(key)) is None:
            nest = nests.as_rim(region, nests.choose(region, vector_bytes, short_rows), largest, len(regions))
            each = tiles.cost(region, nest)
            total = each * math.prod(region.shape)
            region_plan = shared[key] = RegionPlan(region, nest, each, total, tiles.footprint(region))
        region_plans.append(region_plan)
    if short_rows and len({region_plan.nest.schedule.widths for region_plan in shared.values()}) > _MOST_WIDTHS:
        return plan_stage(regions, layouts, vector_bytes, short_rows=False)
    cost = sum(region_plan.cost for region_plan in region_plans)
    footprint = sum(region_plan.footprint for region_plan in region_plans)
    task = min(-(-cost // task_count(cost)), LARGEST_TASK)

    # Pieces that lie side by side in one array's rows advance together, so that it is swept once, in order.
    together = len(region_plans) > 1 and all(map(_has_gaps, shared.values()))
    if together and len(region_plans) > _MOST_TOGETHER:
        task = max(task, _SMALLEST_SHARE * len(region_plans))
        together = task <= LARGEST_TASK and all(map(_shares_lines, shared.values()))
    for region_plan in shared.values():
        share = task * region_plan.cost // cost if together else task
        region_plan.tiling = tiles.choose(
            region_plan.region, region_plan.nest, -(-share // region_plan.element_cost), footprint
        )
    groups = [Group(len(region_plans), -(-cost // task))] if together else _one_after_another(region_plans, task)
    return StagePlan(region_plans, groups, cost)


def _is_strided(region_plan: RegionPlan) -> bool:
    strides, accesses = region_plan.nest.columns.strides, region_plan.region.accesses
    return any(abs(stride) > access.size for stride, access in zip(strides, accesses, strict=True))


def _has_gaps(region_plan: RegionPlan) -> bool:
    return region_plan.nest.rows.extent > 1 or _is_strided(region_plan)


def _shares_lines(region_plan: RegionPlan) -> bool:
    return region_plan.nest.columns.extent * region_plan.region.accesses[0].size < 2 * CACHE_LINE or _is_strided(
        region_plan
    )


def _one_after_another(region_plans: Sequence[RegionPlan], task: int) -> list[Group]:
    """Small regions fill a task between them, and a large one makes many."""
    groups, waiting, cost = [], 0, 0
    for region_plan in region_plans:
        waiting, cost = waiting + 1, cost + region_plan.cost
        if cost >= task:
            assert region_plan.tiling
            groups.append(Group(waiting, min(-(-cost // task), region_plan.tiling.tiles // region_plan.tiling.grain)))
            waiting = cost = 0
    return [*groups, Group(waiting, 1)] if waiting else groups
