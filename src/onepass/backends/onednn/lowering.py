"""Spells a Problem as a list of steps, each one primitive on places in the call's buffers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onepass.backends.onednn import patterns
from onepass.backends.onednn.primitives import Algorithm, Description, Item, MemoryDescriptor
from onepass.ir.axes import Axis, simplify
from onepass.ir.passes import Stage
from onepass.ir.problem import Access, Problem, Refusal, Region, Shape, c_strides
from onepass.support.hardware import CACHE_LINE

CONSTANTS = np.array([0, 0x01010101], np.uint32)
"""Buffer -1: the float 0, and the float that turns a mask of 1.0 into four bytes of 1."""
_ZERO, _SPREAD = Access(-1, 0, 4, ()), Access(-1, 4, 4, ())
_SCALAR = MemoryDescriptor.flat(Item.F32, 1)

_TILE_ITEMS = 1 << 18
"""Work that needs scratch memory goes tile by tile, so that the scratch is small and stays in the cache."""

_MOST_TERMS = 16
"""Of one sum primitive. For more, oneDNN has only its reference kernel."""


@dataclass(frozen=True)
class PrimitiveCall:
    description: Description
    places: tuple[Access, ...]
    """Where each of the description's layouts starts."""


class Lowering:
    """The steps of a Problem. `require` makes a description's primitive, or refuses.

    Reorders take strides. All else works on flat arrays: an operand that is strided or broadcast is first
    reordered into scratch memory, the buffer after the results. `cautious` steps take every operand that way.
    """

    def __init__(
        self, problem: Problem, require: Callable[[Description], object], has_select: bool, cautious: bool
    ) -> None:
        self.steps: list[PrimitiveCall] = []
        self.scratch_bytes = 0
        self.apart: set[tuple[int, int]] = set()
        """Operands that must not coincide: oneDNN works in place only onto its first source."""
        self.aligned: set[int] = set()
        """Operands of a compiled loop, which may assume that floats are aligned."""
        self._require, self._has_select, self._cautious = require, has_select, cautious
        self._operands = len(problem.operands)
        self._scratch, self._scratch_used = self._operands + len(problem.results), 0
        for stage in problem.stages:
            if isinstance(stage, Stage) or problem.temporaries:
                raise Refusal("it has no temporaries, reductions or ufunc loops")
            for region in stage:
                if 0 not in region.shape:
                    self._lower(region)

    def _lower(self, region: Region) -> None:
        pattern = patterns.recognise(region.formula)
        accesses = [region.accesses[index] for index in pattern.accesses]
        if pattern.kind == "copy":
            self._copy(region.shape, *accesses)
            return
        shape = region.shape
        if pattern.kind == "choice":
            shape, accesses = _in_words(shape, accesses)
        shape, accesses = _simplified(shape, accesses)
        # A long sum keeps its running total in scratch memory, since the output may be one of the later terms.
        is_long = len(accesses) - 1 > _MOST_TERMS
        is_direct = pattern.kind == "sum" and not is_long and all(self._is_flat(shape, access) for access in accesses)
        for tile, (output, *inputs) in [(shape, accesses)] if is_direct else _tiles(shape, accesses):
            self._scratch_used = 0
            target = output if self._is_flat(tile, output) and not is_long else self._reserve(tile, output.size)
            if pattern.kind == "sum":
                self._sum(tile, target, inputs[:_MOST_TERMS])
                for start in range(_MOST_TERMS, len(inputs), _MOST_TERMS - 1):
                    self._sum(tile, target, [target, *inputs[start : start + _MOST_TERMS - 1]])
            else:
                choose = self._select if self._has_select else self._mask_and_sum
                choose(tile, target, inputs, pattern.condition == patterns.FLOAT32)
            if target is not output:
                self._copy(tile, output, target)

    def _copy(self, shape: Shape, output: Access, source: Access) -> None:
        """Items have no type here: they move as 4-byte words if a kernel keeps those intact, else as bytes."""
        axes = [*_axes(shape, [output, source]), Axis(output.size, (1, 1))]
        shape, places = _simplified(*_along(axes, [output, source]))
        *outer, inner = _axes(shape, places)
        if inner.strides == (1, 1) and not any(n % 4 for n in (inner.extent, *(s for a in outer for s in a.strides))):
            words = _along([*outer, Axis(inner.extent // 4, (4, 4))], places)
            for item in (Item.F32, Item.S32):
                with contextlib.suppress(Refusal):
                    self._reorder(*words, item, item)
                    return
        self._reorder(shape, places, Item.U8, Item.U8)

    def _reorder(self, shape: Shape, places: Sequence[Access], *items: Item) -> None:
        if any(stride < 0 for place in places for stride in place.strides):
            raise Refusal("it has no negative strides")
        layouts = [
            MemoryDescriptor(item, shape, tuple([stride // item.size for stride in place.strides]))
            for item, place in zip(items, places, strict=True)
        ]
        self._emit(Algorithm.REORDER, *zip(layouts, places, strict=True))

    def _sum(self, shape: Shape, output: Access, terms: Sequence[Access]) -> None:
        first = output if terms[0] is output else self._flat(shape, terms[0])
        places = [output, first, *(self._flat(shape, term, output) for term in terms[1:])]
        floats = MemoryDescriptor.flat(Item.F32, math.prod(shape))
        if len(terms) > 2:
            self.aligned.update(place.buffer for place in places if place.buffer < self._operands)
        self._emit(Algorithm.SUM if len(terms) > 2 else Algorithm.ADD, *((floats, place) for place in places))

    def _select(self, shape: Shape, output: Access, inputs: Sequence[Access], is_float: bool) -> None:
        """Words are selected as floats, whose bits a blend keeps: as integers they would be rounded."""
        x, y, condition = inputs
        count = math.prod(shape)
        flags, words = (
            MemoryDescriptor.flat(Item.S8, count),
            MemoryDescriptor.flat(Item.F32 if output.size == 4 else Item.U8, count),
        )
        if condition.size == 1:
            mask = self._flat(shape, condition, output)
        else:
            floats, mask = self._floats(shape, condition, is_float), self._reserve(shape, 1)
            self._emit(
                Algorithm.NOT_EQUAL, (flags, mask), (MemoryDescriptor.flat(Item.F32, count), floats), (_SCALAR, _ZERO)
            )
        x, y = self._flat(shape, x), self._flat(shape, y, output)
        self._emit(Algorithm.SELECT, (words, output), (words, x), (words, y), (flags, mask))

    def _mask_and_sum(self, shape: Shape, output: Access, inputs: Sequence[Access], is_float: bool) -> None:
        """`x * (condition != 0) + y * (condition == 0)`, on bytes: on floats, 0 times infinity would be NaN."""
        x, y, condition = inputs
        count = math.prod(shape)
        floats, octets = MemoryDescriptor.flat(Item.F32, count), MemoryDescriptor.flat(Item.U8, count * output.size)
        compared = ((floats, self._floats(shape, condition, is_float)), (_SCALAR, _ZERO))
        chosen, other = self._reserve(shape, output.size), self._reserve(shape, output.size)
        for test, mask in ((Algorithm.NOT_EQUAL, chosen), (Algorithm.EQUAL, other)):
            if output.size == 4:
                self._emit(test, (floats, mask), *compared, (_SCALAR, _SPREAD), then=Algorithm.MULTIPLY)
            else:
                self._emit(test, (octets, mask), *compared)
        x, y = self._flat(shape, x), self._flat(shape, y)
        self._emit(Algorithm.MULTIPLY, *((octets, place) for place in (chosen, chosen, x)))
        self._emit(Algorithm.MULTIPLY, *((octets, place) for place in (output, y, other, chosen)), then=Algorithm.ADD)

    def _floats(self, shape: Shape, condition: Access, is_float: bool) -> Access:
        """The condition as flat float32. An integer may be rounded on the way, but never to zero."""
        condition = self._flat(shape, condition)
        if is_float:
            return condition
        floats, count = self._reserve(shape, 4), math.prod(shape)
        integers = MemoryDescriptor.flat(Item.S32 if condition.size == 4 else Item.U8, count)
        self._emit(Algorithm.REORDER, (MemoryDescriptor.flat(Item.F32, count), floats), (integers, condition))
        return floats

    def _is_flat(self, shape: Shape, access: Access) -> bool:
        is_dense = access.strides == c_strides(shape, access.size) or shape == (1,)
        return is_dense and not access.offset % access.size and not self._cautious

    def _flat(self, shape: Shape, source: Access, apart_from: Access | None = None) -> Access:
        """`source` itself if a primitive can read it there, else a flat copy."""
        if self._is_flat(shape, source) and not (apart_from and apart_from.buffer == source.buffer):
            if apart_from and max(apart_from.buffer, source.buffer) < self._operands:
                self.apart.add((apart_from.buffer, source.buffer))
            return source
        copy = self._reserve(shape, source.size)
        self._copy(shape, copy, source)
        return copy

    def _reserve(self, shape: Shape, size: int) -> Access:
        place = Access(self._scratch, self._scratch_used, size, c_strides(shape, size))
        self._scratch_used += -(-math.prod(shape) * size // CACHE_LINE) * CACHE_LINE
        self.scratch_bytes = max(self.scratch_bytes, self._scratch_used)
        return place

    def _emit(
        self, kind: Algorithm, *arguments: tuple[MemoryDescriptor, Access], then: Algorithm | None = None
    ) -> None:
        layouts, places = zip(*arguments, strict=True)
        self._require(description := Description(kind, layouts, then))
        self.steps.append(PrimitiveCall(description, places))


def _axes(shape: Shape, accesses: Sequence[Access]) -> list[Axis]:
    return list(map(Axis, shape, zip(*(access.strides for access in accesses), strict=True)))


def _along(axes: Sequence[Axis], accesses: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """The opposite of `_axes`."""
    shape, strides, _ = zip(*axes, strict=True)
    pairs = zip(accesses, zip(*strides, strict=True), strict=True)
    return shape, [access._replace(strides=each) for access, each in pairs]


def _simplified(shape: Shape, accesses: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """With the fewest axes, though at least one, in the order of the first access."""
    axes, shifts = simplify(shape, [access.strides for access in accesses], 0)
    shifted = [access._replace(offset=access.offset + shift) for access, shift in zip(accesses, shifts, strict=True)]
    return _along(axes or [Axis(1, (1,) * len(accesses))], shifted)


def _in_words(shape: Shape, accesses: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """A choice between items of 4 bytes or of 1. Others become an inner axis, along which the condition repeats."""
    *data, condition = accesses
    word = 1 if data[0].size % 4 else 4
    words = [access._replace(size=word, strides=(*access.strides, word)) for access in data]
    return (*shape, data[0].size // word), [*words, condition._replace(strides=(*condition.strides, 0))]


def _tiles(shape: Shape, accesses: Sequence[Access]) -> Iterator[tuple[Shape, Sequence[Access]]]:
    row = math.prod(shape[1:])
    rows = max(_TILE_ITEMS // row, 1)
    for start in range(0, shape[0], rows):
        moved = [access._replace(offset=access.offset + start * access.strides[0]) for access in accesses]
        tile = _simplified((min(rows, shape[0] - start), *shape[1:]), moved)
        yield from _tiles(*tile) if row > _TILE_ITEMS else [tile]
