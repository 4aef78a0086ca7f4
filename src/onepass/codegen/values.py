"""Typed LLVM values with Python's operators, so that generated code reads as a formula.

Python numbers are compile-time values and a `Value` is a run-time one. Nothing here emits fast-math,
`nsw` or `inbounds`: arithmetic wraps and rounds exactly as written.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias


class Type(NamedTuple):
    """A scalar or vector type. Unlike LLVM's, an integer type knows whether it is signed."""

    kind: str  # "signed", "unsigned", "float", "pointer" or "void"
    bits: int
    lanes: int = 1

    @property
    def size(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the name of an intrinsic."""
        element = f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @functools.cache  # noqa: B019 - there are only a few hundred types
    def __str__(self) -> str:
        if self.kind == "float":
            element = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            element = {"pointer": "ptr", "void": "void"}.get(self.kind) or f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"


def unsigned(bits: int) -> Type:
    return Type("unsigned", bits)


def signed(bits: int) -> Type:
    return Type("signed", bits)


BIT, U8, U16, U32 = map(unsigned, (1, 8, 16, 32))
I32, I64 = signed(32), signed(64)
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
POINTER, VOID = Type("pointer", 64), Type("void", 0)

ValueLike: TypeAlias = "Value | int | float"


def _spelled(of: Type, number: int | float) -> str:
    if of.kind == "float":
        return "0x" + struct.pack(">d", number).hex()
    return "null" if of.kind == "pointer" else str(int(number) % (1 << of.bits))


class Emitter:
    """Collects the instructions of one function. `Function` adds control flow."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.lines: list[str] = []
        self.declarations = declarations

    def emit(self, result: Type, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(instruction if result == VOID else f"{name} = {instruction}")
        return Value(self, result, name)

    def constant(self, of: Type, number: int | float | Sequence[int]) -> Value:
        """The same number in every lane, or one for each."""
        if isinstance(number, Sequence):
            text = f"<{', '.join(f'{of.times(1)} {_spelled(of, each)}' for each in number)}>"
        else:
            text = _spelled(of, number) if of.lanes == 1 else f"splat ({of.times(1)} {_spelled(of, number)})"
        return Value(self, of, text)

    def coerce(self, operand: ValueLike, like: Type) -> Value:
        """`operand` with the type `like`: a number becomes a constant, and a scalar fills every lane."""
        return operand.splat(like.lanes) if isinstance(operand, Value) else self.constant(like, operand)

    def call(self, callee: str | Value, result: Type, *arguments: Value | int) -> Value:
        """Call a function by name or through a pointer. A Python integer is passed as 64 bits."""
        values = [each if isinstance(each, Value) else self.constant(I64, each) for each in arguments]
        if isinstance(callee, str):
            parameters = ", ".join(str(value.type) for value in values)
            self.declarations[callee] = f"declare {result} @{callee}({parameters})"
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        return self.emit(result, f"call {result} {name}({', '.join(map(str, values))})")


def _arithmetic(on_signed: str, on_unsigned: str = "", on_float: str = "") -> Callable[[Value, ValueLike], Value]:
    names = {"signed": on_signed, "unsigned": on_unsigned or on_signed, "float": on_float}

    def method(self: Value, other: ValueLike) -> Value:
        right = self.code.coerce(other, self.type)
        return self.code.emit(self.type, f"{names[self.type.kind]} {self}, {right.name}")

    return method


def _comparison(on_signed: str, on_unsigned: str, on_float: str) -> Callable[[Value, object], Value]:
    def method(self: Value, other: object) -> Value:
        assert isinstance(other, Value | int | float)
        test = {"signed": f"icmp {on_signed}", "float": f"fcmp {on_float}"}.get(self.type.kind)
        right = self.code.coerce(other, self.type)
        result = BIT.times(self.type.lanes)
        return self.code.emit(result, f"{test or f'icmp {on_unsigned}'} {self}, {right.name}")

    return method


class Value:
    """One run-time value: a scalar, a vector or a pointer."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Emitter, of: Type, name: str) -> None:
        self.code, self.type, self.name = code, of, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python: use `when` or `select`")

    __add__ = __radd__ = _arithmetic("add", on_float="fadd")
    __sub__ = _arithmetic("sub", on_float="fsub")
    __mul__ = __rmul__ = _arithmetic("mul", on_float="fmul")
    __truediv__ = _arithmetic("", on_float="fdiv")
    __floordiv__ = _arithmetic("sdiv", "udiv")  # Rounds toward zero, as in C.
    __mod__ = _arithmetic("srem", "urem", "frem")
    __and__ = _arithmetic("and")
    __or__ = _arithmetic("or")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("ashr", "lshr")
    __eq__ = _comparison("eq", "eq", "oeq")  # type: ignore[assignment]
    __ne__ = _comparison("ne", "ne", "une")  # type: ignore[assignment]
    __lt__ = _comparison("slt", "ult", "olt")
    __le__ = _comparison("sle", "ule", "ole")
    __gt__ = _comparison("sgt", "ugt", "ogt")
    __ge__ = _comparison("sge", "uge", "oge")

    def __rsub__(self, other: int | float) -> Value:
        return self.like(other) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def like(self, number: int | float) -> Value:
        return self.code.constant(self.type, number)

    def intrinsic(self, name: str, *others: ValueLike) -> Value:
        """`llvm.<name>`, whose arguments and result all have this value's type."""
        arguments = [self.code.coerce(other, self.type) for other in others]
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *arguments)

    def minimum(self, other: ValueLike) -> Value:
        return self.intrinsic("smin" if self.type.kind == "signed" else "umin", other)

    def maximum(self, other: ValueLike) -> Value:
        return self.intrinsic("smax" if self.type.kind == "signed" else "umax", other)

    def select(self, chosen: ValueLike, other: ValueLike) -> Value:
        """`chosen` where this mask is set, else `other`. Two plain numbers return 64-bit integers."""
        like = next((each.type for each in (chosen, other) if isinstance(each, Value)), I64)
        like = like.times(max(like.lanes, self.type.lanes))
        first, second = self.code.coerce(chosen, like), self.code.coerce(other, like)
        return self.code.emit(like, f"select {self}, {first}, {second}")

    def any(self) -> Value:
        return self.bitcast(unsigned(self.type.lanes)) != 0

    # Conversions

    def to(self, element: Type) -> Value:
        """Each lane's number in another type. One that does not fit is arbitrary, but never poison."""
        source, target = self.type, element.times(self.type.lanes)
        if (source.kind == "float") != (target.kind == "float"):
            if target.kind == "float":
                return self.code.emit(target, f"{source.kind[0]}itofp {self} to {target}")
            whole = self.code.emit(target, f"fpto{target.kind[0]}i {self} to {target}")
            return self.code.emit(target, f"freeze {whole}")
        if source.bits == target.bits:
            return Value(self.code, target, self.name)
        if source.kind == "float":
            name = "fpext" if source.bits < target.bits else "fptrunc"
        else:
            name = "trunc" if source.bits > target.bits else "sext" if source.kind == "signed" else "zext"
        return self.code.emit(target, f"{name} {self} to {target}")

    def bitcast(self, element: Type) -> Value:
        """The same bits, cut into lanes of another type."""
        target = element.times(self.type.bits * self.type.lanes // element.bits)
        if str(target) == str(self.type):
            return Value(self.code, target, self.name)
        return self.code.emit(target, f"bitcast {self} to {target}")

    @property
    def bits(self) -> Value:
        return self.bitcast(unsigned(self.type.bits))

    # Lanes

    def lane(self, index: int) -> Value:
        if self.type.lanes == 1:
            return self
        return self.code.emit(self.type.times(1), f"extractelement {self}, i32 {index}")

    def splat(self, lanes: int) -> Value:
        return self if self.type.lanes == lanes else self.shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], second: Value | None = None) -> Value:
        """The given lanes of this value, numbered on through `second`. Lane -1 is never looked at."""
        if list(lanes) == list(range(self.type.lanes)):
            return self
        if self.type.lanes == 1:
            return join([self, self]).shuffle(lanes)
        if len(lanes) == 1:
            return self.lane(lanes[0])
        picks = ", ".join(f"i32 {'poison' if lane < 0 else lane}" for lane in lanes)
        right = f"{self.type} poison" if second is None else second
        instruction = f"shufflevector {self}, {right}, <{len(lanes)} x i32> <{picks}>"
        return self.code.emit(self.type.times(len(lanes)), instruction)

    # Pointers

    def at(self, offset: Value | int) -> Value:
        """This pointer moved by a number of bytes."""
        if isinstance(offset, int) and offset == 0:
            return self
        return self.code.emit(POINTER, f"getelementptr i8, {self}, {self.code.coerce(offset, I64)}")

    @property
    def address(self) -> Value:
        return self.code.emit(I64, f"ptrtoint {self} to i64")

    def load(self, of: Type) -> Value:
        return self.code.emit(of, f"load {of}, {self}, align 1")

    def store(self, value: Value) -> None:
        self.code.emit(VOID, f"store {value}, {self}, align 1")

    def store_where(self, mask: Value, value: Value) -> None:
        """Store some lanes of a vector. The memory of the others is not touched."""
        self.code.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, value, self, self.code.constant(I32, 1), mask)

    def stream(self, value: Value, alignment: int) -> None:
        """Store past the caches. The caller has checked the alignment."""
        self.code.emit(VOID, f"store {value}, {self}, align {alignment}, !nontemporal !{{i32 1}}")

    def prefetch(self) -> None:
        """Ask for this cache line. The address may be invalid: a prefetch never faults."""
        read, keep, data = (self.code.constant(I32, option) for option in (0, 3, 1))
        self.code.call("llvm.prefetch.p0", VOID, self, read, keep, data)

    def atomic_load(self, ordering: str) -> Value:
        return self.code.emit(I64, f"load atomic i64, {self} {ordering}, align 8")

    def atomic_store(self, value: Value | int, ordering: str) -> None:
        self.code.emit(VOID, f"store atomic {self.code.coerce(value, I64)}, {self} {ordering}, align 8")

    def atomic(self, operation: str, value: Value | int, ordering: str) -> Value:
        """Apply `operation` to the 64-bit word here, and return what it held before."""
        return self.code.emit(I64, f"atomicrmw {operation} {self}, {self.code.coerce(value, I64)} {ordering}")


def join(parts: Sequence[Value]) -> Value:
    """One vector with the lanes of all the parts, in order."""
    first, code = parts[0], parts[0].code
    if len(parts) == 1:
        return first
    if first.type.lanes == 1:
        vector = Value(code, first.type.times(len(parts)), "poison")
        for index, part in enumerate(parts):
            vector = code.emit(vector.type, f"insertelement {vector}, {part}, i32 {index}")
        return vector
    half = 1 << (len(parts) - 1).bit_length() - 1
    left, right = join(parts[:half]), join(parts[half:])
    width, rest = left.type.lanes, right.type.lanes
    return left.shuffle(range(width + rest), right.shuffle([*range(rest), *[-1] * (width - rest)]))
