"""Joins regions whose stores interleave, as in stacking channels, into one that stores whole vectors."""

from collections.abc import Sequence

from onepass.backends.jit.kernels.transfer import SHUFFLE_BYTES
from onepass.ir.problem import Access, Region, Step

_MOST_STRANDS, _MOST_STEPS = 16, 128


def weave(regions: Sequence[Region]) -> Sequence[Region]:
    """The regions with each run of them that stores adjacent items as one, whose store has an argument for each."""
    if len(regions) <= _MOST_STRANDS:
        return _woven(regions, fills_rows=True)
    # Too many for one kernel, so they go in runs that fill a shuffle.
    length = SHUFFLE_BYTES // regions[0].formula[-1].result.size
    if len(first := _woven(regions[:length], fills_rows=False)) > 1 or len({each.formula for each in regions}) > 1:
        return regions
    runs = (_woven(regions[start : start + length], fills_rows=False) for start in range(length, len(regions), length))
    return [*first, *(region for run in runs for region in run)]


def _woven(regions: Sequence[Region], fills_rows: bool) -> Sequence[Region]:
    if len({region.shape for region in regions}) != 1:
        return regions
    stores = [
        region.accesses[step.access] for region in regions for step in region.formula
        if step.operation == "store" and step.access is not None
    ]  # fmt: skip
    if not 2 <= len(stores) <= _MOST_STRANDS or sum(len(region.formula) for region in regions) > _MOST_STEPS:
        return regions
    first = stores[0]
    woven = first._replace(size=first.size * len(stores))
    adjacent = [first._replace(offset=first.offset + index * first.size) for index in range(len(stores))]
    if stores != adjacent or (fills_rows and woven.size not in first.strides):
        return regions

    steps: dict[Step, int] = {}
    accesses: dict[Access, int] = {}
    strands: list[int] = []
    for region in regions:
        renumbered: list[int] = []
        for step in region.formula:
            arguments = tuple(renumbered[argument] for argument in step.arguments)
            if step.operation == "store":
                strands += arguments
                continue
            access = None if step.access is None else accesses.setdefault(region.accesses[step.access], len(accesses))
            renumbered.append(steps.setdefault(step._replace(arguments=arguments, access=access), len(steps)))
    store = regions[0].formula[-1]._replace(arguments=tuple(strands), access=len(accesses))
    return [Region((*steps, store), regions[0].shape, (*accesses, woven))]
