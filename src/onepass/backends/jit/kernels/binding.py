"""Joins the two halves of each access: its pattern, known at compile time, and its pointer and strides."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onepass.backends.jit.kernels import lookup
from onepass.backends.jit.kernels.block import BoundAccess, item_of
from onepass.backends.jit.kernels.transfer import Cursor, Stride
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES, AccessPattern
from onepass.codegen.function import Function
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import U8, Type, Value
from onepass.ir.problem import Formula


def bind_accesses(
    code: Function, formula: Formula, patterns: Sequence[AccessPattern], target: Target
) -> tuple[list[BoundAccess], Iterator[Value]]:
    """The accesses of a kernel, and the words that follow their strides.

    Its first argument points to a pointer for each access. Its second points to their strides: for each access, those
    of a row and a column, and then the extent and stride of each table.
    """
    pointers = Memory(code.arguments[0], ctypes.c_void_p)
    words = map(Memory(code.arguments[1], ctypes.c_int64).__getitem__, itertools.count())
    items = {each.access: item_of(each) for each in formula if each.opcode != "position"}
    accesses: list[BoundAccess] = []
    for index, pattern in enumerate(patterns):
        access = _bind(pattern, pointers[index], items.get(index, U8), words, target)
        if pattern.rows_like is not None:
            access = replace(access, cursor=replace(access.cursor, row=accesses[pattern.rows_like].cursor.row))
        if pattern.entries and lookup.can_shuffle(target):
            table = (access.cursor.pointer, access.extents[0], access.table_strides[0], pattern.entries)
            if pattern.row:
                registers = None
            elif access.cursor.item.size == 1:
                registers = lookup.load_table(code, target, *table)
            else:
                registers = lookup.load_words(code, *table)
            access = replace(access, entries=pattern.entries, registers=registers)
        accesses.append(access)
    return accesses, words


def _bind(pattern: AccessPattern, pointer: Value, item: Type, words: Iterator[Value], target: Target) -> BoundAccess:
    def stride(known: int | None) -> Stride:
        given = next(words)
        return given if known is None else known * item.size

    shuffle_bytes = target.vector_bytes if target.permutes_whole_vectors(item.bits) else SHUFFLE_BYTES
    cursor = Cursor(pointer, item, stride(pattern.row), stride(pattern.column), shuffle_bytes)
    tables = [(next(words), stride(known)) for known in pattern.tables]
    extents, strides = [table[0] for table in tables], [table[1] for table in tables]
    return BoundAccess(cursor, extents, strides, carried=pattern.carried, next_tile=pattern.next_tile)
