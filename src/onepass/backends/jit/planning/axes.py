"""Puts a region's axes in the order of memory, and merges those that every access walks as one."""

from collections.abc import Sequence
from typing import NamedTuple

from onepass.ir.problem import Shape


class Axis(NamedTuple):
    extent: int
    strides: Shape
    """One for each access."""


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
    merged = axes[:1]
    for outer in axes[1:]:
        inner = merged[-1]
        if outer.strides == tuple([stride * inner.extent for stride in inner.strides]):
            merged[-1] = Axis(outer.extent * inner.extent, inner.strides)
        else:
            merged.append(outer)
    return merged[::-1], shifts
