"""Plans a stage: its regions' tiles, dealt into tasks of about equal cost for threads to claim."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onepass.backends.jit.planning import nests, tiles
from onepass.backends.jit.planning.grids import Grid, region_grid
from onepass.backends.jit.planning.hazards import updates_in_place
from onepass.backends.jit.planning.traits import is_bare_move
from onepass.ir.costs import LARGEST_TASK, task_count
from onepass.ir.passes import Pass
from onepass.ir.problem import Region
from onepass.support.hardware import CACHE_LINE, cache_sizes

_MOST_TOGETHER, _SMALLEST_SHARE = 16, 2 << 10
"""More pieces than this advance together only if they share cache lines, and each still gets a fair piece of a task."""
_LONG_CACHED_RUN, _LONG_RUN = 512, 4096
"""Several pieces that are copied in runs of this many bytes are quicker one after another. Set by list A's splits."""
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
    plans, largest = [], max([math.prod(shape) for shape in {region.shape for region in regions}], default=0)
    for region, key in zip(regions, layouts, strict=True):
        if (plan := shared.get(key)) is None:
            nest = nests.as_rim(region, nests.choose(region, vector_bytes, short_rows), largest, len(regions))
            each = tiles.cost(region, nest)
            total = each * math.prod(region.shape)
            plan = shared[key] = RegionPlan(region, nest, each, total, tiles.footprint(region))
        plans.append(plan)
    if short_rows and len({plan.nest.schedule.widths for plan in shared.values()}) > _MOST_WIDTHS:
        return plan_stage(regions, layouts, vector_bytes, short_rows=False)
    cost = sum(plan.cost for plan in plans)
    footprint = sum(plan.footprint for plan in plans)
    task = min(-(-cost // task_count(cost)), LARGEST_TASK)

    # Pieces that lie side by side in one array's rows advance together, so that it is swept once, in order.
    together = len(plans) > 1 and all(map(_has_gaps, shared.values()))
    long_run = _LONG_CACHED_RUN if footprint <= cache_sizes()[-1] // 4 else _LONG_RUN
    if len(plans) > 2 and all(_copies_runs(plan, long_run) for plan in shared.values()):
        together = False
    if together and len(plans) > _MOST_TOGETHER:
        task = max(task, _SMALLEST_SHARE * len(plans))
        together = task <= LARGEST_TASK and all(map(_shares_lines, shared.values()))
    for plan in shared.values():
        share = task * plan.cost // cost if together else task
        plan.tiling = tiles.choose(plan.region, plan.nest, -(-share // plan.element_cost), footprint)
    groups = [Group(len(plans), -(-cost // task))] if together else _one_after_another(plans, task)
    return StagePlan(plans, groups, cost)


def _is_strided(plan: RegionPlan) -> bool:
    strides, accesses = plan.nest.columns.strides, plan.region.accesses
    return any(abs(stride) > access.size for stride, access in zip(strides, accesses, strict=True))


def _has_gaps(plan: RegionPlan) -> bool:
    return plan.nest.rows.extent > 1 or _is_strided(plan)


def _copies_runs(plan: RegionPlan, least_bytes: int) -> bool:
    is_long = plan.nest.columns.extent * plan.region.accesses[0].size >= least_bytes
    return is_long and is_bare_move(plan.region.formula) and not _is_strided(plan)


def _shares_lines(plan: RegionPlan) -> bool:
    return plan.nest.columns.extent * plan.region.accesses[0].size < 2 * CACHE_LINE or _is_strided(plan)


def _one_after_another(plans: Sequence[RegionPlan], task: int) -> list[Group]:
    """Small regions fill a task between them, and a large one makes many."""
    groups, waiting, cost = [], 0, 0
    for plan in plans:
        waiting, cost = waiting + 1, cost + plan.cost
        if cost >= task:
            assert plan.tiling
            groups.append(Group(waiting, min(-(-cost // task), plan.tiling.tiles // plan.tiling.grain)))
            waiting = cost = 0
    return [*groups, Group(waiting, 1)] if waiting else groups
