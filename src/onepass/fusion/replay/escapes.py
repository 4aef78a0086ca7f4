"""Expressions by which a replay rebuilds what leaves the call, as its result or in a store."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from onepass.fusion import inert
from onepass.fusion.replay import ir
from onepass.fusion.replay.recording import Unreplayable
from onepass.fusion.replay.sources import Sources

_LONGEST_STORED_LIST = 32
"""A replay fills such a list afresh each time that the call has changed it."""
_DEEPEST = 32
"""Python cannot compile an expression that is nested far more deeply."""


def stored(sources: Sources, value: object) -> ir.Expression:
    """A stored value may hold no dict or instance that the call made, since the call could still change it."""
    return _Builder(sources, None).build(value, 0)


def contents(sources: Sources, items: list[Any]) -> ir.Expression:
    """Of a list that has been stored, and has changed since."""
    if len(items) > _LONGEST_STORED_LIST:
        raise Unreplayable("a long list that it has made leaves the call")
    return _Builder(sources, None).display(tuple, items, 1)


def returned(sources: Sources, result: object) -> ir.Expression:
    return _Builder(sources, set()).build(result, 0)


def kept(sources: Sources, value: object) -> ir.Expression:
    """For a frame's variable. Each container gets a name, since other variables may hold it too."""
    return _Keeper(sources, set()).build(value, 0)


class _Builder(NamedTuple):
    sources: Sources
    mutables: set[int] | None
    """The `id` of each list, dict or instance so far: one met twice would become two. None if they are forbidden."""

    def build(self, thing: Any, depth: int) -> ir.Expression:
        sources, kind, constant = self.sources, type(thing), self.sources.recording.constant
        if value := sources.escaping_value(thing):
            return value
        if kind in inert.VALUES or inert.is_builtin_class(thing):
            return constant(thing)
        if (depth := depth + 1) > _DEEPEST:
            raise Unreplayable("what leaves the call is nested too deeply")
        if kind is tuple:
            sources.open(thing)
            return self.display(tuple, thing, depth)
        if kind is list and self.mutables is None and len(thing) <= _LONGEST_STORED_LIST:
            return sources.publish(thing, self.display(list, thing, depth))
        is_instance = sources.has_made(thing)
        if is_instance and issubclass(kind, tuple):
            return ir.Apply(constant(tuple.__new__), (constant(kind), self.display(tuple, thing, depth)))
        if not (is_instance or kind in (list, dict)) or self.mutables is None or id(thing) in self.mutables:
            raise Unreplayable(f"a {kind.__name__} that it has made leaves the call")
        self.mutables.add(id(thing))
        if kind is list:
            return self.display(list, thing, depth)
        pairs = _fields(thing) if is_instance else thing.items()
        mapping = self.display(dict, [each for pair in pairs for each in pair], depth)
        return ir.Apply(constant(_instance), (constant(kind), mapping)) if is_instance else mapping

    def display(self, kind: type, items: Iterable[Any], depth: int) -> ir.Display:
        return ir.Display(kind, tuple([self.build(each, depth) for each in items]))


class _Keeper(_Builder):
    def build(self, thing: Any, depth: int) -> ir.Expression:
        expression = super().build(thing, depth)
        return self.sources.assign(thing, expression) if isinstance(expression, ir.Display | ir.Apply) else expression


def _fields(thing: object) -> Iterator[tuple[str, Any]]:
    """What an instance holds, in its dict and in its slots."""
    if type(thing).__dictoffset__:
        yield from object.__getattribute__(thing, "__dict__").items()
    for base in type(thing).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # The slot is empty.
                    yield name, slot.__get__(thing)


def _instance(cls: type, fields: dict[str, Any]) -> object:
    made: object = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made
