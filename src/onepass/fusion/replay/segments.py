"""Groups a recording's statements into batches, and finds the last use of each variable.

The whole call is known by now, so a batch need not end where the trace had to flush, and stores only what is used
later. What no kernel does, such as `matmul`, is a call of NumPy between the launches.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from onepass.arrays.errors import Modes
from onepass.arrays.headers import Layout
from onepass.arrays.sites import Site
from onepass.fusion.pending.batch import Batch, Buffer, BufferOffset, Pending, linearise
from onepass.fusion.replay import ir
from onepass.fusion.replay.recording import Recording


@dataclass(eq=False)
class Segment:
    """A batch, with the instructions that run before and after its launch."""

    before: list[ir.Call | ir.Guard | ir.Delete] = field(default_factory=list)
    """These may need the items of arrays."""
    after: list[ir.Read | ir.Store | ir.Return | ir.Delete] = field(default_factory=list)
    """These only pass objects on, so they can wait for the launch."""
    pending: list[Pending] = field(default_factory=list)
    modes: Modes | None = None
    batch: Batch = field(init=False)
    operands: list[Buffer] = field(init=False)
    """The `content` of each is a value of the IR."""
    _buffers: list[Buffer] = field(default_factory=list)
    _new: dict[ir.Value, Buffer] = field(default_factory=dict)
    _existing: dict[ir.Operand, Buffer] = field(default_factory=dict)
    """Keyed by root as well as address: two arguments may be one array in the recording, and two in a replay."""
    _has_effects: bool = False
    """Whether the batch writes to an array that existed before it, or can raise."""

    @property
    def sites(self) -> list[Site]:
        return [site for _, site, _ in self.pending]

    def allocate(self, step: ir.Allocate) -> None:
        self._new[step.target] = buffer = Buffer(step.layout, step.address, step.target, is_new=True)
        self._buffers.append(buffer)

    def admits(self, step: ir.Statement) -> bool:
        """Whether the statement can join the batch, and so run ahead of the instructions in `after`."""
        if step.modes and self.modes not in (step.modes, None):
            return False
        are_redundant = all(type(each) is ir.Store and each.is_redundant for each in self.after)
        if not self.after or (are_redundant and not step.can_fail):
            return True
        # An error or an interrupt must find every store made that came before it in the program, and none after.
        unassigned = {each.target for each in self.after if type(each) is ir.Read}
        return not self._is_effect(step) and not any(value.root in unassigned for value, _, _ in step.operands)

    def _is_effect(self, step: ir.Statement) -> bool:
        return step.can_fail or step.operands[0][0].root not in self._new

    def add(self, step: ir.Statement) -> None:
        places = [self._place(*operand) for operand in step.operands]
        places[0][0].is_written = True
        self._has_effects |= self._is_effect(step)
        self.modes = step.modes or self.modes
        self.pending.append((step.operation, step.site, places))

    def _place(self, value: ir.Value, address: int, layout: Layout) -> BufferOffset:
        root = value.root
        if buffer := self._new.get(root):
            return buffer, address - buffer.address
        if not (address and (buffer := self._existing.get((root, address, layout)))):
            self._existing[root, address, layout] = buffer = Buffer(layout, address, value)
            self._buffers.append(buffer)
        return buffer, 0

    def can_hoist(self, step: ir.Call | ir.Guard) -> bool:
        """Whether an instruction that was recorded after the batch may run before it, rather than end it."""
        if type(step) is ir.Call and (step.is_independent or step.writes):
            return step.is_independent
        return not (self._has_effects or self.after) and self._new.keys().isdisjoint(ir.variables(step))

    def close(self, liveness: _Liveness) -> None:
        """Make the batch and add the deletions. The segments that follow must have been closed already."""
        dying = liveness.last_uses(ir.variables(self.after))
        live = {buffer for variable, buffer in self._new.items() if variable in liveness.used_later}
        is_strict = bool(self.modes and self.modes.raised)
        self.batch, self.operands = linearise(self.pending, self._buffers, live.__contains__, is_strict)
        dying += liveness.last_uses(ir.variables([each.content for each in self._buffers if not each.is_new]))
        if dying and not (self.after and type(self.after[-1]) is ir.Return):
            self.after.append(ir.Delete(dying))
        steps, self.before = self.before, []
        for step in reversed(steps):
            if dying := liveness.last_uses(ir.variables(step)):
                self.before.append(ir.Delete(dying))
            self.before.append(step)
        self.before.reverse()


class _Liveness:
    """For a walk from the end of the body to its start, on which a variable is first met at its last use."""

    def __init__(self, recording: Recording) -> None:
        self._arrays = {source.variable for source in recording.arrays}
        self.used_later: set[ir.Value] = set()

    def last_uses(self, variables: Iterable[ir.Variable]) -> list[ir.Variable]:
        """Note these uses, and return the variables to delete after them. Of the prologue's, only arrays matter."""
        last = [each for each in dict.fromkeys(variables) if each not in self.used_later]
        self.used_later.update(last)
        return [each for each in last if each in self._arrays or not each.is_known_at_entry]


def segments_of(recording: Recording) -> list[Segment]:
    segments = [Segment()]
    for step in recording.body:
        if type(step) is ir.Statement:
            if not segments[-1].admits(step):
                segments.append(Segment())
            segments[-1].add(step)
        elif type(step) is ir.Allocate:
            segments[-1].allocate(step)
        elif isinstance(step, (ir.Call, ir.Guard)):
            if not segments[-1].can_hoist(step):
                segments.append(Segment())
            segments[-1].before.append(step)
        elif isinstance(step, (ir.Read, ir.Store, ir.Return)):
            segments[-1].after.append(step)
        else:
            segments.append(Segment())
    liveness = _Liveness(recording)
    for segment in reversed(segments):
        segment.close(liveness)
    return segments
