"""The IR of a replay: straight-line code in which each variable is assigned once.

Expressions and instructions are tuples that compare by their parts, so a guard that is recorded twice is kept once.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from onepass.arrays.errors import Modes
from onepass.arrays.headers import Layout
from onepass.arrays.sites import Site
from onepass.dispatch import cache
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.operations import Operation

# Values: each stands for one object, and compares by identity


@dataclass(eq=False, slots=True)
class Variable:
    label: str
    """A hint for its name in generated code. It need not be unique, nor an identifier."""
    is_known_at_entry: bool = False
    """Whether it is an input or is assigned in the prologue, so that a guard on it can come before any work."""

    @property
    def root(self) -> Variable:
        return self


@dataclass(eq=False, slots=True)
class Constant:
    value: Any
    label: str = ""
    holds: object = None
    """Objects that `value` refers to only by address."""
    is_known_at_entry: ClassVar[bool] = True

    @property
    def root(self) -> Constant:
        return self


@dataclass(eq=False, slots=True)
class View:
    """A view of an array, or an item of a tuple that a call returned. It is evaluated again wherever it is used."""

    expression: Expression
    root: Variable | Constant
    """What the expression starts from."""
    depth: int
    """How many views lie between it and the root, itself included."""
    is_known_at_entry: bool = False


Value: TypeAlias = Variable | Constant | View

# Expressions


class Attribute(NamedTuple):
    owner: Expression
    name: str


class Item(NamedTuple):
    owner: Expression
    key: Expression


class Apply(NamedTuple):
    function: Expression
    arguments: tuple[Expression, ...] = ()
    keywords: tuple[tuple[str, Expression], ...] = ()


class Display(NamedTuple):
    """A new tuple, list or dict. A dict's items are its keys and values in turn."""

    kind: type
    items: tuple[Expression, ...]


Expression: TypeAlias = Value | Attribute | Item | Apply | Display

# Instructions


class Test(enum.StrEnum):
    """What a guard requires of its first operand. The other operands follow in the order given."""

    IS_TRUE = enum.auto()
    IS_FALSE = enum.auto()
    IS = enum.auto()
    IS_NOT = enum.auto()
    EQUALS = enum.auto()
    HAS_TYPE = enum.auto()
    HAS_LENGTH = enum.auto()
    IS_IN = enum.auto()
    IS_NOT_IN = enum.auto()
    IS_AT_LEAST = enum.auto()
    IS_WITHIN = enum.auto()
    """The lowest value, then the highest."""
    IS_PRIVATE = enum.auto()
    """That the array's memory has no second address."""


class Guard(NamedTuple):
    """The replay misses unless the test passes. No guard comes after an effect."""

    test: Test
    operands: tuple[Expression, ...]


class Read(NamedTuple):
    """Assigns an expression that has no effect and does not depend on the items of any array."""

    target: Variable
    expression: Expression
    kind: Constant | None = None
    """If given, the replay misses unless the value has exactly this type."""


class Call(NamedTuple):
    """A call of NumPy or of a built-in, between launches. It may read the items of its arrays."""

    target: Variable
    expression: Apply
    site: Site | None = None
    """The line that its warnings and tracebacks show. None for a call that cannot warn."""
    modes: Modes | None = None
    """Its floating-point error modes, if they are not those at entry."""
    writes: bool = False
    size: int = 0
    """The number of items in its largest array."""
    is_independent: bool = False
    """Whether it can neither fail nor be affected by any statement."""
    draws: bool = False
    """Whether it advances a random generator."""


class Allocate(NamedTuple):
    """Makes an unfilled array."""

    target: Variable
    address: int
    layout: Layout


Operand: TypeAlias = tuple[Value, int, Layout]
"""With the address that it had in the recording, which tells what it overlaps. A scalar's address is 0."""


class Statement(NamedTuple):
    """An operation for a kernel. Only a recording has these: the compiler gathers them into launches."""

    operation: Operation
    site: Site
    modes: Modes | None
    operands: list[Operand]
    """The output comes first."""
    can_fail: bool
    """Whether it may raise at a replay whose guards have held."""


class BatchEnd(NamedTuple):
    """In a recording, keeps the statements on either side of it in different launches."""


class Launch(NamedTuple):
    """Runs a batch of statements."""

    batch: Batch
    sites: Sequence[Site]
    modes: Modes
    entry: cache.Entry
    operands: Display


class LaunchBlocks(NamedTuple):
    """Runs a batch on one block of rows after another. The replay misses if `run(*arguments)` returns False."""

    batch: Batch
    sites: Sequence[Site]
    run: Callable[..., bool]
    arguments: tuple[Expression, ...]


class Store(NamedTuple):
    place: Attribute | Item
    value: Expression
    is_redundant: bool = False
    """Whether the place holds the value already, as after `self.u += 1`."""


class Delete(NamedTuple):
    """Drops variables after their last use, so that arrays are freed as early as in the plain function."""

    variables: Sequence[Variable]


class Return(NamedTuple):
    value: Expression


Check: TypeAlias = Read | Guard | Call
"""What a prologue may hold. Its calls are arithmetic on numbers."""
Recorded: TypeAlias = Read | Guard | Call | Allocate | Statement | BatchEnd | Store | Return
Instruction: TypeAlias = Read | Guard | Call | Allocate | Launch | LaunchBlocks | Store | Delete | Return


def view_of(parent: Value, expression: Expression, is_known_at_entry: bool = False) -> View:
    return View(expression, parent.root, depth_of(parent) + 1, is_known_at_entry)


def depth_of(value: Value) -> int:
    return value.depth if type(value) is View else 0


def variables(parts: Iterable[Any]) -> list[Variable]:
    """The variables that an instruction or some expressions assign or use. A view counts as its root."""
    found = []
    for part in parts:
        if isinstance(part, tuple):
            found += variables(part)
        elif type(root := part.root if type(part) is View else part) is Variable:
            found.append(root)
    return found
