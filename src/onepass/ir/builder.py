"""Builds the regions of a Problem from loads, casts and operations on NumPy dtypes."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onepass.ir.opcodes import serves
from onepass.ir.problem import REAL_PART, Access, DType, Instruction, Number, Refusal, Region, Role, Shape, Table, View

BOOL, INT16, INT32, INT64 = (np.dtype(name) for name in ("bool", "int16", "int32", "int64"))


class Term(NamedTuple):
    """The value of an instruction, with the dtype that NumPy would give it."""

    instruction: int
    dtype: DType


@functools.lru_cache(256)
def number(dtype: DType) -> Number:
    """The arithmetic type of `dtype`, or of each part of a complex one."""
    if dtype.char in "?bBhHiIlLqQefd" and dtype.kind in "biuf" and dtype.isbuiltin != 2:
        return Number(dtype.kind, dtype.itemsize)
    if dtype.char in "FD" and dtype.isbuiltin != 2:
        return Number("f", dtype.itemsize // 2)
    if dtype.name == "bfloat16":
        return Number("B", 2)
    raise Refusal(f"no kernel computes with {dtype}")


def _word(dtype: DType) -> int:
    """The size of the pieces in which an item is handled."""
    if dtype.hasobject or not dtype.itemsize:
        raise Refusal(f"no kernel moves {dtype}")
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return min(size & -size, 8)


def opaque(view: View) -> View:
    """The view with items that are just bytes, so that a complex64 moves as one word."""
    return view._replace(dtype=np.dtype("V8")) if view.dtype.char == "F" else view


class Expression:
    """The formula of one region, as it is being written.

    Kernels know only words of 1, 2, 4 and 8 bytes. If `item`, the dtype being produced, is complex or of
    another size, its words become one more axis of the region, along which all narrow operands repeat.
    """

    def __init__(self, shape: Shape, item: DType = BOOL) -> None:
        self.shape = shape
        self._words = item.itemsize // _word(item)
        self._instructions: dict[Instruction, int] = {}
        self._accesses: dict[Access, int] = {}
        self._stores: list[Instruction] = []

    def region(self) -> Region:
        # Stores come last, so that an output may replace an input which a later instruction still reads.
        shape = self.shape if self._words == 1 else (*self.shape, self._words)
        return Region((*self._instructions, *self._stores), shape, tuple(self._accesses))

    def load(self, view: View) -> Term:
        return self._term(view.dtype, _move("load", view.dtype, access=self._access(view)))

    def store(self, view: View, value: Term) -> None:
        value = self.cast(value, view.dtype)
        self._stores.append(_move("store", view.dtype, value, access=self._access(view, "store")))

    def apply(self, opcode: str, *arguments: Term, result: DType | None = None) -> Term:
        """A row of `opcodes.OPCODES`, on native arguments of one dtype."""
        dtype = arguments[0].dtype
        result = dtype if result is None else result
        if opcode != "cast" and not serves(opcode, number(dtype)):
            raise Refusal(f"no kernel has {opcode} for {dtype}")
        return self._term(result, Instruction(opcode, number(result), number(dtype), _positions(arguments)))

    def select(self, condition: Term, chosen: Term, other: Term) -> Term:
        return self._term(chosen.dtype, _move("select", chosen.dtype, self.cast(condition, BOOL), chosen, other))

    def cast(self, value: Term, dtype: DType) -> Term:
        source = value.dtype
        if source == dtype:
            return value
        if not source.isnative:
            return self.cast(self._swap(value, source.newbyteorder("=")), dtype)
        if not dtype.isnative:
            return self._swap(self.cast(value, dtype.newbyteorder("=")), dtype)
        if source.kind == dtype.kind and source.kind in "mM" and np.datetime_data(source)[0] == "generic":
            return Term(value.instruction, dtype)  # Such as a bare NaT, which is the same in every unit.
        if source.kind == "c" and dtype.kind != "c":
            raise Refusal(f"no kernel casts {source} to {dtype}")
        if number(dtype).kind == "B" and not np.can_cast(source, np.float32):
            raise Refusal(f"releases of ml_dtypes differ in how they round {source} to bfloat16")
        if number(source) != number(dtype):
            value = self.apply("cast", value, result=dtype)
        if dtype.kind == "c" and source.kind != "c":
            strides = (0,) * len(self.shape) + (1,)
            access = self._accesses.setdefault(Access(REAL_PART, 0, 1, strides), len(self._accesses))
            is_real = self._term(BOOL, _move("load", BOOL, access=access))
            value = self.select(is_real, value, self._term(dtype, _move("zero", dtype)))
        return Term(value.instruction, dtype)

    def gather(self, table: View, index: Term, extent: int, stride: int, mode: str) -> Term:
        """`table` moved on by `index` strides. Whatever the index holds, it stays within `extent`.

        In "raise" mode, one outside `[-extent, extent)` fails the call; the other modes are `take`'s.
        """
        access = self._access(table, tables=(Table(extent, stride),))
        safe = self._bound(f"index_{mode}", index, extent, access)
        return self._term(table.dtype, _move("gather", table.dtype, safe, access=access))

    def check(self, index: Term, extent: int) -> None:
        """Fail the call if an index is outside `[-extent, extent)`."""
        self._bound("index_raise", index, extent, self._extent(extent))

    def inside(self, index: Term, extent: int) -> Term:
        """Whether an index is in `[0, extent)`."""
        return Term(self._bound("index_inside", index, extent, self._extent(extent)).instruction, BOOL)

    def _extent(self, extent: int) -> int:
        return self._access(View(REAL_PART, BOOL, (), ()), "extent", (Table(extent, 0),))

    def _bound(self, opcode: str, index: Term, extent: int, access: int) -> Term:
        if index.dtype.kind == "u" and extent >= 1 << 8 * index.dtype.itemsize and opcode != "index_inside":
            return self.cast(index, index.dtype.newbyteorder("="))  # Every value of the type is in range.
        # The narrower the indices, the more fit in a vector.
        fitting = (each for each in (INT16, INT32) if extent < 1 << 8 * each.itemsize - 1)
        index = self.cast(index, next((each for each in fitting if np.can_cast(index.dtype, each)), INT64))
        kind = number(index.dtype)
        return self._term(index.dtype, Instruction(opcode, kind, kind, (index.instruction,), access))

    def _swap(self, value: Term, dtype: DType) -> Term:
        if dtype.kind not in "iufcmM" or dtype.char in "gG":
            raise Refusal(f"no kernel swaps the bytes of {dtype}")
        return self._term(dtype, _move("byteswap", dtype, value))

    def _term(self, dtype: DType, instruction: Instruction) -> Term:
        return Term(self._instructions.setdefault(instruction, len(self._instructions)), dtype)

    def _access(self, view: View, role: Role = "load", tables: tuple[Table, ...] = ()) -> int:
        word, strides = _word(view.dtype), view.strides_in(self.shape)
        words = view.dtype.itemsize // word
        if words not in (1, self._words):
            raise Refusal(f"no kernel mixes {view.dtype} with items of another width")
        if self._words > 1:
            strides = (*strides, word if words > 1 else 0)
        access = Access(view.buffer, view.offset, word, strides, tables, role)
        return self._accesses.setdefault(access, len(self._accesses))


def _move(opcode: str, dtype: DType, *arguments: Term, access: int | None = None) -> Instruction:
    """An instruction that handles items as bare words, whatever they mean."""
    word = Number("u", _word(dtype))
    return Instruction(opcode, word, word, _positions(arguments), access)


def _positions(terms: Iterable[Term]) -> tuple[int, ...]:
    return tuple([term.instruction for term in terms])


def copy(source: View, destination: View) -> Region:
    """A reorder, with a cast if the dtypes differ. Written to be cheap: one call may need 100,000."""
    region = _copy(source.dtype, source.strides, destination.dtype, destination.strides, destination.shape)
    load, *real_part, store = region.accesses
    load = Access(source.buffer, source.offset, load.size, load.strides)
    store = Access(destination.buffer, destination.offset, store.size, store.strides, (), "store")
    return Region(region.formula, region.shape, (load, *real_part, store))


@functools.lru_cache(256)
def _copy(dtype: DType, strides: Shape, new_dtype: DType, new_strides: Shape, shape: Shape) -> Region:
    source, destination = View(0, dtype, shape, strides), View(1, new_dtype, shape, new_strides)
    if dtype == new_dtype:
        source, destination = opaque(source), opaque(destination)
    expression = Expression(shape, destination.dtype)
    expression.store(destination, expression.load(source))
    return expression.region()
