"""Rough measures of a pass, by which it is dealt into chunks and tasks. Time is counted in bytes of streaming."""

import math

from onepass.ir.opcodes import OPCODES
from onepass.ir.passes import LoopCall, Pass
from onepass.ir.problem import Access

_SMALLEST_TASK, LARGEST_TASK, MOST_TASKS = 64 << 10, 512 << 10, 256
"""A task is large beside the cost of claiming it, and small enough for 64 threads to share a stage evenly."""
LARGE_TEMPORARY = 1 << 20
"""In bytes. Keeping smaller ones alive for longer adds little to the peak of memory."""
_LOOP_COST = 12
"""An inner loop such as `exp` takes as long over each byte as streaming takes over so many."""


def task_count(cost: int) -> int:
    """A power of two, since a few tasks must divide evenly among the threads."""
    return min(1 << max(cost // _SMALLEST_TASK, 1).bit_length() - 1, MOST_TASKS)


def cost_of(work: Pass) -> int:
    if isinstance(work, LoopCall):
        return math.prod(work.shape) * max([access.size for access in work.accesses]) * _LOOP_COST
    arithmetic = sum([OPCODES[each.opcode].cost for each in work.formula if each.opcode in OPCODES])
    return math.prod(work.shape) * (arithmetic // 2 + 1) + sum([bytes_of(work, each) for each in work.accesses])


def bytes_of(work: Pass, access: Access) -> int:
    """How many different bytes an access touches, leaving its tables aside."""
    distinct = math.prod([extent for extent, stride in zip(work.shape, access.strides, strict=True) if stride])
    return 0 if access.role == "position" else distinct * access.size
