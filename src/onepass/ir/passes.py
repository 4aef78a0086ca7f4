"""The passes that a program is made of besides regions, and the stages that run several passes on each chunk."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from onepass.ir.problem import Access, AccessRole, DType, Formula, Number, Region, Shape, View


class InnerLoop(NamedTuple):
    """A ufunc's strided loop for one set of dtypes, as the three addresses that it takes to call it."""

    function: int
    context: int
    data: int
    signals: bool
    """Whether the floating-point flags that it leaves are errors to report."""
    owner: object
    """What keeps the addresses valid."""
    name: str
    reads: Number
    """The ufunc's name, and the kind and size of its first input's items."""


class LoopCall(NamedTuple):
    """A ufunc's own loop, called along the last axis with the strides as given. Inputs come before outputs."""

    loop: InnerLoop
    shape: Shape
    accesses: tuple[Access, ...]
    core_shape: Shape = ()
    core_strides: Shape = ()
    """A generalised ufunc's core dimensions, and each operand's strides along its own, as its loop takes them.

    An item of an access is then a whole matrix, from its first byte to its last.
    """
    fails_if_invalid: bool = False
    """Whether the loop raises the invalid flag for what NumPy turns into an exception, such as a singular matrix."""
    most_threads: int | None = None
    """For a loop that takes a lock, on which more threads would only wait."""


class Pairwise(NamedTuple):
    """NumPy's order of summing a row.

    A row is taken in runs, whose sums are added one after another. A run of more than `leaf` items is halved at a
    multiple of `lanes`, and the sums of the halves are added. Within a leaf, item `i` goes to partial sum `i % lanes`.
    """

    run: int
    lanes: int = 8
    leaf: int = 128


class Fold(NamedTuple):
    """A region whose stored values are combined along its last `folded` axes: a reduction, or a scan.

    A reduction's stores have no stride along those axes. A scan's have, and keep every running value.
    """

    formula: Formula
    shape: Shape
    accesses: tuple[Access, ...]
    folded: int
    opcode: str
    """A binary ufunc's name; or "argmin", whose formula stores an integer key and then a position."""
    number: Number
    neutral: int
    """The bits of the number that changes nothing that it is combined with."""
    start: int
    """The bits of the number that the first item is combined with."""
    order: Literal["any", "sequential"] | Pairwise
    """Unless any order will do, the folded axes are taken in C order. `Pairwise` applies to the last of them."""

    @property
    def is_masked(self) -> bool:
        """A pairwise sum may end in a masked store. Each stretch of chosen items is then a run of its own."""
        return self.formula[-1].mask is not None

    @property
    def is_scan(self) -> bool:
        return any(access.strides[-1] for access in self.accesses if access.role == "store")


Pass = Region | LoopCall | Fold

Phases = list[tuple[Pass, ...]]
"""A sequential program over whole arrays. The passes of a phase are independent, and see what earlier phases wrote."""

Temporary = Callable[[DType, Shape], View]
"""Returns a new buffer in C order, which lasts only as long as passes use it."""


class Chunks(NamedTuple):
    """Cuts the `extent` items of an axis into so many `pieces`.

    They are `step` items long, or else come from halving again and again at multiples of `step`, as `Pairwise` does.
    Most passes take whole cells of `cell` items: all the cells that a chunk touches.
    """

    extent: int
    pieces: int
    step: int
    halves: bool = False
    cell: int = 1


class Advance(NamedTuple):
    """How many bytes an access's start moves on from chunk to chunk."""

    per_cell: int
    per_item: int = 0
    """For each item between the start of the chunk's first cell and the start of the chunk."""
    per_chunk: int = 0


class ChunkedPass(NamedTuple):
    work: Pass
    """The pass as it runs on a chunk of the greatest length, at the very start of the axis."""
    axis: int | None
    """The axis that is shorter in other chunks. None if there is only one chunk."""
    scale: int
    """That axis's extent for each cell, or 0 if the pass takes exactly the chunk's items."""
    advances: tuple[Advance, ...]
    footprint: int
    """The bytes that its stage moves to and from memory; or 0 if its outputs are read again while in the cache."""


class Stage(NamedTuple):
    """Passes that share an axis. One thread runs them all on a chunk of it, while the chunk is in its cache."""

    chunks: Chunks
    passes: tuple[ChunkedPass, ...]
    cost: int
    """Its time, in bytes of streaming."""


def passes_of(stage: tuple[Region, ...] | Stage) -> Sequence[Pass]:
    return [each.work for each in stage.passes] if isinstance(stage, Stage) else stage


def buffers_of(passes: Iterable[Pass], role: AccessRole) -> set[int]:
    return {access.buffer for work in passes for access in work.accesses if access.role == role}
