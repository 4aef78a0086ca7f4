"""Moves the formula that writes a temporary into the passes that read it, wherever no item is then computed twice.

What feeds a fold is thus computed in registers, and short folds merge with the regions on both sides of them.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from onepass.ir.axes import simplify
from onepass.ir.opcodes import can_fail
from onepass.ir.passes import Fold, LoopCall, Pass, buffers_of
from onepass.ir.problem import Access, Instruction, Region

_MOST_INSTRUCTIONS, _MOST_ACCESSES = 160, 48
"""Longer formulas take more time to compile than a trip through scratch memory costs."""
_MOST_SHARED_INSTRUCTIONS = 8
"""A region with several outputs gives one up only if so little of it may have to be computed again."""
_MOST_READERS = 2

_Position = tuple[int, int]
"""A phase, and a place in it."""


def inline(phases: Sequence[Sequence[Pass]], first_temporary: int) -> list[list[Pass]]:
    program: dict[_Position, Pass] = {
        (time, place): work for time, phase in enumerate(phases) for place, work in enumerate(phase)
    }
    writers, readers = defaultdict[int, list[_Position]](list), defaultdict[int, list[_Position]](list)
    for position, work in program.items():
        for buffer in buffers_of([work], "store"):
            writers[buffer].append(position)
        for buffer in buffers_of([work], "load"):
            readers[buffer].append(position)
    write_times = {buffer: [time for time, _ in positions] for buffer, positions in writers.items()}

    for buffer, (source, *other_writers) in list(writers.items()):  # In the order of the program.
        producer, targets = program[source], readers[buffer]
        if buffer < first_temporary or other_writers or not 0 < len(targets) <= _MOST_READERS:
            continue
        if type(producer) is not Region or not (value := _value_of(producer, buffer)) or targets[0][0] <= source[0]:
            continue
        inputs = buffers_of([value], "load")
        if any(_is_within(write_times.get(each, []), source[0], targets[-1][0]) for each in inputs):
            continue  # An input is overwritten before it would be read.
        if not (merged := _merged_into([program[target] for target in targets], value, buffer)):
            continue
        program.update(zip(targets, merged, strict=True))
        program[source] = _pruned(producer, [each for each in _writes(producer) if not _hits(producer, each, buffer)])
        for each in inputs:
            remains = each in buffers_of([program[source]], "load")
            readers[each] = sorted({*readers[each], *targets} - (set() if remains else {source}))

    inlined: list[list[Pass]] = [[] for _ in phases]
    for (time, _), work in program.items():
        if work.accesses:
            inlined[time].append(work)
    return inlined


def _is_within(times: list[int], first: int, last: int) -> bool:
    return bisect.bisect_left(times, first) < bisect.bisect_right(times, last)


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
        items_read += math.prod(reader.shape) * sum(access.buffer == buffer for access in reader.accesses)
        if items_read > math.prod(value.shape) or not (work := _substituted(reader, value, buffer)):
            return None
        merged.append(work)
    # Items that nobody reads still have their floating-point errors to raise.
    return merged if items_read == math.prod(value.shape) else None


def _substituted(reader: Region | Fold, value: Region, buffer: int) -> Pass | None:
    """The reader with a copy of the value's formula in place of each load from the buffer."""
    formula, lines, store = _Formula(), list[int](), value.formula[-1]
    for instruction in reader.formula:
        if not _hits(reader, instruction, buffer):
            lines.append(formula.add(instruction, lines, reader.accesses))
            continue
        assert instruction.access is not None and store.access is not None
        accesses = instruction.opcode == "load" and _seen_through(reader, instruction.access, value, store.access)
        if not accesses:
            return None
        copied: list[int] = []
        for each in value.formula[:-1]:
            copied.append(formula.add(each, copied, accesses))
        lines.append(copied[store.arguments[0]])
    if len(formula.instructions) > _MOST_INSTRUCTIONS or len(formula.accesses) > _MOST_ACCESSES:
        return None
    return reader._replace(formula=tuple(formula.instructions), accesses=tuple(formula.accesses))


def _seen_through(reader: Region | Fold, loaded: int, value: Region, stored: int) -> list[Access] | None:
    """The value's accesses along the reader's axes, if a step along each of those is a fixed step along the value's."""
    load, store = reader.accesses[loaded], value.accesses[stored]
    axes, shifts = simplify(value.shape, [access.strides for access in value.accesses], stored)
    if load.size != store.size or not all(axis.strides[stored] for axis in axes):
        return None

    def coordinates(distance: int) -> list[int] | None:
        digits, rest = [], abs(distance)
        for axis in axes:
            digit, rest = divmod(rest, axis.strides[stored])
            digits.append(digit if distance >= 0 else -digit)
        return None if rest else digits

    found = [coordinates(each) for each in (load.offset - store.offset - shifts[stored], *load.strides)]
    if None in found:
        return None
    origin, *steps = [each for each in found if each is not None]
    for at, axis in enumerate(axes):
        moves = [(extent - 1) * step[at] for extent, step in zip(reader.shape, steps, strict=True)]
        low, high = (origin[at] + sum(pick(move, 0) for move in moves) for pick in (min, max))
        if low < 0 or high >= axis.extent:
            return None  # The reader runs on from one of the value's rows into the next.

    def distance(digits: list[int], index: int) -> int:
        return sum([digit * axis.strides[index] for digit, axis in zip(digits, axes, strict=True)])

    return [
        access._replace(
            offset=access.offset + shifts[index] + distance(origin, index),
            strides=tuple([distance(step, index) for step in steps]),
        )
        for index, access in enumerate(value.accesses)
    ]


def _pruned(region: Region, writes: Iterable[Instruction]) -> Region:
    """The region with only these writes, and what they need."""
    needed, formula = {region.formula.index(each) for each in writes}, _Formula()
    for index in reversed(range(len(region.formula))):
        needed.update(region.formula[index].arguments if index in needed else ())
    lines: list[int] = []
    for index, instruction in enumerate(region.formula):
        lines.append(formula.add(instruction, lines, region.accesses) if index in needed else -1)
    return Region(tuple(formula.instructions), region.shape, tuple(formula.accesses))


class _Formula:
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
