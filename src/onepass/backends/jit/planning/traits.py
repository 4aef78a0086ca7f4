"""What planning needs to know of a formula."""

import functools
from typing import NamedTuple

from onepass.backends.jit.planning.schedule import Schedule
from onepass.ir.axes import Axis
from onepass.ir.opcodes import OPCODES
from onepass.ir.problem import Formula, stores


class Traits(NamedTuple):
    lead: int
    """The access whose order in memory the loops follow."""
    channels: int
    """How many values a store lays side by side."""
    index_sources: dict[int, set[int]]
    """For the access of each gather or scatter, those that its indices are computed from."""
    mask_sources: set[int]
    """If one mask can leave an element out of every write, the accesses that it is computed from."""
    widths: dict[int, int]
    """For each access, the size of the widest value that depends on it."""
    masks: int
    """How many instructions compute a bool."""
    masked_bytes: int
    """The size of the widest value that a bool is computed from, or that one chooses."""
    index_bytes: int
    """The sizes of the gathers' indices, added up."""
    work: int
    """The cost of the instructions that depend on memory, counted in additions."""
    depth: int
    """The cost of the longest chain of those instructions, each of which waits for the one before."""
    opcodes: frozenset[str]

    def widest(self, axis: Axis) -> int:
        """The size of the widest value that changes along an axis."""
        return max([size for access, size in self.widths.items() if axis.strides[access]], default=1)


@functools.lru_cache(256)
def traits(formula: Formula) -> Traits:
    sources, widths, work = dict[int, set[int]](), dict[int, int](), 0
    positions = {each.access for each in formula if each.opcode == "position"}
    reads: list[set[int]] = []  # For each instruction, the accesses that it depends on.
    chains: list[int] = []
    for each in formula:
        read = set[int]().union(*[reads[argument] for argument in each.arguments])
        if each.access is not None:
            if each.indices:
                sources.setdefault(each.access, set()).update(*[reads[index] for index in each.indices])
            read.add(each.access)
        reads.append(read)
        if each.opcode != "count":  # Its int64 is one for the whole block.
            widths |= {access: each.result.size for access in read if widths.get(access, 0) < each.result.size}
        cost = 0 if read <= positions else OPCODES[each.opcode].cost if each.opcode in OPCODES else 1
        chains.append(cost + max([chains[argument] for argument in each.arguments], default=0))
        work += cost
    return Traits(
        lead=next((each.access for each in formula if each.writes), None) or 0,
        channels=max([len(store.arguments) for store in stores(formula)], default=1),
        index_sources=sources,
        mask_sources=set() if (mask := common_mask(formula)) is None else reads[mask],
        widths=widths,
        masks=sum(each.result.kind == "b" for each in formula),
        masked_bytes=max(
            [each.reads.size for each in formula if each.result.kind == "b" or each.opcode == "select"], default=1
        ),
        index_bytes=sum(formula[index].result.size for index in {index for each in formula for index in each.indices}),
        work=work,
        depth=max(chains, default=0),
        opcodes=frozenset(each.opcode for each in formula),
    )


def common_mask(formula: Formula) -> int | None:
    """The instruction that masks every write, unless it is a constant, or a count of repeats."""
    mask, *others = {each.mask for each in formula if each.writes} or {None}
    repeats = any(each.opcode == "count" and each.reads.kind != "b" for each in formula)
    return None if mask is None or others or repeats or formula[mask].opcode == "constant" else mask


def is_bare_move(formula: Formula) -> bool:
    """Whether it loads through the first access, stores that through the second, and does nothing else."""
    return [(each.opcode, each.access, each.arguments) for each in formula] == [("load", 0, ()), ("store", 1, (0,))]


def copies_rows(formula: Formula, schedule: Schedule) -> bool:
    """Whether it is a bare move of long rows that are contiguous on both sides, in any order."""
    is_dense = all(pattern.column == 1 for pattern in schedule.patterns)
    return is_dense and is_bare_move(formula) and not schedule.short_rows and not schedule.ordered
