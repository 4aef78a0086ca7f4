"""Which of the caller's arrays must not overlap. Whether they do is only known on each call."""

from collections import defaultdict
from typing import NamedTuple

from onepass.backends.jit.planning.traits import traits
from onepass.ir.problem import Problem, Region


class Hazard(NamedTuple):
    output: int
    input: int
    may_coincide: bool
    """It is safe for both to start at one address: each item is read just before it is replaced."""


def hazards(problem: Problem) -> list[Hazard]:
    operands, regions = len(problem.operands), [region for stage in problem.stages for region in stage]
    if not any(_stores_below(region, operands) for region in regions):
        return []
    # For each buffer, the regions that touch it and how.
    writes: dict[int, list[object]] = defaultdict(list)
    reads: dict[int, list[object]] = defaultdict(list)
    for region in regions:
        for index, role in traits(region.formula).roles.items():
            access = region.accesses[index]
            if 0 <= access.buffer < operands:
                (writes if role == "store" else reads)[access.buffer].append((id(region), access[1:]))
    return [
        Hazard(output, source, all(use == stores[0] for use in uses) and _is_alone(problem, output, source))
        for output, stores in writes.items()
        for source, uses in reads.items()
        if source != output
    ]


def _stores_below(region: Region, buffers: int) -> bool:
    return any(
        region.accesses[step.access or 0].buffer < buffers for step in region.formula if step.operation == "store"
    )


def _is_alone(problem: Problem, output: int, source: int) -> bool:
    """Whether the two have one layout, so that no other region's part of the output covers the input."""
    return problem.operands[output].bounds == problem.operands[source].bounds


def updates_in_place(region: Region) -> bool:
    roles = traits(region.formula).roles
    written = {access.buffer for index, access in enumerate(region.accesses) if roles.get(index) == "store"}
    return any(access.buffer in written for index, access in enumerate(region.accesses) if roles.get(index) == "load")
