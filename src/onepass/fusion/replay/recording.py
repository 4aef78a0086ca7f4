"""What the recorder has noted of one call. It holds none of the call's arrays, nor any object that it read from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onepass.fusion.batches.errors import Modes
from onepass.fusion.batches.headers import Layout
from onepass.fusion.batches.operations import Operation
from onepass.fusion.batches.sites import Site


@dataclass(eq=False, slots=True)
class Name:
    """How a replay gets at an object."""

    text: str
    is_early: bool = False
    """Whether it is known once the guards have passed, before any array is touched."""
    viewed: Name | None = None
    """For a view, the variable that its text starts from."""
    is_constant: bool = False
    """Whether it is a small array made from constants, which the replay does not need unless something uses it."""
    is_pinned: bool = False
    is_array: bool = False
    space: int = 0
    """Added to the array's address to make it unique: a new array may get the address of one that has died."""
    path: tuple[str, ...] = ()
    """For a source, the lines that lead to it."""
    held: Any = None
    """The object, or a weak reference to an array, for as long as the call lasts."""

    @property
    def root(self) -> Name:
        return self.viewed or self


@dataclass(eq=False, slots=True)
class SourceArray:
    """An array that the call found."""

    name: Name
    layout: Layout
    address: int
    flags: int
    is_mapped: bool
    is_written: bool = False


class RecordedOp(NamedTuple):
    """A statement, with the name, address and layout of its output and operands; or only an allocation."""

    operation: Operation | None
    site: Site | None
    modes: Modes | None
    operands: list[tuple[Name, int, Layout]]


class EagerPython(NamedTuple):
    """Python that needs the values of what it uses."""

    text: str
    uses: tuple[Name, ...]
    modes: Modes | None = None
    writes: bool = False
    size: int = 0
    """Of its largest array."""
    is_independent: bool = False
    """Whether it can neither fail nor be affected by any statement."""


class DeferredPython(NamedTuple):
    """Python that only passes objects on, and so can wait until the next kernels have run."""

    text: str
    uses: tuple[Name, ...]
    defines: Name | None = None


class BatchEnd(NamedTuple):
    """The end of a batch."""


@dataclass(eq=False)
class Recording:
    modes: Modes
    """The floating-point error modes at the start of the call."""
    guards: dict[str, None] = field(default_factory=dict)
    """The distinct lines, in order, that read the sources, and return if one has changed."""
    sources: list[SourceArray] = field(default_factory=list)
    entries: list[RecordedOp | EagerPython | DeferredPython | BatchEnd] = field(default_factory=list)
    namespace: dict[str, Any] = field(default_factory=dict)
    seen_lengths: set[int] = field(default_factory=set)
    """The extents of first axes that may have steered the call."""
    is_speculative: bool = False
    """Whether a guard needs an array's values, and so comes after some of the work."""
    obstacle: str = ""
    """Why the call cannot be replayed."""
    _constants: dict[int | str, str] = field(default_factory=dict)
    _variables: int = 0

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def constant(self, thing: object) -> str:
        """A name for any object, so that nothing of the user's has to be spelled as source code."""
        key = repr(thing) if type(thing) is float and thing == thing else id(thing)
        if not (text := self._constants.get(key)):
            text = self._constants[key] = f"c{len(self._constants)}"
            self.namespace[text] = thing
        return text
