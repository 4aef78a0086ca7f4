"""Notices that a recorded call has waited for another thread, as in `while not slot.full: pass`.

A replay reads each place once, at its start, so it would not wait.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

_FLAG_TYPES = frozenset({bool, int, float, str, types.NoneType})

Reader = Callable[[Any, Any], object]
"""Takes an object and a key, and returns what it holds there, without running any foreign code."""


class Flags:
    """The places from which the call has read a flag or in which it has stored one, with the latest value of each."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, Reader, Any], tuple[object, object]] = {}

    def note(self, read: Reader, owner: object, key: object, value: object) -> bool:
        """Before `value` is read or stored. Returns whether the place has been changed behind the call's back."""
        known = self._places.pop(place := (id(owner), read, key), None)
        if type(value) in _FLAG_TYPES:
            self._places[place] = owner, value
        return known is not None and _differs(known[1], read(owner, key))

    def has(self, read: Reader, owner: object, key: object) -> bool:
        return (id(owner), read, key) in self._places

    def has_any_changed(self) -> bool:
        """At the end of the call. No hook sees a global or a cell being read again."""
        return any(_differs(value, read(owner, key)) for (_, read, key), (owner, value) in self._places.items())

    def clear(self) -> None:
        self._places.clear()


def _differs(flag: object, value: object) -> bool:
    return value is not flag and (type(value) is not type(flag) or value != flag)


def attribute(owner: object, name: str) -> object:
    """A `Reader`. Like `item`, it returns None if there is nothing."""
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return None


def item(container: Any, key: Any) -> object:
    if type(container) is dict:
        return container.get(key)
    return container[key] if key < len(container) else None
