"""Vector math functions for `exact=False`: within 2 ULP of the true value, with or without FMA.

Each reduces its argument to a short interval, and evaluates a polynomial there. Arguments are classified by their
bits, because the hardware's comparisons raise "invalid" for a NaN. The few that need more care, such as those whose
result is subnormal, take a branch that most vectors skip.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onepass.backends.jit.kernels import coefficients
from onepass.backends.jit.kernels.numbers import Numbers, magnitude, sign_bit
from onepass.codegen.function import Function
from onepass.codegen.values import F64, Value, ValueLike
from onepass.runtime.kernel_abi import DIVIDE_BY_ZERO, INVALID

_LN2, _HALF_PI = (math.log(2), 2.3190468138462996e-17), (math.pi / 2, 6.123233995736766e-17)
"""Each is the nearest float64, and what the true number has beyond that."""
_HORNER_TERMS = 7
"""A longer polynomial is evaluated as a tree, by Estrin's scheme: one long chain would keep the multipliers waiting."""


def _split(constant: tuple[float, float], bits: int) -> tuple[float, float]:
    """A constant rounded to so many bits after the point, and the rest of it."""
    nearest, beyond = constant
    high = math.ldexp(round(math.ldexp(nearest, bits)), -bits)
    return high, nearest - high + beyond


class _Floats:
    """The format of a vector's floats, and arithmetic on them."""

    def __init__(self, numbers: Numbers, x: Value) -> None:
        assert isinstance(x.code, Function)
        self.code, self._numbers, self._like = x.code, numbers, x
        self.bits = x.type.bits
        self.fraction, self.bias = (23, 127) if self.bits == 32 else (52, 1023)
        self.infinity = self.encode(math.inf)
        self.ln2_high, self.ln2_low = _split(_LN2, self.fraction - 11)  # Any exponent times the high part is exact.

    def encode(self, number: float) -> int:
        """The bits of a positive number. They are ordered as the numbers are."""
        return int(np.array(number, f"f{self.bits // 8}").view(f"u{self.bits // 8}"))

    def decode(self, bits: Value) -> Value:
        return bits.bitcast(self._like.type.times(1))

    def value(self, operand: ValueLike) -> Value:
        if isinstance(operand, Value):
            return operand
        return self._like.like(float(np.array(operand, f"f{self.bits // 8}")))

    def fma(self, left: ValueLike, right: ValueLike, addend: ValueLike) -> Value:
        """With one rounding where the CPU can."""
        a, b, c = map(self.value, (left, right, addend))
        return a.intrinsic("fma", b, c) if self._numbers.target.has_fma else a * b + c

    def polynomial(self, x: Value, terms: Sequence[float]) -> Value:
        """The lowest terms decide the rounding error, so they always follow Horner's rule."""
        if len(terms) <= _HORNER_TERMS:
            return self._horner(x, terms)
        rest, power = list[ValueLike](terms[2:]), x
        while len(rest) > 1:
            rest = [self._horner(power, rest[index : index + 2]) for index in range(0, len(rest), 2)]
            power = self.square(power)
        return self._horner(x, (*terms[:2], *rest))

    def _horner(self, x: Value, terms: Sequence[ValueLike]) -> Value:
        total = self.value(terms[-1])
        for term in reversed(terms[:-1]):
            total = self.fma(total, x, term)
        return total

    def square(self, x: Value) -> Value:
        """For use in a polynomial. The addend is too small to matter there, and keeps a tiny `x` from underflowing."""
        return self.fma(x, x, 2.0 ** -(self.bias // 2))

    def nearest_whole(self, x: Value, factor: float = 1) -> tuple[Value, Value]:
        """The whole number nearest to `x * factor`, and a word whose low bits hold that number plus the bias."""
        anchor = 1.5 * 2**self.fraction + self.bias  # Its last place is 1, so adding it rounds.
        moved = x + anchor if factor == 1 else self.fma(x, factor, anchor)
        return moved - anchor, moved.bits

    def power_of_two(self, biased: Value) -> Value:
        return self.decode(biased << self.fraction)

    def is_nan(self, size: Value) -> Value:
        """All bits set, which is a quiet NaN, in the lanes that hold one. `size` is a `magnitude`."""
        return (size > self.infinity).select(size.bits.like(-1), 0)


def exp(numbers: Numbers, x: Value) -> Value:
    """2**n exp(r), where x = n ln 2 + r."""
    floats = _Floats(numbers, x)
    code, size = floats.code, magnitude(x.bits)
    is_unusual = (size > floats.encode((floats.bias - 2) * math.log(2))).any()  # 2**n may not be a normal number.

    argument = code.variable(x)
    with code.when(is_unusual, rarely=True):
        beyond = floats.encode((floats.bias + floats.fraction + 2) * math.log(2))  # It returns infinity or zero.
        is_finite = size < floats.infinity
        argument.value = floats.decode(is_finite.select(size.minimum(beyond).bits | sign_bit(x.bits), 0))
    n, biased = floats.nearest_whole(argument.value, 1 / math.log(2))
    r = floats.fma(n, -floats.ln2_low, floats.fma(n, -floats.ln2_high, argument.value))
    near_one = floats.polynomial(r, (1, 1, *coefficients.EXP[floats.bits]))

    result = code.variable(x)
    for careful in code.either(is_unusual, rarely=True):
        if not careful:
            result.value = near_one * floats.power_of_two(biased)
            continue
        # Two normal factors let the hardware round a subnormal result, and flag overflow and underflow.
        doubly_biased = biased + floats.bias
        half = doubly_biased >> 1
        scaled = near_one * floats.power_of_two(half) * floats.power_of_two(doubly_biased - half)
        is_minus_infinity = x.bits == floats.infinity | 1 << floats.bits - 1
        special = is_minus_infinity.select(0, x.bits | floats.is_nan(size))
        result.value = (size < floats.infinity).select(scaled, floats.decode(special))
    return result.value


def log(numbers: Numbers, x: Value) -> Value:
    """n ln 2 + log(1 + f), where x = 2**n (1 + f) and 1 + f is within a factor of sqrt(2) of 1."""
    floats = _Floats(numbers, x)
    code, least_normal, root_half = floats.code, 1 << floats.fraction, floats.encode(0.5**0.5)
    is_unusual = (x.bits - least_normal >= floats.infinity - least_normal).any()  # Not a positive normal number.

    whole = 2.0**floats.fraction  # Its last place is 1, so an integer in its low bits is added to it.
    normal, offset = code.variable(x.bits), code.variable(x.like(whole + floats.bias))
    with code.when(is_unusual, rarely=True):
        is_subnormal = x.bits < least_normal
        raised = floats.decode(is_subnormal.select(x.bits, 0)) * whole
        normal.value = is_subnormal.select(raised.bits, x.bits)
        offset.value = is_subnormal.select(x.like(whole + floats.bias + floats.fraction), offset.value)
    moved = normal.value + (floats.encode(1) - root_half)
    n = floats.decode(moved >> floats.fraction | floats.encode(whole)) - offset.value
    f = floats.decode((moved & least_normal - 1) + root_half) - 1.0
    # log(1 + f) = 2 s + s**3 P, and 2 s = f - s f. That keeps the rounding of s out of the largest term.
    s = f / (f + 2.0)
    square = s * s
    correction = floats.fma(square, floats.polynomial(square, coefficients.LOG[floats.bits]), -0.0 - f)
    result = code.variable(floats.fma(n, floats.ln2_high, floats.fma(s, correction, floats.fma(n, floats.ln2_low, f))))

    with code.when(is_unusual, rarely=True):
        size = magnitude(x.bits)
        is_negative = (sign_bit(x.bits) != 0) & (size != 0) & (size <= floats.infinity)
        numbers.status.flag(INVALID, is_negative)
        numbers.status.flag(DIVIDE_BY_ZERO, size == 0)
        of_positive = (size < floats.infinity).select(result.value, floats.decode(x.bits | floats.is_nan(size)))
        result.value = (size == 0).select(-math.inf, is_negative.select(math.nan, of_positive))
    return result.value


def tanh(numbers: Numbers, x: Value) -> Value:
    """A polynomial for a small |x|. Otherwise |x| = n ln(2) / 2 + r, and the same polynomial gives t = tanh(r).

    Then exp(2 |x|) = 2**n (1 + t) / (1 - t), and tanh |x| = 1 - 2 / (exp(2 |x|) + 1).
    """
    floats, size = _Floats(numbers, x), magnitude(x.bits)
    is_large = size > floats.encode(coefficients.TANH_SPLIT)
    a = floats.decode(size.minimum(floats.encode(coefficients.TANH_LIMIT[floats.bits])))
    n, biased = floats.nearest_whole(a, 2 / math.log(2))
    r = floats.fma(is_large.select(n, 0.0), -math.log(2) / 2, a)
    square = floats.square(r)
    t = floats.fma(r, square * floats.polynomial(square, coefficients.TANH[floats.bits]), r)
    power = floats.power_of_two(biased)
    large = floats.fma((1.0 - t) / floats.fma(power - 1.0, t, power + 1.0), -2, 1)
    return floats.decode(is_large.select(large, t).bits | (sign_bit(x.bits) | floats.is_nan(size)))


def erf(numbers: Numbers, x: Value) -> Value:
    """An odd polynomial for a small |x|, and otherwise 1 - 2**P(|x|)."""
    floats, size = _Floats(numbers, x), magnitude(x.bits)
    a = floats.decode(size.minimum(floats.encode(coefficients.ERF_LIMIT[floats.bits])))
    small = floats.fma(a, floats.polynomial(floats.square(a), coefficients.ERF[floats.bits]), a)
    exponent = floats.polynomial(a - coefficients.ERF_SPLIT, coefficients.ERFC_EXPONENT[floats.bits])
    n, biased = floats.nearest_whole(exponent)
    near_minus_one = floats.polynomial(exponent - n, [-each for each in (1, *coefficients.ERFC_POWER[floats.bits])])
    large = floats.fma(near_minus_one, floats.power_of_two(biased), 1)
    chosen = (size > floats.encode(coefficients.ERF_SPLIT)).select(large, small)
    return floats.decode(chosen.bits | (sign_bit(x.bits) | floats.is_nan(size)))


def sin(numbers: Numbers, x: Value) -> Value:
    return _circular(numbers, x, "sin")


def cos(numbers: Numbers, x: Value) -> Value:
    return _circular(numbers, x, "cos")


def _circular(numbers: Numbers, x: Value, name: str) -> Value:
    """For float64. With |x| = n pi / 2 + r, the quadrant n chooses between sin(r) and cos(r), and gives the sign.

    Two parts of pi / 2 leave too few bits of r if x is huge or next to a multiple. The C library takes those lanes.
    """
    floats, size = _Floats(numbers, x), magnitude(x.bits)
    high, low = _split(_HALF_PI, 32)  # Any n below 2**20 times the high part is exact.
    a = floats.decode(size.minimum(floats.encode(2.0**20)))
    n, biased = floats.nearest_whole(a, 2 / math.pi)
    r = floats.fma(n, -low, floats.fma(n, -high, a))
    square, quadrant = floats.square(r), biased + (int(name == "cos") - floats.bias)
    sine = floats.fma(r, square * floats.polynomial(square, coefficients.SIN[64]), r)
    cosine = floats.fma(square, floats.polynomial(square, (-0.5, *coefficients.COS[64])), 1)
    sign = sign_bit(quadrant << 62) ^ (sign_bit(x.bits) if name == "sin" else 0)
    result = floats.code.variable(
        floats.decode((quadrant & 1 == 0).select(sine, cosine).bits ^ sign | floats.is_nan(size))
    )

    has_cancelled = magnitude(r.bits) + (28 << floats.fraction) < size
    is_unusual = (has_cancelled | (size >= floats.encode(2.0**20))) & (size <= floats.infinity)
    with floats.code.when(is_unusual.any(), rarely=True):
        lanes = floats.code.stack(x.type.size)
        lanes.store(is_unusual.select(x, 1.0))
        with floats.code.count(x.type.size, 0, F64.size) as at:
            lanes.at(at).store(floats.code.call(name, F64, lanes.at(at).load(F64)))
        result.value = is_unusual.select(lanes.load(x.type), result.value)
    return result.value


def arcsin(numbers: Numbers, x: Value) -> Value:
    """A polynomial up to 1 / 2, and from there pi / 2 - 2 arcsin(s), where s**2 = (1 - |x|) / 2."""
    floats, size = _Floats(numbers, x), magnitude(x.bits)
    numbers.status.flag(INVALID, (size > floats.encode(1)) & (size <= floats.infinity))
    a, is_large = floats.decode(size.minimum(floats.encode(1))), size > floats.encode(0.5)
    square = is_large.select(floats.fma(a, -0.5, 0.5), floats.square(a))
    s = is_large.select(square.intrinsic("sqrt"), a)
    rest = square * floats.polynomial(square, coefficients.ARCSIN[floats.bits])
    # Adding pi / 2 in two halves keeps the sums small, and so nearly exact.
    high, low = _split(_HALF_PI, floats.fraction)
    large = floats.fma(s, -2, high / 2) + floats.fma(s * -2.0, rest, low) + high / 2
    chosen = is_large.select(large, floats.fma(s, rest, s))
    return (size > floats.encode(1)).select(math.nan, floats.decode(chosen.bits | sign_bit(x.bits)))
