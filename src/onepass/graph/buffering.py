"""How NumPy's buffered iterator cuts arrays into calls of an inner loop. The bits of a result can depend on that.

A float sum adds up each call's items pairwise, and a loop may choose its method by the strides that it is given.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass.ir.axes import Axis, as_given
from onepass.ir.passes import Pairwise
from onepass.ir.problem import Number
from onepass.runtime import replaced_loops

BUFFER_SIZE = 8192
"""What `np.getbufsize()` returns unless a program changes it."""

KEEPS_ROWS_WHOLE = np.lib.NumpyVersion(np.__version__) >= "2.3.0rc1"
"""Whether NumPy's iterator buffers whole rows. Older releases fill each buffer, even if that ends mid-row."""


class Runs(NamedTuple):
    """The iterator takes its innermost `axes` as one, and calls the loop on `length` of their items at a time."""

    axes: int
    length: int


def runs(axes: Sequence[Axis], casts: int, buffer_size: int) -> Runs:
    """For merged axes, outermost first, and operands of which the first `casts` have to be converted.

    An ordered axis is one that is being reduced.
    """
    inner_first = axes[::-1]
    alike = next((at for at, axis in enumerate(inner_first) if axis.ordered != axes[-1].ordered), len(axes))
    sizes = [math.prod([axis.extent for axis in inner_first[: depth + 1]]) for depth in range(alike)]
    if not KEEPS_ROWS_WHOLE:
        return Runs(alike if axes[-1].ordered or sizes[0] < buffer_size else 1, min(sizes[-1], buffer_size))

    # Each further axis makes calls longer, but more operands need a buffer. NumPy takes the least cost for each item.
    best, best_cost = 0, 1 + casts
    for depth in range(1, alike):
        cost = 1 + casts + sum(buffered(axes, depth + 1)[casts:])
        if sizes[depth - 1] >= buffer_size:
            break
        if cost * sizes[best] <= best_cost * min(sizes[depth], buffer_size):
            best, best_cost = depth, cost
    core = sizes[best - 1] if best else 1
    return Runs(best + 1, sizes[best] if best_cost == 1 else min(sizes[best], buffer_size // core * core))


def buffered(axes: Sequence[Axis], depth: int) -> list[bool]:
    """For each operand, whether it takes a buffer to go through the innermost `depth` axes with one stride."""
    inner = axes[-depth:]
    shape = tuple([axis.extent for axis in inner])
    return [len(as_given(shape, [strides], ())) > 1 for strides in zip(*(axis.strides for axis in inner), strict=True)]


@functools.cache
def order_of_summing_is_known() -> bool:
    """Whether `runs` and `Pairwise` describe the installed NumPy. Any other order changes these sums' last bits."""
    replaced_loops.slots("add", Number("f", 8))  # It refuses, so that no answer about another library's loop is kept.
    noise = np.sin(np.arange(1.0, 1801.0)) * np.arange(1800.0) ** 3
    table = noise.reshape(3, 12, 50)
    samples: list[np.ndarray[Any, Any]] = [noise[:999], noise[:999].astype(">f8"), table[0, :, 1:], table[:, 1:, 1:]]
    with np.errstate():  # It also restores the size of the buffer.
        np.setbufsize(256)
        return all(np.add.reduce(sample, None) == _predicted_sum(sample, 256) for sample in samples)


def _predicted_sum(array: np.ndarray[Any, Any], buffer_size: int) -> float:
    axes = as_given(array.shape, [array.strides], range(array.ndim))
    depth, length = runs(axes, not array.dtype.isnative, buffer_size)
    total = 0.0
    for row in array.reshape(-1, math.prod([axis.extent for axis in axes[-depth:]])).tolist():
        for start in range(0, len(row), length):
            total += _pairwise_sum(row[start : start + length], Pairwise(length))
    return total


def _pairwise_sum(items: list[float], order: Pairwise) -> float:
    if len(items) > order.leaf:
        half = len(items) // 2 & -order.lanes
        return _pairwise_sum(items[:half], order) + _pairwise_sum(items[half:], order)
    whole, sums = len(items) & -order.lanes, [0.0] * order.lanes
    for index, item in enumerate(items[:whole]):
        sums[index % order.lanes] += item
    while len(sums) > 1:
        sums = [left + right for left, right in zip(sums[::2], sums[1::2], strict=True)]
    return functools.reduce(float.__add__, items[whole:], sums[0])  # Python's `sum` would compensate for rounding.
