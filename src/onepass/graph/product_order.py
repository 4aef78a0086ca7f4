"""Finds out how the installed NumPy rounds the product of two tiny matrices, so that a kernel can give its bits.

The layout of the operands chooses a routine of BLAS's, and the values change nothing in what that routine does. So
`matmul` is tried on operands of the very same layout. An order counts only if it explains every item of every result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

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

    def total(self, arithmetic: Any, products: Iterable[Sequence[Any]], dtype: DType) -> Any:
        """The sum, given each product's factors. `arithmetic` is an `Expression`, or `OnArrays`."""
        total = arithmetic.constant(self.start, dtype)
        for factors in products:
            if self.is_fused:
                total = arithmetic.apply("fma", *factors, total)
            else:
                product = functools.reduce(functools.partial(arithmetic.apply, "multiply"), factors)
                total = arithmetic.apply("add", total, product)
        return arithmetic.apply("add", total, arithmetic.constant(0, dtype)) if self.adds_zero else total


class OnArrays:
    """Stands in for an `Expression`, and computes at once on arrays what its kernel would."""

    def constant(self, value: object, dtype: DType) -> Any:
        return np.array(value, dtype)

    def apply(self, opcode: str, *arguments: Any) -> Any:
        return _fma(*arguments) if opcode == "fma" else getattr(np, opcode)(*arguments)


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
        for values in _samples(a, b):
            x, y = map(_laid_out, (a, b), values)
            # For a matrix times its own transpose, NumPy calls another routine.
            for right in (y, x.mT) if (a.shape, a.strides) == (b.shape[::-1], b.strides[::-1]) else (y,):
                result = x @ right
                candidates = [each for each in candidates if _are_same(_product(each, x, right), result)]
    return candidates[0] if candidates else None


def noise_source(dtype: DType) -> Callable[..., NDArray[Any]]:
    """A function that returns random integers in the shape that it is given. They are the same in every process."""
    import random

    draw = random.Random(0).randbytes
    return lambda *shape: np.frombuffer(draw(dtype.itemsize * math.prod(shape)), dtype).reshape(shape)


def _samples(a: View, b: View) -> Iterator[list[NDArray[np.generic]]]:
    """Stacks of numbers whose products have to be rounded, and then of zeros, infinities and tiny numbers."""
    noise, limits = noise_source(np.dtype(np.int32)), np.finfo(a.dtype)
    yield [noise(_RANDOM_SAMPLES, *view.shape) for view in (a, b)]
    mixed = [0.0, -0.0, limits.tiny, -limits.tiny]
    pairs = np.array(list(itertools.product([mixed, *[[each] * 4 for each in (*mixed, np.inf)]], repeat=2)))
    rows = np.arange(len(pairs)).repeat(_SPECIAL_SAMPLES)[:, None, None]
    yield [pairs[rows, side, noise(len(rows), *view.shape) % 4] for side, view in enumerate((a, b))]


def _laid_out(view: View, values: NDArray[np.generic]) -> Floats:
    """A stack of matrices with the view's strides. They lie an odd number of items apart, to vary their alignment."""
    pitch = (-(-view.bounds[1] // view.dtype.itemsize) | 1) * view.dtype.itemsize
    stack = np.ndarray(values.shape, view.dtype, bytearray(len(values) * pitch), strides=(pitch, *view.strides))
    stack[...] = values
    return stack


def _product(summing: Summing, a: Floats, b: Floats) -> Any:
    return summing.total(OnArrays(), [(a[:, :, term, None], b[:, None, term]) for term in range(a.shape[-1])], a.dtype)


def _fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in one rounding, by Boldo and Melquiond's method: the errors are added up and rounded to odd."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _split(a), _split(b)
    total, error = _two_sum(product, c)
    rest, lost = _two_sum(error, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)
    is_even = rest.view(f"i{rest.itemsize}") & 1 == 0
    rest = np.where(is_even & (lost != 0), np.nextafter(rest, lost * np.inf), rest)
    result = np.where((rest == 0) | np.isnan(rest), total, total + rest)
    return np.where((c == 0) & (a != 0) & (b != 0), product, result)  # A product that underflows keeps its sign.


def _split(value: Any) -> tuple[Any, Any]:
    """Two halves whose products with others are exact."""
    scaled = value * (2.0 ** (np.finfo(value.dtype).nmant // 2 + 1) + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and its error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _are_same(first: Floats, second: Floats) -> bool:
    is_equal = (first == second) & (np.signbit(first) == np.signbit(second))
    return bool((is_equal | (np.isnan(first) & np.isnan(second))).all())
