"""Decodes a code object into instructions whose arguments are constants, names and places, rather than indices.

A *place* is the index of an instruction.
"""

from __future__ import annotations

import dis
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_VERSION = sys.version_info[:2]

Location = tuple[int | None, int | None, int | None, int | None]
"""The first and last line, and the first and last column."""
NO_LOCATION: Location = (None, None, None, None)

NUMBER, CONSTANT, NAME, FLAGGED_NAME, VARIABLE, TWO_VARIABLES, FORWARD, BACKWARD = range(8)
"""What an instruction's argument is. A flagged name is a pair of the operand's low bits and the name."""
FLAG_BITS = {"LOAD_GLOBAL": 1, "LOAD_SUPER_ATTR": 2}
if _VERSION >= (3, 12):
    FLAG_BITS["LOAD_ATTR"] = 1
if _VERSION >= (3, 15):
    FLAG_BITS["IMPORT_NAME"] = 2

_UNCONDITIONAL = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_FINAL = frozenset({*_UNCONDITIONAL, "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE"})


def _kind(name: str, opcode: int) -> int:
    if opcode in dis.hasjrel:
        return BACKWARD if "BACKWARD" in name or name == "END_ASYNC_FOR" else FORWARD
    if opcode in dis.haslocal or opcode in dis.hasfree:
        return TWO_VARIABLES if name.count("FAST") == 2 else VARIABLE
    if opcode in dis.hasname:
        return FLAGGED_NAME if name in FLAG_BITS else NAME
    return CONSTANT if opcode in dis.hasconst else NUMBER


def _inline_cache(name: str, opcode: int) -> bytes:
    counts = vars(dis)["_inline_cache_entries"]
    return bytes(2 * (counts[opcode] if _VERSION < (3, 13) else counts.get(name, 0)))


FORMATS = {name: (each, _kind(name, each), _inline_cache(name, each)) for name, each in dis.opmap.items() if each < 256}
"""By name: the opcode, the kind of argument, and the zeros that follow the instruction."""
_JUMPS = frozenset(name for name, (_, kind, _) in FORMATS.items() if kind >= FORWARD)


class Label:
    """The argument of a jump that is to be encoded."""


class FreeVariable(str):
    """The name of a variable of an enclosing function. An inlined comprehension's own may have the same name."""


class Instr:
    """`operand` and `location` are those of a decoded instruction."""

    __slots__ = ("arg", "location", "name", "operand")

    def __init__(self, name: str, arg: Any = 0, operand: int = 0, location: Location = NO_LOCATION) -> None:
        self.name, self.arg, self.operand, self.location = name, arg, operand, location

    def __repr__(self) -> str:
        return f"Instr({self.name!r}, {self.arg!r})"

    def has_jump(self) -> bool:
        return self.name in _JUMPS

    def is_final(self) -> bool:
        """Whether control never goes on to the next instruction."""
        return self.name in _FINAL


class Handler(NamedTuple):
    """Where an exception goes, as in an entry of the exception table."""

    place: int
    pushes_offset: bool
    depth: int


class Listing:
    def __init__(self, code: types.CodeType) -> None:
        self.flags = code.co_flags
        packed = (self.flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        self.argnames = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + packed]
        self.instructions: list[Instr] = []
        self.targets: dict[int, int] = {}
        """Where each jump goes, by its place. That is its argument too."""
        places = self._decode(code)
        for place, offset in self.targets.items():
            self.targets[place] = self.instructions[place].arg = places[offset]
        self.handlers: list[Handler | None] = [None] * len(self.instructions)
        numbers = _varints(code.co_exceptiontable)
        for start, length, target, depth in zip(numbers, numbers, numbers, numbers, strict=True):
            first, end = places[start], places[start + length]
            self.handlers[first:end] = [Handler(places[target], bool(depth & 1), depth >> 1)] * (end - first)

    def _decode(self, code: types.CodeType) -> list[int]:
        """Return the place of each two-byte unit, and of the end. `targets` are left as indices into that."""
        instructions, places, operand, data = self.instructions, list[int](), 0, code.co_code
        constants, names = code.co_consts, code.co_names
        variables = [*dict.fromkeys(code.co_varnames + code.co_cellvars), *map(FreeVariable, code.co_freevars)]
        locations = itertools.chain(code.co_positions(), itertools.repeat(NO_LOCATION))
        argument: Any
        for opcode, byte, location in zip(data[::2], data[1::2], locations, strict=False):
            places.append(len(instructions))
            if not opcode:  # Part of an inline cache.
                continue
            argument = operand = operand << 8 | byte
            if opcode == dis.EXTENDED_ARG:
                continue
            _, kind, cache = FORMATS[name := dis.opname[opcode]]
            if kind == VARIABLE:
                argument = variables[operand]
            elif kind == CONSTANT:
                argument = constants[operand]
            elif kind == NAME:
                argument = names[operand]
            elif kind == FLAGGED_NAME:
                index, flags = divmod(operand, 1 << FLAG_BITS[name])
                argument = flags, names[index]
            elif kind == TWO_VARIABLES:
                argument = variables[operand >> 4], variables[operand & 15]
            elif kind != NUMBER:
                following = len(places) + len(cache) // 2
                self.targets[len(instructions)] = following + (operand if kind == FORWARD else -operand)
            instructions.append(Instr(name, argument, operand, location))
            operand = 0
        return [*places, len(instructions)]


def _varints(table: bytes) -> Iterator[int]:
    """The numbers of an exception table: six bits to a byte, the highest first."""
    number = 0
    for byte in table:
        number = number << 6 | byte & 63
        if not byte & 64:
            yield number
            number = 0
