"""Converts numbers between dtypes. A value that would not survive, and so might raise or warn, is an exit."""

from __future__ import annotations

import numpy as np

from onepass.codegen.values import U8, Type, Value, signed
from onepass.fusion.native.body import Known, Unsupported, known
from onepass.fusion.native.floats import Check
from onepass.fusion.native.items import INT, Item, Scalar, described, register_of
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType
from onepass.runtime.kernel_abi import OVERFLOW

_EXACT = 2**53
"""A float64 holds every integer up to this."""
WIDE = signed(128)


def fits(value: Value, dtype: DType) -> Value:
    """Whether an integer is in a dtype's range."""
    code, limits, of = value.code, np.iinfo(dtype), value.type
    low, high = (-(1 << of.bits - 1), (1 << of.bits - 1) - 1) if of.kind == "signed" else (0, (1 << of.bits) - 1)
    low, high = (low, high) if known(value) is None else (known(value),) * 2
    if (is_within := limits.min <= low and high <= limits.max) or low == high:
        return code.bit(is_within)  # type: ignore[attr-defined, no-any-return]
    return (value >= max(low, limits.min)) & (value <= min(high, limits.max))


def is_exact_as_float(value: Value) -> Value:
    if value.type.bits < 64 or known(value) is not None:
        return value.code.bit(abs(known(value) or 0) <= _EXACT)  # type: ignore[attr-defined, no-any-return]
    return (value + _EXACT).bits <= 2 * _EXACT if value.type.kind == "signed" else value <= _EXACT


def converted(t: Translator, number: Scalar, dtype: DType, wraps: bool = False) -> Scalar:
    """As one of NumPy's. If it `wraps`, one of NumPy's integers may be too large for the dtype, as in a cast."""
    code, source, of = t.code, number.dtype.kind, register_of(dtype)
    if dtype.kind == "b":
        return Scalar(dtype, truth(number), code.bit(False))
    if source == "c" and dtype.kind != "c":
        raise Unsupported("it makes a complex number real")
    value = number.value
    if dtype.kind in "iu" and source == "f":
        limits = np.iinfo(dtype)
        t.require((value >= float(limits.min)) & (value < float(limits.max + 1)))
    elif dtype.kind in "iu" and source != "b":
        t.require(fits(value, dtype) | (~number.is_python & code.bit(wraps)))
    elif source in "iu" and of.bits == 32:  # Some ways lead through a float64, and so round twice.
        t.require(is_exact_as_float(value))
    imaginary = None
    if dtype.kind == "c":
        imaginary = Known(code, of, 0.0) if number.imaginary is None else cast(t, number.imaginary, of)
    return Scalar(dtype, cast(t, value, of), code.bit(False), imaginary)


def cast(t: Translator, value: Value, of: Type) -> Value:
    if value.type.times(1) == of:
        return value
    if (number := known(value)) is not None and of.kind != "float" and value.type.kind != "float":
        return (
            Known(t.code, of, int(number))
            if -(1 << of.bits - 1) * (of.kind == "signed") <= number < 1 << of.bits - 1
            else value.to(of)
        )
    result = value.to(of)
    is_narrowed = value.type.kind == of.kind == "float" and of.bits < value.type.bits
    if is_narrowed and not (number is not None and abs(number) < 1e38):
        t.check(Check(result, (value,), (value,), OVERFLOW))
    return result


def truth(number: Scalar) -> Value:
    if number.dtype.kind == "b":
        return number.value
    if number.imaginary is None and known(number.value) is not None:
        return number.value.code.bit(bool(known(number.value)))  # type: ignore[attr-defined, no-any-return]
    return number.value != 0 if number.imaginary is None else (number.value != 0) | (number.imaginary != 0)


def index(t: Translator, item: Item, role: str) -> Value:
    """As `operator.index`."""
    if type(item) is not Scalar or not (item.dtype.kind in "iu" or (item.dtype.kind == "b" and known(item.is_python))):
        raise Unsupported(f"{role} is {described(item)}, and no integer")
    return converted(t, item, INT).value


def store(t: Translator, address: Value, number: Scalar, dtype: DType) -> None:
    """Write a number that has the dtype's type, in the dtype's byte order."""
    for place, part in enumerate(each for each in (number.value, number.imaginary) if each is not None):
        value = part.to(U8) if dtype.kind == "b" else part
        address.at(place * value.type.size).store(value if dtype.isnative else value.bits.intrinsic("bswap"))
