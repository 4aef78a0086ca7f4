"""Copies a code object with an entry point at each loop's head, and with the exits that lead back into it.

An innermost loop also gets a plain copy, with no entry point, in which it runs at its original speed.
"""

from __future__ import annotations

import inspect
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from onepass.fusion.bytecode.assembly import SPARE_PARAMETER, Assembler, plain_attribute
from onepass.fusion.bytecode.encoder import Catch
from onepass.fusion.bytecode.exits import UNBOUND, Exit, Region, Way
from onepass.fusion.bytecode.flow import NULL, Flow, Loop
from onepass.fusion.bytecode.instructions import Instr, Label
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


class HelperSite(Protocol):
    """What the code consults before it calls a helper."""

    idle: Callable[[], object]
    """A weak reference to a function that is called as it is, with no further question."""

    def stand_in(self, callee: Any) -> Any:
        """Returns what to call in its place."""


class Entries(NamedTuple):
    """What an unhooked copy of some code consults."""

    loops: Mapping[int, EntryPoint]
    """One for each loop, by its head."""
    helpers: Mapping[str, HelperSite]
    """By the name of each global or method that may be a helper."""


def with_entry_points(flow: Flow, entries: Entries) -> types.CodeType:
    writer = Writer(flow, entries)
    writer.write_unhooked(range(len(flow.instructions)))
    return writer.finish(writer.stack_size)


def resuming(region: Region, entries: Entries) -> types.CodeType:
    """The same for a region that is a whole function, but it takes an exit's tuple and goes on from there."""
    flow = region.flow
    writer = Writer(flow, entries)
    parameter = (*flow.listing.argnames, SPARE_PARAMETER)[0]  # `super()` reads the first one.
    for place in range(flow.start):
        writer.write(place, writer.labels)
    writer.variable("LOAD", parameter)
    writer.variable("DELETE", parameter)
    writer.write_exits(region)
    writer.write_unhooked(range(flow.start, len(flow.instructions)))
    flags = flow.listing.flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    signature = {"argcount": 1, "posonlyargcount": 0, "kwonlyargcount": 0, "flags": flags}
    return writer.finish(writer.stack_size, **signature)


class Writer(Assembler):
    def __init__(self, flow: Flow, entries: Entries) -> None:
        super().__init__(flow)
        self.entries = entries
        self.labels: dict[int, Label] = defaultdict(Label)
        """By place. For a loop's head, this is the entry point."""
        self._heads = {head: Label() for head in entries.loops}
        """The instruction that follows each entry point."""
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
        if instruction.name == "GET_ITER":
            self.make_iterator()
        if self._loads_helper(place):
            action, name = self.flow.steps[place][0]
            self.add(*(("LOAD_GLOBAL", (False, name)) if action == "global" else plain_attribute(name)))
            self.add("COPY", 1)
            self.attribute(self.entries.helpers[name], "idle")
            self.callee()
            self.call(0)
            self.add("IS_OP", 0)
            self.jump_if("TRUE", called := Label())
            self.apply(self.entries.helpers[name].stand_in)
            self.mark(called)
            self.callee()
        else:
            self.add(instruction.name, labels[self.flow.targets[place]] if instruction.has_jump() else instruction.arg)

    def make_iterator(self) -> None:
        """Python 3.15 goes through a list with an index that no hook can be shown, unless it is given an iterator."""
        if LOOP_SLOTS > 1:
            self.apply(iter)

    def _loads_helper(self, place: int) -> bool:
        steps = self.flow.steps[place]
        is_callee = len(steps) > 1 and steps[0].action in ("global", "attribute") and place in self.flow.stacks
        return is_callee and steps[0].argument in self.entries.helpers and self.flow.is_called(place)

    def write_unhooked(self, places: Sequence[int]) -> None:
        """Copy some places, with an entry point at each loop's head among them."""
        stubs = {head: Label() for head in self._heads}
        self._write_copy({place: self.labels[place] for place in places}, stubs)
        for head, stub in stubs.items():
            self.mark(stub)
            self._write_stub(self.entries.loops[head])

    def write_loop(self, loop: Loop, outside: Mapping[int, Label]) -> None:
        """Go on at a loop's head in an unhooked copy of it. Control leaves it for the labels `outside`."""
        places = self.flow.extent(loop)
        self.labels = defaultdict(Label, {**outside, **{place: Label() for place in places}})
        self._heads = {place: Label() for place in places if place in self.entries.loops}
        self.jump(self.labels[loop.head])
        self.write_unhooked(places)

    def _write_copy(self, inside: Mapping[int, Label], stubs: Mapping[int, Label]) -> None:
        """The copy keeps the order of the places, and so the direction of each jump."""
        flow, ways_out = self.flow, dict[int, Label]()
        for place, label in inside.items():
            self.mark(label)
            if place in stubs:
                self._write_tick(place, stubs[place])
            if (target := flow.targets.get(place)) is not None and target not in inside:
                self.write(
                    place, {target: ways_out.setdefault(target, Label()) if target > place else self.labels[target]}
                )
            else:
                self.write(place, inside)
            if not flow.instructions[place].is_final() and place + 1 not in inside and place in flow.stacks:
                self.jump(self.labels[place + 1])
        self.catch = None
        for target, label in ways_out.items():
            self.mark(label)
            self.jump(self.labels[target])

    def _write_tick(self, head: int, stub: Label) -> None:
        self.at(head)
        self.add("LOAD_CONST", next)
        self.callee()
        self.attribute(self.entries.loops[head], "ticks")
        self.add("LOAD_CONST", None)
        self.call(2)
        self.jump_if("NONE", stub)
        self.mark(self._heads[head])

    def _write_stub(self, entry: EntryPoint) -> None:
        region, plain, declined = entry.region, Label(), Label()
        assert region.loop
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
        self.write_stores(region.outputs, 2)
        if region.loop and region.loop.slots:
            self.catch = None  # Without the old iterator, the stack may be shallower than the handler expects.
            for _ in range(region.loop.slots):
                self._bury(2)
                self.pop()
        exits = {each.number: each for each in region.exits}
        self.write_search(sorted(exits), lambda number: self._write_exit(region, exits[number]))

    def write_stores(self, names: Sequence[str], above: int) -> None:
        """Set variables from the items that lie under the top few. `UNBOUND` leaves a variable as it is."""
        for name in names:
            unchanged, done = Label(), Label()
            self._bury(above)
            self.add("COPY", 1)
            self.add("LOAD_CONST", UNBOUND)
            self.add("IS_OP", 0)
            self.jump_if("TRUE", unchanged)
            self.variable("STORE", name)
            self.jump(done)
            self.mark(unchanged)
            self.pop()
            self.mark(done)

    def _bury(self, count: int) -> None:
        """Bring up the item that lies under the top `count`, which keep their order."""
        for depth in range(2, count + 2):
            self.add("SWAP", depth)

    def write_search(self, numbers: Sequence[int], write_case: Callable[[int], None]) -> None:
        """A binary search for the number on top of the stack, which it pops."""
        if len(numbers) > 1:
            half, later = len(numbers) // 2, Label()
            self.add("COPY", 1)
            self.is_less(numbers[half])
            self.jump_if("FALSE", later)
            self.write_search(numbers[:half], write_case)
            self.mark(later)
            return self.write_search(numbers[half:], write_case)
        self.catch = None
        self.pop()
        return write_case(numbers[0])

    def _write_exit(self, region: Region, exit: Exit) -> None:
        """The tuple of its slots is on top of the stack."""
        stack = region.stack_at(exit)
        self.add("UNPACK_SEQUENCE", len(stack))
        self.nulls(depth for depth, slot in enumerate(reversed(stack), 1) if slot == NULL)
        if exit.way is Way.CALLING:
            self.at(exit.place)
            self.callee()
            self.call(0)
        label = self.labels[exit.place + (exit.way is Way.CALLING)]
        self.jump(self._heads.get(exit.place, label) if exit.way is Way.AT else label)
        self.catch = None

    def _write_plain_copy(self, loop: Loop) -> None:
        flow = self.flow
        last = max(each for each in flow.predecessors[loop.head] if each in loop.body)
        places = [each for each in range(loop.head, last + 1) if each in loop.body]
        # A `for` loop skips the instructions at its end when it runs out, so they have to follow its label directly.
        ending = range(end := flow.targets[loop.head], end + LOOP_ENDING) if loop.slots else ()
        self._write_copy({each: Label() for each in (*places, *ending)}, {})
