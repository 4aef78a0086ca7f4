"""Writes a code object from instructions that each name their own handler. It hides how Pythons differ in that."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from bytecode import Bytecode
from bytecode.instr import UNSET, CellVar, Compare, FreeVar, Instr, Label, TryBegin, TryEnd

from onepass.fusion.bytecode.flow import Flow

_VERSION = sys.version_info[:2]


class Catch(NamedTuple):
    """An entry of the exception table, without its range."""

    label: Label
    pushes_offset: bool
    depth: int


def plain_attribute(name: str) -> tuple[str, Any]:
    """The instruction that loads an attribute, and its argument."""
    return "LOAD_ATTR", (False, name) if _VERSION >= (3, 12) else name


class Assembler:
    """`catch` and `location` apply to the instructions that are added while they are set."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.catch: Catch | None = None
        self.location: Any = None
        self._items: list[Any] = []
        self._placed: set[Label] = set()
        self._open: tuple[Catch, TryBegin] | None = None

    def mark(self, label: Label) -> None:
        self._items.append(label)
        self._placed.add(label)

    def add(self, name: str, argument: Any = UNSET) -> None:
        self._enter(self.catch)
        self._items.append(Instr(name, argument, location=self.location))

    def extend(self, items: Iterable[Instr | Label]) -> None:
        """Add instructions that have been made already, with the labels between them."""
        self._enter(self.catch)
        for each in items:
            if isinstance(each, Instr):
                each.location = self.location
            self._items.append(each)

    def _enter(self, catch: Catch | None) -> None:
        if self._open and self._open[0] != catch:
            self._items.append(TryEnd(self._open[1]))
            self._open = None
        if catch and not self._open:
            self._open = catch, TryBegin(*catch)
            self._items.append(self._open[1])

    def jump(self, label: Label) -> None:
        """It looks for no signal. Those are handled where the original code handles them."""
        self.add("JUMP_BACKWARD_NO_INTERRUPT" if label in self._placed else "JUMP_FORWARD", label)

    def jump_if(self, test: str, label: Label) -> None:
        """Pop an item and jump forward if it is "TRUE", "FALSE", "NONE" or "NOT_NONE"."""
        self.add(f"POP_JUMP_{'FORWARD_' * (_VERSION == (3, 11))}IF_{test}", label)

    def is_less(self, number: int) -> None:
        self.add("LOAD_CONST", number)
        self.add("COMPARE_OP", Compare.LT)

    def attribute(self, owner: object, name: str) -> None:
        self.add("LOAD_CONST", owner)
        self.add(*plain_attribute(name))

    def apply(self, function: Callable[[Any], object]) -> None:
        """Replace the top of the stack by what a function returns for it. It is passed as a method's `self` is."""
        self.add("LOAD_CONST", function)
        self.add("SWAP", 2)
        self.call(0)

    def callee(self) -> None:
        """Turn the top of the stack into the two slots with which a call starts."""
        self.add("PUSH_NULL")
        if _VERSION < (3, 13):
            self.add("SWAP", 2)

    def call(self, count: int) -> None:
        if _VERSION == (3, 11):
            self.add("PRECALL", count)
        self.add("CALL", count)

    def variable(self, action: str, name: str) -> None:
        """ "LOAD", "STORE" or "DELETE" a variable, wherever it is kept."""
        code = self.flow.code
        if name in self.flow.cells:
            self.add(f"{action}_DEREF", CellVar(name) if name in code.co_cellvars else FreeVar(name))
        elif not (self.flow.is_function or name in code.co_varnames):
            self.add(f"{action}_NAME", name)
        else:
            self.add("LOAD_FAST_CHECK" if action == "LOAD" and _VERSION >= (3, 12) else f"{action}_FAST", name)

    def pop(self, count: int = 1) -> None:
        for _ in range(count):
            self.add("POP_TOP")

    def nulls(self, depths: Iterable[int]) -> None:
        """Put nulls in place of the items at some depths."""
        for depth in depths:
            self.add("PUSH_NULL")
            self.add("SWAP", depth + 1)
            self.pop()

    def finish(self, stack_size: int, **changes: Any) -> types.CodeType:
        """`changes` are attributes of the `Bytecode`."""
        self._enter(None)
        listing = Bytecode(self._items)
        listing._copy_attr_from(self.flow.listing)
        for name, value in changes.items():
            setattr(listing, name, value)
        return listing.to_code(stacksize=stack_size, compute_exception_stack_depths=False)
