"""What a call has to compute, as plain data: the language between the operators and the back ends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]

REAL_PART = -1
"""A buffer that every call has: the bytes 1 and 0, which tell a complex number's real part from the other."""


class Refusal(Exception):
    """This call is left to the next back end. The message says why, and the profile shows it."""


class View(NamedTuple):
    """A strided window on one of a call's buffers. Strides and the offset count bytes."""

    buffer: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, buffer: int, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """A gapless layout whose axes lie in `order`, outermost first; C order by default."""
        strides, stride = [0] * len(shape), dtype.itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis]
        return cls(buffer, dtype, shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """The first byte that the view covers, and the one after its last."""
        low = high = self.offset
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high + self.dtype.itemsize

    def strides_in(self, shape: Shape) -> Shape:
        """The strides when broadcast to `shape`, with 0 for every axis of length 1."""
        own = self.strides
        if 1 in self.shape:
            own = tuple([0 if extent == 1 else stride for extent, stride in zip(self.shape, own, strict=True)])
        return (0,) * (len(shape) - len(own)) + own

    def section(self, axis: int, start: int, length: int) -> View:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(self.buffer, self.dtype, shape, self.strides, self.offset + start * self.strides[axis])

    def splice(self, axis: int, removed: int, added: int) -> View:
        """The view with `removed` axes at `axis` replaced by `added` axes of length 1."""
        shape = self.shape[:axis] + (1,) * added + self.shape[axis + removed :]
        strides = self.strides[:axis] + (0,) * added + self.strides[axis + removed :]
        return View(self.buffer, self.dtype, shape, strides, self.offset)


class Number(NamedTuple):
    """How a kernel reads an item. Items that are only moved are unsigned integers of their size."""

    kind: str  # NumPy's "b", "i", "u" and "f", or "B" for bfloat16
    size: int


class Step(NamedTuple):
    """One line of a formula. Its arguments are the positions of earlier lines."""

    operation: str
    result: Number
    arguments: tuple[int, ...] = ()
    operand: Number | None = None
    """What the operation reads its arguments as."""
    access: int | None = None
    """Which of the region's accesses it goes through."""


Formula = tuple[Step, ...]
"""What is computed for each element. It holds no size, stride or scalar, so it can key machine code."""


class Access(NamedTuple):
    """How a load, gather or store walks a buffer: one stride for each axis of its region."""

    buffer: int
    offset: int
    size: int
    strides: Shape
    table: tuple[int, int] = (0, 0)
    """The extent and stride of the axis that a gather indexes."""


class Region(NamedTuple):
    """A formula, evaluated at every point of `shape` in any order."""

    formula: Formula
    shape: Shape
    accesses: tuple[Access, ...]


class Problem(NamedTuple):
    """Everything about one call but its buffers, which are numbered: the operands, then the results."""

    name: str
    """What floating-point errors are reported under. They are not reported if it is empty."""
    operands: tuple[View, ...]
    """A scalar operand is converted to its view's dtype on every call."""
    results: tuple[View, ...]
    """The arrays to allocate."""
    stages: tuple[tuple[Region, ...], ...]
    """A stage starts when the one before it has ended with no bad index. Its regions are independent."""
    returns: tuple[int, ...]
    form: Literal["array", "scalar", "list"] = "array"
    """How the buffers in `returns` are handed back: "scalar" is an array unless it has no axes."""
