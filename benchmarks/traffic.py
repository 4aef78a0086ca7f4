"""How many bytes a case has to read."""

import numpy as np

from benchmarks.cases import Operand, arrays_in
from benchmarks.machine import CACHE_LINE
from benchmarks.pipelines import GATHERS


def bytes_read(case, values):
    """Count each operand once, and of a gathered table only the cache lines that the indices reach."""
    gathers = {0: 1} if case.name == "take" else GATHERS.get(case.name, {})
    total = 0
    for position, (argument, value) in enumerate(zip(case.arguments, values, strict=True)):
        if isinstance(argument, Operand):
            size = sum(array.nbytes for array in arrays_in(value))
            if position in gathers:
                size *= share_reached(value, values[gathers[position]], case.keywords.get("axis", 0))
            total += size
    return max(1, round(total))


def share_reached(table, indices, axis):
    reached = np.zeros(table.shape[axis], bool)
    reached[indices] = True
    per_line = max(1, CACHE_LINE // abs(table.strides[axis]))
    if per_line > 1:
        reached = np.logical_or.reduceat(reached, np.arange(0, reached.size, per_line))
    return np.count_nonzero(reached) / reached.size
