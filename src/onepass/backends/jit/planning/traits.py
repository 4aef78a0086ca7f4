"""What planning needs to know of a formula."""

import functools
from typing import NamedTuple

from onepass.backends.jit.planning.axes import Axis
from onepass.ir.problem import Formula, stores


class Traits(NamedTuple):
    lead: int
    """The access whose order in memory the loops follow."""
    channels: int
    """How many values a store lays side by side."""
    sources: dict[int, set[int]]
    """For each gather's access, those that its index is computed from."""
    widths: dict[int, int]
    """For each access, the size of the widest value that depends on it."""
    masks: int
    """How many instructions compute a bool."""
    index_bytes: int
    """The sizes of the gathers' indices, added up."""

    def widest(self, axis: Axis) -> int:
        """The size of the widest value that changes along an axis."""
        return max([size for access, size in self.widths.items() if axis.strides[access]], default=1)


@functools.lru_cache(256)
def traits(formula: Formula) -> Traits:
    sources, widths, reads = {}, dict[int, int](), list[set[int]]()
    for instruction in formula:
        reads.append(set().union(*(reads[argument] for argument in instruction.arguments)))
        if instruction.access is not None and instruction.touches_memory:
            if instruction.opcode == "gather":
                sources[instruction.access] = set(reads[-1])
            reads[-1].add(instruction.access)
        widths |= {access: max(widths.get(access, 1), instruction.result.size) for access in reads[-1]}
    lead = next((store.access for store in stores(formula)), None) or 0
    channels = max([len(store.arguments) for store in stores(formula)], default=1)
    masks = sum(instruction.result.kind == "b" for instruction in formula)
    indices = {instruction.arguments[0] for instruction in formula if instruction.opcode == "gather"}
    return Traits(lead, channels, sources, widths, masks, sum(formula[index].result.size for index in indices))


def is_bare_move(formula: Formula) -> bool:
    """Whether it loads through the first access, stores that through the second, and does nothing else."""
    return [(each.opcode, each.access, each.arguments) for each in formula] == [("load", 0, ()), ("store", 1, (0,))]
