"""The analysis of one code object: its control flow, loops, stack shapes and live variables.

A *place* is the index of an instruction.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from onepass.fusion.bytecode.instructions import Listing
from onepass.fusion.bytecode.steps import LOOP_SLOTS, Scope, stack_effect, steps_of

Names = frozenset[str]
OBJECT, NULL, SAVED = "o", "n", "s"
"""A stack's shape is a string of these. An inlined comprehension has `SAVED` the variables that it hides."""

_READS, _WRITES = ("load", "cell", "delete"), ("store", "delete")


@dataclass(frozen=True, eq=False)
class Loop:
    head: int
    body: frozenset[int]
    """The places from which the head can be reached again, the head included."""
    slots: int
    """How many slots on top of the stack are its own: those of a `for` loop's iterator."""
    assigned: tuple[str, ...]


class Flow:
    def __init__(self, code: types.CodeType) -> None:
        self.code = code.replace()
        """A copy, so that a cache of flows does not keep the original alive."""
        self.listing = listing = Listing(code)
        self.instructions, self.targets, self.handlers = listing.instructions, listing.targets, listing.handlers
        self._onward = [[] if each.is_final() else [place] for place, each in enumerate(self.instructions, 1)]
        for place, target in self.targets.items():
            self._onward[place].append(target)
        scope = Scope(code, self.instructions)
        self.cells = scope.cells
        self.steps = [steps_of(self.instructions, place, scope) for place in range(len(self.instructions))]
        self.stacks = self._stack_shapes()
        """The shape before each instruction that can be reached."""
        self.predecessors: dict[int, list[int]] = {place: [] for place in self.stacks}
        for place in self.stacks:
            for following in self.successors(place):
                self.predecessors[following].append(place)
        self.loops = {loop.head: loop for loop in self._find_loops()}

    @property
    def is_function(self) -> bool:
        """If not, it is the body of a module or a class, whose variables are in a dict."""
        return bool(self.code.co_flags & inspect.CO_OPTIMIZED)

    @functools.cached_property
    def start(self) -> int:
        """The place after the instructions that set a frame up."""
        return 1 + next(place for place, each in enumerate(self.instructions) if each.name == "RESUME")

    def line(self, place: int) -> int:
        lines = (each.location[0] for each in self.instructions[place::-1])
        return next(filter(None, lines), self.code.co_firstlineno)

    # Control flow

    def onward(self, place: int) -> list[int]:
        """Where control can go from an instruction that raises nothing."""
        return self._onward[place]

    def successors(self, place: int) -> list[int]:
        handler = self.handlers[place]
        return [*self.onward(place), handler.place] if handler else self.onward(place)

    @functools.cached_property
    def merges(self) -> frozenset[int]:
        """The places that can be reached in more than one way, and the loops' heads."""
        return frozenset([place for place, earlier in self.predecessors.items() if len(earlier) > 1]).union(self.loops)

    def _find_loops(self) -> Iterable[Loop]:
        for head, earlier in sorted(self.predecessors.items()):
            body: set[int] = set()
            for last in [each for each in earlier if each >= head and head in self.onward(each)]:
                # A handler jumps backward too. It is a back edge only if every way to it leads through the head.
                if 0 not in (reached := self._reaching(last, head)):
                    body |= reached
            if body and self.instructions[head].name != "SEND":  # That is the loop inside `await` or `yield from`.
                slots = LOOP_SLOTS if self.steps[head][:1] and self.steps[head][0].action == "next" else 0
                yield Loop(head, frozenset(body), slots, self.named(body, _WRITES))

    def _reaching(self, last: int, head: int) -> set[int]:
        reached, todo = {head}, [last]
        while todo:
            if (place := todo.pop()) not in reached:
                reached.add(place)
                todo += self.predecessors[place]
        return reached

    def inner_loops(self, loop: Loop) -> list[Loop]:
        return [each for each in self.loops.values() if each is not loop and each.head in loop.body]

    def outer_loops(self, loop: Loop) -> list[Loop]:
        return [each for each in self.loops.values() if each is not loop and loop.head in each.body]

    def extent(self, loop: Loop) -> list[int]:
        """A loop's places, and those on the ways out of it until the stack is as it was before the loop."""
        base, found = len(self.stacks[loop.head]) - loop.slots, set(loop.body)
        for place in (todo := list(found)):
            depths = {each: len(self.stacks[each]) for each in self.onward(place)}
            if handler := self.handlers[place]:
                depths[handler.place] = handler.depth
            todo += (further := [each for each, depth in depths.items() if depth > base and each not in found])
            found.update(further)
        return sorted(found)

    def is_called(self, place: int) -> bool:
        """Whether what an instruction loads, together with the null for a call, is used for nothing but that call."""
        depth = len(self.stacks[place + 1])
        for each in range(place + 1, len(self.instructions) - 1):
            after = len(self.stacks.get(each + 1, ""))
            if after <= depth and self.steps[each] and each not in self.targets:
                return after < depth and self.steps[each][-1].action == "call"
        return False

    # The stack

    def _stack_shapes(self) -> dict[int, str]:
        stacks, todo = dict[int, str](), [(0, "")]
        while todo:
            place, stack = todo.pop()
            if place in stacks:
                continue
            stacks[place] = stack
            if handler := self.handlers[place]:
                todo.append((handler.place, stack[: handler.depth] + OBJECT * (1 + handler.pushes_offset)))
            todo += [(each, self._stack_after(place, stack, each != place + 1)) for each in self.onward(place)]
        return stacks

    def _stack_after(self, place: int, stack: str, jumps: bool) -> str:
        depth = len(stack) + stack_effect(self.instructions[place], jumps)
        slots = list(stack.ljust(depth, OBJECT)[:depth])
        if self.instructions[place].name.startswith("CALL"):
            slots[-1] = OBJECT
        elif self.instructions[place].name == "LOAD_FAST_AND_CLEAR":
            slots[-1] = SAVED
        # These are an instruction's last steps, so they act on the top of its final stack.
        for action, argument in self.steps[place]:
            if action == "null":
                slots[-1] = NULL
            elif action == "swap":
                slots[-1], slots[-argument] = slots[-argument], slots[-1]
        return "".join(slots)

    # Variables

    def named(self, places: Iterable[int], actions: Collection[str]) -> tuple[str, ...]:
        """The variables on which some instructions take one of the `actions`."""
        return tuple(sorted({name for place in places for action, name in self.steps[place] if action in actions}))

    @functools.cached_property
    def variables(self) -> tuple[str, ...]:
        """A function's own, without those that it shares with the function around it."""
        names = dict.fromkeys(self.code.co_varnames + self.code.co_cellvars)
        return tuple(each for each in names if each not in self.code.co_freevars)

    def live(self, loop: Loop | None) -> dict[int, Names]:
        """For each place of a loop, or of all the code: the variables whose present values it may go on to read.

        A closure may read a shared variable at any time, so those that the loop mentions are always live.
        """
        places = self.stacks.keys() if loop is None else loop.body
        shared = self.cells.intersection(self.named(places, _READS))
        live = dict.fromkeys(places, shared)

        def before(place: int) -> Names:
            names = shared.union(*[live.get(each, shared) for each in self.onward(place)])
            for action, name in reversed(self.steps[place]):
                if action in _READS or (action == "save" and self._is_read_outside(name, place)):
                    names |= {name}
                elif action == "store":
                    names -= {name}
            handler = self.handlers[place]
            return names | shared | (live.get(handler.place, shared) if handler else shared)

        return _fixed_point(live, before, sorted(places, reverse=True))

    def _is_read_outside(self, name: str, saving: int) -> bool:
        """Whether the value that a comprehension saves may be read once it has been restored."""
        depth = self.stacks[saving].count(SAVED)
        return name in self.named([each for each, stack in self.stacks.items() if stack.count(SAVED) <= depth], _READS)

    @functools.cached_property
    def bound(self) -> dict[int, Names]:
        """For each place, the variables that are sure to have a value. Only a function's unshared ones can be."""
        # A comprehension restores what it has saved with a store, though there may have been no value.
        doubtful = self.cells.union(self.named(self.stacks, ("delete", "save")))
        certain = frozenset(self.code.co_varnames if self.is_function else ()) - doubtful
        bound = dict.fromkeys(self.stacks, certain) | {0: certain.intersection(self.listing.argnames)}

        def after(place: int, following: int) -> Names:
            stores = [name for action, name in self.steps[place] if action == "store"]
            return bound[place].union(stores) if stores and following in self.onward(place) else bound[place]

        def before(place: int) -> Names:
            return bound[place].intersection(*[after(each, place) for each in self.predecessors[place]])

        return _fixed_point(bound, before, sorted(self.stacks))


def _fixed_point(facts: dict[int, Names], compute: Callable[[int], Names], order: list[int]) -> dict[int, Names]:
    has_changed = True
    while has_changed:
        has_changed = False
        for place in order:
            if (found := compute(place)) != facts[place]:
                facts[place], has_changed = found, True
    return facts
