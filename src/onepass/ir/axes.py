"""Puts a region's axes in the order of memory, and merges those that every access walks as one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from onepass.ir.problem import Shape


class Axis(NamedTuple):
    extent: int
    strides: Shape
    """One for each access."""
    ordered: bool = False


def simplify(shape: Shape, strides: Sequence[Shape], lead: int) -> tuple[list[Axis], list[int]]:
    """The axes, outermost first, along which access `lead` runs forward; and how far each access's start moves."""
    axes, shifts = [], [0] * len(strides)
    for extent, along in zip(shape, zip(*strides, strict=True), strict=True):
        if along[lead] < 0:
            shifts = [shift + (extent - 1) * stride for shift, stride in zip(shifts, along, strict=True)]
            along = tuple([-stride for stride in along])
        if extent > 1:
            axes.append(Axis(extent, along))
    axes.sort(key=lambda axis: axis.strides[lead] or float("inf"))
    return _merged(axes), shifts


def as_given(shape: Shape, strides: Sequence[Shape], ordered: Collection[int]) -> list[Axis]:
    """The axes of an ordered region, outermost first. None is moved or reversed."""
    along = list(zip(*strides, strict=True))
    return _merged([Axis(shape[at], along[at], at in ordered) for at in reversed(range(len(shape))) if shape[at] > 1])


def _merged(innermost_first: list[Axis]) -> list[Axis]:
    merged = innermost_first[:1]
    for outer in innermost_first[1:]:
        inner = merged[-1]
        follows_on = outer.strides == tuple([stride * inner.extent for stride in inner.strides])
        if follows_on and outer.ordered == inner.ordered:
            merged[-1] = Axis(outer.extent * inner.extent, inner.strides, inner.ordered)
        else:
            merged.append(outer)
    return merged[::-1]
