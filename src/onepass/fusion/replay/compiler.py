"""Turns a recording into a function: guards, and then a launch of the native entry for each batch.

The whole call is known by now, so a batch need not end where the trace had to flush, and stores only what is used
later. What no kernel does, such as `matmul`, is a call of NumPy between the launches.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onepass.dispatch import cache, policy
from onepass.fusion.base import MISS, Player
from onepass.fusion.batches import errors, execution
from onepass.fusion.batches.batch import Batch, Buffer, Pending, linearise, overlapping
from onepass.fusion.batches.execution import Execution
from onepass.fusion.batches.headers import Layout, is_private
from onepass.fusion.batches.sites import Site
from onepass.fusion.replay.recording import (
    BatchEnd,
    DeferredPython,
    EagerPython,
    Name,
    RecordedOp,
    Recording,
    SourceArray,
)
from onepass.runtime import guards, loader
from onepass.runtime.state import POOLED_FROM


class Replay:
    """Compiled in two steps, so that a recording whose guards never hold again costs no planning."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        recording.namespace.update(MISS=MISS, bits=lambda number: np.array(number).tobytes())
        self.backend, self.reason = "numpy", ""
        self.batches: dict[int, tuple[Batch, Site]] = {}
        """What each executable computes, for a profile."""
        self.is_speculative = recording.is_speculative

    def _guarded(self, source: SourceArray) -> tuple[str, Layout]:
        """An array whose header is checked, and the layout that it must have."""
        return source.name.text, source.layout

    def _conditions(self) -> list[str]:
        """On the arrays' headers and overlaps."""
        constant, sources = self._recording.constant, self._recording.sources
        guarded = list(map(self._guarded, sources))
        buffers = [Buffer(each.layout, each.address, each.name) for each in sources]
        for buffer, source in zip(buffers, sources, strict=True):
            buffer.is_written = source.is_written
        leaders, places = overlapping(buffers), {buffer: place for place, buffer in enumerate(buffers)}
        headers = [
            guards.Header(
                layout.view(), source.flags, source.is_written, places[leader], buffer.address - leader.address
            )
            for buffer, source, (_, layout) in zip(buffers, sources, guarded, strict=True)
            for leader in [leaders.get(buffer, buffer)]
        ]
        constant(guarded)  # The table mentions the layouts' dtypes by address.
        arrays = "".join(f", {text}" for text, _ in guarded)
        written = [source.name.text for source in sources if source.is_written]
        return [
            f"{constant(guards.matches())}({constant(guards.table(headers))}{arrays})",
            *(f"({text}.base is None or {constant(is_private)}({text}))" for text in written),
        ]

    @functools.cached_property
    def _guards(self) -> list[str]:
        recording, constant = self._recording, self._recording.constant
        lines = [
            # This comes first, since the recorded guards do arithmetic, which may warn or raise.
            f"if {constant(errors.current)}() is not {constant(recording.modes)}: return MISS",
            *recording.guards,
            *(f"if not {condition}: return MISS" for condition in self._conditions()),
        ]
        return [
            "try:",
            *(f"    {line}" for line in lines),
            "except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError): return MISS",
        ]

    @functools.cached_property
    def fits(self) -> Player:
        """Only checks the guards."""
        return _function(self._guards, self._recording)

    @functools.cached_property
    def segments(self) -> list[_Segment]:
        return _segments(self._recording)

    def is_worth_compiling(self, calls: int) -> bool:
        batches = [segment.batch for segment in self.segments if segment.pending]
        statements = sum(len(batch.statements) for batch in batches)
        work = sum(batch.work for batch in batches)
        return policy.is_worth_replaying(work, statements, len(batches), len(set(batches)), calls)

    def compiled(self) -> Player:
        body: list[str] = []
        for segment in self.segments:
            body += segment.lines(self._recording)
            if segment.entry and segment.entry.backend == "jit":
                self.batches[id(segment.entry.primitive.executable)] = segment.batch, segment.pending[-1][1]
            if self.backend == "numpy" and segment.entry:
                self.backend, self.reason = segment.entry.backend, segment.entry.reason
        return self._player(body)

    def _player(self, body: list[str]) -> Player:
        is_current = f"if {self._recording.constant(cache.epoch)}[0] != {cache.epoch[0]}: return MISS"
        player = _function([*self._guards, is_current, *body], self._recording)
        del self.segments
        self._recording.entries.clear()
        return player


def probe(recording: Recording) -> Player | None:
    """Gives the size of the largest array that the call found outside its arguments, as things stand now."""
    hidden = [source.name for source in recording.sources if len(source.name.path) > 1][:4]
    if not hidden:
        return None
    lines = dict.fromkeys(line.replace("MISS", "0") for name in hidden for line in name.path)
    sizes = " | ".join(f"{name.text}.size" for name in hidden)
    return _function(
        [
            "try:",
            *(f"    {line}" for line in lines),
            f"    return {sizes}",
            "except (AttributeError, LookupError): return 0",
        ],
        recording,
    )


def operand_texts(recording: Recording, buffers: Sequence[Buffer]) -> str:
    """The list that a launch takes."""
    mapped, plain = {source.name for source in recording.sources if source.is_mapped}, recording.constant(np.asarray)
    names = [buffer.content for buffer in buffers]
    return f"[{', '.join(f'{plain}({name.text})' if name.root in mapped else name.text for name in names)}]"


def _function(body: Sequence[str], recording: Recording) -> Player:
    source = "\n    ".join(["def replay(arguments, keywords):", *body])
    exec(compile(source, "<onepass replay>", "exec"), space := dict(recording.namespace))
    return space.pop("replay")  # type: ignore[no-any-return]


@dataclass(eq=False)
class _Segment:
    """A batch, with the lines that go before it and the stores that wait for it."""

    before: list[EagerPython] = field(default_factory=list)
    pending: list[Pending] = field(default_factory=list)
    after: list[DeferredPython] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    new: dict[Name, Buffer] = field(default_factory=dict)
    existing: dict[tuple[Name, int, Layout], Buffer] = field(default_factory=dict)
    """Keyed by name as well as address: two arguments may be one array in the recording, and two in a replay."""
    modes: errors.Modes | None = None
    has_effects: bool = False
    """Whether the batch writes to an array that existed before it, or can raise."""
    entry: cache.Entry | None = None
    batch: Batch = field(init=False)
    operands: list[Buffer] = field(init=False)
    deletions: dict[int | None, str] = field(default_factory=dict)
    """The `del` that follows each line of `before`, by that line's index; under None, the one after the batch."""

    def admits(self, step: RecordedOp) -> bool:
        if step.modes and self.modes not in (step.modes, None):
            return False
        if not (self.after and step.operation):
            return True
        # An error or an interrupt must find every store made that came before it in the program, and none after.
        stored = {store.defines for store in self.after}
        return not self._has_effects(step) and not any(name.root in stored for name, _, _ in step.operands)

    def _has_effects(self, step: RecordedOp) -> bool:
        assert step.operation
        can_fail = step.operation.op.checks or (step.modes and step.modes.raised)
        return bool(can_fail) or step.operands[0][0].root not in self.new

    def add(self, step: RecordedOp) -> None:
        if step.operation is None:
            ((name, address, layout),) = step.operands
            self.buffers.append(self.new.setdefault(name, Buffer(layout, address, name, is_new=True)))
            return
        assert step.site
        places = [self._place(*operand) for operand in step.operands]
        places[0][0].is_written = True
        self.has_effects |= self._has_effects(step)
        self.modes = step.modes or self.modes
        self.pending.append((step.operation, step.site, places))

    def _place(self, name: Name, address: int, layout: Layout) -> tuple[Buffer, int]:
        if address and (buffer := self.new.get(name.root)):
            return buffer, address - buffer.address
        if not (buffer := self.existing.get((name.root, address, layout)) if address else None):
            self.buffers.append(buffer := Buffer(layout, address, name))
            self.existing[name.root, address, layout] = buffer
        return buffer, 0

    def can_follow(self, line: EagerPython) -> bool:
        """Whether a later line of the program may run first, so that it does not end the batch."""
        is_unrelated = not (
            self.has_effects or self.after or line.writes or any(each in self.new for each in line.uses)
        )
        return line.is_independent or is_unrelated

    def lines(self, recording: Recording) -> Iterator[str]:
        constant, runtime = recording.constant, loader.load()
        for place, line in enumerate(self.before):
            text = line.text
            if line.size * 8 >= POOLED_FROM:  # `v = f(a, b)` becomes `v = pooled(f, a, b)`.
                variable, _, call = text.partition(" = ")
                text = f"{variable} = {constant(runtime.pooled)}({call.replace('(', ', ', 1)}"
            if line.modes and line.modes is not recording.modes:
                text = f"with {constant(np.errstate)}(**{constant(line.modes.actions)}): {text}"
            yield text
            yield self.deletions.get(place, "")
        for buffer in self.operands:
            if buffer.is_new:
                make = buffer.layout.empty
                make = functools.partial(runtime.pooled, make) if buffer.layout.nbytes >= POOLED_FROM else make
                yield f"{buffer.content.text} = {constant(make)}()"
        if self.pending:
            yield from self._launch(recording)
        yield from (store.text for store in self.after)
        yield self.deletions.get(None, "")

    def _launch(self, recording: Recording) -> Iterator[str]:
        constant, batch, entry = recording.constant, self.batch, execution.primitive(self.batch)
        operands = operand_texts(recording, self.operands)
        start = functools.partial(Execution, batch, [each[1] for each in self.pending], self.modes or recording.modes)
        self.entry = entry
        if entry.backend != "jit" or (batch.can_fail and batch.overwrites):
            yield f"{constant(start)}({operands}).run()"
            return
        constant(entry)  # It keeps the machine code alive.
        yield f"operands = {operands}"
        launch = f"{constant(loader.load().launch)}({constant(entry.primitive.executable)}, operands)"
        yield f"if (outcome := {launch}) != {constant(_CLEAN)}: {constant(start)}(operands).finish(outcome)"
        yield "del operands"


_CLEAN = [0]


def _segments(recording: Recording) -> list[_Segment]:
    segments = [_Segment()]
    for entry in recording.entries:
        if isinstance(entry, DeferredPython):
            segments[-1].after.append(entry)
        elif isinstance(entry, BatchEnd):
            segments.append(_Segment())
        elif isinstance(entry, EagerPython):
            if not segments[-1].can_follow(entry):
                segments.append(_Segment())
            segments[-1].before.append(entry)
        else:
            if not segments[-1].admits(entry):
                segments.append(_Segment())
            segments[-1].add(entry)

    # Going backward, the first use of a variable that is met is its last.
    sources, used_later = {source.name for source in recording.sources}, set[Name]()
    for segment in reversed(segments):
        escaping = used_later.union(*[store.uses for store in segment.after]) if segment.after else used_later
        live = {buffer for name, buffer in segment.new.items() if name in escaping}
        is_strict = bool(segment.modes and segment.modes.raised)
        segment.batch, segment.operands = linearise(segment.pending, segment.buffers, live.__contains__, is_strict)
        uses = [buffer.content.root for buffer in segment.buffers if not buffer.is_new or buffer in live]
        steps = [(None, [*uses, *(name for store in segment.after for name in store.uses)])]
        for place, names in [*steps, *reversed([(place, line.uses) for place, line in enumerate(segment.before)])]:
            last = [name for name in dict.fromkeys(names) if name not in used_later]
            used_later.update(last)
            if dying := [name.text for name in last if name in sources or not name.is_early]:
                segment.deletions[place] = f"del {', '.join(dying)}"
    segments[-1].deletions.pop(None, None)
    return segments
