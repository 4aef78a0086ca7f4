"""Scatter: stores at places that arrays of indices give, which replace the item there or are combined with it.

Updates of one item are made in the order of the indices, so the last store wins and a sum has NumPy's bits. A first
pass checks the indices and merges them into one private array of places: a bad index leaves the target untouched, and
one that another thread rewrites can lead nowhere. Then each thread goes through all the places, and makes the updates
that fall in its own part of the target.

Where the order cannot matter, as in counting, each thread takes a part of the indices and a private copy instead.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onepass.graph import rules
from onepass.graph.sources import Source
from onepass.ir.builder import BOOL, Expression, Index, Term, fill, in_runs
from onepass.ir.passes import Phases, Temporary
from onepass.ir.problem import NOWHERE, DType, Shape, Table, View
from onepass.support import settings
from onepass.support.hardware import CACHE_LINE, cache_sizes

_UINT16 = np.dtype(np.uint16)
_MOST_OWNERS = 16
"""With more parts of the target, the threads would spend most of their time scanning places that are not theirs."""
_UPDATES_FOR_A_COPY = 8
"""A private copy has to be cleared and merged, which so many updates for each of its items repay."""


class Subscript(NamedTuple):
    """The items that arrays of indices pick from an array."""

    shape: Shape
    start: View
    """Those at index 0. It has length 1 along each axis that only the indices move on."""
    tables: tuple[Table, ...]
    """The axis that each array indexes."""
    inner: int = 0
    """How many axes follow those to which the indices broadcast."""
    mode: str = "raise"

    @property
    def ordered(self) -> list[int]:
        """The axes along which two updates can meet."""
        return [axis for axis, stride in enumerate(self.start.strides_in(self.shape)) if not stride]


class Combine(NamedTuple):
    """An opcode on an item and its update, and the dtype that it computes in."""

    opcode: str
    dtype: DType

    def apply(self, expression: Expression, item: Term, update: Term) -> Term:
        return expression.apply(self.opcode, expression.cast(item, self.dtype), expression.cast(update, self.dtype))

    def identity(self, stored: DType) -> int | None:
        """The update that changes nothing, if updates of such items give the same result in any order."""
        if stored.kind not in "iu" or self.dtype.kind not in "iu":
            return None
        limits = np.iinfo(stored)
        wrapping = {"add": 0, "multiply": 1, "bitwise_or": 0, "bitwise_xor": 0, "bitwise_and": limits.max | limits.min}
        exact = {"maximum": limits.min, "minimum": limits.max} if stored == self.dtype else {}
        return (wrapping | exact).get(self.opcode)


def scatter(
    subscript: Subscript, indices: Sequence[Source], values: Source, combine: Combine | None, temporary: Temporary
) -> Phases:
    """`array[indices] = values`, or with `combine` a ufunc's `at`."""
    identity = combine and combine.identity(subscript.start.dtype)
    entries = math.prod([table.extent for table in subscript.tables])
    copies = min(math.prod(subscript.shape) // (_UPDATES_FOR_A_COPY * entries), max(subscript.shape))
    if combine and identity is not None and copies and subscript.start.size == 1 and not subscript.inner:
        return _into_copies(subscript, indices, values, combine, identity, min(copies, settings.threads()), temporary)
    return _by_owners(subscript, indices, values, combine, temporary)


def _by_owners(
    subscript: Subscript, indices: Sequence[Source], values: Source, combine: Combine | None, temporary: Temporary
) -> Phases:
    shape, start = subscript.shape, subscript.start
    checking = Expression(rules.broadcast([index.layout.shape for index in indices]))
    merged, shift = _merged(checking, indices, subscript.tables, subscript.mode)
    extent = merged.extent
    places = temporary(_UINT16 if extent <= 1 << 16 else merged.term.dtype, checking.shape)
    checking.store(places, merged.term)

    values, start = values.moved_to(start) if combine is None else (values, start)
    owners = min(_owners(subscript), extent)
    expression = Expression((owners, *shape), start.dtype)
    place = expression.cast(expression.load(places.splice(len(places.shape), 0, subscript.inner)), merged.term.dtype)
    is_own, share = None, -(-extent // owners)
    if owners > 1:
        first = expression.position(View(NOWHERE, BOOL, (owners,), (share,)).splice(1, 0, len(shape)))
        is_own = expression.inside(expression.apply("subtract", place, expression.cast(first, place.dtype)), share)
    start = start._replace(offset=start.offset + shift)
    _update(expression, start, merged._replace(term=place), values, combine, is_own)
    return [(checking.region(),), (expression.region([axis + 1 for axis in subscript.ordered]),)]


def _owners(subscript: Subscript) -> int:
    """Into how many parts the target is divided.

    Every owner streams through all the updates, so dividing pays only for a target that crowds one core's cache.
    Nor is there a need if the axes before the indices occupy all threads.
    """
    shape, start, tables = subscript.shape, subscript.start, subscript.tables
    independent = math.prod(shape[: subscript.ordered[0]]) if subscript.ordered else settings.threads()
    items = min(math.prod(shape), start.size * math.prod([table.extent for table in tables]))
    shares = items * start.dtype.itemsize // (cache_sizes()[1] // 4)
    return max(min(settings.threads() // independent, shares, _MOST_OWNERS), 1)


def _into_copies(
    subscript: Subscript,
    indices: Sequence[Source],
    values: Source,
    combine: Combine,
    identity: int,
    parts: int,
    temporary: Temporary,
) -> Phases:
    shape, start, tables = subscript.shape, subscript.start, subscript.tables
    axis = next(axis for axis, extent in enumerate(shape) if extent >= parts)
    length, extents = -(-shape[axis] // parts), tuple([table.extent for table in tables])
    dtype, entries = start.dtype.newbyteorder("="), math.prod(extents)
    padded = temporary(dtype, (-(-shape[axis] // length), entries + CACHE_LINE))  # No two threads share a line.

    updating, strides = Expression(shape), View.dense(0, dtype, extents).strides
    place, _ = _merged(updating, indices, list(map(Table, extents, strides)), subscript.mode)
    _update(updating, padded.splice(0, 2, 0), place, values, combine)
    updates = in_runs(updating.region(range(len(shape))), axis, length, {padded.buffer: padded.strides[0]})

    merging = Expression((padded.shape[0], *extents))
    copies = padded._replace(shape=merging.shape, strides=(padded.strides[0], *strides))
    target = start._replace(shape=extents, strides=tuple([table.stride for table in tables]))
    update = merging.load(copies)
    changes = merging.apply("not_equal", update, merging.constant(identity, dtype), result=BOOL)
    merging.store(target, combine.apply(merging, merging.load(target), update), where=changes)
    return [(fill(padded, identity),), updates, (merging.region([0]),)]


def _merged(expression: Expression, indices: Sequence[Source], tables: Sequence[Table], mode: str) -> tuple[Index, int]:
    pairs = zip(indices, tables, strict=True)
    return expression.merged([Index(source.read(expression), *table, mode) for source, table in pairs])


def _update(
    expression: Expression,
    start: View,
    index: Index,
    values: Source,
    combine: Combine | None,
    where: Term | None = None,
) -> None:
    value = values.read(expression)
    # Another owner's item may have had this update already, and must not overflow from having it again.
    with expression.predicated(where) if where else contextlib.nullcontext():
        if combine:
            value = combine.apply(expression, expression.gather(start, index), value)
        expression.scatter(start, value, index, where=where)
