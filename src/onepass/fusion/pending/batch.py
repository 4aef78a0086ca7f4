"""Pending statements, and the `Batch` that describes them without their data, and so keys a cached primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onepass.arrays.headers import Layout
from onepass.arrays.sites import Site
from onepass.fusion.pending.operations import Operation
from onepass.graph import elementwise, indexing
from onepass.graph.op import Graph, Op, Pointwise, Statement
from onepass.ir.problem import View


class Buffer:
    """An array or a scalar that pending statements use.

    A *new* one has been allocated for a result, and is not filled yet. All its views share it, each at an offset.
    Each view of an array that existed before has a buffer of its own. `linearise` sets `number` and `start`: the
    operand of the launch that the buffer lies in, and its offset there. Buffers that overlap a written one share an
    operand.
    """

    __slots__ = ("address", "content", "is_new", "is_written", "layout", "number", "start")

    def __init__(self, layout: Layout, address: int, content: Any, is_new: bool = False) -> None:
        self.layout = layout
        self.address = address
        self.content = content
        self.is_new = is_new
        self.is_written, self.number, self.start = False, 0, 0

    def meets(self, address: int, layout: Layout) -> bool:
        """Whether the spans of the two overlap."""
        return (
            address + layout.low < self.address + self.layout.high
            and self.address + self.layout.low < address + layout.high
        )


BufferOffset: TypeAlias = tuple[Buffer, int]
Pending: TypeAlias = tuple[Operation, Site, Sequence[BufferOffset]]
"""A statement. The buffer and offset of its output come first, and then each operand's."""


class Batch(NamedTuple):
    statements: tuple[tuple[Any, ...], ...]
    """Each is an operation, followed by a buffer's number and an offset for its output and for each operand."""
    buffers: tuple[Layout, ...]
    """First those that existed, then the new ones that the program can still reach, and then the temporaries."""
    existing: int
    kept: int
    """Where the first and the second of those groups end."""
    is_strict: bool
    """Whether some floating-point error would raise."""

    def places(self) -> Iterator[tuple[Operation, list[tuple[int, int]]]]:
        for operation, *numbers in self.statements:
            yield operation, list(zip(numbers[::2], numbers[1::2], strict=True))

    @property
    def can_fail(self) -> bool:
        return any(operation.can_fail(self.is_strict) for operation, *_ in self.statements)

    @property
    def ops(self) -> list[Op]:
        return [operation.op for operation, *_ in self.statements]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple([each[0].op.name for each in self.statements])

    @property
    def overwrites(self) -> bool:
        """Whether it writes to memory that held something, and so cannot be run twice."""
        return any(output < self.existing for _, output, *_ in self.statements)

    @property
    def work(self) -> int:
        return sum([each[0].work for each in self.statements])

    def unfilled(self) -> list[int]:
        """The new buffers that the program can reach, but for packed results, which may not fill their layouts."""
        packed = {output for operation, output, *_ in self.statements if operation.op.has_dynamic_length}
        return [buffer for buffer in range(self.existing, self.kept) if buffer not in packed]

    def graph(self) -> Graph:
        statements = []
        for operation, (output, *operands) in self.places():
            inputs = [
                view._replace(buffer=operands[view.buffer][0], offset=operands[view.buffer][1] + view.offset)
                if view.buffer >= 0
                else view
                for view in operation.op.inputs
            ]
            op, target = operation.op, operation.output.view(*output)
            if isinstance(op, Pointwise) and op.as_select and target.buffer >= self.existing:
                op, inputs = op.as_select, [target, *inputs]
            statements.append(Statement.of(op, target, inputs))
        temporaries = tuple([layout.view(number) for number, layout in enumerate(self.buffers) if number >= self.kept])
        return Graph(statements, self.kept, temporaries, self.is_strict)

    def trial(self) -> Graph:
        """A graph that meets the same errors, but writes to a temporary shadow of each operand instead."""
        graph = self.graph()
        temporaries, shadows, statements = list(graph.temporaries), dict[int, tuple[int, int]](), list[Statement]()

        def temporary(like: View) -> View:
            temporaries.append(like._replace(buffer=self.kept + len(temporaries), offset=0))
            return temporaries[-1]

        for buffer in dict.fromkeys(each.output.buffer for each in graph.statements if each.output.buffer < self.kept):
            span = _span(
                [view for each in graph.statements for view in (each.output, *each.inputs) if view.buffer == buffer]
            )
            shadow = temporary(span)
            shadows[buffer] = shadow.buffer, span.offset
            if buffer < self.existing:
                statements.append(Statement.of(elementwise.assignment(span, shadow), shadow))

        def moved(view: View) -> View:
            buffer, start = shadows.get(view.buffer, (view.buffer, 0))
            return view._replace(buffer=buffer, offset=view.offset - start)

        for op, output, inputs, _ in graph.statements:
            inputs = tuple(map(moved, inputs))
            for place, extent in op.checks:
                check = indexing.check(inputs[place], extent)
                statements.append(Statement.of(check, temporary(check.result)))
            statements.append(Statement(op, moved(output), inputs, is_checked=True))
        return Graph(statements, self.kept, tuple(temporaries), self.is_strict)


def _span(views: Sequence[View]) -> View:
    """A one-dimensional view that covers all these views of one buffer."""
    low, high = min(view.bounds[0] for view in views), max(view.bounds[1] for view in views)
    dtype = views[0].dtype if not (high - low) % views[0].dtype.itemsize else np.dtype(np.uint8)
    return View.dense(views[0].buffer, dtype, ((high - low) // dtype.itemsize,))._replace(offset=low)


def linearise(
    pending: Sequence[Pending], buffers: Sequence[Buffer], is_live: Callable[[Buffer], object], is_strict: bool
) -> tuple[Batch, list[Buffer]]:
    """The batch, and the buffers that are its operands."""
    existing, live, dead = list[Buffer](), list[Buffer](), list[Buffer]()
    is_anything_overwritten = False
    for buffer in buffers:
        if buffer.is_new:
            (live if is_live(buffer) else dead).append(buffer)
        else:
            existing.append(buffer)
            is_anything_overwritten |= buffer.is_written
    leaders = overlapping(existing) if is_anything_overwritten else {}
    if leaders:
        existing = [buffer for buffer in existing if buffer not in leaders]
    ordered = existing + live + dead
    for number, buffer in enumerate(ordered):
        buffer.number = number
    for buffer, leader in leaders.items():
        buffer.number, buffer.start = leader.number, buffer.address - leader.address
    statements = []
    for operation, _, places in pending:
        statement: list[Any] = [operation]
        for buffer, offset in places:
            statement += buffer.number, buffer.start + offset
        statements.append(tuple(statement))
    layouts, kept = tuple([buffer.layout for buffer in ordered]), len(existing) + len(live)
    return Batch(tuple(statements), layouts, len(existing), kept, is_strict), ordered[:kept]


def overlapping(buffers: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """Maps each buffer to the lowest of the group that it overlaps. Groups in which none is written are left out."""
    runs: list[list[Buffer]] = []
    end = 0
    for start, _, buffer in sorted(
        [(each.address + each.layout.low, place, each) for place, each in enumerate(buffers) if each.address]
    ):
        if start >= end:
            runs.append([])
        runs[-1].append(buffer)
        end = max(end, buffer.address + buffer.layout.high)
    return {each: run[0] for run in runs if len(run) > 1 and any(each.is_written for each in run) for each in run[1:]}
