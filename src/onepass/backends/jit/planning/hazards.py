"""Which of the caller's arrays must not overlap. Whether they do is only known on each call."""

from collections import defaultdict
from typing import NamedTuple

from onepass.ir.passes import Pass, passes_of
from onepass.ir.problem import Problem


class Hazard(NamedTuple):
    output: int
    input: int
    may_coincide: bool
    """It is safe for both to start at one address: each item is read just before it is replaced."""


def hazards(problem: Problem) -> list[Hazard]:
    if problem.form == "batch":
        return []
    operands, regions = len(problem.operands), [each for stage in problem.stages for each in passes_of(stage)]
    if not any(_stores_below(region, operands) for region in regions):
        return []
    # For each buffer, the regions that touch it and how.
    writes: dict[int, list[object]] = defaultdict(list)
    reads: dict[int, list[object]] = defaultdict(list)
    for region in regions:
        for access in region.accesses:
            if 0 <= access.buffer < operands:
                use = id(region), access.offset, access.size, access.strides, access.tables
                (writes if access.role == "store" else reads)[access.buffer].append(use)
    return [
        Hazard(output, source, all(use == stores[0] for use in uses) and _is_alone(problem, output, source))
        for output, stores in writes.items()
        for source, uses in reads.items()
        if source != output
    ]


def _stores_below(region: Pass, buffers: int) -> bool:
    return any(access.role == "store" and access.buffer < buffers for access in region.accesses)


def _is_alone(problem: Problem, output: int, source: int) -> bool:
    """Whether the two span the same bytes, so that no other region's part of the output covers the input."""
    return problem.operands[output].bounds == problem.operands[source].bounds


def updates_in_place(region: Pass) -> bool:
    written = {access.buffer for access in region.accesses if access.role == "store"}
    return any(access.buffer in written for access in region.accesses if access.role == "load" and not access.tables)
