"""Moves the formula of a short-lived value into the passes that read it, wherever no item is then computed twice.

What feeds a fold is thus computed in registers, and short folds merge with the regions on both sides of them.
"""

import bisect
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from onepass.ir import geometry
from onepass.ir.costs import LARGE_TEMPORARY, bytes_of
from onepass.ir.opcodes import OPCODES, can_fail, sets_hardware_flags
from onepass.ir.passes import Fold, LoopCall, Pass, buffers_of
from onepass.ir.problem import Access, Instruction, Region, Shape, View

_MOST_INSTRUCTIONS, _MOST_ACCESSES = 160, 48
"""Longer formulas take more time to compile than a trip through scratch memory costs."""
_MOST_SHARED_INSTRUCTIONS = 8
"""A region with several outputs gives one up only if so little of it may have to be computed again."""
_MOST_READERS = 2

_Position = tuple[int, int]
"""A phase, and a place in it."""


def inline(phases: Sequence[Sequence[Pass]], first_temporary: int) -> list[list[Pass]]:
    program = _Program(phases, first_temporary)
    for source, work in program.passes.items():  # In order, so that a chain is merged link by link.
        for buffer in buffers_of([work], "store") if isinstance(work, Region) else ():
            program.inline(source, buffer)
    inlined: list[list[Pass]] = [[] for _ in phases]
    for (time, _), work in program.passes.items():
        if work.accesses:
            inlined[time].append(work)
    return inlined


class _Program:
    def __init__(self, phases: Sequence[Sequence[Pass]], first_temporary: int) -> None:
        self.passes = {(time, place): work for time, phase in enumerate(phases) for place, work in enumerate(phase)}
        self._first_temporary = first_temporary
        self._writers: dict[int, list[_Position]] = defaultdict(list)
        self._readers: dict[int, list[_Position]] = defaultdict(list)
        for position, work in self.passes.items():
            for buffer in buffers_of([work], "store"):
                self._writers[buffer].append(position)
            for buffer in buffers_of([work], "load"):
                self._readers[buffer].append(position)

    def inline(self, source: _Position, buffer: int) -> None:
        producer, targets = self.passes[source], self._only_readers(source, buffer)
        assert isinstance(producer, Region)
        if not 0 < len(targets) <= _MOST_READERS or not (value := _value_of(producer, buffer)):
            return
        inputs = buffers_of([value], "load")
        if any(_between(self._writers[each], source[0], targets[-1][0]) for each in inputs):
            return  # An input is overwritten before it would be read.
        loads = [each for each in value.accesses if each.buffer >= self._first_temporary and each.role == "load"]
        large = {each.buffer for each in loads if bytes_of(value, each) >= LARGE_TEMPORARY}
        if len(large) > 1 and targets[-1][0] > source[0] + 1:
            return  # Several temporaries would stay alive in place of one.
        if not (merged := _merged_into([self.passes[target] for target in targets], value, buffer)):
            return
        self.passes.update(zip(targets, merged, strict=True))
        others = [each for each in _writes(producer) if not _hits(producer, each, buffer)]
        self.passes[source] = rest = _pruned(producer, others)
        for each in inputs:
            gone = set() if each in buffers_of([rest], "load") else {source}
            self._readers[each] = sorted({*self._readers[each], *targets} - gone)

    def _only_readers(self, source: _Position, buffer: int) -> list[_Position]:
        """The passes that read what a region writes to a buffer; none if it can also be seen in some other way."""
        time, writers = source[0], self._writers[buffer]
        if writers[-1] == source:
            is_private = buffer >= self._first_temporary and _between(writers, time, time) == [source]
            return _between(self._readers[buffer], time + 1, sys.maxsize) if is_private else []
        following = (time + 1, 0)
        readers = _between(self._readers[buffer], time, time + 1)
        if _between(writers, time, time + 1) != [source, following] or readers != [following]:
            return []
        return [following] if _replaces(self.passes[following], buffer) else []


def _between(positions: list[_Position], first: int, last: int) -> list[_Position]:
    return positions[bisect.bisect_left(positions, (first, 0)) : bisect.bisect_left(positions, (last + 1, 0))]


def _replaces(work: Pass, buffer: int) -> bool:
    """Whether it overwrites each item of a buffer that it reads, as `x /= n` does."""
    if not isinstance(work, Region) or any(each.opcode != "store" for each in _writes(work)):
        return False
    return len({access._replace(role="load") for access in work.accesses if access.buffer == buffer}) == 1


def _writes(work: Region | Fold) -> list[Instruction]:
    return [instruction for instruction in work.formula if instruction.writes]


def _hits(work: Region | Fold, instruction: Instruction, buffer: int) -> bool:
    return instruction.access is not None and work.accesses[instruction.access].buffer == buffer


def _value_of(producer: Region, buffer: int) -> Region | None:
    """The part of a region that writes a buffer, if that is one plain store. It ends with the store."""
    writes = _writes(producer)
    own = [each for each in writes if _hits(producer, each, buffer)]
    is_plain = all(each.opcode == "store" and len(each.arguments) == 1 for each in writes)
    if producer.ordered or not is_plain or len(own) > 1 or any(map(can_fail, producer.formula)):
        return None
    value = _pruned(producer, own)
    return value if len(writes) == 1 or len(value.formula) <= _MOST_SHARED_INSTRUCTIONS else None


def _merged_into(readers: Sequence[Pass], value: Region, buffer: int) -> list[Pass] | None:
    merged, items_read = [], 0
    for reader in readers:
        if isinstance(reader, LoopCall) or (isinstance(reader, Region) and reader.ordered):
            return None
        if any(each.mask is not None for each in _writes(reader)) and any(map(_signals, value.formula)):
            return None  # It may skip the items that its mask leaves out, and their errors with them.
        loads = sum(each.buffer == buffer and each.role == "load" for each in reader.accesses)
        items_read += math.prod(reader.shape) * loads
        if items_read > math.prod(value.shape) or not (work := _substituted(reader, value, buffer)):
            return None
        merged.append(work)
    # Items that nobody reads still have their floating-point errors to raise.
    return merged if items_read == math.prod(value.shape) else None


def _signals(instruction: Instruction) -> bool:
    row = OPCODES.get(instruction.opcode)
    return instruction.reads.kind in row.signals if row else sets_hardware_flags(instruction)


def _substituted(reader: Region | Fold, value: Region, buffer: int) -> Pass | None:
    """The reader with a copy of the value's formula in place of each load from the buffer."""
    formula, lines, store = FormulaMerger(), list[int](), value.formula[-1]
    for instruction in reader.formula:
        if instruction.writes or not _hits(reader, instruction, buffer):
            lines.append(formula.add(instruction, lines, reader.accesses))
            continue
        assert instruction.access is not None and store.access is not None
        accesses = instruction.opcode == "load" and _along_reader(reader, instruction.access, value, store.access)
        if not accesses:
            return None
        copied: list[int] = []
        for each in value.formula[:-1]:
            copied.append(formula.add(each, copied, accesses))
        lines.append(copied[store.arguments[0]])
    if len(formula.instructions) > _MOST_INSTRUCTIONS or len(formula.accesses) > _MOST_ACCESSES:
        return None
    return reader._replace(formula=tuple(formula.instructions), accesses=tuple(formula.accesses))


def _along_reader(reader: Region | Fold, loaded: int, value: Region, stored: int) -> list[Access] | None:
    """The value's accesses along the reader's axes, if a step along each of those is a fixed step along the value's."""

    def view(access: Access, shape: Shape) -> View:
        return View(access.buffer, np.dtype((np.void, access.size)), shape, access.strides, access.offset)

    views = [view(access, value.shape) for access in value.accesses]
    if any(extent > 1 and not stride for extent, stride in zip(value.shape, views[stored].strides, strict=True)):
        return None  # Several points store to one item.
    if not (found := geometry.follow(view(reader.accesses[loaded], reader.shape), views[stored], views)):
        return None
    pairs = zip(value.accesses, found, strict=True)
    return [access._replace(offset=each.offset, strides=each.strides) for access, each in pairs]


def _pruned(region: Region, writes: Iterable[Instruction]) -> Region:
    """The region with only these writes, and what they need."""
    needed, formula = {region.formula.index(each) for each in writes}, FormulaMerger()
    for index in reversed(range(len(region.formula))):
        needed.update(region.formula[index].arguments if index in needed else ())
    lines: list[int] = []
    for index, instruction in enumerate(region.formula):
        lines.append(formula.add(instruction, lines, region.accesses) if index in needed else -1)
    return Region(tuple(formula.instructions), region.shape, tuple(formula.accesses))


class FormulaMerger:
    """Collects instructions from other formulas, each once."""

    def __init__(self) -> None:
        self.instructions: dict[Instruction, int] = {}
        self.accesses: dict[Access, int] = {}

    def add(self, instruction: Instruction, lines: Sequence[int], accesses: Sequence[Access]) -> int:
        """`lines` tells where the earlier instructions of its formula went, and `accesses` are its region's."""
        opcode, result, reads, arguments, access, bits = instruction
        if access is not None:
            access = self.accesses.setdefault(accesses[access], len(self.accesses))
        moved = Instruction(opcode, result, reads, tuple([lines[each] for each in arguments]), access, bits)
        return self.instructions.setdefault(moved, len(self.instructions))
