"""Where a frame can be left and taken up again, and what has to be handed over there."""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import Iterator
from typing import NamedTuple

from onepass.fusion.bytecode.flow import SAVED, Flow, Loop

UNBOUND = object()
"""Stands for a variable that has no value at an entry point, and for one that an exit leaves as it is."""

_STORES = frozenset({"set_item", "delete_item", "set_attribute", "set_global", "append"})
_IN_PLACE = frozenset(each for name, each in vars(operator).items() if name.startswith("__i") and name != "__invert__")


class Way(enum.IntEnum):
    """How a frame goes on from an exit."""

    AT = 0
    """With the instruction at the place. At a loop's head it passes over the entry point, so that it makes progress."""
    AGAIN = 1
    """With the entry point at a loop's head."""
    CALLING = 2
    """The place is a call's. The frame calls the top of its stack with no arguments, to get that call's result."""


class Exit(NamedTuple):
    place: int
    way: Way = Way.AT

    @property
    def number(self) -> int:
        return self.place * len(Way) + self.way


class Region:
    """What an entry point may run: a loop with the loops inside it, or else all of a function.

    At the entry point the frame shows the values of `inputs`, and then the slots of its stack that `shown` lists. An
    exit returns a tuple: its number, a tuple of the slots above `base` from the top down, and the value of each of
    the `outputs`.
    """

    def __init__(self, flow: Flow, loop: Loop | None = None) -> None:
        self.flow, self.loop = flow, loop
        self.start = loop.head if loop else flow.start
        self.places = loop.body if loop else frozenset(flow.stacks)
        self.base = len(flow.stacks[self.start]) - (loop.slots if loop else 0)
        self.outputs = loop.assigned if loop else flow.variables

    @functools.cached_property
    def live(self) -> dict[int, frozenset[str]]:
        return self.flow.live(self.loop)

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:
        """The live variables. A loop also shows those that it sets, since dropping an old value may run a finaliser."""
        return tuple(sorted(self.live[self.start].union(self.loop.assigned if self.loop else ())))

    @functools.cached_property
    def shown(self) -> tuple[int, ...]:
        """Counted from the bottom: the list that a comprehension is filling, and the loop's iterator."""
        steps, stacks = self.flow.steps, self.flow.stacks
        lists = {
            len(stacks[place]) - 1 - depth
            for place in self.places
            for action, depth in steps[place]
            if action == "append"
        }
        return (*sorted(each for each in lists if each < self.base), *[self.base] * bool(self.loop and self.loop.slots))

    def stack_at(self, exit: Exit) -> str:
        return self.flow.stacks[exit.place + (exit.way is Way.CALLING)][self.base :]

    @functools.cached_property
    def exits(self) -> frozenset[Exit]:
        """Work that has had no effect can be done again, so exits are needed only after effects and at merges."""
        return frozenset(each for each in self._candidates() if self._is_possible(each))

    def _is_possible(self, exit: Exit) -> bool:
        """A function is taken up in a new frame, and an interrupt that came just before would miss its handlers."""
        return SAVED not in self.stack_at(exit) and bool(self.loop or not self.flow.handlers[exit.place])

    def _candidates(self) -> Iterator[Exit]:
        flow = self.flow
        yield Exit(self.start)
        for place in self.places:
            if place in flow.merges:
                yield Exit(place)
            if place in flow.loops:
                yield Exit(place, Way.AGAIN)
            actions = [action for action, _ in flow.steps[place]]
            if "call" in actions:
                yield Exit(place, Way.CALLING)
            elif _STORES.intersection(actions) or (
                actions == ["binary"] and flow.steps[place][0].argument in _IN_PLACE
            ):
                yield Exit(place + 1)
            if actions != ["next"]:  # A `for` loop that has run out is left at its head: the frame finds that out too.
                yield from (Exit(each) for each in flow.onward(place) if each not in self.places)


@functools.lru_cache(256)
def _whole(code: types.CodeType, file: str) -> Region:
    return Region(Flow(code))


def whole(code: types.CodeType) -> Region:
    """The region that is all of a function. Code objects from different files may be equal."""
    return _whole(code, code.co_filename)
