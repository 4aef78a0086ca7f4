"""What a call has to compute, as plain data: the language between the operators and the back ends."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from onepass.ir.passes import Stage

DType = np.dtype[Any]
Shape = tuple[int, ...]

NOWHERE = -1
"""A buffer at the null address, which is never read. An address in it is just a number: see "position"."""


def c_strides(shape: Shape, step: int) -> Shape:
    """The strides of an array in C order whose items are `step` bytes apart."""
    return tuple([step * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


class Refusal(Exception):
    """This call is left to the next back end. The message says why, and the profile shows it."""


REFUSALS = (Refusal, TypeError, ValueError, IndexError, OverflowError)
"""What planning may raise for an irregular call: a rule puts questions to NumPy, which raises its own errors."""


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
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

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

    def broadcast(self, shape: Shape) -> View:
        return View(self.buffer, self.dtype, shape, self.strides_in(shape), self.offset)

    def permuted(self, axes: Sequence[int]) -> View:
        """The view with these axes, in this order. Those that are left out stay at their first index."""
        shape, strides = (tuple([each[axis] for axis in axes]) for each in (self.shape, self.strides))
        return View(self.buffer, self.dtype, shape, strides, self.offset)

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

    kind: str  # NumPy's "b", "i", "u" and "f", "B" for bfloat16, or "m" for a datetime or timedelta
    size: int


class Instruction(NamedTuple):
    """One line of a formula. Its arguments are the numbers of earlier lines.

    Besides the rows of `opcodes.OPCODES`, there are these:

    | Opcode       | Arguments                 | Returns, or does                                                   |
    |--------------|---------------------------|--------------------------------------------------------------------|
    | constant     |                           | `bits`                                                             |
    | position     |                           | its access's offset, plus each stride times the coordinate         |
    | cast         | value                     |                                                                    |
    | select       | mask, chosen, other       |                                                                    |
    | index_<mode> | index, extent             | an index in `[0, extent)`                                          |
    | require      | mask                      | fails the call, as a bad index does, unless the mask is true       |
    | load         |                           |                                                                    |
    | gather       | an index for each table   |                                                                    |
    | store        | values                    | lays them side by side; there is usually one                       |
    | masked_store | mask, value               |                                                                    |
    | scatter      | mask, value, indices      |                                                                    |
    | count        | mask                      | adds it to an int64 counter in memory                              |
    | counter      |                           | that counter; only the next three may take it                      |
    | compress     | mask, value, counter, end | stores the value at the counter, if that is before `end`           |
    | repeat       | as `compress`             | the same, as many times as an int64 mask says                      |
    | expand       | mask, counter, end        | the item at the counter, if that is before `end`                   |

    An element that a mask leaves out of every write may go uncomputed, and its errors unreported.
    """

    opcode: str
    result: Number
    reads: Number
    """The type of its arguments. For an instruction that only moves items, that is the type of its result."""
    arguments: tuple[int, ...] = ()
    access: int | None = None
    """Which of the region's accesses it goes through."""
    bits: int = 0

    @property
    def writes(self) -> bool:
        return self.opcode in ("store", "masked_store", "scatter", "count", "compress", "repeat")

    @property
    def mask(self) -> int | None:
        """For a write that leaves some elements out, the argument that chooses the others."""
        return self.arguments[0] if self.writes and self.opcode != "store" else None

    @property
    def indices(self) -> tuple[int, ...]:
        return {"gather": self.arguments, "scatter": self.arguments[2:]}.get(self.opcode, ())


Formula = tuple[Instruction, ...]
"""What is computed for each element. It holds no size, stride or scalar, so it can key machine code."""


def stores(formula: Formula) -> list[Instruction]:
    """The writes that leave no element out."""
    return [instruction for instruction in formula if instruction.opcode == "store"]


class Table(NamedTuple):
    """An axis of a buffer that is reached through an index, rather than by a region's loops."""

    extent: int
    stride: int


AccessRole = Literal["load", "store", "position"]
"""A "position" touches no memory."""


class Access(NamedTuple):
    """Where in a buffer an instruction finds its item: one stride for each axis of its region, and for each index."""

    buffer: int
    offset: int
    size: int
    strides: Shape
    tables: tuple[Table, ...] = ()
    role: AccessRole = "load"

    @property
    def entries(self) -> int:
        """How many items its indices can choose from."""
        return math.prod([table.extent for table in self.tables])

    @property
    def span(self) -> int:
        """How many bytes its indices range over."""
        return max([table.extent * abs(table.stride) for table in self.tables], default=0)


class Region(NamedTuple):
    """A formula, evaluated at every point of `shape`."""

    formula: Formula
    shape: Shape
    accesses: tuple[Access, ...]
    ordered: tuple[int, ...] = ()
    """Points that differ only along these axes run once each, in C order, and each sees what those before it stored.

    The loops of a region that has such axes nest as its shape gives them. Other points may run in any order.
    """


class Place(NamedTuple):
    """Where a temporary lies: in the call's workspace, or a chunk at a time in each thread's scratch."""

    offset: int
    size: int
    is_scratch: bool = False
    reuses_operand: int | None = None
    """If set, it lies in this operand instead: a result that is not written until the temporary is dead."""


Form = Literal["array", "scalar", "list", "batch"]
"""How results are handed back. A "scalar" is an array unless it has no axes.

A "batch" is a list that ends with the status bits. It reports no error itself, and trusts that no operands overlap.
"""


class Problem(NamedTuple):
    """Everything about one call but its buffers, which are numbered: the operands, the results, the temporaries."""

    name: str
    """What floating-point errors are reported under. They are not reported if it is empty."""
    operands: tuple[View, ...]
    """A scalar operand is converted to its view's dtype on every call."""
    results: tuple[View, ...]
    """The arrays to allocate."""
    stages: tuple[tuple[Region, ...] | Stage, ...]
    """A stage starts when the one before it has ended with no bad index. The simplest kind is independent regions."""
    returns: tuple[int, ...]
    form: Form = "array"
    temporaries: Mapping[int, Place] = {}
