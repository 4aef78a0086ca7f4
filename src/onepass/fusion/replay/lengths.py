"""Replays a call on arrays of other lengths, if it worked row by row and never looked at how many rows there were.

The rows are taken in a few blocks whose lengths are powers of two, so a handful of plans serve every length.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.dispatch import cache, policy
from onepass.fusion.base import Player
from onepass.fusion.batches import errors, execution
from onepass.fusion.batches.batch import Batch
from onepass.fusion.batches.headers import Layout, layout_of
from onepass.fusion.batches.operations import Operation
from onepass.fusion.batches.sites import Site
from onepass.fusion.replay.compiler import Replay, operand_texts
from onepass.fusion.replay.recording import DeferredPython, RecordedOp, Recording, SourceArray
from onepass.graph import rules
from onepass.graph.op import Pointwise
from onepass.ir.problem import Refusal
from onepass.runtime import loader
from onepass.runtime.kernel_abi import BAD_INDEX

_BLOCK_BITS = 4
"""No block has under a sixteenth of the rows. The last block overlaps the one before, and computes some rows again."""
_FEWEST_ROWS = 2 << _BLOCK_BITS
_WINDOW = 256
"""So many calls are looked at to tell whether a length is frequent."""


def for_any_length(recording: Recording) -> AnyLength | None:
    entries = recording.entries
    writes_a_source = any(each.is_written for each in recording.sources)
    if writes_a_source or not all(isinstance(each, RecordedOp | DeferredPython) for each in entries):
        return None
    operations = [each.operation for each in entries if isinstance(each, RecordedOp) and each.operation]
    if not operations:  # The call only counted or packed by a mask, which a replay leaves out.
        return None
    length, *_ = max(operations, key=lambda each: each.work).output.shape or (0,)
    if length < _FEWEST_ROWS or length in recording.seen_lengths:
        return None
    if not all(_works_by_rows(each, length) for each in operations) or _has_twin_dtypes(operations):
        return None
    replay = AnyLength(dataclasses.replace(recording, entries=list(entries)), length)
    return replay if len(replay.segments) == 1 else None


def _works_by_rows(operation: Operation, length: int) -> bool:
    """Whether the operands of that length are just those whose rows make the result's rows, one for one."""
    op, output = operation.op, operation.output
    long = {place for place, layout in enumerate(operation.operands) if layout.shape[:1] == (length,)}
    if output.shape[:1] != (length,):
        return not long
    if isinstance(op, Pointwise):
        walked = {view.buffer for view, walk in zip(op.inputs, op.walks, strict=True) if walk[0]}
    elif op.works_by_rows:
        rank = max([len(view.shape) for view in (op.result, *op.inputs)])
        walked = {view.buffer for view in op.inputs if len(view.shape) == rank and view.shape[0] > 1}
    else:
        return False
    # In C order the layout is the same whether or not NumPy reuses a temporary, which depends on the length.
    is_in_order = rules.is_contiguous(output.view()) and all(_rows_lie_apart(operation.operands[each]) for each in long)
    return bool(long) and long == walked and is_in_order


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

    def __init__(self, recording: Recording, length: int) -> None:
        super().__init__(recording)
        self._length = length

    def _is_long(self, layout: Layout) -> bool:
        return layout.shape[:1] == (self._length,)

    def _shortened(self, layout: Layout, rows: int) -> Layout:
        return layout_of(layout.view().section(0, 0, rows)) if self._is_long(layout) else layout

    def _guarded(self, source: SourceArray) -> tuple[str, Layout]:
        text = source.name.text
        return f"{text}[:2]" if self._is_long(source.layout) else text, self._shortened(source.layout, 2)

    def _conditions(self) -> list[str]:
        first, *others = [each.name.text for each in self._recording.sources if self._is_long(each.layout)]
        fewest = max(policy.WORTH_OF_ANY_LENGTH * self._length // self.segments[0].batch.work, _FEWEST_ROWS)
        lengths = [f"(length := len({first})) >= {fewest}", *(f"len({text}) == length" for text in others)]
        return [*lengths, *super()._conditions()]

    def compiled(self) -> Player:
        recording, (segment,) = self._recording, self.segments
        constant, runtime = recording.constant, loader.load()
        blocks = _Blocks(
            functools.partial(self._batch_of, segment.batch),
            [self._is_long(buffer.layout) for buffer in segment.operands],
            [site for _, site, _ in segment.pending],
            segment.modes or recording.modes,
            self.batches,
        )
        body = [f"if {constant(blocks.is_frequent)}(length): return MISS"]
        for buffer in [each for each in segment.operands if each.is_new]:
            make = constant(buffer.layout.empty)
            if self._is_long(buffer.layout):
                make = f"{constant(np.empty)}, (length, *{buffer.layout.shape[1:]}), {constant(buffer.layout.dtype)}"
            body.append(f"{buffer.content.text} = {constant(runtime.pooled)}({make})")
        operands = operand_texts(recording, segment.operands)
        body.append(f"if not {constant(blocks.run)}({constant(runtime.launch)}, length, {operands}): return MISS")
        self.backend = "jit"
        return self._player([*body, *(store.text for store in segment.after)])

    def _batch_of(self, batch: Batch, rows: int) -> Batch:
        shortened = functools.partial(self._shortened, rows=rows)
        statements = [(operation.on_layouts(shortened), *places) for operation, *places in batch.statements]
        return batch._replace(statements=tuple(statements), buffers=tuple(map(shortened, batch.buffers)))


@dataclasses.dataclass(eq=False)
class _Blocks:
    batch_of: Callable[[int], Batch]
    are_long: list[bool]
    """For each operand."""
    sites: list[Site]
    modes: errors.Modes
    batches: dict[int, tuple[Batch, Site]]
    _entries: dict[int, tuple[Batch, cache.Entry] | None] = dataclasses.field(default_factory=dict)
    _recent: Counter[int] = dataclasses.field(default_factory=Counter)
    _calls: int = 0

    def is_frequent(self, length: int) -> bool:
        """Such a length is better off with a replay of its own."""
        self._calls += 1
        if not self._calls % _WINDOW:
            self._recent.clear()
        self._recent[length] += 1
        return self._recent[length] > policy.REPEATS_FOR_A_PLAN

    def run(self, launch: Callable[..., Any], length: int, operands: list[Any]) -> bool:
        """False if the call meets an error. Nothing that existed has been written, so it can then be made again."""
        status = 0
        for start, rows in _blocks(length):
            if rows not in self._entries:
                self._entries[rows] = self._plan(rows)
            if not (planned := self._entries[rows]):
                return False
            part = slice(start, start + rows)
            pairs = zip(operands, self.are_long, strict=True)
            outcome = launch(planned[1].primitive.executable, [each[part] if long else each for each, long in pairs])
            if outcome is None or (status := status | outcome[-1]) & (self.modes.raised | BAD_INDEX):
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
        self.batches[id(entry.primitive.executable)] = batch, self.sites[-1]
        return batch, entry


def _blocks(length: int) -> Iterator[tuple[int, int]]:
    """The first row of each, and how many it has."""
    done, fewest = 0, 1 << length.bit_length() - _BLOCK_BITS
    while done < length:
        rows = max(1 << (length - done).bit_length() - 1, fewest)
        yield min(done, length - rows), rows
        done += rows
