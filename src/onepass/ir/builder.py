"""Builds the regions of a Problem from loads, casts and operations on NumPy dtypes."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from onepass.ir.opcodes import FLOATS, OPCODES, cast_signals, serves
from onepass.ir.problem import (
    NOWHERE,
    Access,
    AccessRole,
    DType,
    Instruction,
    Number,
    Refusal,
    Region,
    Shape,
    Table,
    View,
)

BOOL, INT16, INT32, INT64 = (np.dtype(name) for name in ("bool", "int16", "int32", "int64"))


class Term(NamedTuple):
    """The value of an instruction, with the dtype that NumPy would give it."""

    instruction: int
    dtype: DType


@functools.lru_cache(256, typed=True)  # Where a long double has 8 bytes, its dtype equals float64.
def number(dtype: DType) -> Number:
    """The arithmetic type of `dtype`, or of each part of a complex one."""
    if dtype.char in "?bBhHiIlLqQefd" and dtype.kind in "biuf" and dtype.isbuiltin != 2:
        return Number(dtype.kind, dtype.itemsize)
    if dtype.char in "FD" and dtype.isbuiltin != 2:
        return Number("f", dtype.itemsize // 2)
    if dtype.kind in "mM":
        return Number("m", 8)
    if dtype.name == "bfloat16":
        return Number("B", 2)
    raise Refusal(f"no kernel computes with {dtype}")


def as_int64(bits: int) -> int:
    """The signed integer that has these 64 bits, as an executable stores it."""
    return bits - (1 << 64) if bits >> 63 else bits


def _word(dtype: DType) -> int:
    """The size of the pieces in which an item is handled."""
    if dtype.hasobject or not dtype.itemsize:
        raise Refusal(f"no kernel moves {dtype}")
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return min(size & -size, 8)


def opaque(view: View) -> View:
    """The view with items that are just bytes, so that a complex64 moves as one word."""
    return view._replace(dtype=np.dtype("V8")) if view.dtype.char == "F" else view


class Index(NamedTuple):
    """One index of a gather or scatter. Whatever `term` holds, the item that is reached lies within `extent` strides.

    In "raise" mode, one outside `[-extent, extent)` fails the call, and in "strict" mode so does a negative one.
    "wrap", "clip" and "fill" are `take`'s modes. "unchecked" is for an index that is in `[0, extent)` already, and that
    no other thread can change.
    """

    term: Term
    extent: int
    stride: int
    mode: str = "raise"


class Counter(NamedTuple):
    """Counts the elements that `mask` chooses, in their order, and so gives each its place in a packed array."""

    mask: Term
    place: Term
    end: Term


class Expression:
    """The formula of one region, as it is being written.

    Kernels know only words of 1, 2, 4 and 8 bytes. If `item`, the dtype being produced, is complex or of
    another size, its words become one more axis of the region, along which all narrow operands repeat.
    """

    def __init__(self, shape: Shape, item: DType = BOOL) -> None:
        self.shape = shape
        self.words = item.itemsize // _word(item)
        self._instructions: dict[Instruction, int] = {}
        self._accesses: list[Access] = []
        self._writes: list[Instruction] = []
        self._predicate: Term | None = None
        self._quiet: set[tuple[Term, Term]] = set()  # Predicates, and floats that are NaN wherever those are false.

    def region(self, ordered: Iterable[int] = ()) -> Region:
        # Writes come last, so that an output may replace an input which a later instruction still reads.
        shape = self.shape if self.words == 1 else (*self.shape, self.words)
        return Region((*self._instructions, *self._writes), shape, tuple(self._accesses), tuple(ordered))

    # Values

    def load(self, view: View) -> Term:
        return self._term(view.dtype, _move("load", view.dtype, access=self._access(view)))

    def constant(self, value: object, dtype: DType) -> Term:
        """A number of one word, which becomes part of the machine code."""
        bits = int.from_bytes(np.array(value, dtype).tobytes(), sys.byteorder)
        kind = number(BOOL) if dtype == BOOL else Number("u", dtype.itemsize)
        return self._term(dtype, Instruction("constant", kind, kind, bits=bits))

    def integer(self, value: int) -> Term:
        """An int64 that is part of the plan, so that another value needs no other machine code."""
        return self.position(View(NOWHERE, BOOL, (), (), value))

    def position(self, view: View) -> Term:
        """The int64 that is `view`'s offset plus each stride times the coordinate. No memory is touched."""
        return self._position(view.offset, view.strides_in(self.shape), 0)

    def apply(self, opcode: str, *arguments: Term, result: DType | None = None) -> Term:
        """A row of `opcodes.OPCODES`, on native arguments of one dtype."""
        reads, result = number(arguments[0].dtype), arguments[0].dtype if result is None else result
        if not serves(opcode, reads):
            raise Refusal(f"no kernel has {opcode} for {arguments[0].dtype}")
        is_guarded = reads.kind in OPCODES[opcode].signals + OPCODES[opcode].fails
        if is_guarded:
            arguments = tuple(map(self._harmless, arguments))
        term = self._term(result, Instruction(opcode, number(result), reads, _lines(arguments)))
        if is_guarded and self._predicate and reads.kind in FLOATS:
            self._quiet.add((self._predicate, term))
        return term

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
        reads, result = number(source), number(dtype)
        if "m" in (reads.kind, result.kind):
            raise Refusal(f"no kernel casts {source} to {dtype}")
        if result.kind == "B" and not np.can_cast(source, np.float32):
            raise Refusal(f"releases of ml_dtypes differ in how they round {source} to bfloat16")
        if reads != result:
            value = self._zero_unless_chosen(value) if cast_signals(reads, result) else value
            value = self._term(dtype, Instruction("cast", result, reads, (value.instruction,)))
        if dtype.kind == "c" and source.kind != "c":
            is_imaginary = self._position(0, (0,) * len(self.shape), 1)
            value = self.select(is_imaginary, self._zero(dtype), value)
        return Term(value.instruction, dtype)

    # Masks

    @contextmanager
    def predicated(self, mask: Term) -> Iterator[None]:
        """What is computed in the block reports no error where `mask` is false, and is of no use there."""
        outer, mask = self._predicate, self.cast(mask, BOOL)
        self._predicate = self.apply("logical_and", outer, mask) if outer else mask
        try:
            yield
        finally:
            self._predicate = outer

    def require(self, condition: Term) -> None:
        """Fail the call, as a bad index does, if `condition` is false anywhere."""
        if self._predicate:
            condition = self.apply("logical_or", condition, self.apply("logical_not", self._predicate))
        self._term(BOOL, _move("require", BOOL, condition))

    def _harmless(self, value: Term) -> Term:
        """`value` where the predicate holds, and elsewhere a number on which no operation reports an error.

        For floats that is a quiet NaN. It passes through arithmetic, so a chain needs guarding only at its inputs.
        """
        if not self._predicate or (self._predicate, value) in self._quiet:
            return value
        # Not a NaN of all ones: AVX-512 makes that anew in each iteration, by an instruction that waits for the last.
        bits = (1 << 8 * _word(value.dtype) - 1) - 1 if number(value.dtype).kind in FLOATS else 1
        other = self._term(value.dtype, _move("constant", value.dtype)._replace(bits=bits))
        return self.select(self._predicate, value, other)

    def _zero_unless_chosen(self, value: Term) -> Term:
        return self.select(self._predicate, value, self._zero(value.dtype)) if self._predicate else value

    def _zero(self, dtype: DType) -> Term:
        return self._term(dtype, _move("constant", dtype))

    # Indices

    def gather(self, table: View, *indices: Index) -> Term:
        """`table`, which lacks the indexed axes, moved on along each of them."""
        # Indices that change together are merged in vector code, so that fewer lanes have to be extracted.
        groups: dict[frozenset[int], list[Index]] = {}
        for index in indices:
            groups.setdefault(self._axes(index.term) if len(indices) > 1 else frozenset(), []).append(index)
        merged = [self.merged(group) if len(group) > 1 else (group[0], 0) for group in groups.values()]
        separate, start = [index for index, _ in merged], table.offset + sum([shift for _, shift in merged])
        access = self._access(table._replace(offset=start), tables=_tables(separate))
        return self._term(table.dtype, _move("gather", table.dtype, *map(self.bounded, separate), access=access))

    def merged(self, indices: Sequence[Index]) -> tuple[Index, int]:
        """One index that stands for several, and the bytes by which its table starts after theirs: 0 or fewer."""
        unit = math.gcd(*[index.stride for index in indices if index.extent > 1]) or 1
        reaches = [(index.extent - 1) * index.stride // unit for index in indices]
        lowest, extent = sum([min(reach, 0) for reach in reaches]), sum(map(abs, reaches)) + 1
        dtype = INT32 if extent < 1 << 30 else INT64
        terms = [self.cast(self.integer(-lowest), dtype)] if lowest else []
        for index in indices:
            term, step = self.cast(self.bounded(index), dtype), index.stride // unit
            terms.append(term if step == 1 else self.apply("multiply", term, self.cast(self.integer(step), dtype)))
        total = functools.reduce(functools.partial(self.apply, "add"), terms)
        return Index(total, extent, unit, "unchecked"), lowest * unit

    def _axes(self, term: Term) -> frozenset[int]:
        """The axes along which a term can change."""
        needed, axes = {term.instruction}, set[int]()
        for instruction, line in reversed(self._instructions.items()):
            if line in needed:
                needed.update(instruction.arguments)
                strides = () if instruction.access is None else self._accesses[instruction.access].strides
                axes.update([axis for axis, stride in enumerate(strides) if stride])
        return frozenset(axes)

    def bounded(self, index: Index) -> Term:
        """What an index stands for in its mode: an integer in `[0, extent)`."""
        term = self._zero_unless_chosen(index.term) if index.mode in ("raise", "strict") else index.term
        if index.mode == "unchecked" or (term.dtype.kind == "u" and index.extent >= 1 << 8 * term.dtype.itemsize):
            return self.cast(term, term.dtype.newbyteorder("="))
        return self._against_extent(f"index_{index.mode}", term, index.extent)

    def check(self, index: Term, extent: int) -> None:
        """Fail the call if an index is outside `[-extent, extent)`."""
        self.bounded(Index(index, extent, 0))

    def inside(self, index: Term, extent: int) -> Term:
        """Whether an index is in `[0, extent)`."""
        return Term(self._against_extent("index_inside", index, extent).instruction, BOOL)

    def _against_extent(self, opcode: str, index: Term, extent: int) -> Term:
        # The narrower the indices, the more fit in a vector.
        fitting = (each for each in (INT16, INT32) if extent < 1 << 8 * each.itemsize - 1)
        index = self.cast(index, next((each for each in fitting if np.can_cast(index.dtype, each)), INT64))
        kind, limit = number(index.dtype), self.cast(self.integer(extent), index.dtype)
        return self._term(index.dtype, Instruction(opcode, kind, kind, _lines((index, limit))))

    # Writes

    def store(self, view: View, value: Term, where: Term | None = None) -> None:
        """Items that `where` does not choose are not written, so another thread may be writing them."""
        if where is None:
            self._write("store", view, self.cast(value, view.dtype))
            return
        with self.predicated(where):
            value = self.cast(value, view.dtype)
        self._write("masked_store", view, self.cast(where, BOOL), value)

    def scatter(self, table: View, value: Term, *indices: Index, where: Term | None = None) -> None:
        """The store that matches `gather`. The axes along which the indices change have to be ordered."""
        mask = self.constant(True, BOOL) if where is None else self.cast(where, BOOL)
        arguments = (mask, self.cast(value, table.dtype), *map(self.bounded, indices))
        self._write("scatter", table, *arguments, tables=_tables(indices))

    def count(self, mask: Term, counters: View, ends: View | None = None) -> Counter:
        """Add to int64 `counters`, which repeat along the ordered axes, 1 for each word that `mask` chooses.

        An int64 mask chooses an element so many times. The `Counter` lets `compress` and `expand` go on from where
        the counters stood, as far as `ends`.
        """
        counting = _move("count", INT64, mask, access=self._access(counters, "store"))
        self._writes.append(counting._replace(reads=number(mask.dtype)))
        place = self._term(INT64, _move("counter", INT64, access=self._access(counters, "store")))
        return Counter(mask, place, self.load(ends) if ends else place)

    def compress(self, packed: View, value: Term, counter: Counter) -> None:
        """Store the chosen values one after another in the dense array that starts where `packed` does."""
        arguments = (counter.mask, self.cast(value, packed.dtype), counter.place, counter.end)
        opcode = "compress" if counter.mask.dtype == BOOL else "repeat"
        self._writes.append(_move(opcode, packed.dtype, *arguments, access=self._packed(packed, "store")))

    def expand(self, packed: View, counter: Counter) -> Term:
        """For each chosen element, the next item of the dense array that starts where `packed` does."""
        return self._term(packed.dtype, _move("expand", packed.dtype, *counter, access=self._packed(packed, "load")))

    def _packed(self, view: View, role: AccessRole) -> int:
        word, strides = _word(view.dtype), (0,) * (len(self.shape) + (self.words > 1))
        return self._add(Access(view.buffer, view.offset, word, strides, (Table(view.size * self.words, word),), role))

    def _write(self, opcode: str, view: View, *arguments: Term, tables: tuple[Table, ...] = ()) -> None:
        self._writes.append(_move(opcode, view.dtype, *arguments, access=self._access(view, "store", tables)))

    def _position(self, offset: int, strides: Shape, across_words: int) -> Term:
        strides = (*strides, across_words) if self.words > 1 else strides
        access = self._add(Access(NOWHERE, offset, 1, strides, (), "position"))
        return self._term(INT64, _move("position", INT64, access=access))

    def _swap(self, value: Term, dtype: DType) -> Term:
        if dtype.kind not in "iufcmM" or dtype.char in "gG":
            raise Refusal(f"no kernel swaps the bytes of {dtype}")
        return self._term(dtype, _move("byteswap", dtype, value))

    def _term(self, dtype: DType, instruction: Instruction) -> Term:
        return Term(self._instructions.setdefault(instruction, len(self._instructions)), dtype)

    def _access(self, view: View, role: AccessRole = "load", tables: tuple[Table, ...] = ()) -> int:
        word, strides = _word(view.dtype), view.strides_in(self.shape)
        words = view.dtype.itemsize // word
        if words not in (1, self.words):
            raise Refusal(f"no kernel mixes {view.dtype} with items of another width")
        if self.words > 1:
            strides = (*strides, word if words > 1 else 0)
        return self._add(Access(view.buffer, view.offset, word, strides, tables, role))

    def _add(self, access: Access) -> int:
        if access not in self._accesses:
            self._accesses.append(access)
        return self._accesses.index(access)


def _move(opcode: str, dtype: DType, *arguments: Term, access: int | None = None) -> Instruction:
    """An instruction that handles items as bare words, whatever they mean."""
    word = Number("u", _word(dtype))
    return Instruction(opcode, word, word, _lines(arguments), access)


def _tables(indices: Iterable[Index]) -> tuple[Table, ...]:
    return tuple([Table(index.extent, index.stride) for index in indices])


def _lines(terms: Iterable[Term]) -> tuple[int, ...]:
    return tuple([term.instruction for term in terms])


def fill(view: View, value: object) -> Region:
    expression = Expression(view.shape)
    expression.store(view, expression.constant(value, view.dtype))
    return expression.region()


def in_runs(region: Region, axis: int, length: int, private: Mapping[int, int]) -> tuple[Region, ...]:
    """An ordered region with `axis` cut into runs that are independent: the whole ones, and a shorter last one.

    Each run has a part of its own in the `private` buffers, so many bytes after that of the run before.
    """
    whole, rest = divmod(region.shape[axis], length)
    ordered = tuple([each + (each >= axis) for each in region.ordered])

    def runs(first: int, count: int, items: int) -> Region:
        accesses = []
        for access in region.accesses:
            step = private.get(access.buffer, access.strides[axis] * length)
            strides = (*access.strides[:axis], step, *access.strides[axis:])
            accesses.append(access._replace(offset=access.offset + first * step, strides=strides))
        return Region(
            region.formula, (*region.shape[:axis], count, items, *region.shape[axis + 1 :]), (*accesses,), ordered
        )

    return (runs(0, whole, length), runs(whole, 1, rest)) if rest else (runs(0, whole, length),)


def copy(source: View, destination: View) -> Region:
    """A reorder, with a cast if the dtypes differ. Written to be cheap: one call may need 100,000."""
    region = _copy(source.dtype, source.strides, destination.dtype, destination.strides, destination.shape)
    load, *parts, store = region.accesses
    load = Access(source.buffer, source.offset, load.size, load.strides)
    store = Access(destination.buffer, destination.offset, store.size, store.strides, (), "store")
    return Region(region.formula, region.shape, (load, *parts, store))


@functools.lru_cache(256)
def _copy(dtype: DType, strides: Shape, new_dtype: DType, new_strides: Shape, shape: Shape) -> Region:
    source, destination = View(0, dtype, shape, strides), View(1, new_dtype, shape, new_strides)
    if dtype == new_dtype:
        source, destination = opaque(source), opaque(destination)
    expression = Expression(shape, destination.dtype)
    expression.store(destination, expression.load(source))
    return expression.region()
