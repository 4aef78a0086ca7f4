"""Encodes instructions as a code object, with its tables of locations and handlers.

The formats are described in CPython's `InternalDocs`. Offsets count *units* of two bytes.
"""

from __future__ import annotations

import dis
import itertools
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from onepass.fusion.bytecode.instructions import (
    CONSTANT,
    FLAG_BITS,
    FLAGGED_NAME,
    FORMATS,
    FORWARD,
    NAME,
    NO_LOCATION,
    NUMBER,
    TWO_VARIABLES,
    VARIABLE,
    FreeVariable,
    Instr,
    Label,
    Location,
)

_Position = tuple[int, int]
"""How many bytes come before some point, not counting jumps' prefixes; and how many jumps do."""
_NO_COLUMNS, _LONG_FORM, _NO_LINE = (0x80 | form << 3 for form in (13, 14, 15))
_MOST_UNITS = 8
"""What one entry of the table of locations covers."""


class Catch(NamedTuple):
    """An entry of the exception table, without its range."""

    label: Label
    pushes_offset: bool
    depth: int


class Encoder:
    """Writes a variant of `original`. `catch` and `location` apply to the instructions added while they are set."""

    def __init__(self, original: types.CodeType, varnames: tuple[str, ...]) -> None:
        self.catch: Catch | None = None
        self.location = NO_LOCATION
        self.marked: dict[Label, _Position] = {}
        self._original, self._bytes = original, bytearray()
        # The original constants stay in front, since the first may be the docstring.
        self._constants = list(original.co_consts)
        self._constant_indices = {id(each): index for index, each in enumerate(self._constants)}
        self._names = {name: index for index, name in enumerate(original.co_names)}
        self._varnames = varnames
        self._variables = {name: index for index, name in enumerate(dict.fromkeys(varnames + original.co_cellvars))}
        self._jumps: list[tuple[int, int, Label]] = []
        """Where each begins and ends in `_bytes`, and where it goes."""
        self._runs: list[tuple[_Position, Location, Catch | None]] = [((0, 0), NO_LOCATION, None)]

    def _variable(self, name: str) -> int:
        if type(name) is FreeVariable:
            return len(self._variables) + self._original.co_freevars.index(name)
        return self._variables[name]

    def mark(self, label: Label) -> None:
        self.marked[label] = len(self._bytes), len(self._jumps)

    def extend(self, items: Iterable[Instr | Label]) -> None:
        """Add instructions, with the labels between them."""
        add = self.add
        for each in items:
            if type(each) is Instr:
                add(each.name, each.arg)
            else:
                self.mark(each)  # type: ignore[arg-type]

    def add(self, name: str, argument: Any = 0) -> None:
        data, (_, location, catch), (opcode, kind, cache) = self._bytes, self._runs[-1], FORMATS[name]
        if location is not self.location or catch is not self.catch:
            self._runs.append(((len(data), len(self._jumps)), self.location, self.catch))
        if kind == NUMBER:
            operand = argument
        elif kind == CONSTANT:
            operand = self._constant_indices.setdefault(id(argument), len(self._constants))
            if operand == len(self._constants):
                self._constants.append(argument)
        elif kind == VARIABLE:
            operand = self._variable(argument)
        elif kind == NAME:
            operand = self._names.setdefault(argument, len(self._names))
        elif kind == FLAGGED_NAME:
            operand = self._names.setdefault(argument[1], len(self._names)) << FLAG_BITS[name] | argument[0]
        elif kind == TWO_VARIABLES:
            first, second = map(self._variable, argument)
            if max(first, second) > 15:
                middle = name.rindex("_", 0, name.rindex("_FAST"))
                return self.extend(map(Instr, (name[:middle], name[middle + 1 :]), argument))
            operand = first << 4 | second
        else:
            operand = 0
            self._jumps.append((len(data), len(data) + 2 + len(cache), argument))
        if operand > 255:
            data += _prefixes(operand, _prefix_count(operand))
        data.append(opcode)
        data.append(operand & 255)
        data += cache
        return None

    def encode(self, **changes: Any) -> types.CodeType:
        """`changes` are arguments for the code's `replace`."""
        prefixes, operands = self._resolve_jumps()
        before, parts, done = [0, *itertools.accumulate(prefixes)], list[bytes | bytearray](), 0
        for (start, _, _), count, operand in zip(self._jumps, prefixes, operands, strict=True):
            self._bytes[start + 1] = operand & 255
            if count:
                parts += [self._bytes[done:start], _prefixes(operand, count)]
                done = start
        code = b"".join([*parts, self._bytes[done:]])

        def offset(position: _Position) -> int:
            return position[0] // 2 + before[position[1]]

        positions, locations, catches = zip(*self._runs, strict=True)
        edges, handlers = [*map(offset, positions), len(code) // 2], bytearray()
        for start, length, catch in _merged(edges, catches):
            if catch:
                target = offset(self.marked[catch.label])
                handlers += _handler_entry(start, length, target, catch.depth << 1 | catch.pushes_offset)
        return self._original.replace(
            co_code=code,
            co_consts=tuple(self._constants),
            co_names=tuple(self._names),
            co_varnames=self._varnames,
            co_nlocals=len(self._varnames),
            co_linetable=_location_table(self._original.co_firstlineno, _merged(edges, locations)),
            co_exceptiontable=bytes(handlers),
            **changes,
        )

    def _resolve_jumps(self) -> tuple[list[int], list[int]]:
        """How many prefixes each jump needs, and its operand. A prefix may lengthen the jumps across it."""
        prefixes = [0] * len(self._jumps)
        targets = [self.marked[label] for _, _, label in self._jumps]
        while True:
            before = [0, *itertools.accumulate(prefixes)]
            distances = [
                (target - end) // 2 + before[jumps] - own
                for (_, end, _), (target, jumps), own in zip(self._jumps, targets, before[1:], strict=True)
            ]
            if (needed := [_prefix_count(abs(each)) for each in distances]) == prefixes:
                break
            prefixes = needed
        for (start, _, _), distance in zip(self._jumps, distances, strict=True):
            if distance and (distance > 0) != (FORMATS[name := dis.opname[self._bytes[start]]][1] == FORWARD):
                raise ValueError(f"{name} cannot go {distance} units")
        return prefixes, [abs(each) for each in distances]


def _prefix_count(operand: int) -> int:
    return ((operand | 1).bit_length() - 1) // 8


def _prefixes(operand: int, count: int) -> bytes:
    if count == 1:
        return bytes((dis.EXTENDED_ARG, operand >> 8))
    return _prefixes(operand >> 8, count - 1) + bytes((dis.EXTENDED_ARG, operand >> 8 & 255))


def _merged(edges: Sequence[int], values: Sequence[Any]) -> list[tuple[int, int, Any]]:
    """The start, length and value of each run of equal values, which lie between the edges."""
    firsts = [index for index, value in enumerate(values) if not index or value != values[index - 1]]
    runs = itertools.pairwise([*firsts, len(values)])
    return [(edges[first], edges[end] - edges[first], values[first]) for first, end in runs]


def _handler_entry(*numbers: int) -> bytearray:
    entry = bytearray()
    for number in numbers:
        entry.extend(number >> shift & 63 | 64 for shift in (24, 18, 12, 6) if number >> shift)
        entry.append(number & 63)
    entry[0] |= 128
    return entry


def _location_table(line: int, runs: Iterable[tuple[int, int, Location]]) -> bytes:
    table = bytearray()
    for _, length, (first, last, column, end_column) in runs:
        if not length:
            continue
        if first is None:
            form, step, same_line, span = _NO_LINE, b"", b"", b""
        else:
            step, same_line = _varint(2 * (first - line) if first >= line else 2 * (line - first) + 1), b"\0"
            form, span, line = _NO_COLUMNS, b"", first
            if column is not None and end_column is not None:
                form, span = (
                    _LONG_FORM,
                    _varint((last or first) - first) + _varint(column + 1) + _varint(end_column + 1),
                )
        full, rest = divmod(length - 1, _MOST_UNITS)
        table.append(form | rest)
        table += step + span + (bytes((form | _MOST_UNITS - 1,)) + same_line + span) * full
    return bytes(table)


def _varint(number: int) -> bytes:
    """As the table of locations has it: six bits to a byte, the lowest first."""
    return bytes((number,)) if number < 64 else bytes((number & 63 | 64,)) + _varint(number >> 6)
