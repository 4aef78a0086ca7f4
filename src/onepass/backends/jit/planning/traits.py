"""What planning needs to know of a formula."""

import functools
from typing import NamedTuple

from onepass.backends.jit.planning.axes import Axis
from onepass.ir.problem import Formula


class Traits(NamedTuple):
    roles: dict[int, str]
    """Whether each access is a "load", "gather" or "store". One that only gives an extent is missing."""
    lead: int
    """The access whose order in memory the loops follow."""
    sources: dict[int, set[int]]
    """For each gather's access, those that its index is computed from."""
    widths: dict[int, int]
    """For each access, the size of the widest value that depends on it."""
    masks: int
    """How many steps compute a bool."""
    index_bytes: int
    """The sizes of the gathers' indices, added up."""

    def widest(self, axis: Axis) -> int:
        """The size of the widest value that changes along an axis."""
        return max([size for access, size in self.widths.items() if axis.strides[access]], default=1)


@functools.lru_cache(256)
def traits(formula: Formula) -> Traits:
    roles: dict[int, str] = {}
    sources, widths, reads = {}, dict[int, int](), list[set[int]]()
    for step in formula:
        reads.append(set().union(*(reads[argument] for argument in step.arguments)))
        if step.access is not None and step.operand is None:
            roles[step.access] = step.operation
            if step.operation == "gather":
                sources[step.access] = set(reads[-1])
            reads[-1].add(step.access)
        widths |= {access: max(widths.get(access, 1), step.result.size) for access in reads[-1]}
    lead = next((access for access, role in roles.items() if role == "store"), 0)
    masks = sum(step.result.kind == "b" for step in formula)
    indices = {step.arguments[0] for step in formula if step.operation == "gather"}
    return Traits(roles, lead, sources, widths, masks, sum(formula[index].result.size for index in indices))
