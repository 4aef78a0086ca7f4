"""Replays a call on arrays of other lengths, if it worked row by row and their number was at most an operand to it.

The rows are taken in a few blocks whose lengths are powers of two, so a handful of plans serve every length.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays import errors
from onepass.arrays.headers import Array, Layout, layout_of, owner_of
from onepass.arrays.sites import Site, caller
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


def for_any_length(recording: Recording, exact: bool) -> AnyLength | None:
    statements = [each for each in recording.body if type(each) is ir.Statement]
    if not statements:
        return None  # The call only counted or packed by a mask, which a replay leaves out.
    widest = max((each.operation for each in statements), key=lambda each: each.work)
    lengths = _related((max((widest.output, *widest.operands), key=lambda each: each.size).shape or (0,))[0], recording)
    if min(lengths) < _FEWEST_ROWS or lengths & recording.seen_lengths or max(lengths) > min(lengths) + _FEWEST_ROWS:
        return None
    body = _by_rows(recording.body, lengths, exact)
    if not body or _has_twin_dtypes([each.operation for each in statements]):
        return None
    allocated = {each.target: each.layout for each in body if type(each) is ir.Allocate}
    if not all(rules.is_contiguous(each.view()) for each in allocated.values() if _is_long(each, lengths)):
        return None
    long = [each for each in recording.arrays if _is_long(each.layout, lengths)]
    outputs = [each.operands[0] for each in body if type(each) is ir.Statement]
    in_place = {value.root for value, _, _ in outputs} - allocated.keys()
    # What is written in place must be a long source, or every block would update it again.
    written = [each.variable for each in long if each.variable in in_place and _rows_lie_apart(each.layout)]
    if not long or len(written) < len(in_place) or overlapping(buffers_of(recording.arrays)):
        return None
    # With trimmed views, neighbouring blocks share rows. Each then has to compute them in full, from the same inputs.
    if len(lengths) > 1 and (written or any(type(value) is ir.View for value, _, _ in outputs)):
        return None
    replay = AnyLength(dataclasses.replace(recording, body=body), lengths, written)
    *earlier, last = replay.segments
    # A block that meets an error makes the replay miss, which is too late once something has been stored or written.
    if not outputs or any(type(step) is ir.Store for each in earlier for step in each.after):
        return None
    overwrites = any(each.batch.overwrites for each in replay.segments)
    return None if overwrites and (earlier or last.batch.can_fail) else replay


def _related(length: int, recording: Recording) -> set[int]:
    """The lengths that trimmed views tie to this one. They all change by the same number of rows."""
    lengths = {length}
    while found := {each for pair in recording.trims if lengths.intersection(pair) for each in pair} - lengths:
        lengths |= found
    return lengths


def _is_long(layout: Layout, lengths: Container[int]) -> bool:
    return bool(layout.shape) and layout.shape[0] in lengths


def _by_rows(body: list[ir.Recorded], lengths: set[int], exact: bool) -> list[ir.Recorded] | None:
    """The body with nothing left for kernels but what works row by row, if that can be.

    NumPy makes each reduction across the rows, since its order of summing depends on their number. It then makes the
    statements on short arrays too, which may update the results.
    """
    statements = [each for each in body if type(each) is ir.Statement]
    if any(type(each) is ir.Call and (each.writes or each.draws) for each in body):
        return None
    across = [each for each in statements if not _works_by_rows(each.operation, lengths)]
    if not across:
        return list(body)
    if not exact:  # A kernel's sums have other bits than NumPy's, and the same call must always return the same.
        return None
    if any(each.operation.op.name != "reduce" or _is_long(each.operation.output, lengths) for each in across):
        return None
    short = [each for each in statements if not _is_long(each.operation.output, lengths)]
    made = {each.target for each in body if type(each) is ir.Allocate and not _is_long(each.layout, lengths)}
    if any(each.operands[0][0].root not in made or each.operation.op.on_error for each in short):
        return None
    return [_left_to_numpy(each, lengths) for each in body]


def _left_to_numpy(step: ir.Recorded, lengths: set[int]) -> ir.Recorded:
    if type(step) is ir.Allocate and not _is_long(step.layout, lengths):
        return ir.Call(step.target, Apply(Constant(step.layout.empty)), is_independent=True)
    if type(step) is ir.Statement and not _is_long(step.operation.output, lengths):
        op, at_site = step.operation.op, caller(step.site)

        def run(*operands: Any) -> None:
            at_site(at_site(op.bind, *operands))

        run.__name__ = op.name
        call = Apply(Constant(run), tuple([value for value, _, _ in step.operands]))
        return ir.Call(ir.Variable("done"), call, step.site, step.modes, writes=True)
    return step


def _works_by_rows(operation: Operation, lengths: set[int]) -> bool:
    """Whether the long operands are just those whose rows make the result's rows, one for one."""
    op, output = operation.op, operation.output
    long = {place for place, layout in enumerate(operation.operands) if _is_long(layout, lengths)}
    if not _is_long(output, lengths):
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
    """A replay in which every array that had one of `lengths` has the same number of rows more, or fewer."""

    def __init__(self, recording: Recording, lengths: set[int], written: list[ir.Variable]) -> None:
        self._written = written
        """The source arrays that are written in place."""
        self._lengths, self._shortest = lengths, min(lengths)
        self._long = [each for each in recording.arrays if _is_long(each.layout, lengths)]
        self._rows = ir.Variable("rows", is_known_at_entry=True)
        """What the shortest of the lengths has become."""
        # A length is read only after some long array has been, so the first of those can give them all.
        prologue = [
            check._replace(expression=self._length_now(length))
            if type(check) is ir.Read and (length := recording.lengths.get(check.target, 0)) in lengths
            else check
            for check in recording.prologue
        ]
        super().__init__(dataclasses.replace(recording, prologue=dict.fromkeys(prologue)))

    def _length_now(self, length: int) -> ir.Expression:
        first = self._long[0]
        found = Apply(Constant(len), (first.variable,))
        more = length - first.layout.shape[0]
        return Apply(Constant(operator.add), (found, Constant(more))) if more else found

    def _further_rows(self, layout: Layout) -> int | None:
        """How many more it has than the shortest of the long arrays. None if it is not one of those."""
        return layout.shape[0] - self._shortest if _is_long(layout, self._lengths) else None

    def _shortened(self, layout: Layout, rows: int) -> Layout:
        further = self._further_rows(layout)
        return layout if further is None else layout_of(layout.view().section(0, 0, rows + further))

    def _guarded(self, source: SourceArray) -> tuple[ir.Expression, Layout]:
        """The header of a long array is checked on its first two rows."""
        if source not in self._long:
            return source.variable, source.layout
        return ir.Item(source.variable, Constant(slice(2), "two_rows")), layout_of(
            source.layout.view().section(0, 0, 2)
        )

    def _array_guards(self) -> list[ir.Check]:
        work = sum(each.batch.work for each in self.segments)
        fewest = max(costs.WORTH_OF_ANY_LENGTH * self._shortest // work, _FEWEST_ROWS)
        lengths = [(each.variable, self._length_now(each.layout.shape[0])) for each in self._long[1:]]
        return [
            ir.Read(self._rows, self._length_now(self._shortest)),
            Guard(Test.IS_AT_LEAST, (self._rows, Constant(fewest))),
            *(Guard(Test.HAS_LENGTH, each) for each in lengths),
            *super()._array_guards(),
            *map(self._overlap_guard, self._written),
        ]

    def _overlap_guard(self, written: ir.Variable) -> Guard:
        """The guard on the headers sees only the first two rows of each array."""
        others = [each.variable for each in self._recording.arrays if each.variable is not written]
        return Guard(Test.IS_TRUE, (Apply(Constant(_can_write_in_blocks), (written, *others)),))

    def _lowered(self, segment: Segment) -> Iterator[ir.Instruction]:
        if segment is self.segments[0]:
            yield Guard(Test.IS_FALSE, (Apply(Constant(_is_frequent), (Constant(Repeats(_WINDOW)), self._rows)),))
        yield from super()._lowered(segment)

    def _allocation(self, buffer: Buffer) -> ir.Instruction:
        if (further := self._further_rows(layout := buffer.layout)) is None:
            return super()._allocation(buffer)
        rows = Apply(Constant(operator.add), (self._rows, Constant(further))) if further else self._rows
        shape = ir.Display(tuple, (rows, *map(Constant, layout.shape[1:])))
        arguments = Constant(np.empty), shape, Constant(layout.dtype)
        return ir.Call(buffer.content, Apply(Constant(loader.load().pooled), arguments))

    def _launch(self, segment: Segment) -> ir.Instruction:
        blocks = _Blocks(
            functools.partial(self._batch_of, segment.batch),
            [self._further_rows(buffer.layout) for buffer in segment.operands],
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
    further_rows: list[int | None]
    """For each operand, as `AnyLength._further_rows`."""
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
            pairs = zip(operands, self.further_rows, strict=True)
            block = [each if further is None else each[part.start : part.stop + further] for each, further in pairs]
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
