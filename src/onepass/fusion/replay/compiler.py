"""Turns a recording into a function: guards, and then a launch of the native entry for each batch."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from onepass.arrays import errors
from onepass.arrays.headers import Layout
from onepass.dispatch import cache
from onepass.fusion.base import MISS, CompiledReplay
from onepass.fusion.pending import execution
from onepass.fusion.pending.batch import Batch, Buffer, overlapping
from onepass.fusion.replay import emit, ir
from onepass.fusion.replay.ir import Apply, Constant, Guard, Test
from onepass.fusion.replay.recording import Recording, SourceArray
from onepass.fusion.replay.segments import Segment, segments_of
from onepass.policy import costs, limits
from onepass.runtime import loader

_MISS = Constant(MISS, "MISS")


class Replay:
    """Compiled in two steps, so that a recording whose guards never hold again costs no planning.

    `str` returns its generated code.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._mapped = {source.variable for source in recording.arrays if source.is_mapped}
        self._with_timers: CompiledReplay | None = None
        self.backend, self.reason = "numpy", ""
        self.is_speculative = recording.is_speculative

    @functools.cached_property
    def fits(self) -> CompiledReplay:
        """Only checks the guards."""
        return self._untimed.function(())

    @functools.cached_property
    def _launches(self) -> Counter[Batch]:
        return Counter(segment.batch for segment in self.segments if segment.pending)

    def is_worth_compiling(self, calls: int) -> bool:
        launches = self._launches
        statements = sum(len(batch.statements) * count for batch, count in launches.items())
        work = sum(batch.work * count for batch, count in launches.items())
        return costs.is_worth_replaying(work, statements, launches.total(), len(launches), calls)

    @functools.cached_property
    def cost(self) -> float:
        """The seconds that `compiled` is predicted to take. Batches of the same operations share their machine code."""
        kinds = {batch.names: batch for batch in self._launches}.values()
        statements = sum(len(batch.statements) for batch in self._launches)
        statements -= sum(len(batch.statements) for batch in kinds)
        return sum(map(limits.cost_of_planning, kinds)) + statements * costs.PLANNING_A_STATEMENT

    def compiled(self) -> CompiledReplay:
        return self._untimed.function(self._body)

    def with_timers(self, timer: emit.Timer) -> CompiledReplay:
        """The same function, with each launch and each call of NumPy in a context of `timer`. It is emitted once."""
        self._with_timers = self._with_timers or self._emitter(timer).function(self._body)
        return self._with_timers

    def __str__(self) -> str:
        return self._emitter().listing(self._body)

    def _emitter(self, timer: emit.Timer | None = None) -> emit.Emitter:
        return emit.Emitter(self._recording.inputs, self._prologue, _MISS, timer)

    @functools.cached_property
    def _untimed(self) -> emit.Emitter:
        return self._emitter()

    @functools.cached_property
    def segments(self) -> list[Segment]:
        return segments_of(self._recording)

    # The prologue

    @functools.cached_property
    def _prologue(self) -> list[ir.Check]:
        recording = self._recording
        # The modes come first, since the recorded prologue does arithmetic, which may warn or raise.
        modes = Guard(Test.IS, (Apply(Constant(errors.current, "error_modes")), Constant(recording.modes)))
        return [modes, *recording.prologue, *self._array_guards()]

    def _guarded(self, source: SourceArray) -> tuple[ir.Expression, Layout]:
        """The array whose header is checked, and the layout that it must have."""
        return source.variable, source.layout

    def _array_guards(self) -> list[ir.Check]:
        """On the headers and overlaps of the source arrays."""
        loader.load()  # The guards are native. A recording that is never replayed must not cost LLVM.
        recording = self._recording
        # What a varying view comes from overlaps it by a varying amount, which matters only if its own items are used.
        idle = recording.parents - recording.used
        sources = [each for each in recording.arrays if each.variable not in idle]
        checks = [self._header_guard(sources, buffers_of(sources))]
        if parents := [each for each in recording.arrays if each.variable in idle]:
            checks.append(self._header_guard(parents, [Buffer(each.layout, each.address, None) for each in parents]))
        return [*checks, *(Guard(Test.IS_PRIVATE, (source.variable,)) for source in sources if source.is_written)]

    def _header_guard(self, sources: list[SourceArray], buffers: list[Buffer]) -> Guard:
        from onepass.runtime import guards

        guarded = list(map(self._guarded, sources))
        leaders, places = overlapping(buffers), {buffer: place for place, buffer in enumerate(buffers)}
        headers = [
            guards.Header(
                layout.view(), source.flags, buffer.is_written, places[leader], buffer.address - leader.address
            )
            for buffer, source, (_, layout) in zip(buffers, sources, guarded, strict=True)
            for leader in [leaders.get(buffer, buffer)]
        ]
        table = Constant(guards.table(headers), "headers", holds=guarded)
        return Guard(Test.IS_TRUE, (Apply(Constant(guards.matches()), (table, *(array for array, _ in guarded))),))

    # The body

    @functools.cached_property
    def _body(self) -> list[ir.Instruction]:
        """Plans every batch. The plans hold until the cache's epoch changes."""
        body = [instruction for segment in self.segments for instruction in self._lowered(segment)]
        epoch = ir.Item(Constant(cache.epoch, "epoch"), Constant(0))
        del self.segments
        self._recording.body.clear()
        return [Guard(Test.EQUALS, (epoch, Constant(cache.epoch[0]))), *body]

    def _lowered(self, segment: Segment) -> Iterator[ir.Instruction]:
        yield from segment.before
        yield from [self._allocation(buffer) for buffer in segment.operands if buffer.is_new]
        if segment.pending:
            yield self._launch(segment)
        yield from segment.after

    def _allocation(self, buffer: Buffer) -> ir.Instruction:
        return ir.Allocate(buffer.content, buffer.address, buffer.layout)

    def _launch(self, segment: Segment) -> ir.Instruction:
        entry, modes = execution.primitive(segment.batch), segment.modes or self._recording.modes
        limits.note_planned(segment.batch)
        if self.backend == "numpy":
            self.backend, self.reason = entry.backend, entry.reason
        return ir.Launch(segment.batch, segment.sites, modes, entry, self._operands(segment))

    def _operands(self, segment: Segment) -> ir.Display:
        """A launch takes no subclass of `ndarray`, so a mapped file goes through `asarray`."""
        values = [buffer.content for buffer in segment.operands]
        plain = [Apply(Constant(np.asarray), (each,)) if each.root in self._mapped else each for each in values]
        return ir.Display(list, tuple(plain))


def buffers_of(sources: list[SourceArray]) -> list[Buffer]:
    buffers = [Buffer(each.layout, each.address, each.variable) for each in sources]
    for buffer, source in zip(buffers, sources, strict=True):
        buffer.is_written = source.is_written
    return buffers
