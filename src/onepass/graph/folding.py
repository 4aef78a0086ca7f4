"""Lowers a reduction or scan to folds, or to a plain region where it takes only a few items."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from onepass.graph import rules
from onepass.ir.axes import as_given
from onepass.ir.builder import BOOL, INT32, INT64, Expression, Term, as_int64, copy, number
from onepass.ir.passes import Fold, Pairwise, Pass, Phases, Temporary
from onepass.ir.problem import NOWHERE, DType, Shape, View

_MOST_UNROLLED, _MOST_UNROLLED_ROWS = 16, 4
"""So few adjacent items, or rows, are written out one by one. Vectors then run across the results."""
_SHORTEST_VECTOR = 8
_UNROLLED_FROM = 128
"""Fewer results than this do not repay a kernel for their own length."""


class Reduction(NamedTuple):
    """What a reduction or scan returns, and how it is computed."""

    result: View
    opcode: str
    """A binary ufunc's name, "argmin" or "argmax"."""
    axes: Shape
    nesting: Shape
    """All the source's axes as NumPy goes through them, outermost first."""
    dtype: DType
    """What the items are converted to before they are combined."""
    start: int
    """The bits of the initial value."""
    order: Literal["any", "sequential"] | Pairwise = "any"
    row: int = 1
    """A pairwise sum takes the innermost axes as one row of so many items."""
    counts: bool = False
    """Each item counts as 1 unless it is zero."""
    is_scan: bool = False

    def lower(self, source: View, output: View, temporary: Temporary, where: View | None = None) -> Phases:
        nesting = [axis for axis in self.nesting if source.shape[axis] > 1]
        kept, folded = ([axis for axis in nesting if (axis in self.axes) == wanted] for wanted in (False, True))
        inner = len(list(itertools.takewhile(self.axes.__contains__, reversed(nesting))))
        if self.opcode in ("argmin", "argmax"):
            folded.sort()  # Ties go to the first in C order.
            where = _positions(source.shape, self.axes)
        views = [source, spread(output, source.shape, self.axes), *([where.broadcast(source.shape)] if where else [])]
        views = [view.permuted([*kept, *folded]) for view in views]
        if source.dtype.kind == "c":
            views = [_parts(view, len(kept)) for view in views]
        source, output, *extra = views
        work = _Work(self._replace(dtype=_part(self.dtype)), temporary, source, next(iter(extra), None), len(folded))

        if self.opcode in ("argmin", "argmax"):
            return work.locate(output, inner)
        is_in_place = self.is_scan and output == source
        overlaps = output.buffer in [view.buffer for view in (source, *extra)] and not is_in_place
        if output.dtype == work.rule.dtype and not overlaps:
            return work.reduce(output, inner)
        aside = work.new(work.rule.dtype, output.shape)
        return [*work.reduce(aside, inner), (copy(aside, output),)]


def spread(output: View, shape: Shape, axes: Shape) -> View:
    """A result with an axis of length 1 for each one of `shape` that was reduced, whether or not it had kept them."""
    for axis in axes if len(output.shape) < len(shape) else ():
        output = output.splice(axis, 0, 1)
    return output


@functools.lru_cache(256)
def identity(opcode: str, dtype: DType) -> int:
    """The bits of the number that changes nothing that it is combined with."""
    dtype = _part(dtype)
    if dtype.kind == "f":
        value = {"add": -0.0, "multiply": 1.0, "maximum": -np.inf, "minimum": np.inf}.get(opcode, np.nan)
    elif opcode in ("maximum", "minimum", "argmin"):
        value = np.iinfo(dtype).min if opcode == "maximum" else np.iinfo(dtype).max
    else:
        value = {"multiply": 1, "bitwise_and": -1}.get(opcode, 0)
    return int.from_bytes(np.array(value).astype(dtype).tobytes(), sys.byteorder)


def _part(dtype: DType) -> DType:
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _parts(view: View, axis: int) -> View:
    """A complex array as floats, with an axis for the real and the imaginary part. A mask repeats along it."""
    part = _part(view.dtype)
    shape = (*view.shape[:axis], 2, *view.shape[axis:])
    strides = (*view.strides[:axis], part.itemsize * (view.dtype.kind == "c"), *view.strides[axis:])
    return View(view.buffer, part, shape, strides, view.offset)


def _positions(shape: Shape, axes: Shape) -> View:
    """A view with no memory whose offsets number the points of `axes` in C order, for `Expression.position`."""
    return View.dense(NOWHERE, BOOL, tuple([extent if axis in axes else 1 for axis, extent in enumerate(shape)]))


class _Work(NamedTuple):
    """A source whose last `folded` axes are to be combined. Outputs have the same rank."""

    rule: Reduction
    temporary: Temporary
    source: View
    extra: View | None
    """The mask, or for an argmin the positions."""
    folded: int

    @property
    def kept(self) -> Shape:
        return self.source.shape[: len(self.source.shape) - self.folded]

    @property
    def items(self) -> int:
        """How many go into each result."""
        return self.source.size // math.prod(self.kept)

    def new(self, dtype: DType, shape: Shape) -> View:
        """A temporary whose axes lie in memory as the source's do."""
        order = rules.by_stride(self.source.strides[: len(shape)])
        view = self.temporary(dtype, tuple([shape[axis] for axis in order]))
        return view.permuted([order.index(axis) for axis in range(len(shape))])

    def reduce(self, output: View, inner: int) -> Phases:
        """The last `inner` axes are also the innermost in memory."""
        rule, shape = self.rule, self.source.shape
        pairwise = rule.order if isinstance(rule.order, Pairwise) else None
        if pairwise:
            inner = next(depth for depth in range(1, len(shape) + 1) if math.prod(shape[-depth:]) == rule.row)
        row, is_regular = math.prod(shape[len(shape) - inner :]), not (pairwise and self.extra)
        if is_regular and self._is_short(row, pairwise.lanes if pairwise else _SHORTEST_VECTOR):
            return [(self._unrolled(output),)]
        if pairwise and inner > 1:
            return self._in_one_row(output, inner)
        if is_regular and 0 < inner < self.folded and (pairwise or (rule.order == "any" and self.kept)):
            return self._rows_first(output, inner)
        return [(self._fold(output),)]

    def _is_short(self, row: int, shortest_vector: int) -> bool:
        if self.rule.is_scan or (self.folded and math.prod(self.kept) < _UNROLLED_FROM):
            return not self.folded
        return self.items <= (_MOST_UNROLLED if row > 1 else _MOST_UNROLLED_ROWS) and row < shortest_vector

    def _in_one_row(self, output: View, inner: int) -> Phases:
        """Merge the last `inner` axes, through a copy if need be, as NumPy does with its buffer."""
        views, copies = [], []
        for view in filter(None, (self.source, self.extra)):
            if len(as_given(view.shape[-inner:], [view.strides[-inner:]], ())) > 1:
                dense = self.temporary(view.dtype, view.shape)
                copies.append(copy(view, dense))
                view = dense
            shape, strides = (*view.shape[:-inner], self.rule.row), (*view.strides[:-inner], view.strides[-1])
            views.append(view._replace(shape=shape, strides=strides))
        merged = _Work(self.rule, self.temporary, views[0], self.extra and views[1], self.folded - inner + 1)
        return [*[(each,) for each in copies], *merged.reduce(output.permuted(range(len(shape))), 1)]

    def _rows_first(self, output: View, inner: int) -> Phases:
        """Reduce each row, or each run of a pairwise sum, by itself, so that threads can share the rows."""
        rule, source, rank = self.rule, self.source, len(self.source.shape)
        rows = self._replace(rule=rule._replace(start=identity(rule.opcode, rule.dtype)), folded=inner)
        if isinstance(rule.order, Pairwise) and rule.order.run < rule.row:
            run = rule.order.run
            whole, rest = divmod(rule.row, run)
            sums = self.temporary(rule.dtype, (*source.shape[:-1], whole + bool(rest)))
            pieces = [(0, whole, run), (whole, 1, rest)] if rest else [(0, whole, run)]
            phases = [tuple([rows._runs(sums, run, *piece) for piece in pieces])]
        else:
            sums = self.new(rule.dtype, source.shape[: rank - inner] + (1,) * inner)
            phases = rows.reduce(sums, inner)
        order: Literal["any", "sequential"] = "any" if rule.order == "any" else "sequential"
        rest_of_it = _Work(rule._replace(order=order, counts=False), self.temporary, sums, None, self.folded)
        return phases + rest_of_it.reduce(output, 0)

    def _runs(self, sums: View, run: int, first: int, count: int, length: int) -> Pass:
        """The sums of `count` runs of each row."""
        last = len(sums.shape) - 1
        source = self.source.section(last, first * run, length)
        shape, strides = (*source.shape[:-1], count, length), (*source.strides[:-1], run * source.strides[-1])
        source = source._replace(shape=shape, strides=(*strides, source.strides[-1]))
        return self._replace(source=source)._fold(sums.section(last, first, count).splice(last + 1, 0, 1))

    def _fold(self, output: View) -> Fold:
        expression, rule = Expression(self.source.shape), self.rule
        if self.extra and isinstance(rule.order, Pairwise):
            expression.store(output, self._item(expression, self.source, None), where=expression.load(self.extra))
        else:
            expression.store(output, self._item(expression, self.source, self.extra))
        region, kind = expression.region(), number(np.dtype(np.uint8) if rule.dtype == BOOL else rule.dtype)
        neutral = identity(rule.opcode, rule.dtype)
        formula, shape, accesses, _ = region
        return Fold(formula, shape, accesses, self.folded, rule.opcode, kind, neutral, rule.start, rule.order)

    def _unrolled(self, output: View) -> Pass:
        expression, rule = Expression(self.kept), self.rule

        def combined(terms: Sequence[Term]) -> Term:
            return functools.reduce(functools.partial(expression.apply, rule.opcode), terms)

        terms = [self._item(expression, *views) for views in self._one_by_one()]
        if isinstance(rule.order, Pairwise):
            terms = [combined(terms[first : first + rule.row]) for first in range(0, len(terms), rule.row)]
        if rule.start != identity(rule.opcode, rule.dtype):
            terms.insert(0, _number(expression, rule.start, rule.dtype))
        expression.store(output.permuted(range(len(self.kept))), combined(terms))
        return expression.region()

    def _one_by_one(self) -> Iterator[tuple[View, View | None]]:
        """The source and its extra at each index along the folded axes, in C order."""
        rank = len(self.kept)

        def at(view: View, index: Shape) -> View:
            offset = view.offset + sum(step * stride for step, stride in zip(index, view.strides[rank:], strict=True))
            return View(view.buffer, view.dtype, view.shape[:rank], view.strides[:rank], offset)

        for index in np.ndindex(self.source.shape[rank:]):
            yield at(self.source, index), self.extra and at(self.extra, index)

    def _item(self, expression: Expression, source: View, mask: View | None) -> Term:
        rule, item = self.rule, expression.load(source)
        item = expression.cast(expression.cast(item, BOOL) if rule.counts else item, rule.dtype)
        if source.dtype == rule.dtype == BOOL:
            item = expression.apply("positive", item)  # Any byte but 0 is true, and this makes it 1.
        if mask is None:
            return item
        neutral = _number(expression, identity(rule.opcode, rule.dtype), rule.dtype)
        return expression.select(expression.load(mask), item, neutral)

    def locate(self, output: View, inner: int) -> Phases:
        """The position of the least key, and the first of those that tie."""
        assert self.extra
        is_unrolled = self._is_short(math.prod(self.source.shape[len(self.source.shape) - inner :]), _MOST_UNROLLED + 1)
        expression = Expression(self.kept if is_unrolled else self.source.shape)
        pairs = []
        for source, positions in self._one_by_one() if is_unrolled else [(self.source, self.extra)]:
            assert positions
            key = _key(expression, expression.load(source), is_reversed=self.rule.opcode == "argmax")
            narrow = INT32 if key.dtype.itemsize == 4 and self.items < 1 << 31 else INT64
            pairs.append((key, expression.cast(expression.position(positions), narrow)))
        if is_unrolled:
            (least, place), *others = pairs
            for key, position in others:
                is_less = expression.apply("less", key, least, result=BOOL)
                least, place = expression.select(is_less, key, least), expression.select(is_less, position, place)
            expression.store(output.permuted(range(len(self.kept))), place)
            return [(expression.region(),)]
        ((key, position),) = pairs
        keys, places = self.new(key.dtype, output.shape), self.new(position.dtype, output.shape)
        expression.store(keys, key)
        expression.store(places, position)
        greatest = identity("argmin", key.dtype)
        formula, shape, accesses, _ = expression.region()
        fold = Fold(formula, shape, accesses, self.folded, "argmin", number(key.dtype), greatest, greatest, "any")
        return [(fold,), (copy(places, output),)]


def _number(expression: Expression, bits: int, dtype: DType) -> Term:
    """The number with these bits. It is part of the plan, so that another needs no other machine code."""
    word = expression.integer(as_int64(bits))
    return expression.cast(word, np.dtype(f"u{dtype.itemsize}"))._replace(dtype=dtype)


def _key(expression: Expression, item: Term, is_reversed: bool) -> Term:
    """An integer of 4 or 8 bytes that sorts as the item does, or the other way. NaN comes first either way."""
    item = expression.cast(item, item.dtype.newbyteorder("="))
    wide = item.dtype if item.dtype.itemsize >= 4 else INT32
    if item.dtype.kind != "f":
        key = expression.cast(item, wide)
        return expression.apply("invert", key) if is_reversed else key
    whole = np.dtype(f"i{item.dtype.itemsize}")
    size = expression.apply("absolute", item)._replace(dtype=whole)
    negated = expression.apply("negative", size)  # Both zeros come to 0.
    if_negative, if_positive = (size, negated) if is_reversed else (negated, size)
    key = expression.select(expression.apply("signbit", item, result=BOOL), if_negative, if_positive)
    least = expression.constant(np.iinfo(whole).min, whole)
    key = expression.select(expression.apply("isnan", item, result=BOOL), least, key)
    return expression.cast(key, whole if whole.itemsize >= 4 else INT32)
