"""The sequences of instructions that copies of code are made of. It hides how Pythons differ in those."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from onepass.fusion.bytecode.encoder import Encoder
from onepass.fusion.bytecode.flow import Flow
from onepass.fusion.bytecode.instructions import FreeVariable, Label
from onepass.fusion.bytecode.steps import HIDDEN

_VERSION = sys.version_info[:2]

SPARE_PARAMETER = ".exit"
"""The first variable in a copy of a function that has no parameters. A resume function takes its exit there."""
_LESS = 0 if _VERSION == (3, 11) else 2
"""The operand of `COMPARE_OP` for `<`."""


def plain_attribute(name: str) -> tuple[str, Any]:
    """The instruction that loads an attribute, and its argument."""
    return "LOAD_ATTR", (False, name) if _VERSION >= (3, 12) else name


class Assembler(Encoder):
    def __init__(self, flow: Flow) -> None:
        has_spare = flow.is_function and not flow.listing.argnames
        super().__init__(flow.code, (SPARE_PARAMETER,) * has_spare + flow.code.co_varnames)
        self.flow = flow

    def jump(self, label: Label) -> None:
        """It looks for no signal. Those are handled where the original code handles them."""
        self.add("JUMP_BACKWARD_NO_INTERRUPT" if label in self.marked else "JUMP_FORWARD", label)

    def jump_if(self, test: str, label: Label) -> None:
        """Pop an item and jump forward if it is "TRUE", "FALSE", "NONE" or "NOT_NONE"."""
        self.add(f"POP_JUMP_{'FORWARD_' * (_VERSION == (3, 11))}IF_{test}", label)

    def is_less(self, number: int) -> None:
        self.add("LOAD_CONST", number)
        self.add("COMPARE_OP", _LESS)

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
            self.add(f"{action}_DEREF", FreeVariable(name) if name in code.co_freevars else name)
        elif not (self.flow.is_function or name.endswith(HIDDEN)):
            self.add(f"{action}_NAME", name)
        else:
            is_checked = action == "LOAD" and _VERSION >= (3, 12)
            self.add("LOAD_FAST_CHECK" if is_checked else f"{action}_FAST", name.removesuffix(HIDDEN))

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
        """`changes` are attributes of the code, without their "co_". The parameters are its first variables."""
        return self.encode(co_stacksize=stack_size, **{f"co_{name}": value for name, value in changes.items()})
