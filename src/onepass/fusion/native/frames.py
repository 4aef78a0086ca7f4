"""The frames that native code stands for: the one that entered it, and those of the helpers that it has inlined."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onepass.fusion.bytecode.exits import Exit, Region, Way
from onepass.fusion.native.items import Item

Position = tuple[int, ...]
"""The place in each frame, the outermost first."""


@dataclass(frozen=True, eq=False)
class Scope:
    """What stays the same while a frame runs."""

    region: Region
    globals: dict[str, Any]
    builtins: dict[str, Any]
    call: Position = ()
    """Where it was called from."""
    is_hidden: bool = False
    """Whether Python cannot take it up in the middle, as with a comprehension's frame or a polyfill's."""
    is_polyfill: bool = False
    """Then it writes only to what it has made itself, so its stores are not effects."""


class Frame(NamedTuple):
    scope: Scope
    place: int
    function: Item | None
    """A helper's function. It has the cells, and an exit needs it."""
    stack: tuple[Item, ...]
    variables: dict[str, Item]
    """It is never changed, but replaced. A variable that is missing has no value, is dead, or was never passed in."""

    @property
    def items(self) -> tuple[Any, ...]:
        return self.function, self.stack, tuple(self.variables.values())


@dataclass(eq=False)
class Checkpoint:
    """A state from which Python can go on. Nothing has had an effect since, so an exit may always go back to it."""

    frames: tuple[Frame, ...]
    way: Way
    labels: dict[int, str] = field(default_factory=dict)
    """The block to jump to for each reason to exit."""

    @property
    def exit(self) -> Exit:
        return Exit(self.frames[-1].place, self.way)
