"""`explain`: runs a call under a journal that notes everything, and then undoes what the call has done."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from onepass.arrays.sites import Site
from onepass.dispatch import policy
from onepass.fusion import tracing
from onepass.fusion.base import MISS, FusedBase
from onepass.fusion.invocation import Invocation
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.execution import Execution, problem
from onepass.fusion.replay.compiler import Replay
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.report.reach import save_reachable
from onepass.fusion.report.timeline import Timeline, listed
from onepass.fusion.report.undoing import UndoLog
from onepass.fusion.report.usage import families
from onepass.fusion.report.wording import Text, break_at, count, duration, not_replayed
from onepass.fusion.tensors import Tensors, has_tensors
from onepass.graph import dataflow
from onepass.graph.op import Pointwise
from onepass.ir.problem import Refusal, View
from onepass.policy import costs
from onepass.policy.limits import Limits
from onepass.support import settings
from onepass.support.profiling import Part

_MOST_LINES = 60
_MANY_STATEMENTS = 256
"""Beyond this an ordinary call is likely to replay its loop an iteration at a time, or to make it native."""


@dataclass(eq=False)
class _Notes(Timeline):
    """Describes each batch in full, and keeps what it takes to undo the call."""

    undoes: ClassVar[bool] = True

    kernels: int = 0
    moved: int = 0
    undo: UndoLog = field(default_factory=UndoLog)
    unsaved: tuple[Any, ...] = ()
    """The arguments, until foreign code is about to run. Only that can change them unseen."""
    must_see_stores: bool = False
    """Whether a loop may store where its code does not tell. Then it and all later ones stay in the trace."""

    def note_batch(self, batch: Batch, sites: Sequence[Site], execution: Execution, started: float) -> None:
        super().note_batch(batch, sites, execution, started)
        part, graph = self.parts.pop(), batch.graph()
        nodes = [node for node in dataflow.analyse(graph).nodes if node.fate is not dataflow.Fate.DROPPED]
        if not nodes:
            return
        kernels = 0 if execution.backend == "numpy" else len(problem(batch, graph).stages)
        read, written = _traffic(nodes, batch)
        self.kernels += kernels
        self.moved += read + written if kernels else 0
        outputs = dict.fromkeys(node.output.buffer for node in nodes if node.output.buffer < batch.kept)
        results = [f"{batch.buffers[each]}{' in place' * (each < batch.existing)}" for each in outputs]
        title = {0: "pass", 1: "kernel"}.get(kernels, f"{kernels} kernels")
        backend = f"{execution.backend}: {execution.reason}" if execution.reason else execution.backend
        text = f"{title} ({backend}): {listed([node.statement.op.name for node in nodes])} -> {listed(results)}"
        self.parts.append(part._replace(name=f"{text}; reads {read:,} bytes, writes {written:,}"))

    def note_loop(self, site: Site, verdict: Callable[[], str]) -> None:
        while self.parts and self.parts[-1].name in ("getitem", "setitem"):  # The loop's own line says it all.
            self.parts.pop()
        self.clock()
        self.note_break(site, "a loop", verdict())

    def lets_loop_leave(self, frame: types.FrameType, iterator: tuple[Any, ...]) -> bool:
        """No hook will see the loop's stores, so all that it can reach is saved first."""
        if self.must_see_stores:
            return False
        self.must_see_stores = not save_reachable(self.undo, frame, iterator, self.timings.home)
        return not self.must_see_stores

    def before_write(self, thing: object) -> None:
        self.undo.save(thing)

    def before_store(self, owner: Any, key: Any, is_attribute: bool) -> None:
        (self.undo.save_attribute if is_attribute else self.undo.save_item)(owner, key)

    def before_foreign_code(self) -> None:
        self.undo.save_all(self.unsaved)
        self.unsaved = ()


def _traffic(nodes: Sequence[dataflow.Node], batch: Batch) -> tuple[int, int]:
    """The bytes read from operands, and written. No more of a table is read than is gathered from it."""
    read: dict[View, int] = {}
    for node in nodes:
        op, output, inputs, _ = node.statement
        for view in inputs:
            if 0 <= view.buffer < batch.existing and view.shape:
                items = min(view.size, output.size) if isinstance(op, Pointwise) else view.size
                read[view] = max(read.get(view, 0), items * view.dtype.itemsize)
    written = {box.of(node.output) for node in nodes if node.output.buffer < batch.kept for box in node.visible}
    return sum(read.values()), sum(view.nbytes for view in written)


def explain(fused: FusedBase, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Text:
    if has_tensors((*arguments, *keywords.values())):
        tensors = Tensors(arguments, keywords)
        arguments, keywords = tensors.arguments, tensors.keywords
    notes, recorder, function = _Notes(unsaved=(*arguments, *keywords.values())), Recorder(), fused.__wrapped__
    limits = Limits(defers=settings.backend() != "numpy")
    try:
        started = time.perf_counter()
        tracing.run(Invocation(fused, arguments, keywords, None), limits, notes, recorder)
        took = duration(notes.clock() - started)
        if obstacle := recorder.recording.obstacle:
            verdict = f"It cannot be replayed: {not_replayed(obstacle)}. This call took {took}, with any compiling."
        elif recorder.recording.draws:  # Timing it again would use up more of the random numbers.
            verdict = f"It can be replayed. This call took {took}, with any compiling."
        else:
            verdict = _timed(notes, Replay(recorder.recording), function, arguments, keywords)
    finally:
        notes.undo.restore()
    counts = count(notes.kernels, "kernel"), count(sum(part.kind == "break" for part in notes.parts), "break")
    lines = [f"{name}: {', '.join(counts)}, {notes.moved:,} bytes moved by kernels", *_merged(notes.parts), verdict]
    return Text.of([*lines, *_ordinary_calls(fused, notes)])


def _ordinary_calls(fused: FusedBase, notes: _Notes) -> Iterator[str]:
    """`explain` fuses at every size and at any cost, which they do not."""
    if (usage := next(families([fused])).function).states:
        yield f"After {count(usage.runs, 'ordinary call')} it is {usage.state}. `report` says more."
    elif not policy.is_worth_planning(notes.work, 1):
        yield "A call this small runs the plain function until it has come often enough to repay a compile."
    elif notes.work < notes.statements * costs.WORTH_OF_A_STEP or notes.statements > _MANY_STATEMENTS:
        yield "With operations so small or so many, ordinary calls may run otherwise. `report` tells how they have."


def _timed(notes: _Notes, replay: Replay, function: Callable[..., Any], arguments: Any, keywords: Any) -> str:
    """But for random draws, all the effects of a call that can be replayed can be undone, so it is safe to repeat."""

    def least(call: Callable[[], object]) -> float:
        times = []
        for _ in range(2):
            notes.undo.restore()
            started = time.perf_counter()
            with np.errstate(all="ignore") if call is not replayed else contextlib.nullcontext():
                is_miss = call() is MISS
            times.append(np.inf if is_miss else time.perf_counter() - started)
        return min(times)

    try:
        replayed = functools.partial(replay.compiled(), arguments, keywords)
    except Refusal as refusal:
        return f"It cannot be replayed: {refusal}."
    fused, plain = map(least, (replayed, functools.partial(function, *arguments, **keywords)))
    return f"It can be replayed, in {duration(fused)}. The plain function takes {duration(plain)}."


def _described(part: Part) -> str:
    return part.name if part.kind == "kernel" else break_at(part.name, part.reason)


def _merged(parts: Sequence[Part]) -> Iterator[str]:
    """The iterations of a loop share one line, with the shapes of the first."""
    alike: dict[tuple[str, str], list[Part]] = {}
    for part in parts:
        alike.setdefault((_described(part).partition(" -> ")[0], part.line), []).append(part)
    for first, *others in list(alike.values())[:_MOST_LINES]:
        times = f"{len(others) + 1:,} times" * bool(others)
        times += ", in other shapes" * any(each.name != first.name for each in others)
        facts = os.path.basename(first.line), times, duration(sum(each.seconds for each in (first, *others)))
        yield f"  {_described(first)} [{', '.join(filter(None, facts))}]"
    if len(alike) > _MOST_LINES:
        yield f"  and {len(alike) - _MOST_LINES} more"
