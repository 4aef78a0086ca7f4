"""How each row of `ir/opcodes.py` is computed on vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.backends.jit.kernels import division, transcendental
from onepass.backends.jit.kernels.numbers import (
    Numbers,
    as_bits,
    infinity,
    is_nan,
    magnitude,
    sign_bit,
    with_sign,
)
from onepass.backends.jit.kernels.transfer import pieces
from onepass.codegen.values import BIT, I32, I64, Value, join, signed
from onepass.ir.opcodes import COMPARISONS, FLOATS, INEXACT, MIXED
from onepass.ir.problem import Number, Refusal
from onepass.runtime.kernel_abi import BAD_INDEX

Emit = Callable[..., Value]
"""Takes the kernel's `Numbers`, the arguments' `Number` and their items; returns the result's item."""


Emitters = dict[str, Emit]
"""Each way of computing it, keyed by the kinds of number that it serves."""

BY_SCALAR = ("left_shift", "right_shift")
"""These are quicker if their last argument, where it is the same in all lanes, comes as a scalar."""


_NAT = 1 << 63
_X86_PREDICATES = {"eq": 0, "lt": 1, "le": 2, "ne": 4, "ge": 13, "gt": 14}
_NO_EXCEPTIONS = 8


def emitter(opcode: str, number: Number) -> Emit:
    return next(emit for kinds, emit in OPERATIONS[opcode].items() if number.kind in kinds)


def _routine(function: Callable[..., Value]) -> Emit:
    """An operation on the kernel's `Numbers` and numbers, whose result is rounded to the type of its arguments."""

    def emit(numbers: Numbers, number: Number, *items: Value) -> Value:
        return numbers.write(function(numbers, *(numbers.read(item, number) for item in items)), number)

    return emit


def _formula(function: Callable[..., Value]) -> Emit:
    return _routine(lambda numbers, *values: function(*values))


def _fma(numbers: Numbers, left: Value, right: Value, addend: Value) -> Value:
    if not numbers.target.has_fma:
        raise Refusal("this CPU has no fused multiply-add")
    return left.intrinsic("fma", right, addend)


def _on_bits(function: Callable[..., Value]) -> Emit:
    """An operation that never reads a float as a number, so it raises nothing and keeps a NaN's payload."""
    return lambda numbers, number, *items: function(*items)


def _logical(function: Callable[..., Value]) -> Emitters:
    def emit(numbers: Numbers, number: Number, *items: Value) -> Value:
        return function(*(numbers.cast(item, number, Number("b", 1)) for item in items))

    return {"biufB": emit}


def _compare(test: Callable[[Value, Value], Value]) -> Emit:
    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        if number.kind not in FLOATS or not numbers.status.watched:
            return test(numbers.read(left, number), numbers.read(right, number))
        # The hardware's comparisons signal on NaN, and NumPy's do not: suppress that, or keep NaN away from them.
        if numbers.target.vector_bytes == 64 and number.size >= 4 and left.type.size % 64 == 0:
            return _compare_silently(test, numbers.read(left, number), numbers.read(right, number))
        nans = [is_nan(item, number) for item in (left, right)]
        first, second = (
            numbers.read(nan.select(0, item), number) for nan, item in zip(nans, (left, right), strict=True)
        )
        outcome, unordered = test(first, second), nans[0] | nans[1]
        return outcome | unordered if test is operator.ne else outcome & ~unordered

    return emit


def _compare_silently(test: Callable[[Value, Value], Value], left: Value, right: Value) -> Value:
    """For floats that fill whole registers of AVX-512."""
    code, lanes = left.code, 512 // left.type.bits
    name, mask = f"llvm.x86.avx512.mask.cmp.{'ps' if lanes == 16 else 'pd'}.512", BIT.times(lanes)
    predicate = code.constant(I32, _X86_PREDICATES[test.__name__])
    options = (predicate, code.constant(mask, 1), code.constant(I32, _NO_EXCEPTIONS))
    pairs = zip(pieces(left, lanes), pieces(right, lanes), strict=True)
    return join([code.call(name, mask, *pair, *options) for pair in pairs])


def _compare_times(test: Callable[[Value, Value], Value]) -> Emit:
    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        outcome, unordered = test(left.to(I64), right.to(I64)), (left == _NAT) | (right == _NAT)
        return outcome | unordered if test is operator.ne else outcome & ~unordered

    return emit


def _on_times(function: Callable[[Value, Value], Value]) -> Emit:
    """A sum or difference that passes NaT on. One that overflows is left to NumPy, which wraps or raises."""

    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        result, is_nat = function(left, right), (left == _NAT) | (right == _NAT)
        added = right if function is operator.add else ~right
        overflows = (((left ^ result) & (added ^ result)).to(I64) < 0) | (result == _NAT)
        numbers.status.flag(BAD_INDEX, overflows & ~is_nat)
        return is_nat.select(_NAT, result)

    return emit


def _scaling(numerator: float, denominator: float) -> Emitters:
    """Multiplies by a ratio that is worked out in the precision of the arithmetic, as NumPy's C code does."""
    ratios = {32: float(np.float32(numerator) / np.float32(denominator)), 64: numerator / denominator}
    return {"f": _formula(lambda x: x * ratios[x.type.bits])}


def _one(item: Value, number: Number) -> Value:
    return item.like(int(np.ones((), f"f{number.size}").view(f"u{number.size}")))


def _sign(numbers: Numbers, number: Number, item: Value) -> Value:
    return is_nan(item, number).select(item, (magnitude(item) == 0).select(0, _one(item, number) | sign_bit(item)))


def _heaviside(numbers: Numbers, number: Number, item: Value, at_zero: Value) -> Value:
    step = (magnitude(item) == 0).select(at_zero, (sign_bit(item) != 0).select(0, _one(item, number)))
    return is_nan(item, number).select(infinity(number) | infinity(number) >> 1, step)


def _extreme(test: Callable[[Value, Value], Value], skips_nan: bool = False) -> Emit:
    """The left item if it passes `test` against the right one, else the right one. A NaN wins, or is skipped."""

    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        keeps_left = _compare(test)(numbers, number, left, right) | is_nan(right if skips_nan else left, number)
        return keeps_left.select(left, right)

    return emit


def _compare_mixed(test: Callable[[Any, Any], Any]) -> Emitters:
    """Compares an int64 with a uint64, exactly. The left one's kind is the instruction's."""

    def emit(numbers: Numbers, number: Number, left: Value, right: Value) -> Value:
        signed_one, outcome = (left, test(-1, 0)) if number.kind == "i" else (right, test(0, -1))
        return (signed_one.to(signed(64)) < 0).select(int(outcome), test(left, right))

    return {"iu": emit}


def _clip(numbers: Numbers, number: Number, item: Value, low: Value, high: Value) -> Value:
    raise_to, lower_to = (emitter(name, number) for name in ("maximum", "minimum"))
    return lower_to(numbers, number, raise_to(numbers, number, item, low), high)


def _clip_to_bounds(numbers: Numbers, number: Number, item: Value, low: Value, high: Value) -> Value:
    raise_to, lower_to = (emitter(name, number) for name in ("maximum", "minimum"))
    return lower_to(numbers, number, high, raise_to(numbers, number, low, item))


def _shift_left(value: Value, count: Value) -> Value:
    return value << (count & value.type.bits - 1) & _within_width(count)


def _shift_right(value: Value, count: Value) -> Value:
    """A count that is negative or past the width leaves only the sign."""
    shifted = value >> count.bits.minimum(value.type.bits - 1)
    return shifted if value.type.kind == "signed" else shifted & _within_width(count)


def _within_width(count: Value) -> Value:
    return (count.bits < count.type.bits).select(count.like(-1), 0)


def _rounding(direction: str) -> Emitters:
    return {"biu": _SAME, "fB": _routine(lambda numbers, x: numbers.round(x, direction))}


def _classify(test: Callable[[Value, int], Value], of_integers: bool) -> Emitters:
    """A test of a float's size against infinity's."""
    return {
        "biu": _on_bits(lambda item: (item != 0).like(of_integers)),
        "fB": lambda numbers, number, item: test(magnitude(item), infinity(number)),
    }


_OR, _AND, _SAME = _formula(operator.or_), _formula(operator.and_), _formula(lambda x: x)
_SIZE = _on_bits(lambda item: magnitude(item).bits)
_COMPARISONS = dict(
    zip(COMPARISONS, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge), strict=True)
)

OPERATIONS: dict[str, Emitters] = {
    "add": {"b": _OR, "iufB": _formula(operator.add), "m": _on_times(operator.add)},
    "subtract": {"iufB": _formula(operator.sub), "m": _on_times(operator.sub)},
    "multiply": {"b": _AND, "iufB": _formula(operator.mul)},
    "fma": {"f": _routine(_fma)},
    "libm_exp": {"f": _formula(lambda x: x.intrinsic("exp"))},
    "libm_log": {"f": _formula(lambda x: x.intrinsic("log"))},
    "divide": {"fB": _formula(operator.truediv)},
    "floor_divide": {"iu": _routine(division.integer_quotient), "f": _routine(division.float_quotient)},
    "remainder": {"iu": _routine(division.integer_remainder), "f": _routine(division.float_remainder)},
    "fmod": {"iu": _routine(division.integer_fmod), "f": _routine(division.float_fmod)},
    "reciprocal": {"f": _formula(lambda x: x.like(1.0) / x)},
    **dict.fromkeys(("deg2rad", "radians"), _scaling(math.pi, 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaling(180, math.pi)),
    "square": {"iufB": _formula(lambda x: x * x)},
    "sqrt": {"fB": _formula(lambda x: x.intrinsic("sqrt"))},
    **{f"fast_{name}": {"f": _routine(getattr(transcendental, name))} for name in INEXACT},
    "positive": {"b": _SAME, "iufB": _on_bits(lambda item: item)},
    "conjugate": {"iuf": _on_bits(lambda item: item)},
    "negative": {"iu": _formula(lambda x: 0 - x), "fB": _on_bits(lambda item: item ^ 1 << item.type.bits - 1)},
    "absolute": {"bu": _SAME, "i": _formula(lambda x: x.maximum(0 - x)), "fB": _SIZE},
    "fabs": {"f": _SIZE},
    "sign": {"u": _formula(lambda x: x.minimum(1)), "i": _formula(lambda x: x.minimum(1).maximum(-1)), "f": _sign},
    "heaviside": {"f": _heaviside},
    "copysign": {"f": _on_bits(with_sign)},
    "maximum": {"b": _OR, "iu": _formula(Value.maximum), "fB": _extreme(operator.ge)},
    "minimum": {"b": _AND, "iu": _formula(Value.minimum), "fB": _extreme(operator.le)},
    "fmax": {"b": _OR, "iu": _formula(Value.maximum), "f": _extreme(operator.ge, skips_nan=True)},
    "fmin": {"b": _AND, "iu": _formula(Value.minimum), "f": _extreme(operator.le, skips_nan=True)},
    "clip": {"biuf": _clip},
    "clip_to_bounds": {"f": _clip_to_bounds},
    **{direction: _rounding(direction) for direction in ("floor", "ceil", "trunc", "rint")},
    "isnan": _classify(operator.gt, of_integers=False),
    "isinf": _classify(operator.eq, of_integers=False),
    "isfinite": _classify(operator.lt, of_integers=True),
    "isnat": {"m": _on_bits(lambda item: item == _NAT)},
    "signbit": {"fB": _on_bits(lambda item: sign_bit(item) != 0)},
    **{name: {"biufB": _compare(test), "m": _compare_times(test)} for name, test in _COMPARISONS.items()},
    **{name + MIXED: _compare_mixed(test) for name, test in _COMPARISONS.items()},
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "bitwise_and": {"biu": _AND},
    "bitwise_or": {"biu": _OR},
    "bitwise_xor": {"biu": _formula(operator.xor)},
    "invert": {"biu": _formula(operator.invert)},
    "left_shift": {"iu": _formula(_shift_left)},
    "right_shift": {"iu": _formula(_shift_right)},
    "byteswap": {"u": lambda numbers, number, item: as_bits(item).intrinsic("bswap")},
}
