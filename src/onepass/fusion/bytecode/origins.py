"""Says where each instruction's operands come from, so that a recording can follow small integers.

The recorder tells other numbers apart by their identity, but CPython has only one object for each small integer.
An *origin* is the name of a variable, a `Global`, or the place of the instruction whose result it is. A subscript's key
may be a tuple of origins. None stands for a value that is not followed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias

from onepass.arrays.sites import Site
from onepass.fusion.bytecode.flow import Flow

Origin: TypeAlias = Any
Move: TypeAlias = tuple[str | None, Origin]
"""A variable is set from an origin. With no variable, the value goes where it cannot be followed."""

_OPERANDS = {"binary": 2, "unary": 1, "attribute": 1, "item": 2, "set_item": 3, "set_attribute": 2, "set_global": 1}
_OPERANDS |= {"truth": 1, "jump_if": 1}
"""The actions whose hooks look at the origins of their operands, with the number of those."""
_HAVE_RESULTS = ("binary", "unary", "attribute", "item", "call")


class Global(str):
    """A global's name."""


class Instruction(Site):
    """What a hook is told of its instruction."""

    operands: tuple[Origin, ...] = ()
    result: int | None = None
    """Its place, if every use of its result is followed."""


class Origins:
    """Only straight-line code is followed on the stack. Variables are followed everywhere, by their moves."""

    def __init__(self, flow: Flow) -> None:
        self.operands: dict[int, tuple[Origin, ...]] = {}
        self.moves: dict[int, list[Move]] = defaultdict(list)
        self.followed: set[int] = set()
        """The places whose results are followed."""
        self._flow, self._stack, self._place = flow, list[Origin](), 0
        for self._place in sorted(place for place in flow.stacks if place >= flow.start):
            for action, argument in flow.steps[self._place]:
                self._step(action, argument)
            if self._place + 1 in flow.merges or flow.instructions[self._place].is_final():
                self._lose_all()

    def _step(self, action: str, argument: Any) -> None:
        stack, name = self._stack, self._flow.instructions[self._place].name
        if name in ("LOAD_NAME", "STORE_NAME"):
            action = "global" if action == "load" else "set_global"
        is_followed_variable = "FAST" in name and self._flow.is_function
        if action in ("constant", "null", "global", "load"):
            variable = argument if action == "load" and is_followed_variable else None
            stack.append(Global(argument) if action == "global" else variable)
        elif action in ("copy", "swap"):
            stack += (top := self._pop(argument))
            if action == "copy":
                stack.append(top[0])
            else:
                stack[-1], stack[-argument] = top[0], top[-1]
        elif action in ("tuple", "slice"):
            stack.append(tuple(self._pop(argument)))
        elif action in ("pop", "jump_if_none"):
            self._pop(1)
        elif action == "store" and is_followed_variable:
            (origin,) = map(self._unless_tuple, self._pop(1))
            self._lose_reads_of(argument)
            self.moves[self._place].append((str(argument), origin))
        elif self._place not in self.operands and (action in _OPERANDS or (action == "call" and argument[0] >= 0)):
            self._use(action, argument)
        else:
            self._lose_all()
            if action == "save":
                self._lose(str(argument))
            elif action == "store":
                self.moves[self._place].append((str(argument), None))
        if action.startswith("jump"):
            self._lose_all()

    def _use(self, action: str, argument: Any) -> None:
        operands = self._pop(argument[0] if action == "call" else _OPERANDS[action])
        key = [operands.pop()] if action in ("item", "set_item") else []
        self.operands[self._place] = (*map(self._unless_tuple, operands), *key)
        if action == "call":
            self._pop(2)  # No integer can be called, whatever its value.
        elif action == "set_global":
            self._lose_reads_of(argument)
        if action in _HAVE_RESULTS:
            self.followed.add(self._place)
            self._stack.append(self._place)
        elif action == "truth":
            self._stack.append(None)

    def _pop(self, count: int) -> list[Origin]:
        return [self._stack.pop() if self._stack else None for _ in range(count)][::-1]

    def _unless_tuple(self, origin: Origin) -> Origin:
        if type(origin) is not tuple:
            return origin
        self._lose(origin)
        return None

    def _lose(self, origin: Origin) -> None:
        for each in leaves(origin):
            if type(each) is int:
                self.followed.discard(each)
            else:
                self.moves[self._place].append((None, each))

    def _lose_reads_of(self, name: str) -> None:
        """The variable is about to change, while its old value may still be on the stack."""
        for depth, origin in enumerate(self._stack):
            if name in leaves(origin):
                self._lose(origin)
                self._stack[depth] = None

    def _lose_all(self) -> None:
        self._lose(tuple(self._stack))
        self._stack.clear()


def leaves(origin: Origin) -> Iterator[Origin]:
    if type(origin) is tuple:
        for each in origin:
            yield from leaves(each)
    elif origin is not None:
        yield origin
