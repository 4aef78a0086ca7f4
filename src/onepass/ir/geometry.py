"""How two views of one buffer lie to each other: apart, one inside the other, or across the other's edge."""

from __future__ import annotations

import bisect
import functools
import types
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onepass.ir.problem import Shape, View

_MOST_WORK = 10_000
"""Steps of NumPy's solver, after which two views are taken to overlap."""
_ORIGIN = 1 << 60


class Box(NamedTuple):
    """A rectangular part of a shape."""

    starts: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> Box:
        return cls((0,) * len(shape), shape)

    def of(self, view: View) -> View:
        """This part of a view of the whole shape. An axis of length 1 gets stride 0, so equal parts compare equal."""
        offset = view.offset + sum([start * stride for start, stride in zip(self.starts, view.strides, strict=True)])
        part = View(view.buffer, view.dtype, self.shape, view.strides, offset)
        return part._replace(strides=part.strides_in(self.shape)) if 1 in self.shape else part

    def halves(self, axis: int, at: int) -> tuple[Box, Box]:
        def replaced(values: Shape, value: int) -> Shape:
            return (*values[:axis], value, *values[axis + 1 :])

        second = Box(replaced(self.starts, self.starts[axis] + at), replaced(self.shape, self.shape[axis] - at))
        return Box(self.starts, replaced(self.shape, at)), second


def overlap(first: View, second: View) -> bool:
    """Whether two views may share a byte."""
    if first.buffer != second.buffer:
        return False
    return first == second or _overlap(
        *(first.dtype.itemsize, first.shape, first.strides),
        *(second.dtype.itemsize, second.shape, second.strides, second.offset - first.offset),
    )


@functools.lru_cache(4096)
def _overlap(
    size: int, shape: Shape, strides: Shape, other_size: int, other_shape: Shape, other_strides: Shape, apart: int
) -> bool:
    # These have no memory behind them. NumPy only reasons about their addresses.
    first = raw_array(_ORIGIN, size, shape, strides)
    second = raw_array(_ORIGIN + apart, other_size, other_shape, other_strides)
    try:
        return np.shares_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def raw_array(address: int, item_size: int, shape: Shape, strides: Shape, holds: object = None) -> np.ndarray:
    """A writeable array of untyped items at an address. It keeps `holds` alive."""
    kind = f"|V{item_size}"
    # "descr" is optional, but NumPy 2.1.0 crashes without it.
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": kind, "descr": [("", kind)]}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface | {"version": 3}, holds=holds))


def follow(view: View, frame: View, companions: Sequence[View] = ()) -> list[View] | None:
    """If every item of `view` is an item of `frame`, the same elements of arrays that have the frame's shape.

    None if it is not, or if those elements are not evenly spaced, as when a reshape merges axes that they cannot.
    """
    if view.dtype != frame.dtype:
        return None
    if (view.shape, view.strides, view.offset) == (frame.shape, frame.strides, frame.offset):
        return list(companions)
    axes = _merged_axes(frame, companions)
    low = frame.offset + sum([(extent - 1) * strides[0] for extent, strides in axes if strides[0] < 0])

    def coordinates(offset: int) -> list[int] | None:
        rest, found = offset - low, []
        for extent, strides in axes:
            place, rest = divmod(rest, abs(strides[0]))
            if not 0 <= place < extent:
                return None
            found.append(place if strides[0] > 0 else extent - 1 - place)
        return None if rest else found

    if (first := coordinates(view.offset)) is None:
        return None
    steps = []
    for stride in view.strides_in(view.shape):
        if (neighbour := coordinates(view.offset + stride)) is None:
            return None
        steps.append([there - here for here, there in zip(first, neighbour, strict=True)])
    for axis, (extent, _) in enumerate(axes):
        reaches = [step[axis] * (length - 1) for step, length in zip(steps, view.shape, strict=True)]
        backward = sum([reach for reach in reaches if reach < 0])
        if first[axis] + backward < 0 or first[axis] + sum(reaches) - backward >= extent:
            return None

    def distance(places: list[int], member: int) -> int:
        return sum([place * strides[member] for place, (_, strides) in zip(places, axes, strict=True)])

    return [
        View(
            each.buffer,
            each.dtype,
            view.shape,
            tuple([distance(step, member) for step in steps]),
            each.offset + distance(first, member),
        )
        for member, each in enumerate(companions, 1)
    ]


def _merged_axes(frame: View, companions: Sequence[View]) -> list[tuple[int, Shape]]:
    """Each axis's extent and every view's stride, outermost first. Axes that are contiguous in all views are merged."""
    along = zip(frame.strides, *[each.strides for each in companions], strict=True)
    axes = [(extent, strides) for extent, strides in zip(frame.shape, along, strict=True) if extent > 1 and strides[0]]
    merged: list[tuple[int, Shape]] = []
    for extent, strides in sorted(axes, key=lambda axis: abs(axis[1][0])):
        if merged and strides == tuple([stride * merged[-1][0] for stride in merged[-1][1]]):
            merged[-1] = (extent * merged[-1][0], merged[-1][1])
        else:
            merged.append((extent, strides))
    return merged[::-1]


def is_inside(view: View, frame: View) -> bool:
    return view.buffer == frame.buffer and follow(view, frame) is not None


def edge(view: View, other: View) -> tuple[int, int] | None:
    """An axis of `view`, and a place on it, that cuts off a part which does not overlap `other`."""
    for axis, extent in enumerate(view.shape):
        if extent == 1 or not view.strides[axis]:
            continue
        for from_end in (False, True):

            def touches(length: int, axis: int = axis, extent: int = extent, from_end: bool = from_end) -> bool:
                return overlap(view.section(axis, extent - length if from_end else 0, length), other)

            if not touches(1):
                clear = bisect.bisect_left(range(1, extent), True, key=touches)
                return axis, extent - clear if from_end else clear
    return None


def uncovered(view: View, others: Sequence[View], most: int) -> list[Box] | None:
    """The parts of `view` that lie in none of the `others`. None unless the edges make at most `most` boxes of it."""
    boxes, left = [Box.whole(view.shape)], list[Box]()
    for _ in range(2 * most):
        if not boxes:
            return left
        part = (box := boxes.pop()).of(view)
        if (other := next((each for each in others if overlap(part, each)), None)) is None:
            left.append(box)
        elif not is_inside(part, other):
            if (cut := edge(part, other)) is None:
                return None
            boxes += reversed(box.halves(*cut))
    return None
