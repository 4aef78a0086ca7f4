"""Division that rounds down, and its remainder, with NumPy's results and errors. Nothing here can trap."""

from __future__ import annotations

from onepass.backends.jit.kernels.numbers import Numbers, infinity, is_nan, magnitude, sign_bit, with_sign
from onepass.codegen.function import Function
from onepass.codegen.values import F32, F64, I32, I64, Value
from onepass.ir.problem import Number
from onepass.runtime.kernel_abi import DIVIDE_BY_ZERO, OVERFLOW


def integer_quotient(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    if dividend.type.kind == "signed":
        numbers.status.flag(OVERFLOW, _overflows(dividend, divisor))
    return (divisor == 0).select(0, _integer_division(numbers, dividend, divisor)[0])


def integer_remainder(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    return _integer_division(numbers, dividend, divisor)[1]


def integer_fmod(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    """C's `%`, which has the sign of the dividend."""
    return _truncated_division(numbers, dividend, divisor)[1]


def _overflows(dividend: Value, divisor: Value) -> Value:
    return (dividend == 1 << dividend.type.bits - 1) & (divisor == -1)


def _truncated_division(numbers: Numbers, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    is_signed, bits = dividend.type.kind == "signed", dividend.type.bits
    numbers.status.flag(DIVIDE_BY_ZERO, traps := divisor == 0)
    divisor = (traps | _overflows(dividend, divisor) if is_signed else traps).select(1, divisor)
    if bits == 64:
        quotient = dividend // divisor
    else:  # Vectors divide only floats. These are wide enough that no quotient rounds up to a whole number.
        real, whole = F32 if bits < 32 else F64, I32 if is_signed or bits < 32 else I64
        quotient = (dividend.to(real) / divisor.to(real)).to(whole).to(dividend.type)
    return quotient, dividend - quotient * divisor


def _integer_division(numbers: Numbers, dividend: Value, divisor: Value) -> tuple[Value, Value]:
    quotient, rest = _truncated_division(numbers, dividend, divisor)
    if dividend.type.kind != "signed":
        return quotient, rest
    rounded_up = (rest != 0) & (rest ^ divisor < 0)
    return rounded_up.select(quotient - 1, quotient), rounded_up.select(rest + divisor, rest)


def float_quotient(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    """Python's `//`. Each lane raises the errors of the branch that NumPy takes for it, and of no other."""
    by_zero = magnitude(divisor.bits) == 0
    rest = float_fmod(numbers, _masked(~by_zero, dividend), _masked(~by_zero, divisor, 1.0))
    exact = (dividend - rest) / divisor
    exact = exact - _masked(_signs_differ(rest, divisor), exact.like(1.0))
    ordinary = _masked(~by_zero & ~is_nan(exact.bits, _number(exact)), exact)
    floor = numbers.round(ordinary, "floor")
    excess = (ordinary - floor).bits
    is_nearer_above = (magnitude(excess) > magnitude(floor.like(0.5).bits)) & ~is_nan(excess, _number(exact))
    snapped = floor + _masked(is_nearer_above, floor.like(1.0))
    is_zero = magnitude(exact.bits) == 0
    zero = sign_bit((_masked(is_zero, dividend) / _masked(is_zero, divisor, 1.0)).bits).bitcast(exact.type)
    return is_zero.select(zero, (magnitude(ordinary.bits) == 0).select(exact, snapped))


def float_remainder(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    """Python's `%`, which has the sign of the divisor."""
    rest = float_fmod(numbers, dividend, divisor)
    return with_sign((rest + _masked(_signs_differ(rest, divisor), divisor)).bits, divisor.bits).bitcast(rest.type)


def float_fmod(numbers: Numbers, dividend: Value, divisor: Value) -> Value:
    """C's `fmod`. While the quotient's whole part is exact, one fused multiply-add gives it with no rounding."""
    code, number = dividend.code, _number(dividend)
    assert isinstance(code, Function)
    if not numbers.target.has_fma:
        return dividend % divisor
    size, unit = magnitude(dividend.bits), magnitude(divisor.bits)
    fraction = 23 if number.size == 4 else 52
    is_plain = (size.maximum(unit) < infinity(number)) & (unit >= 1 << fraction)
    is_plain &= size - unit < fraction - 1 << fraction
    is_plain |= size.minimum(unit) > infinity(number)  # Two NaNs, as in a lane that a mask leaves out.
    rest = code.variable(dividend)
    for is_unusual in code.either((~is_plain).any()):
        if is_unusual:
            rest.value = dividend % divisor
            continue
        whole, part = size.bitcast(dividend.type), unit.bitcast(dividend.type)
        times = numbers.round(_masked(size >= unit, whole) / part, "trunc")
        left = (0.0 - times).intrinsic("fma", part, whole)
        left = left + _masked(sign_bit(left.bits) != 0, part)  # The quotient may have rounded up.
        rest.value = with_sign(left.bits, dividend.bits).bitcast(dividend.type)
    return rest.value


def _signs_differ(rest: Value, divisor: Value) -> Value:
    return (magnitude(rest.bits) != 0) & (sign_bit(rest.bits ^ divisor.bits) != 0)


def _masked(lanes: Value, value: Value, other: float = 0.0) -> Value:
    """`value` in `lanes`, and elsewhere a number that raises no error."""
    return lanes.select(value.bits, value.like(other).bits).bitcast(value.type)


def _number(value: Value) -> Number:
    return Number("f", value.type.bits // 8)
