"""Copies a code object with an entry point at each loop's head, and with the exits that lead back into it.

An innermost loop also gets a plain copy, with no entry point, in which it runs at its original speed.
"""

from __future__ import annotations

import inspect
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from bytecode import Instr, Label

from onepass.fusion.bytecode.assembly import Assembler, Catch
from onepass.fusion.bytecode.exits import UNBOUND, Exit, Region, Way
from onepass.fusion.bytecode.flow import NULL, Flow, Loop
from onepass.fusion.bytecode.steps import LOOP_ENDING, LOOP_SLOTS


class EntryPoint(Protocol):
    """What the code at a loop's head consults. It is a constant of that code."""

    region: Region
    ticks: Iterator[object]
    """Each iteration takes one item. Only when there is none does it look further."""
    is_plain: bool
    """Whether the loop goes on in its plain copy, until it is entered again."""

    def enter(self, values: tuple[Any, ...]) -> Iterator[tuple[Any, ...] | None] | None:
        """Given what the region shows. Returns None to decline, or an iterator over one exit's tuple or None.

        The frame unpacks that iterator. No signal is handled between that and the stores of its new variables,
        as one would be after a call.
        """


def with_entry_points(flow: Flow, entries: Mapping[int, EntryPoint]) -> types.CodeType:
    """`entries` has one for each loop, by its head."""
    writer = _Writer(flow, entries)
    writer.write_body(0)
    return writer.finish(writer.stack_size)


def resuming(region: Region, entries: Mapping[int, EntryPoint]) -> types.CodeType:
    """The same for a region that is a whole function, but it takes an exit's tuple and goes on from there."""
    flow = region.flow
    writer, parameter = _Writer(flow, entries), (*flow.listing.argnames, ".exit")[0]  # `super()` reads the first one.
    for place in range(flow.start):
        writer.write(place, writer.labels)
    writer.variable("LOAD", parameter)
    writer.variable("DELETE", parameter)
    writer.write_exits(region)
    writer.write_body(flow.start)
    flags = flow.listing.flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    signature = {"argnames": [parameter], "argcount": 1, "posonlyargcount": 0, "kwonlyargcount": 0, "flags": flags}
    return writer.finish(writer.stack_size, **signature)


class _Writer(Assembler):
    def __init__(self, flow: Flow, entries: Mapping[int, EntryPoint]) -> None:
        super().__init__(flow)
        self.entries = entries
        self.labels: dict[int, Label] = defaultdict(Label)
        """By place. For a loop's head, this is the entry point."""
        self._heads = {head: Label() for head in entries}
        """The instruction that follows each entry point."""
        self._stubs = {head: Label() for head in entries}
        names = flow.named(flow.stacks, ("load", "store", "cell", "delete"))
        self.stack_size = flow.code.co_stacksize + len({*names, *flow.variables}) + 8

    def at(self, place: int) -> None:
        """What is added next belongs to the instruction at `place`, for its line and its handler."""
        handler = self.flow.handlers[place]
        self.catch = handler and Catch(self.labels[handler.place], handler.pushes_offset, handler.depth)
        self.location = self.flow.instructions[place].location

    def write(self, place: int, labels: Mapping[int, Label]) -> None:
        instruction: Instr = self.flow.instructions[place]
        self.at(place)
        if instruction.name == "GET_ITER" and LOOP_SLOTS > 1:
            # Python 3.15 goes through a list with an index that no hook can be shown, unless it is given an iterator.
            self.add("LOAD_CONST", iter)
            self.add("SWAP", 2)
            self.call(0)
        self.add(instruction.name, labels[self.flow.targets[place]] if instruction.has_jump() else instruction.arg)

    def write_body(self, start: int) -> None:
        for place in range(start, len(self.flow.instructions)):
            self.mark(self.labels[place])
            if entry := self.entries.get(place):
                self.at(place)
                self.add("LOAD_CONST", next)
                self.callee()
                self.attribute(entry, "ticks")
                self.add("LOAD_CONST", None)
                self.call(2)
                self.jump_if("NONE", self._stubs[place])
                self.mark(self._heads[place])
            self.write(place, self.labels)
        for entry in self.entries.values():
            self._write_stub(entry)

    def _write_stub(self, entry: EntryPoint) -> None:
        region, plain, declined = entry.region, Label(), Label()
        assert region.loop
        self.mark(self._stubs[region.start])
        self.at(region.start)
        if is_innermost := not self.flow.inner_loops(region.loop):
            self.attribute(entry, "is_plain")
            self.jump_if("TRUE", plain)
        self.attribute(entry, "enter")
        self.callee()
        self._show(region)
        self.call(1)
        self.add("COPY", 1)
        self.jump_if("NONE", declined)
        self.add("UNPACK_SEQUENCE", 1)
        self.add("COPY", 1)
        self.jump_if("NONE", declined)
        self.write_exits(region)
        self.at(region.start)
        self.mark(declined)
        self.pop()
        self.jump(self._heads[region.start])
        if is_innermost:
            self.mark(plain)
            self._write_plain_copy(region.loop)

    def _show(self, region: Region) -> None:
        """Push a tuple of the region's inputs, above the two slots of a call."""
        depth = len(self.flow.stacks[region.start]) + 2
        for count, name in enumerate(region.inputs):
            if name in self.flow.bound[region.start]:
                self.variable("LOAD", name)
                continue
            outer, unbound, done = self.catch, Label(), Label()
            self.catch = Catch(unbound, False, depth + count)
            self.variable("LOAD", name)
            self.catch = outer
            self.jump(done)
            self.mark(unbound)
            self.pop()
            self.add("LOAD_CONST", UNBOUND)
            self.mark(done)
        for count, slot in enumerate(region.shown, len(region.inputs)):
            self.add("COPY", depth + count - slot)
        self.add("BUILD_TUPLE", len(region.inputs) + len(region.shown))

    def write_exits(self, region: Region) -> None:
        """Take an exit's tuple from the top of the stack, and go on from that exit."""
        self.add("UNPACK_SEQUENCE", 2 + len(region.outputs))
        for name in region.outputs:
            unchanged, done = Label(), Label()
            self._bury(2)
            self.add("COPY", 1)
            self.add("LOAD_CONST", UNBOUND)
            self.add("IS_OP", 0)
            self.jump_if("TRUE", unchanged)
            self.variable("STORE", name)
            self.jump(done)
            self.mark(unchanged)
            self.pop()
            self.mark(done)
        if region.loop and region.loop.slots:
            self.catch = None  # Without the old iterator, the stack may be shallower than the handler expects.
            for _ in range(region.loop.slots):
                self._bury(2)
                self.pop()
        self._dispatch(region, sorted(region.exits))

    def _bury(self, count: int) -> None:
        """Bring up the item that lies under the top `count`, which keep their order."""
        for depth in range(2, count + 2):
            self.add("SWAP", depth)

    def _dispatch(self, region: Region, exits: Sequence[Exit]) -> None:
        """A binary search for the exit's number, which is on top of the tuple of slots."""
        if len(exits) > 1:
            half, later = len(exits) // 2, Label()
            self.add("COPY", 1)
            self.is_less(exits[half].number)
            self.jump_if("FALSE", later)
            self._dispatch(region, exits[:half])
            self.mark(later)
            return self._dispatch(region, exits[half:])
        (exit,), stack = exits, region.stack_at(exits[0])
        self.catch = None
        self.pop()
        self.add("UNPACK_SEQUENCE", len(stack))
        self.nulls(depth for depth, slot in enumerate(reversed(stack), 1) if slot == NULL)
        if exit.way is Way.CALLING:
            self.at(exit.place)
            self.callee()
            self.call(0)
        label = self.labels[exit.place + (exit.way is Way.CALLING)]
        self.jump(self._heads.get(exit.place, label) if exit.way is Way.AT else label)
        self.catch = None
        return None

    def _write_plain_copy(self, loop: Loop) -> None:
        """The copy keeps the order of the places, and so the direction of each jump."""
        flow = self.flow
        last = max(each for each in flow.predecessors[loop.head] if each in loop.body)
        places = [each for each in range(loop.head, last + 1) if each in loop.body]
        # A `for` loop skips the instructions at its end when it runs out, so they have to follow its label directly.
        ending = range(end := flow.targets[loop.head], end + LOOP_ENDING) if loop.slots else ()
        inside, ways_out = {each: Label() for each in (*places, *ending)}, dict[int, Label]()
        for place in (*places, *ending):
            self.mark(inside[place])
            if (target := flow.targets.get(place)) is not None and target not in inside:
                self.write(
                    place, {target: ways_out.setdefault(target, Label()) if target > place else self.labels[target]}
                )
            else:
                self.write(place, inside)
            if not flow.instructions[place].is_final() and place + 1 not in inside:
                self.jump(self.labels[place + 1])
        self.catch = None
        for target, label in ways_out.items():
            self.mark(label)
            self.jump(self.labels[target])
