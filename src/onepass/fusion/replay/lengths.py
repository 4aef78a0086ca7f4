"""Replays a call on arrays of other lengths, if it worked row by row and never looked at how many rows there were.

The rows are taken in a few blocks whose lengths are powers of two, so a handful of plans serve every length.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays import errors
from onepass.arrays.headers import Array, Layout, layout_of, owner_of
from onepass.arrays.sites import Site
from onepass.dispatch import cache, policy
from onepass.fusion.pending import execution
from onepass.fusion.pending.batch import Batch, Buffer, overlapping
from onepass.fusion.pending.operations import Operation
from onepass.fusion.replay import ir
from onepass.fusion.replay.compiler import Replay, buffers_of
from onepass.fusion.replay.ir import Apply, Constant, Guard, Test
from onepass.fusion.replay.recording import Recording, SourceArray
from onepass.fusion.replay.segments import Segment
from onepass.graph import rules
from onepass.graph.op import Pointwise
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.policy.repeats import Repeats
from onepass.runtime import loader
from onepass.runtime.kernel_abi import BAD_INDEX

_BLOCK_BITS = 4
"""No block has under a sixteenth of the rows. The last block overlaps the one before, and repeats some rows."""
_FEWEST_ROWS = 2 << _BLOCK_BITS
_WINDOW = 256
"""How many calls are counted together to tell whether a length is frequent."""


def for_any_length(recording: Recording) -> AnyLength | None:
    body = recording.body
    if any(
        type(each) in (ir.Guard, ir.BatchEnd) or (type(each) is ir.Call and not each.is_independent) for each in body
    ):
        return None
    if not (operations := [each.operation for each in body if type(each) is ir.Statement]):
        return None  # The call only counted or packed by a mask, which a replay leaves out.
    length, *_ = max(operations, key=lambda each: each.work).output.shape or (0,)
    if length < _FEWEST_ROWS or length in recording.seen_lengths:
        return None
    if not all(_works_by_rows(each, length) for each in operations) or _has_twin_dtypes(operations):
        return None
    allocated = {each.target: each.layout for each in body if type(each) is ir.Allocate}
    if not all(rules.is_contiguous(each.view()) for each in allocated.values() if each.shape[:1] == (length,)):
        return None
    # What is written in place must be a long source, or every block would update it again.
    in_place = {each.operands[0][0].root for each in body if type(each) is ir.Statement} - allocated.keys()
    long = [each for each in recording.arrays if each.layout.shape[:1] == (length,)]
    written = [each.variable for each in long if each.variable in in_place and _rows_lie_apart(each.layout)]
    if len(written) < len(in_place) or overlapping(buffers_of(recording.arrays)):
        return None
    replay = AnyLength(dataclasses.replace(recording, body=list(body)), length, written)
    # An error in a late block would come after the earlier blocks' writes, which cannot be undone.
    return replay if len(replay.segments) == 1 and not (written and replay.segments[0].batch.can_fail) else None


def _works_by_rows(operation: Operation, length: int) -> bool:
    """Whether the operands of that length are just those whose rows make the result's rows, one for one."""
    op, output = operation.op, operation.output
    long = {place for place, layout in enumerate(operation.operands) if layout.shape[:1] == (length,)}
    if output.shape[:1] != (length,):
        return not long
    if isinstance(op, Pointwise):
        walked = {view.buffer for view, strides in zip(op.inputs, op.input_strides, strict=True) if strides[0]}
    elif op.works_by_rows:
        rank = max([len(view.shape) for view in (op.result, *op.inputs)])
        walked = {view.buffer for view in op.inputs if len(view.shape) == rank and view.shape[0] > 1}
    else:
        return False
    # Without a long operand every row is the same in an assignment, such as `x[:] = 0`, but not in `arange`.
    is_assignment = op.name in ("fill", "copy", "cast")
    # In C order the layout is the same whether or not NumPy reuses a temporary, which depends on the length.
    is_in_order = rules.is_contiguous(output.view()) and all(_rows_lie_apart(operation.operands[each]) for each in long)
    return (bool(long) or is_assignment) and long == walked and is_in_order


def _has_twin_dtypes(operations: Sequence[Operation]) -> bool:
    """A temporary that NumPy reuses keeps its dtype, where a new array might get an equivalent one."""
    dtypes = [layout.dtype for each in operations for layout in (each.output, *each.operands)]
    are_distinct = len({each.type for each in dtypes}) == len({(each.kind, each.itemsize) for each in dtypes})
    return not (are_distinct and all(each.output.dtype.isnative for each in operations))


def _rows_lie_apart(layout: Layout) -> bool:
    low, high = layout.view().section(0, 0, 1).bounds
    return high - low <= layout.strides[0]


class AnyLength(Replay):
    """A replay in which every array that had `length` rows has some other number of them."""

    def __init__(self, recording: Recording, length: int, written: list[ir.Variable]) -> None:
        super().__init__(recording)
        self._written = written
        """The source arrays that are written in place."""
        self._length, self._rows = length, ir.Variable("length", is_known_at_entry=True)

    def _is_long(self, layout: Layout) -> bool:
        return layout.shape[:1] == (self._length,)

    def _shortened(self, layout: Layout, rows: int) -> Layout:
        return layout_of(layout.view().section(0, 0, rows)) if self._is_long(layout) else layout

    def _guarded(self, source: SourceArray) -> tuple[ir.Expression, Layout]:
        """The header of a long array is checked on its first two rows."""
        if not self._is_long(source.layout):
            return source.variable, source.layout
        return ir.Item(source.variable, Constant(slice(2), "two_rows")), self._shortened(source.layout, 2)

    def _array_guards(self) -> list[ir.Check]:
        first, *others = [each.variable for each in self._recording.arrays if self._is_long(each.layout)]
        fewest = max(costs.WORTH_OF_ANY_LENGTH * self._length // self.segments[0].batch.work, _FEWEST_ROWS)
        return [
            ir.Read(self._rows, Apply(Constant(len), (first,))),
            Guard(Test.IS_AT_LEAST, (self._rows, Constant(fewest))),
            *(Guard(Test.HAS_LENGTH, (each, self._rows)) for each in others),
            *super()._array_guards(),
            *map(self._overlap_guard, self._written),
        ]

    def _overlap_guard(self, written: ir.Variable) -> Guard:
        """The guard on the headers sees only the first two rows of each array."""
        others = [each.variable for each in self._recording.arrays if each.variable is not written]
        return Guard(Test.IS_TRUE, (Apply(Constant(_can_write_in_blocks), (written, *others)),))

    def _lowered(self, segment: Segment) -> Iterator[ir.Instruction]:
        yield Guard(Test.IS_FALSE, (Apply(Constant(_is_frequent), (Constant(Repeats(_WINDOW)), self._rows)),))
        yield from super()._lowered(segment)

    def _allocation(self, buffer: Buffer) -> ir.Instruction:
        if not self._is_long(layout := buffer.layout):
            return super()._allocation(buffer)
        shape = ir.Display(tuple, (self._rows, *map(Constant, layout.shape[1:])))
        arguments = Constant(np.empty), shape, Constant(layout.dtype)
        return ir.Call(buffer.content, Apply(Constant(loader.load().pooled), arguments))

    def _launch(self, segment: Segment) -> ir.Instruction:
        blocks = _Blocks(
            functools.partial(self._batch_of, segment.batch),
            [self._is_long(buffer.layout) for buffer in segment.operands],
            segment.sites,
            segment.modes or self._recording.modes,
        )
        self.backend = "jit"
        arguments = self._rows, self._operands(segment), ir.Display(list, tuple(self._written))
        return ir.LaunchBlocks(segment.batch, segment.sites, blocks.run, arguments)

    def _batch_of(self, batch: Batch, rows: int) -> Batch:
        shortened = functools.partial(self._shortened, rows=rows)
        statements = [(operation.on_layouts(shortened), *places) for operation, *places in batch.statements]
        return batch._replace(statements=tuple(statements), buffers=tuple(map(shortened, batch.buffers)))


def _can_write_in_blocks(array: Array, *others: Array) -> bool:
    """A tensor's memory is left out: only a replay for one shape tells autograd of its writes."""
    return owner_of(array).flags.owndata and not any(np.may_share_memory(array, each) for each in others)


def _is_frequent(recent: Repeats, length: int) -> bool:
    """Counts this call. A frequent length is better off with a replay of its own."""
    return recent.note(length) > policy.REPEATS_FOR_A_PLAN


@dataclasses.dataclass(eq=False)
class _Blocks:
    batch_of: Callable[[int], Batch]
    are_long: list[bool]
    """For each operand."""
    sites: list[Site]
    modes: errors.Modes
    _entries: dict[int, tuple[Batch, cache.Entry] | None] = dataclasses.field(default_factory=dict)

    def run(self, length: int, operands: list[Any], written: list[Array]) -> bool:
        """Returns False if it meets an error. No source has been written then, so the call can be made again.

        The last block runs first, and the rows of `written` that it shares with the block before are then put back.
        """
        launch, steps = loader.load().launch, list[Callable[[], Any]]()
        *others, last = _blocks(length)
        for part in (last, *others):
            if (rows := part.stop - part.start) not in self._entries:
                self._entries[rows] = self._plan(rows)
            if not (planned := self._entries[rows]):
                return False
            block = [each[part] if long else each for each, long in zip(operands, self.are_long, strict=True)]
            steps.append(functools.partial(launch, planned[1].primitive.executable, block))
        shared = [each[last.start : others[-1].stop] for each in written] if others else []
        steps[1:1] = [functools.partial(operator.setitem, each, ..., each.copy()) for each in shared]
        outcomes = _run_all(steps)
        del outcomes[1 : 1 + len(shared)]
        if None in outcomes:  # A scalar is out of range, so no block has run.
            return False
        status = functools.reduce(operator.or_, [each[-1] for each in outcomes])
        if status & (self.modes.raised | BAD_INDEX):
            return False
        if planned and status & self.modes.warned:
            execution.Execution(planned[0], self.sites, self.modes, operands).finish([status])
        return True

    def _plan(self, rows: int) -> tuple[Batch, cache.Entry] | None:
        try:
            entry = execution.primitive(batch := self.batch_of(rows))
        except Refusal:
            return None
        if entry.backend != "jit":
            return None
        return batch, entry


def _run_all(steps: list[Callable[[], Any]]) -> list[Any]:
    """Run each step once, so that an interrupt finds all the rows written or none.

    Python handles signals between instructions, and `extend` is one. Only a launch that starts threads runs Python.
    """
    outcomes: list[Any] = []
    try:
        outcomes.extend(map(operator.call, steps))
    except BaseException:
        outcomes.extend(map(operator.call, steps[len(outcomes) :]))
        raise
    return outcomes


def _blocks(length: int) -> Iterator[slice]:
    """The rows of each block."""
    done, fewest = 0, 1 << length.bit_length() - _BLOCK_BITS
    while done < length:
        rows = max(1 << (length - done).bit_length() - 1, fewest)
        done = min(done + rows, length)
        yield slice(done - rows, done)
