"""Finds an axis that several passes share, so that each chunk of it can go through them all on one thread.

Passes may see one array in different shapes. What identifies the axis is its span in each buffer: extent times stride.
It is divided into cells, the smallest pieces on which all the passes agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from onepass.ir.axes import Axis, as_given, simplify
from onepass.ir.costs import bytes_of, cost_of
from onepass.ir.passes import Fold, LoopCall, Pairwise, Pass, buffers_of
from onepass.ir.problem import Access


@dataclass(frozen=True)
class Member:
    """A pass, and which of its axes is cut."""

    work: Pass
    axis: int

    @cached_property
    def extent(self) -> int:
        return self.work.shape[self.axis]

    @cached_property
    def is_split(self) -> bool:
        """Whether it folds along that axis, so that each chunk gives a partial result."""
        return isinstance(self.work, Fold) and self.axis >= len(self.work.shape) - self.work.folded

    @cached_property
    def cost(self) -> int:
        return cost_of(self.work)

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        """For each access, its buffer and the bytes that it touches."""
        return [(access.buffer, bytes_of(self.work, access)) for access in self.work.accesses]

    @cached_property
    def inner_spans(self) -> list[tuple[int, int]]:
        """For each access that has another axis outside the cut, the cut's span and the bytes that it touches."""
        spans = [abs(access.strides[self.axis]) * self.extent for access in self.work.accesses]
        triples = zip(spans, self.work.accesses, self.sizes, strict=True)
        return [(span, size) for span, access, (_, size) in triples if 0 < span <= max(map(abs, access.strides))]


class Window(NamedTuple):
    """The bytes of a buffer that the passes touch in cell `c`: `abs(stride)` of them from `start + c * stride`.

    Where the cut is not the buffer's outermost axis, the window repeats at multiples of `period`.
    """

    start: int
    stride: int
    period: int


class Cut(NamedTuple):
    members: tuple[Member, ...]
    cells: int
    spans: dict[int, int]
    """For each buffer that varies along the axis, its span."""

    @classmethod
    def of(cls, member: Member) -> Cut | None:
        return cls((), 0, {}).with_member(member)

    def extended(self, work: Pass, at_front: bool = False) -> Cut | None:
        """The cut with one more pass, if that has the axis too and no cell then depends on another."""
        member = next(self._matches(work), None)
        return self.with_member(member, at_front) if member else None

    def with_member(self, member: Member, at_front: bool = False) -> Cut | None:
        if member.is_split and not self._may_split(member):
            return None
        members = (member, *self.members) if at_front else (*self.members, member)
        spans = {
            each.buffer: span for each in _in_memory(member) if (span := each.strides[member.axis] * member.extent)
        }
        cut = Cut(members, math.gcd(self.cells, member.extent), spans | self.spans)
        touched = {access.buffer for access in member.work.accesses}
        written = touched & buffers_of([each.work for each in members], "store")
        return cut if cut.cells > 1 and all(map(cut._is_safe, written)) else None

    def _matches(self, work: Pass) -> Iterator[Member]:
        """The axis is found through a buffer that the passes share, or by its extent if they share none."""
        written = buffers_of([work, *(each.work for each in self.members)], "store")
        links = sorted(
            [each for each in work.accesses if each.buffer in self.spans], key=lambda a: a.buffer not in written
        )
        for axis, extent in enumerate(work.shape):
            if not links:
                if extent == self.members[0].extent:
                    yield Member(work, axis)
            elif stride := links[0].strides[axis]:
                inner, rest = divmod(self.spans[links[0].buffer], stride)
                if not rest and inner > 1 and extent % inner == 0:
                    yield Member(work, axis) if inner == extent else Member(_divided(work, axis, inner), axis + 1)

    def _may_split(self, member: Member) -> bool:
        fold = member.work
        assert isinstance(fold, Fold)
        if fold.order == "sequential" or (isinstance(fold.order, Pairwise) and (fold.folded > 1 or fold.is_masked)):
            return False
        others = [each for each in self.members if each.is_split]
        return all(each.extent == member.extent for each in others) and len(_summing([member, *others])) <= 1

    @property
    def cost(self) -> int:
        return sum([member.cost for member in self.members])

    @property
    def summing(self) -> Pairwise | None:
        """The order of a pairwise sum along the cut axis, if there is one. The chunks have to follow it."""
        return next(iter(_summing(self.members)), None)

    def uses(self, buffer: int) -> list[tuple[Member, Access]]:
        return [
            (member, access) for member in self.members for access in member.work.accesses if access.buffer == buffer
        ]

    def _is_safe(self, buffer: int) -> bool:
        uses = self.uses(buffer)
        if any(member.is_split and access.role == "store" for member, access in uses):
            return len(uses) == 1  # The result is not there until all the chunks are done.
        return self.window(buffer) is not None

    def window(self, buffer: int) -> Window | None:
        """The bytes of a buffer that each cell touches; or None if different cells may touch the same ones."""
        span, period, ranges = self.spans.get(buffer, 0), 0, []
        for member, access in self.uses(buffer):
            stride = access.strides[member.axis]
            if not span or stride * member.extent != span:
                return None
            axes = [*zip(member.work.shape, access.strides, strict=True), *access.tables]
            axes[member.axis] = (member.extent // self.cells, stride)
            reaches = [(extent - 1) * stride for extent, stride in axes if abs(stride) < abs(span)]
            period = math.gcd(period, *[stride for _, stride in axes if abs(stride) >= abs(span)])
            low, high = (access.offset + sum([pick(each, 0) for each in reaches]) for pick in (min, max))
            ranges.append((low, high + access.size))
        if period:
            shifts = [(low - ranges[0][0] + period // 2) // period * period for low, _ in ranges]
            ranges = [(low - shift, high - shift) for (low, high), shift in zip(ranges, shifts, strict=True)]
        start, end, stride = min(ranges)[0], max([high for _, high in ranges]), span // self.cells
        return Window(start, stride, period) if end - start <= abs(stride) and not 0 < period < abs(span) else None


def cuts(passes: Sequence[Pass]) -> Iterator[Cut]:
    """The ways to cut all these passes along an axis of the last one, outermost first."""
    for axis in range(len(passes[-1].shape)):
        cut = Cut.of(Member(passes[-1], axis))
        for work in reversed(passes[:-1]):
            cut = cut and cut.extended(work, at_front=True)
        if cut:
            yield cut


def _summing(members: Iterable[Member]) -> set[Pairwise]:
    orders = [each.work.order for each in members if each.is_split and isinstance(each.work, Fold)]
    return {order for order in orders if isinstance(order, Pairwise)}


def _in_memory(member: Member) -> list[Access]:
    return [access for access in member.work.accesses if access.role != "position"]


def _divided(work: Pass, axis: int, inner: int) -> Pass:
    """The pass with one axis made into two, of which the second has the extent `inner`."""
    axes = axes_of(work)
    extent, strides, ordered = axes[axis]
    outer = Axis(extent // inner, tuple([stride * inner for stride in strides]), ordered)
    return _with_axes(work, [*axes[:axis], outer, Axis(inner, strides, ordered), *axes[axis + 1 :]])


def axes_of(work: Pass) -> list[Axis]:
    kept = len(work.shape) - (work.folded if isinstance(work, Fold) else 0)
    strides = zip(*(access.strides for access in work.accesses), strict=True)
    return [Axis(extent, along, at >= kept) for at, (extent, along) in enumerate(zip(work.shape, strides, strict=True))]


def _with_axes(work: Pass, axes: Sequence[Axis], shifts: Sequence[int] = ()) -> Pass:
    shifts = shifts or [0] * len(work.accesses)
    accesses = [
        Access(each.buffer, each.offset + shifts[at], each.size, tuple([axis.strides[at] for axis in axes]), *each[4:])
        for at, each in enumerate(work.accesses)
    ]
    work = work._replace(shape=tuple([axis.extent for axis in axes]), accesses=tuple(accesses))
    return work._replace(folded=sum([axis.ordered for axis in axes])) if isinstance(work, Fold) else work


def simplified(work: Pass) -> Pass:
    """The pass with as few axes as can be, in the order in which its first output lies in memory."""
    if isinstance(work, LoopCall):
        return work
    kept = len(work.shape) - (work.folded if isinstance(work, Fold) else 0)
    lead = next(index for index, access in enumerate(work.accesses) if access.role == "store")
    axes, shifts = simplify(work.shape[:kept], [access.strides[:kept] for access in work.accesses], lead)
    if isinstance(work, Fold):
        merged = as_given(work.shape[kept:], [access.strides[kept:] for access in work.accesses], range(work.folded))
        axes += merged if merged and not isinstance(work.order, Pairwise) else axes_of(work)[kept:]
    return _with_axes(work, axes, shifts)
