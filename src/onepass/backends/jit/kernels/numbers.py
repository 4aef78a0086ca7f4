"""NumPy's number types in registers: how to read, round and convert them.

Between instructions every item is an unsigned integer that holds its bits, so a move never changes one.
A computed bool is a one-bit mask until something needs its byte.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from onepass.backends.jit.kernels.status import Status
from onepass.codegen.target import Target
from onepass.codegen.values import F16, F32, F64, I32, I64, U8, U16, U32, Type, Value, signed, unsigned
from onepass.ir.opcodes import FLOATS
from onepass.ir.problem import Number
from onepass.runtime.kernel_abi import INVALID, OVERFLOW, UNDERFLOW

HALF, SINGLE = Number("f", 2), Number("f", 4)
_FRACTION_BITS = {HALF: 10, Number("B", 2): 7, SINGLE: 23, Number("f", 8): 52}


def as_mask(item: Value) -> Value:
    return item if item.type.bits == 1 else item != 0


def as_bits(item: Value) -> Value:
    return item.to(U8) if item.type.bits == 1 else item


def magnitude(bits: Value) -> Value:
    """A float's bits without the sign, as a signed integer: those compare fastest."""
    return (bits & (1 << bits.type.bits - 1) - 1).to(signed(bits.type.bits))


def sign_bit(bits: Value) -> Value:
    return bits & 1 << bits.type.bits - 1


def with_sign(bits: Value, source: Value) -> Value:
    """A float's bits with the sign of another's."""
    joined = magnitude(bits).bits | sign_bit(source)
    if joined.type.bits < 32:
        return joined
    # The fence emits nothing. On AVX-512 it keeps LLVM from merging a later select into these 32- or 64-bit
    # operations, which would make an instruction that `codegen.miscompiles` refuses.
    return joined.bitcast(F32 if joined.type.bits == 32 else F64).intrinsic("arithmetic.fence").bits


def infinity(number: Number) -> int:
    return (1 << 8 * number.size - 1) - (1 << _FRACTION_BITS[number])


def is_nan(bits: Value, number: Number) -> Value:
    return magnitude(bits) > infinity(number)


@dataclass(frozen=True)
class Numbers:
    """Conversions for one kernel."""

    target: Target
    status: Status

    def read(self, item: Value, number: Number) -> Value:
        """The item as something to compute with. The 16-bit floats compute as float32."""
        if number.kind == "b":
            return as_mask(item)
        if number.kind == "B":
            return (item.to(U32) << 16).bitcast(F32)
        if number == HALF:
            return item.bitcast(F16).to(F32) if self._converts_half(item) else _widen_half(item, F32)
        return as_bits(item).bitcast(_register(number))

    def write(self, value: Value, number: Number) -> Value:
        """The item that holds a computed value, rounded if it is a 16-bit float."""
        if value.type.kind != "float" or number.size > 2:
            return value.bits
        if number.kind == "B":
            return _round_to_bfloat(value.bits)
        return value.to(F16).bits if self._converts_half(value) else self._round_to_half(value)

    def _converts_half(self, value: Value) -> bool:
        """x86 converts at least four lanes at once, and raises errors for whatever the spare ones hold."""
        return self.target.converts_float16 and (value.type.lanes >= 4 or not self.target.is_x86)

    def cast(self, item: Value, source: Number, target: Number) -> Value:
        if target.kind == "b":
            return (magnitude(item) if source.kind in FLOATS else item) != 0
        in_software = self.target.is_x86 or _numpy_keeps_signalling_halves()
        if source == HALF and target.kind == "f" and in_software:
            return _widen_half(item, _register(target)).bits
        value = self.read(item, source)
        if target.kind in "iu" and source.kind in FLOATS:
            return _truncate(value, target) if self.target.is_x86 else self._saturate(value, target)
        if target.kind in "iu":
            return value.to(_register(target)).bits
        if target == HALF and source.kind in FLOATS:
            return self._round_to_half(value) if in_software else value.to(F16).bits
        return self.write(value.to(F64 if target.size == 8 else F32), target)

    def _saturate(self, value: Value, target: Number) -> Value:
        """Float to integer as on Arm, where one that is out of range is clamped, and warns."""
        clamped = _register(target) if target.size >= 4 else I32
        wide = Type(clamped.kind, max(clamped.bits, value.type.bits), value.type.lanes)
        whole = value.code.call(f"llvm.fpto{wide.kind[0]}i.sat.{wide.suffix}.{value.type.suffix}", wide, value)
        if wide.bits > clamped.bits:  # Vectors convert at the float's own width, and narrowing raises no flag.
            limits = np.iinfo(np.int32 if clamped == I32 else np.uint32)
            within = whole.minimum(limits.max).maximum(limits.min)
            self.status.flag(INVALID, within != whole)
            whole = within
        return whole.to(unsigned(8 * target.size))

    def round(self, value: Value, direction: str) -> Value:
        """A float made whole, as by "floor", "ceil", "trunc" or "rint"."""
        if self.target.rounds_floats:
            return value.intrinsic(direction)
        # From this size on every float is whole, so adding it rounds a smaller one to the nearest.
        limit, size = value.like(2.0 ** _FRACTION_BITS[Number("f", value.type.bits // 8)]), magnitude(value.bits)
        has_fraction = size < magnitude(limit.bits)
        small = has_fraction.select(size, 0).bitcast(value.type)
        whole = (small + limit) - limit
        if direction != "rint":
            down = whole - (whole > small).select(whole.like(1.0), 0.0)
            if direction != "trunc":
                up = whole + (whole < small).select(whole.like(1.0), 0.0)
                is_negative = sign_bit(value.bits) != 0
                down = is_negative.select(up, down) if direction == "floor" else is_negative.select(down, up)
            whole = down
        large = (~has_fraction).select(value, 0.0) + 0.0  # Adding makes a signalling NaN signal.
        return with_sign(has_fraction.select(whole, large).bits, value.bits).bitcast(value.type)

    def _round_to_half(self, value: Value) -> Value:
        """float32 or float64 to float16 in one rounding, by integer arithmetic."""
        number = Number("f", value.type.bits // 8)
        fraction, bias = _FRACTION_BITS[number], 127 if number == SINGLE else 1023
        dropped, size = fraction - 10, magnitude(value.bits)
        tiny = size < (bias - 14 << fraction)
        # Adding a number whose last place is the smallest float16 lets the hardware round a subnormal.
        anchor = size.like(bias - 24 + fraction << fraction)
        small, anchor_value = (tiny.select(size, 0).bitcast(value.type.times(1)), anchor.bitcast(value.type.times(1)))
        shifted = small + anchor_value
        rebased = size - (bias - 15 << fraction)
        normal = (rebased + ((1 << dropped - 1) - 1) + ((rebased >> dropped) & 1)) >> dropped
        finite = tiny.select(shifted.bitcast(size.type.times(1)) - anchor, normal.minimum(0x7C00))
        self.status.flag(OVERFLOW, (size < infinity(number)) & (normal >= 0x7C00))
        self.status.flag(UNDERFLOW, shifted - anchor_value != small)
        nan = ((size >> dropped) & 0x3FF).maximum(1) | 0x7C00
        sign = (value.bits >> value.type.bits - 16).to(U16) & 0x8000
        return is_nan(value.bits, number).select(nan, finite).to(U16) | sign


@functools.cache
def _numpy_keeps_signalling_halves() -> bool:
    """It does where it converts float16 in software. Hardware makes a signalling NaN quiet."""
    with np.errstate(invalid="ignore"):
        widened = np.array([0x7C01], np.uint16).view(np.float16).astype(np.float32)
    return not widened.view(np.uint32)[0] & 1 << 22


def _register(number: Number) -> Type:
    return Type({"i": "signed", "u": "unsigned", "f": "float"}[number.kind], 8 * number.size)


def _widen_half(item: Value, wide: Type) -> Value:
    fraction, bias = (23, 127) if wide == F32 else (52, 1023)
    whole = unsigned(wide.bits)
    size = magnitude(item).to(I32)
    moved = size.to(whole) << fraction - 10
    large = (size >= 0x7C00).select(moved | (2 * bias + 1 << fraction), moved + (bias - 15 << fraction))
    subnormal = (size.to(wide) * 2.0**-24).bits
    sign = (item & 0x8000).to(whole) << wide.bits - 16
    return ((size < 0x400).select(subnormal, large) | sign).bitcast(wide)


def _round_to_bfloat(bits: Value) -> Value:
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return is_nan(bits, SINGLE).select((bits >> 16) & 0x8000 | 0x7FC0, nearest_even).to(U16)


def _truncate(value: Value, target: Number) -> Value:
    """Float to integer through the signed conversions that C compilers use on x86, so that the same values warn."""
    if target == Number("u", 8):
        high = value >= 2.0**63
        return (value - high.select(value.like(2.0**63), 0.0)).to(I64).bits ^ (high.to(unsigned(64)) << 63)
    through = I64 if target.size == 8 or target == Number("u", 4) else I32
    return value.to(through).to(unsigned(8 * target.size))
