"""Finds out how the installed NumPy rounds the product of two tiny matrices, so that a kernel can give its bits.

The layout of the operands chooses a routine of BLAS's, and the values change nothing in what that routine does. So
`matmul` is tried on operands of the very same layout. An order counts only if it explains every item of every result.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass.graph import rules
from onepass.ir.problem import DType, Refusal, View

LONGEST_SIDE = 8
_MOST_BYTES = 4096
"""That a matrix may span."""
_RANDOM_SAMPLES, _SPECIAL_SAMPLES = 256, 8
"""Another order of summing changes about every third random result."""

Floats = NDArray[np.floating]


class Summing(NamedTuple):
    """A sum of products, from left to right."""

    is_fused: bool = False
    """Whether each product is added without being rounded first."""
    start: float = 0.0
    adds_zero: bool = False
    """Whether the sum is added to a result of zeros at the end. This and the sign of `start` decide a zero's sign."""


_CANDIDATES = [Summing(is_fused, *zeros) for is_fused in (True, False) for zeros in ((0.0,), (-0.0,), (0.0, True))]


def of_matmul(a: View, b: View) -> Summing:
    """For one matrix or vector of each operand. It refuses if NumPy sums in some other way."""
    a, b = (view._replace(buffer=0, offset=0, strides=view.strides_in(view.shape)) for view in (a, b))
    for view in (a, b):
        rules.writable(view, view.shape, a.dtype, "no")
        if min(view.strides) < 0 or view.bounds[1] > _MOST_BYTES or not view.dtype.isnative:
            raise Refusal("a matrix is reversed, spread out or byte-swapped")
    if max(*a.shape, *b.shape) > LONGEST_SIDE or (found := _search(a, b)) is None:
        raise Refusal("a kernel would sum in another order, which needs exact=False")
    return found


@functools.lru_cache(256)
def _search(a: View, b: View) -> Summing | None:
    a = a if len(a.shape) == 2 else a.splice(0, 0, 1)
    b = b if len(b.shape) == 2 else b.splice(1, 0, 1)
    candidates = _CANDIDATES
    with np.errstate(all="ignore"):
        for are_whole, values in _samples(a, b):
            x, y = map(_laid_out, (a, b), values)
            # For a matrix times its own transpose, NumPy calls another routine.
            for right in (y, x.mT) if (a.shape, a.strides) == (b.shape[::-1], b.strides[::-1]) else (y,):
                result = x @ right
                candidates = [each for each in candidates if _are_same(_product(each, x, right, are_whole), result)]
    return candidates[0] if candidates else None


def _samples(a: View, b: View) -> Iterator[tuple[bool, list[NDArray[np.generic]]]]:
    """Stacks of whole numbers whose products have to be rounded, and then of zeros, infinities and tiny numbers."""
    generator, limits = random.Random(0), np.finfo(a.dtype)

    def noise(*shape: int) -> NDArray[np.int32]:
        return np.frombuffer(generator.randbytes(4 * math.prod(shape)), np.int32).reshape(shape)

    bits = limits.nmant // 2 + 3  # Sums of their products still fit an int64.
    yield True, [noise(_RANDOM_SAMPLES, *view.shape) >> 31 - bits for view in (a, b)]
    mixed = [0.0, -0.0, limits.tiny, -limits.tiny]
    pairs = np.array(list(itertools.product([mixed, *[[each] * 4 for each in (*mixed, np.inf)]], repeat=2)))
    rows = np.arange(len(pairs)).repeat(_SPECIAL_SAMPLES)[:, None, None]
    yield False, [pairs[rows, side, noise(len(rows), *view.shape) % 4] for side, view in enumerate((a, b))]


def _laid_out(view: View, values: NDArray[np.generic]) -> Floats:
    """A stack of matrices with the view's strides. They lie an odd number of items apart, to vary their alignment."""
    pitch = (-(-view.bounds[1] // view.dtype.itemsize) | 1) * view.dtype.itemsize
    stack = np.ndarray(values.shape, view.dtype, bytearray(len(values) * pitch), strides=(pitch, *view.strides))
    stack[...] = values
    return stack


def _product(summing: Summing, a: Floats, b: Floats, are_whole: bool) -> Floats:
    dtype: DType = a.dtype
    total = np.full((*a.shape[:-1], b.shape[-1]), summing.start, dtype)
    for term in range(a.shape[-1]):
        x, y = a[:, :, term, None], b[:, None, term]
        if not summing.is_fused:
            total = total + x * y
        elif are_whole:  # Integers add exactly, and the conversion rounds once.
            total = (total.astype(np.int64) + x.astype(np.int64) * y.astype(np.int64)).astype(dtype)
        else:  # Added to a zero, a product that underflows keeps its own sign.
            total = np.where((total == 0) & (x != 0) & (y != 0), x * y, total + x * y)
    return total + 0 if summing.adds_zero else total


def _are_same(first: Floats, second: Floats) -> bool:
    is_equal = (first == second) & (np.signbit(first) == np.signbit(second))
    return bool((is_equal | (np.isnan(first) & np.isnan(second))).all())
