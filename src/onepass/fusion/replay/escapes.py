"""Expressions by which a replay makes again what leaves the call, as its result or in a store."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from onepass.fusion import inert
from onepass.fusion.batches.headers import ARRAY_TYPES
from onepass.fusion.replay.recording import Name
from onepass.fusion.replay.sources import Sources, Unreplayable

_DEEPEST = 32
"""Python cannot compile an expression that is nested far more deeply."""


def stored(sources: Sources, value: object, uses: list[Name]) -> str:
    """The call could still change a list, dict or instance that it has made, so a stored value may have none."""
    return _Speller(sources, uses, None).spell(value, 0)


def returned(sources: Sources, result: object, uses: list[Name]) -> str:
    return _Speller(sources, uses, set()).spell(result, 0)


class _Speller(NamedTuple):
    sources: Sources
    uses: list[Name]
    """Gets the variables that the expression needs."""
    mutables: set[int] | None
    """The `id` of each list, dict or instance so far: one met twice would become two. None if they are forbidden."""

    def spell(self, thing: Any, depth: int) -> str:
        sources, kind, constant = self.sources, type(thing), self.sources.recording.constant
        if name := sources.lasting_name(thing) if kind in ARRAY_TYPES else sources.name_of(thing):
            self.uses.append(name.root)
            return name.text
        if kind in inert.VALUES or inert.is_builtin_class(thing):
            return constant(thing)
        if (depth := depth + 1) > _DEEPEST:
            raise Unreplayable("what leaves the call is nested too deeply")
        if kind is tuple:
            sources.open(thing)
            return f"({self._items(thing, depth)})"
        is_instance = sources.has_made(thing)
        if is_instance and issubclass(kind, tuple):
            return f"tuple.__new__({constant(kind)}, ({self._items(thing, depth)}))"
        if not (is_instance or kind in (list, dict)) or self.mutables is None or id(thing) in self.mutables:
            raise Unreplayable(f"a {kind.__name__} that it has made leaves the call")
        self.mutables.add(id(thing))
        if kind is list:
            return f"[{self._items(thing, depth)}]"
        pairs = _fields(thing) if is_instance else thing.items()
        mapping = ", ".join(f"{self.spell(key, depth)}: {self.spell(each, depth)}" for key, each in pairs)
        return f"{constant(_instance)}({constant(kind)}, {{{mapping}}})" if is_instance else f"{{{mapping}}}"

    def _items(self, sequence: Any, depth: int) -> str:
        return "".join(f"{self.spell(each, depth)}, " for each in sequence)


def _fields(thing: object) -> Iterator[tuple[str, Any]]:
    """What an instance holds, in its dict and in its slots."""
    if type(thing).__dictoffset__:
        yield from object.__getattribute__(thing, "__dict__").items()
    for base in type(thing).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is empty.
                    yield name, slot.__get__(thing)


def _instance(cls: type, fields: dict[str, Any]) -> object:
    made: object = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made
