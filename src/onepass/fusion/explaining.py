"""`explain`: runs a call under a journal that notes everything, and then undoes what the call has done."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onepass.dispatch import policy
from onepass.fusion import tracing
from onepass.fusion.base import MISS, FusedBase
from onepass.fusion.batch import Batch
from onepass.fusion.execution import Execution, problem
from onepass.fusion.headers import ARRAY_TYPES, Array, address_of, layout_of
from onepass.fusion.journal import Journal
from onepass.fusion.recorder import Recorder
from onepass.fusion.replay import Replay
from onepass.fusion.sites import Site
from onepass.fusion.tensors import Tensors, has_tensors
from onepass.graph import dataflow
from onepass.graph.op import Pointwise
from onepass.ir.problem import Refusal, View
from onepass.support import settings

_MOST_LINES, _MOST_WORDS = 60, 16
_SCALAR = "the result is a scalar"
_ADVICE = {
    "vectorize": "write the formula on whole arrays",
    "apply_along_axis": "use the axis keyword of the reduction",
    "calling a vectorize": "write the formula on whole arrays",
    "einsum": "a product followed by sum(axis=...) fuses",
    "print": "print after the arithmetic, not in the middle of it",
    "getitem": "slices and whole arrays fuse",
    "setitem": "slices and whole arrays fuse",
    "bool": "np.where chooses without a branch",
}
"""Spellings that would fuse."""


class Explanation(str):
    """Text that a notebook or a prompt shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


class _Row(NamedTuple):
    site: Site | None
    text: str
    seconds: float = 0.0
    kernels: int = 0
    is_break: bool = False
    moved: int = 0


def _users_line(site: Site) -> Site:
    """The user's line, even for what NumPy's own Python does."""
    frame: Any = sys._getframe(1)
    while (site.is_numpys or site.module.startswith("onepass.")) and frame.f_code is not tracing.run.__code__:
        frame = frame.f_back
        if not (found := Site(frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", ""))).is_numpys:
            site = site if found.module.startswith("onepass.") else found
    return site


@dataclass(eq=False)
class _Notes(Journal):
    rows: list[_Row] = field(default_factory=list)
    undo: dict[object, Callable[[], object]] = field(default_factory=dict)
    _break_started: float | None = None

    def clock(self) -> float:
        """A break lasts until whatever comes next."""
        now = time.perf_counter()
        if self._break_started is not None:
            self.rows[-1], self._break_started = self.rows[-1]._replace(seconds=now - self._break_started), None
        return now

    def note_batch(self, batch: Batch, sites: Sequence[Site], execution: Execution, started: float) -> None:
        seconds = time.perf_counter() - started - execution.planning_seconds
        backend = f"{execution.backend}: {execution.reason}" if execution.reason else execution.backend
        graph = batch.graph()
        nodes = [node for node in dataflow.analyse(graph).nodes if node.fate is not dataflow.Fate.DROPPED]
        if not nodes:
            return
        kernels = 0 if execution.backend == "numpy" else len(problem(batch, graph).stages)
        read, written = _traffic(nodes, batch)
        outputs = dict.fromkeys(node.output.buffer for node in nodes if node.output.buffer < batch.kept)
        results = [f"{batch.buffers[each]}{' in place' * (each < batch.existing)}" for each in outputs]
        title = {0: "pass", 1: "kernel"}.get(kernels, f"{kernels} kernels")
        text = f"{title} ({backend}): {_listed([node.statement.op.name for node in nodes])} -> {_listed(results)}"
        text += f"; reads {read:,} bytes, writes {written:,}"
        self.rows.append(_Row(sites[nodes[-1].time], text, seconds, kernels, False, (read + written) * bool(kernels)))

    def note_break(self, site: Site | None, what: str, reason: str) -> None:
        started = self.clock()
        if reason:
            advice = f" ({_ADVICE[what]})" if what in _ADVICE and reason != _SCALAR else ""
            text = f"break at {'a reduction' if reason == _SCALAR else what}: {reason}{advice}"
            self.rows.append(_Row(site and _users_line(site), text, is_break=True))
            self._break_started = started

    def before_write(self, array: Array) -> None:
        if array.flags.writeable and (key := (address_of(array), layout_of(array))) not in self.undo:
            self.undo[key] = functools.partial(np.copyto, array, array.copy())

    def before_store(self, owner: Any, key: Any, is_attribute: bool) -> None:
        get, put, delete = (
            (getattr, setattr, delattr) if is_attribute else (operator.getitem, operator.setitem, operator.delitem)
        )
        try:
            undo = functools.partial(put, owner, key, get(owner, key))
        except (AttributeError, KeyError):
            undo = functools.partial(delete, owner, key)
        self.undo.setdefault((id(owner), key, is_attribute), undo)

    def restore(self) -> None:
        for undo in reversed(self.undo.values()):
            with contextlib.suppress(AttributeError, LookupError):  # It has been undone before.
                undo()


def _listed(words: Sequence[str]) -> str:
    return ", ".join(words[:_MOST_WORDS]) + f" and {len(words) - _MOST_WORDS} more" * (len(words) > _MOST_WORDS)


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
    return sum(read.values()), sum(view.size * view.dtype.itemsize for view in written)


def _arrays(things: Sequence[Any]) -> Iterator[Array]:
    for thing in things:
        yield from _arrays(thing) if type(thing) is tuple else [thing] * (type(thing) in ARRAY_TYPES)


def explain(fused: FusedBase, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Explanation:
    if has_tensors((*arguments, *keywords.values())):
        tensors = Tensors(arguments, keywords)
        arguments, keywords = tensors.arguments, tensors.keywords
    notes, recorder, function = _Notes(locate=_users_line), Recorder(), fused.__wrapped__
    for array in _arrays((*arguments, *keywords.values())):
        notes.before_write(array)
    backend = "jit" if settings.backend() == "auto" else settings.backend()
    try:
        started = time.perf_counter()
        tracing.run(fused, arguments, keywords, backend, notes, recorder, None)
        took = _time(notes.clock() - started)
        verdict = f"It cannot be replayed: {recorder.recording.obstacle}. This call took {took}, with any compiling."
        if not recorder.recording.obstacle:
            verdict = _timed(notes, Replay(recorder.recording), function, arguments, keywords)
    finally:
        notes.restore()
    rows = notes.rows
    counts = _count(sum(row.kernels for row in rows), "kernel"), _count(sum(row.is_break for row in rows), "break")
    lines = [
        f"{name}: {', '.join(counts)}, {sum(row.moved for row in rows):,} bytes moved by kernels",
        *_merged(rows),
        verdict,
    ]
    if not policy.is_worth_planning(notes.work, 1):
        lines.append("A call this small runs the plain function until it has come often enough to repay a compile.")
    return Explanation(
        "\n".join("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines)
    )


def _timed(notes: _Notes, replay: Replay, function: Callable[..., Any], arguments: Any, keywords: Any) -> str:
    """A call that can be replayed has no effects but those that can be undone, so it is safe to run again."""

    def least(call: Callable[[], object]) -> float:
        times = []
        for _ in range(2):
            notes.restore()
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
    return f"It can be replayed, in {_time(fused)}. The plain function takes {_time(plain)}."


def _merged(rows: Sequence[_Row]) -> Iterator[str]:
    """The turns of a loop give one line."""
    alike: dict[tuple[Site | None, str], list[float]] = {}
    for row in rows:
        alike.setdefault(row[:2], []).append(row.seconds)
    for (site, text), times in list(alike.items())[:_MOST_LINES]:
        where = [f"{os.path.basename(site.file)}:{site.line}"] if site else []
        facts = [*where, *[f"{len(times)} times"] * (len(times) > 1), *[_time(sum(times))] * any(times)]
        yield f"  {text} [{', '.join(facts)}]"
    if len(alike) > _MOST_LINES:
        yield f"  and {len(alike) - _MOST_LINES} more"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
