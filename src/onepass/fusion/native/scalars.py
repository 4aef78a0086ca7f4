"""Python's operators on numbers. Python's own and NumPy's scalars each have their rules, which are not an array's."""

from __future__ import annotations

import functools
import operator
import platform
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from onepass.arrays.dispatching import UFUNCS
from onepass.backends.jit.kernels import division
from onepass.codegen.target import host
from onepass.codegen.values import F32, F64, I64, Value
from onepass.fusion.native import conversions, floats, foreign, memos, ufuncs
from onepass.fusion.native.body import Known, Unsupported, known
from onepass.fusion.native.conversions import converted
from onepass.fusion.native.floats import Check
from onepass.fusion.native.items import BOOL, FLOAT, INT, NUMPY_DTYPES, PYTHON_DTYPES, Scalar, item_of, known_integer
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import DType
from onepass.runtime.kernel_abi import DIVIDE_BY_ZERO, OVERFLOW

COMPARISONS: dict[Any, str] = {
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.equal: "eq",
    np.not_equal: "ne",
}
_CHECKED: dict[Any, str] = {np.add: "add", np.subtract: "sub", np.multiply: "mul"}
_HIGHEST_POWER = 100
"""Up to this, Python raises a complex number to a whole power by squaring."""
_KEEPS_REALS_REAL = sys.version_info >= (3, 14)
"""Whether Python's `x + z` and `x * z` skip the zero that would be the imaginary part of a real `x`."""
_POW_IS_NEARLY_ROUNDED = platform.libc_ver()[0] == "glibc" and tuple(
    map(int, platform.libc_ver()[1].split(".")[:2])
) >= (2, 28)


class _Typing(NamedTuple):
    computed: type
    """The scalar type that the operands are converted to."""
    result: type
    is_python: bool | None
    """Whose the result is. None if it is Python's just when all the operands are."""


@functools.lru_cache(4096)
def sample_result(function: Callable[..., Any], *types: Any) -> type | None:
    """The type of number that a function returns for numbers of these types. None if it raises."""
    try:
        with np.errstate(all="ignore"):
            kind = type(function(*[each(1) for each in types]))
    except (TypeError, ValueError):
        return None
    return kind if kind in PYTHON_DTYPES or kind in NUMPY_DTYPES else None


def dtype_of(kind: type) -> DType:
    return PYTHON_DTYPES.get(kind) or NUMPY_DTYPES[kind]


@functools.lru_cache(4096)
def _typing(function: Callable[..., Any], *types: Any) -> _Typing | None:
    if (function, *types) == (operator.invert, bool) or not (
        result := sample_result(function, *types)
    ):  # `~True` warns.
        return None
    computed, is_python = dtype_of(result), result in PYTHON_DTYPES
    if UFUNCS[function] in COMPARISONS:
        computed = np.result_type(*[each(1) for each in types])
        computed = INT if all(dtype_of(each).kind in "biu" for each in types) else computed
    is_usual = is_python == all(each in PYTHON_DTYPES for each in types) and computed.kind != "c"
    return _Typing(computed.type, dtype_of(result).type, None if is_usual else is_python)


def operate(t: Translator, function: Callable[..., Any], *operands: Scalar) -> Scalar:
    ufunc = UFUNCS[function]
    if (folded := _folded(function, operands)) is not None:
        return item_of(t.code, folded)  # type: ignore[no-any-return]
    if (
        ufunc is np.power
        and known(operands[1].is_python)
        and operands[1].dtype == INT
        and (known(operands[1].value) or 0) < 0
    ):
        if known(ufuncs.settled(t, operands[0]).is_python):
            operands = operands[0], item_of(t.code, float(known(operands[1].value)))
    typing, settled = ufuncs.agreed(t, operands, functools.partial(_typing, function))
    if typing is None:
        raise Unsupported(f"{ufunc.__name__} of these types has no native form")
    is_python = (
        floats.every(each.is_python for each in settled) if typing.is_python is None else t.code.bit(typing.is_python)
    )
    dtype, result = np.dtype(typing.computed), np.dtype(typing.result)
    if any(each.dtype.kind == "c" for each in settled):
        return _on_complex(t, function, settled, dtype, is_python)
    if ufunc in COMPARISONS:
        return Scalar(BOOL, _compare(t, ufunc, settled, dtype), is_python)
    if ufunc is np.divide and all(each.dtype.kind in "iu" for each in settled):  # Python divides them exactly.
        t.require(floats.every(conversions.is_exact_as_float(each.value) for each in settled) | ~is_python)
    values = [converted(t, each, dtype).value for each in settled]
    compute = _on_floats if dtype.kind == "f" else _on_integers if dtype.kind in "iu" else _generated
    return Scalar(result, compute(t, ufunc, dtype, values, is_python), is_python)


def _folded(function: Callable[..., Any], operands: tuple[Scalar, ...]) -> Any:
    """The result for small constant integers, as in `ndim - 1`, so that it can pick an axis or a tuple's item."""
    numbers = [known(each.value) for each in operands if known(each.is_python) and each.dtype == INT]
    if len(numbers) < len(operands) or not all(each is not None and abs(each) < 2**31 for each in numbers):
        return None
    is_safe = UFUNCS[function] in (*_CHECKED, *COMPARISONS, np.negative) or (
        UFUNCS[function] is np.floor_divide and numbers[1]
    )
    return function(*numbers) if is_safe else None


def _generated(t: Translator, ufunc: np.ufunc, dtype: DType, values: list[Value], is_python: Value) -> Value:
    if not ufuncs.is_generated(ufunc, dtypes := [dtype] * (len(values) + 1)):
        raise Unsupported(f"{ufunc.__name__} of these types has no native form")
    return ufuncs.generated(t, ufunc, dtypes, values)


def _compare(t: Translator, ufunc: np.ufunc, operands: list[Scalar], dtype: DType) -> Value:
    if dtype.kind == "i":  # Integers compare exactly, whatever their types.
        left, right = (
            each.value.to(conversions.WIDE if any(one.dtype == np.uint64 for one in operands) else I64)
            for each in operands
        )
    else:
        for each in operands:
            if each.dtype.kind in "iu":
                t.require(conversions.is_exact_as_float(each.value))
        left, right = (converted(t, each, dtype).value for each in operands)
    return getattr(operator, COMPARISONS[ufunc])(left, right)  # type: ignore[no-any-return]


# Integers


def _on_integers(t: Translator, ufunc: np.ufunc, dtype: DType, values: list[Value], is_python: Value) -> Value:
    """Where one of Python's would grow, one of NumPy's wraps and warns."""
    first, last = values[0], values[-1]
    if ufunc in _CHECKED or ufunc in (np.negative, np.absolute):
        if ufunc is np.absolute and dtype.kind == "u":
            return first
        result, overflows = t.code.with_overflow(
            _CHECKED.get(ufunc, "sub"), first if len(values) > 1 else first.like(0), last
        )
        if t.has_flag("wraps") and known(is_python) is not True:
            overflows &= is_python | ((t.ignored & OVERFLOW) == 0)
        t.require(~overflows)
        if known(last) == 1:
            t.neighbours.add(result.name)
        return (first < 0).select(result, first) if ufunc is np.absolute else result
    if ufunc is np.power:
        return _integer_power(t, first, last)
    if ufunc in (np.floor_divide, np.remainder):
        return _divide_integers(t, ufunc is np.remainder, first, last)
    if ufunc in (np.left_shift, np.right_shift) and known(is_python) is not False:
        t.require(~is_python | (last >= 0))
        if ufunc is np.left_shift:
            t.require(~is_python | ((last < 63) & ((first << (last & 63)) >> (last & 63) == first)))
    return _generated(t, ufunc, dtype, values, is_python)


def _divide_integers(t: Translator, wants_remainder: bool, dividend: Value, divisor: Value) -> Value:
    if (number := known(divisor)) is not None and number > 0 and not number & number - 1:
        return dividend & int(number - 1) if wants_remainder else dividend >> int(number.bit_length() - 1)
    t.require(divisor != 0)
    if dividend.type.kind == "signed":
        t.require((divisor != -1) | (dividend != 1 << dividend.type.bits - 1))
    return (division.integer_remainder if wants_remainder else division.integer_quotient)(
        ufuncs.numbers(t), dividend, divisor
    )


def _integer_power(t: Translator, base: Value, exponent: Value) -> Value:
    """By squaring. A result that overflows is left to Python, whoever's it is."""
    code = t.code

    def times(left: Value, right: Value) -> Value:
        product, overflows = code.with_overflow("mul", left, right)
        t.require(~overflows)
        return product

    if known(exponent) in (2, 3):
        return functools.reduce(times, [base] * known(exponent))
    t.require(exponent >= 0)
    result, square, rest = (code.variable(each) for each in (base.like(1), base, exponent))
    with code.loop() as loop:
        with code.when(rest.value & 1 != 0):
            result.value = times(result.value, square.value)
        rest.value >>= 1
        loop.leave_if(rest.value == 0)
        square.value = times(square.value, square.value)
    return result.value


# Floats


def _on_floats(t: Translator, ufunc: np.ufunc, dtype: DType, values: list[Value], is_python: Value) -> Value:
    """Python's raise for a zero divisor and in a power, and otherwise give infinities and NaNs in silence."""
    first, last = values[0], values[-1]
    if ufunc is np.power:
        result = _square(t, first) if known(last) == 2 else memos.call_math(t, "pow", first, last)
        return t.check(Check(result, (first, last), infinity=OVERFLOW | DIVIDE_BY_ZERO, raises=is_python))
    if ufunc in (np.divide, np.floor_divide, np.remainder) and known(is_python) is not False:
        t.require((last != 0) | ~is_python)
    checks, result = t.checks, _generated(t, ufunc, dtype, values, is_python)
    if known(is_python):
        t.checks = checks
    return result


def _square(t: Translator, value: Value) -> Value:
    """`pow(x, 2)`, which is not always `x * x`.

    glibc's is out by at most 0.54 units in the last place, and its `powf` by under 0.6 for the sizes that are let
    through here. So unless the exact square lies near the middle between two floats, it can only return the nearer.
    """
    code, is_single = t.code, value.type == F32
    if not (_POW_IS_NEARLY_ROUNDED and host().has_fma):
        return code.call_math("pow", value, value.like(2.0))
    square = code.variable(value * value)
    error = value.intrinsic("fma", value, 0.0 - square.value)
    # Stretched, an error that is small enough still rounds away.
    is_nearer = square.value + error * (1.25 if is_single else 1.125) == square.value
    limit = 2.0 ** (40 if is_single else 400)
    with code.when(~(is_nearer & (square.value < limit) & ((square.value > 1 / limit) | (value == 0))), rarely=True):
        square.value = code.call_math("pow", value, value.like(2.0))
    return square.value


# Complex numbers


@functools.cache
def _rounds_each_product(kind: Any) -> bool:
    """A C compiler may fuse a product into the subtraction that follows it, as those for Arm do."""
    number = kind(0.1 + 0.1j)
    return bool((number * number).real == 0 and (kind(0.1 - 0.1j) * number).imag == 0)


def _on_complex(
    t: Translator, function: Callable[..., Any], operands: list[Scalar], dtype: DType, is_python: Value
) -> Scalar:
    ufunc, code, is_pythons = UFUNCS[function], t.code, bool(known(is_python))
    if ufunc is np.absolute:
        (number,) = operands
        assert number.imaginary is not None
        size = Scalar(np.finfo(number.dtype).dtype, code.call_math("hypot", number.value, number.imaginary), is_python)
        ufuncs.require_finite(t, size)
        return size
    numbers = [converted(t, each, dtype) for each in operands]
    parts: list[Any] = [(each.value, each.imaginary) for each in numbers]
    if is_pythons and _KEEPS_REALS_REAL:
        parts = [
            part if each.dtype.kind == "c" else (part[0], None) for part, each in zip(parts, operands, strict=True)
        ]
    can_multiply = _rounds_each_product(cast(Any, complex if is_pythons else dtype.type))
    if ufunc in (np.equal, np.not_equal) and all(
        each.dtype.kind in "fc" or known(each.value) == 0 for each in operands
    ):
        left, right = numbers
        is_equal = (left.value == right.value) & (left.imaginary == right.imaginary)
        return Scalar(BOOL, is_equal if ufunc is np.equal else ~is_equal, is_python)
    if ufunc in (np.add, np.subtract):
        real, imaginary = _sum(parts[0], parts[1], ufunc is np.subtract)
    elif ufunc is np.negative:
        real, imaginary = map(negated, parts[0])
    elif ufunc is np.multiply and can_multiply:
        real, imaginary = _product(*parts)
    elif ufunc is np.power and can_multiply and is_pythons and 0 < (known_integer(operands[1]) or 0) <= _HIGHEST_POWER:
        real, imaginary = _power(parts[0], known(operands[1].value))
    elif ufunc is np.divide and can_multiply and is_pythons and parts[0][1] is not None:
        real, imaginary = _quotient(*parts)
    elif is_pythons and all(known(each.is_python) for each in operands):
        return foreign.call_on_numbers(t, function, operands)  # type: ignore[no-any-return]
    elif ufunc is np.divide and not is_pythons:
        return ufuncs.by_inner_loop(t, ufunc, [dtype] * 3, numbers)
    else:
        return foreign.call_numpy(t, function, operands)  # type: ignore[no-any-return]
    ufuncs.require_finite(t, result := Scalar(dtype, real, is_python, imaginary))
    return result


def negated(value: Value) -> Value:
    return value.code.emit(value.type, f"fneg {value}")


def _sum(left: Any, right: Any, is_difference: bool) -> tuple[Value, Value]:
    """An imaginary part is None for a real number that stays real."""
    combine = operator.sub if is_difference else operator.add
    if left[1] is None:
        return combine(left[0], right[0]), negated(right[1]) if is_difference else right[1]
    return combine(left[0], right[0]), left[1] if right[1] is None else combine(left[1], right[1])


def _product(left: Any, right: Any) -> tuple[Value, Value]:
    (a, b), (c, d) = (right, left) if left[1] is None else (left, right)
    return (a * c, b * c) if d is None else (a * c - b * d, a * d + b * c)


def _power(base: Any, exponent: int) -> tuple[Value, Value]:
    result = base[0].like(1.0), base[0].like(0.0)
    while True:
        result = _product(result, base) if exponent & 1 else result
        if not (exponent := exponent >> 1):
            return result
        base = _product(base, base)


def _quotient(left: Any, right: Any) -> tuple[Value, Value]:
    """Python's, by Smith's method. A divisor of zero gives a NaN or an infinity, and so an exit."""
    (a, b), (c, d) = left, right
    if d is None:
        return a / c, b / c
    is_wide = c.intrinsic("fabs") >= d.intrinsic("fabs")
    larger, smaller = is_wide.select(c, d), is_wide.select(d, c)
    ratio = smaller / larger
    divisor = larger + smaller * ratio
    real, imaginary = is_wide.select(a + b * ratio, a * ratio + b), is_wide.select(b - a * ratio, b * ratio - a)
    return real / divisor, imaginary / divisor


def as_float(t: Translator, number: Scalar) -> Value:
    """As `float(number)`."""
    if (value := known(number.value)) is not None and number.imaginary is None:
        return Known(t.code, F64, float(value))
    return converted(t, number, FLOAT).value
