"""Compress and expand: moves the lanes that a mask chooses to or from consecutive items in memory.

A vector goes in pieces, each by one shuffle whose pattern is looked up by the piece's bits of the mask.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onepass.backends.jit.kernels import lookup
from onepass.backends.jit.kernels.transfer import pieces, powers_of_two
from onepass.backends.jit.planning.schedule import SHUFFLE_BYTES
from onepass.codegen.function import Function
from onepass.codegen.target import Target
from onepass.codegen.values import I64, POINTER, U8, U32, Type, Value, join, unsigned

_REPEAT_BYTES = 64
"""An item that is repeated for no more than this takes no loop, whose end would be mispredicted."""


@dataclass(frozen=True)
class Packed:
    """The part of a packed array that is still to come, as a block of `lanes` elements finds it."""

    target: Target
    start: Value
    item: Type
    room: Value
    """How many items may be touched. Those after them are another thread's, or outside the array."""
    lanes: int

    @property
    def code(self) -> Function:
        assert isinstance(self.start.code, Function)
        return self.start.code

    @property
    def piece(self) -> int:
        """The lanes that one shuffle takes."""
        size = self.item.size
        return self.target.vector_bytes // size if self.permutes_words else min(SHUFFLE_BYTES // size, 8)

    @property
    def permutes_words(self) -> bool:
        return self.target.vector_bytes >= 32 and self.item.size >= 4

    @property
    def reach(self) -> int:
        """The items that a block may touch: it moves whole pieces, however few of their lanes are chosen."""
        return -(-self.lanes // self.piece) * self.piece


def as_word(mask: Value) -> Value:
    """Up to 64 lanes of a mask as the bits of an integer. LLVM does that in one step only for a power of two."""
    word, done = mask.code.constant(I64, 0), 0
    for part in powers_of_two(mask):
        word |= part.bitcast(unsigned(part.type.lanes)).to(I64) << done
        done += part.type.lanes
    return word


def as_words(mask: Value) -> list[Value]:
    lanes = mask.type.lanes
    return [as_word(mask.shuffle(range(start, min(start + 64, lanes)))) for start in range(0, lanes, 64)]


def population(mask: Value, lanes: int) -> Value:
    """How many of `lanes` a mask chooses. It may have a single lane that stands for them all."""
    first, *others = (word.intrinsic("ctpop") for word in as_words(mask))
    return sum(others, first) * (lanes // mask.type.lanes)


def compress(packed: Packed, mask: Value, items: Value) -> None:
    code, size = packed.code, packed.item.size
    fits, spare = packed.room >= packed.reach, code.stack(packed.reach * size)
    place = fits.select(packed.start, spare)
    with code.when(population(mask, packed.lanes) != 0):
        if mask.type.lanes == 1:
            place.store(items)
        else:
            store_chosen(packed, place, mask, items)
        with code.when(~fits, rarely=True):
            code.call(
                "memcpy", POINTER, packed.start, spare, population(mask, packed.lanes).minimum(packed.room) * size
            )


def store_chosen(packed: Packed, place: Value, mask: Value, items: Value) -> None:
    """A compress to a place that has room for `packed.reach` items."""
    padded = items.shuffle([*range(packed.lanes), *[-1] * (packed.reach - packed.lanes)])
    for piece, (bits, before) in zip(pieces(padded, packed.piece), _pieces(packed, mask), strict=True):
        place.at(before * packed.item.size).store(_compressed(packed, piece, bits))


def expand(packed: Packed, mask: Value) -> Value:
    code, size = packed.code, packed.item.size
    fits, spare = packed.room >= packed.reach, code.stack(packed.reach * size)
    with code.when(~fits, rarely=True):
        code.call("memset", POINTER, spare, code.constant(U32, 0), packed.reach * size)
        code.call("memcpy", POINTER, spare, packed.start, packed.room * size)
    place = fits.select(packed.start, spare)
    if mask.type.lanes == 1:
        return place.load(packed.item.times(packed.lanes))
    loaded = [_expanded(packed, place.at(before * size), bits) for bits, before in _pieces(packed, mask)]
    return join(loaded).shuffle(range(packed.lanes))


def repeat(packed: Packed, times: Value, items: Value) -> None:
    """Each item is stored in whole vectors, whose surplus the next item overwrites."""
    code, size = packed.code, packed.item.size
    width, done = _REPEAT_BYTES // size, code.variable(0)
    counts, values = code.stack(times.type.size), code.stack(items.type.size)
    counts.store(times)
    values.store(items)
    with code.count(packed.lanes) as lane:
        item, first = values.at(lane * size).load(packed.item), done.value
        done.value = end = first + counts.at(lane * 8).load(I64)
        for fits in code.either(end + width <= packed.room):
            if fits:
                with code.count(end.maximum(first + 1), first, width) as place:
                    packed.start.at(place * size).store(item.splat(width))
            else:
                with code.count(end.minimum(packed.room), first) as place:
                    packed.start.at(place * size).store(item)


def _pieces(packed: Packed, mask: Value) -> Iterator[tuple[Value, Value]]:
    """Each piece's bits of the mask, and how many lanes are chosen before it."""
    words, before = as_words(mask), packed.code.constant(I64, 0)
    for lane in range(0, packed.lanes, packed.piece):
        bits = (words[lane // 64] >> lane % 64) & (1 << packed.piece) - 1
        yield bits, before
        before += bits.intrinsic("ctpop")


def _compressed(packed: Packed, piece: Value, bits: Value) -> Value:
    if _has_tables(packed):
        return _shuffled(packed, piece, bits, expands=False)
    name = f"llvm.experimental.vector.compress.{piece.type.suffix}"
    return packed.code.call(name, piece.type, piece, _as_mask(bits, packed.piece), piece.like(0))


def _expanded(packed: Packed, place: Value, bits: Value) -> Value:
    piece = packed.item.times(packed.piece)
    if _has_tables(packed):
        return _shuffled(packed, place.load(piece), bits, expands=True)
    name = f"llvm.masked.expandload.{piece.suffix}"
    return packed.code.call(name, piece, place, _as_mask(bits, packed.piece), packed.code.constant(piece, 0))


def _has_tables(packed: Packed) -> bool:
    """Otherwise it is left to LLVM: AVX-512 has instructions for it, and SSE2 has no shuffle to look up."""
    return lookup.can_shuffle(packed.target) and packed.piece * packed.item.size < 64


def _as_mask(bits: Value, lanes: int) -> Value:
    return bits.to(unsigned(lanes)).bitcast(unsigned(1))


def _shuffled(packed: Packed, piece: Value, bits: Value, expands: bool) -> Value:
    unit = U32 if packed.permutes_words else U8
    units = piece.bitcast(unit)
    lanes, width = packed.piece, units.type.lanes
    table = _patterns(lanes, width // lanes, expands)
    start = packed.code.symbol(f"onepass_patterns_{lanes}_{width}_{expands}", table.ctypes.data)
    pattern = start.at(bits * width).load(U8.times(width))
    if packed.permutes_words:
        return packed.code.call("llvm.x86.avx2.permd", units.type, units, pattern.to(U32)).bitcast(packed.item)
    whole = [lane % width for lane in range(SHUFFLE_BYTES)]
    moved = lookup.shuffle(packed.target, units.shuffle(whole), pattern.shuffle(whole))
    return moved.shuffle(range(width)).bitcast(packed.item)


@functools.cache
def _patterns(lanes: int, units: int, expands: bool) -> np.ndarray:
    """For each mask of `lanes` bits, where each unit of the result comes from. Machine code points at it for good."""
    chosen = np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1
    sources = np.cumsum(chosen, 1) - chosen if expands else np.argsort(1 - chosen, 1, kind="stable")
    return np.ascontiguousarray(sources[..., None] * units + np.arange(units), np.uint8)
