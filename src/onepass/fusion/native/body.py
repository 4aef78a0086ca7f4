"""The IR of one program: a prologue of guards that is written piecemeal, and a body with hand-made phis."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from onepass.codegen.function import Function, Module
from onepass.codegen.values import BIT, I64, POINTER, VOID, Type, Value, ValueLike
from onepass.support import platform

_WITHOUT_THE_GIL = ("llvm.", "memmove", "malloc", "free", "PyLong_AsLongLongAndOverflow", "PyUnicode_ReadChar")
"""The last two only read an object, and the thread that waits for the team holds the GIL meanwhile."""
_ODDS = 100_000
"""Against a rare branch. With shorter odds, LLVM expects a loop that has many checks to end after a few iterations."""


def _weights(taken: int, other: int) -> str:
    return f', !prof !{{!"branch_weights", i32 {taken}, i32 {other}}}'


class Unsupported(Exception):
    """This path through the code is left to Python. The message says why, in words for the user."""


class NeedsOrder(Unsupported):
    """A loop's iterations cannot be shared among threads."""


def _folding(name: str, result: Type | None = None) -> Callable[[Known, Any], Value]:
    function, emit = getattr(operator, name), getattr(Value, f"__{name}__")

    def method(self: Known, other: Any) -> Value:
        number = other if isinstance(other, int) else known(other)
        if number is None or self.type != I64 or abs(value := function(self.number, number)) >= 2**63:
            return emit(self, other)  # type: ignore[no-any-return]
        return Known(self.code, result or I64, value)

    return method


class Known(Value):
    """A constant whose number the translator can still see. Arithmetic on indices and on bits folds."""

    __slots__ = ("number",)

    def __init__(self, code: Any, of: Type, number: Any) -> None:
        super().__init__(code, of, code.constant(of, number).name)
        self.number = number

    __add__ = __radd__ = _folding("add")
    __mul__ = __rmul__ = _folding("mul")
    __sub__ = _folding("sub")
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _folding(name, BIT) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )

    def __and__(self, other: Any) -> Value:
        return super().__and__(other) if self.type != BIT else other if self.number else self

    def __or__(self, other: Any) -> Value:
        return super().__or__(other) if self.type != BIT else self if self.number else other

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Value:
        return Known(self.code, BIT, not self.number) if self.type == BIT else super().__invert__()

    def select(self, chosen: Any, other: Any) -> Value:
        if isinstance(picked := chosen if self.number else other, Value):
            return picked
        return Known(self.code, next((each.type for each in (chosen, other) if isinstance(each, Value)), I64), picked)


def known(value: Value) -> Any:
    """Its number, or None if that is not known until it runs."""
    return value.number if type(value) is Known else None


class Outlined(Function):
    """`function(run, captures, start, stop, batch)`, which is written as if it were part of a body."""

    def __init__(self, body: Body) -> None:
        super().__init__(body.module, f"task{len(body.module.functions)}", I64, (POINTER, POINTER, I64, I64, POINTER))
        self.arguments = [Value(body, each.type, each.name) for each in self.arguments]
        self.is_wanted, self._body = True, body
        self._captured: list[Value] = []

    def define(self, types: Mapping[str, Type], slots: Sequence[str], lines: Sequence[str]) -> None:
        """The values that the lines use and do not define are the body's, and are loaded from the captures."""
        text = "\n".join(lines)
        defined = set(re.findall(r"^%v\d+", text, re.MULTILINE))
        used = dict.fromkeys(re.findall(r"%v\d+", text))
        self._captured = [Value(self._body, types[name], name) for name in used if name not in defined]
        for place, value in enumerate(self._captured):
            self.lines.append(f"%capture{place} = getelementptr i64, {self.arguments[1]}, i64 {place}")
            self.lines.append(f"{value.name} = load {value.type}, ptr %capture{place}")
        self._slots, self.module.functions[self.name] = [*slots], self
        self.lines.append(text)

    def closure(self) -> tuple[Value, Value]:
        """In the body: the function's address, and its captures."""
        captures = self._body.stack(8 * len(self._captured))
        for place, value in enumerate(self._captured):
            captures.at(8 * place).store(value)
        return Value(self._body, POINTER, f"@{self.name}"), captures


class Body(Function):
    """`body(run, inputs)` returns an exit's tuple; None if a guard of its prologue fails; null if it has raised."""

    def __init__(self) -> None:
        super().__init__(Module(), "body", POINTER, (POINTER, POINTER))
        self.module.functions[self.name] = self
        self.referents: list[object] = []
        """The objects that the code mentions by address."""
        self.is_in_prologue = False
        self._values = 0
        self._varying: set[str] = set()
        self._types: dict[str, Type] = {}
        self._instructions: dict[str, str] = {}
        self._is_outlining = False
        self._other: tuple[list[str], str] = [], self._block
        """The lines and the open block of the part that is not being written."""
        self.begin("start")

    def emit(self, result: Type, instruction: str) -> Value:
        value = self.reserve(result)
        self._instructions[value.name] = instruction
        self.lines.append(instruction if result == VOID else f"{value.name} = {instruction}")
        return value

    def reserve(self, of: Type) -> Value:
        """A name for a value that is defined later."""
        self._values += 1
        self._types[name := f"%v{self._values}"] = of
        if not self.is_in_prologue:
            self._varying.add(name)
        return Value(self, of, name)

    def define(self, reserved: Value, value: Value) -> None:
        self.lines.append(f"{reserved.name} = bitcast {value} to {value.type}")

    def is_invariant(self, value: Value) -> bool:
        """Whether it is a constant or comes from the prologue, and so is the same throughout a run."""
        return value.name not in self._varying

    @property
    def values(self) -> int:
        """How many have been named so far."""
        return self._values

    def is_among_first(self, value: Value, count: int) -> bool:
        """Whether it is invariant, or is one of the first values that were named."""
        return self.is_invariant(value) or int(value.name[2:]) <= count

    def derives_from_first(self, value: Value, count: int) -> bool:
        """Whether it is computed or loaded from just such values. Stores are ignored, so this is only a guess."""
        waiting, seen = [value.name], set[str]()
        while waiting:
            if (name := waiting.pop()) in self._varying and int(name[2:]) > count and name not in seen:
                seen.add(name)
                instruction = self._instructions.get(name)  # A loop's phi has none.
                if not instruction or "%slot" in instruction:
                    return False
                waiting += re.findall(r"%v\d+", instruction)
        return True

    def coerce(self, operand: ValueLike, like: Type) -> Value:
        if isinstance(operand, Value) and operand.type.lanes > like.lanes:
            raise Unsupported("a vector would be taken for a single number")
        return super().coerce(operand, like)

    def integer(self, number: int) -> Value:
        return Known(self, I64, number)

    def bit(self, truth: bool) -> Value:
        return Known(self, BIT, truth)

    def object(self, thing: object) -> Value:
        self.referents.append(thing)
        return self.pointer_to(id(thing))

    def require_gil(self) -> None:
        if self._is_outlining and not self.is_in_prologue:
            raise Unsupported("it needs the GIL")

    def call(self, callee: str | Value, result: Type, *arguments: Value | int) -> Value:
        if not (isinstance(callee, str) and callee.startswith(_WITHOUT_THE_GIL)):
            self.require_gil()
        return super().call(callee, result, *arguments)

    def call_without_gil(self, address: int, result: Type, *arguments: Value | int) -> Value:
        """For a function that any thread may call."""
        return super().call(self.pointer_to(address), result, *arguments)

    def call_math(self, name: str, *arguments: Value) -> Value:
        """A function of the C library's, in the precision of its arguments."""
        of = arguments[0].type
        if not (address := platform.c_address(name := name + "f" * (of.bits == 32))):
            raise Unsupported(f"the C library has no {name}")
        # It only sets `errno`. Under its own name LLVM would fold it, perhaps to other bits.
        return self.call_with("memory(none)", name, address, of, *arguments)

    def call_with(self, attributes: str, name: str, address: int, result: Type, *arguments: Value) -> Value:
        """Call a function that keeps none of its pointers, telling LLVM what else it can rely on."""
        self.module.symbols[name := f"onepass_{name}"] = address
        parameters = ", ".join(f"{each.type}{' nocapture' * (each.type == POINTER)}" for each in arguments)
        self.declarations[name] = f"declare {result} @{name}({parameters}) nounwind willreturn {attributes}"
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, arguments))})")

    def with_overflow(self, operation: str, left: Value, right: Value) -> tuple[Value, Value]:
        """The wrapped result of "add", "sub" or "mul", and whether it has overflowed."""
        of = left.type
        name, pair = f"llvm.{of.kind[0]}{operation}.with.overflow.{of.suffix}", f"{{{of}, {BIT.times(of.lanes)}}}"
        self.declarations[name] = f"declare {pair} @{name}({of}, {of})"
        both = self.emit(of, f"call {pair} @{name}({left}, {right})").name
        return self.emit(of, f"extractvalue {pair} {both}, 0"), self.emit(
            BIT.times(of.lanes), f"extractvalue {pair} {both}, 1"
        )

    def branch(self, condition: Value, taken: str, other: str, rarely: bool = False) -> None:
        self._leave(f"br {condition}, label %{taken}, label %{other}{_weights(1, _ODDS) * rarely}", taken, other)

    def leave_unless(self, condition: Value, label: str) -> None:
        onward = self.label()
        self._leave(f"br {condition}, label %{onward}, label %{label}{_weights(_ODDS, 1)}", onward)
        self.begin(onward)

    def begin_afresh(self, label: str) -> None:
        """Start a block that the translator makes the phis of."""
        self._edges.pop(label, None)
        self.current = {}
        self.begin(label)

    @property
    def block(self) -> str:
        return self._block

    def mark(self) -> tuple[int, str]:
        return len(self.lines), self._block

    def rewind(self, mark: tuple[int, str]) -> None:
        """Forget what has been written since the mark."""
        del self.lines[mark[0] :]
        self._block, self.current = mark[1], {}

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Write at the end of the prologue. What is written is dropped again if that raises."""
        if self.is_in_prologue:
            yield
            return
        self._switch()
        mark, current, self.current = self.mark(), self.current, {}
        try:
            yield
        except BaseException:
            self.rewind(mark)
            raise
        finally:
            self._switch()
            self.current = current

    @contextmanager
    def outlined(self, counters: Sequence[Value]) -> Iterator[Outlined]:
        """Write a function of its own, which runs without the GIL. It has its own stack, where `counters` are 0."""
        function, around = Outlined(self), (self.lines, self._block, self.current)
        self.lines, self._is_outlining = [], True
        self.begin_afresh(start := self.label())
        try:
            yield function
            if function.is_wanted:
                zeros = [f"store i64 0, {each}" for each in counters]
                function.define(self._types, self._slots, [*zeros, f"br label %{start}", *self.lines])
        finally:
            (self.lines, self._block, self.current), self._is_outlining = around, False

    def _switch(self) -> None:
        (self.lines, self._block), self._other = self._other, (self.lines, self._block)
        self.is_in_prologue = not self.is_in_prologue

    def finish(self, words: Value, count: int) -> None:
        """`words` was reserved for so many words on the stack."""
        self.lines = [
            f"{words.name} = alloca [{count} x i64], align 8",
            *self._other[0],
            "br label %start",
            *self.lines,
        ]
