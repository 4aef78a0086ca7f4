"""What the recorder has noted of one call. It holds none of the call's arrays, nor any object that it read from."""

from __future__ import annotations

from dataclasses import dataclass, field

from onepass.arrays.errors import Modes
from onepass.arrays.headers import Layout
from onepass.fusion.replay import ir
from onepass.ir.problem import DType


class Unreplayable(Exception):
    """Raised inside the recorder, with the reason why the call cannot be replayed."""


@dataclass(eq=False, slots=True)
class SourceArray:
    """An array that the call found, rather than made."""

    variable: ir.Variable
    path: tuple[ir.Check, ...]
    """The part of the prologue that reads it."""
    layout: Layout
    dtype: DType
    """Its own dtype object. The layout's may be an equal one."""
    address: int
    flags: int
    is_mapped: bool
    is_written: bool = False


@dataclass(eq=False)
class Recording:
    modes: Modes
    """The floating-point error modes at entry."""
    inputs: list[ir.Variable] = field(default_factory=list)
    prologue: dict[ir.Check, None] = field(default_factory=dict)
    """An ordered set of the instructions that read the sources and guard them."""
    body: list[ir.Recorded] = field(default_factory=list)
    arrays: list[SourceArray] = field(default_factory=list)
    """The compiler guards their headers and overlaps."""
    used: set[ir.Value] = field(default_factory=set)
    """The roots of the arrays whose items are read or written."""
    parents: set[ir.Value] = field(default_factory=set)
    """The roots of the views whose offsets vary. Each such view is a source of its own."""
    seen_lengths: set[int] = field(default_factory=set)
    """The lengths of first axes that the code may have looked at."""
    trims: set[tuple[int, int]] = field(default_factory=set)
    """The length of each view that leaves out a fixed number of rows, after that of the array that it is a view of."""
    lengths: dict[ir.Variable, int] = field(default_factory=dict)
    """The variables that hold lengths of first axes. A replay for one shape reads them from constants."""
    is_speculative: bool = False
    """Whether a guard needs an array's values, and so comes after some of the work."""
    obstacle: str = ""
    """Why the call cannot be replayed."""
    _constants: dict[int, ir.Constant] = field(default_factory=dict)
    _floats: dict[float, float] = field(default_factory=dict)

    @property
    def draws(self) -> bool:
        """Whether it advances a random generator."""
        return any(type(each) is ir.Call and each.draws for each in self.body)

    def constant(self, thing: object) -> ir.Constant:
        """One object always has one constant, so instructions that mention it compare equal."""
        if not (found := self._constants.get(id(thing))):
            found = self._constants[id(thing)] = ir.Constant(thing)
        return found

    def operand(self, thing: object) -> ir.Constant:
        """As `constant`, where only the value matters. Equal floats share one, but not zeros, which have signs."""
        return self.constant(self._floats.setdefault(thing, thing) if type(thing) is float and thing else thing)
