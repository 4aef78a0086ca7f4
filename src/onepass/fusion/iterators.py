"""Looks into a running loop's iterator without advancing it, and without running any of the user's code."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_CONTAINERS: tuple[Any, ...] = (range(0), [], (), "", set(), {}, {}.values(), {}.items())
_SIZED: frozenset[type] = frozenset({*(type(iter(each)) for each in _CONTAINERS), type(reversed([]))})
_BY_INDEX = (type(iter(np.empty(0))), reversed)
"""These ask their sequence for its length, which may be any object."""
_UNSHARED = 3
"""The references to an iterator that only an `enumerate` has: from that, from a tuple, and in the call."""


class Watched(map):  # type: ignore[type-arg]
    """Stands in for an iterator whose steps the tracer has to see. It keeps no position of its own."""

    inner: Iterator[Any]


def remaining(iterator: Any) -> int | None:
    """How many items are left, if that can be told."""
    kind = type(iterator)
    if kind is Watched:
        return remaining(iterator.inner)
    if kind is enumerate:
        return remaining(iterator.__reduce__()[1][0])
    if kind is zip:
        return min([count for count in map(remaining, iterator.__reduce__()[1]) if count is not None], default=None)
    is_sized = kind in _SIZED or (kind in _BY_INDEX and type(iterator.__reduce__()[1][0]) in (np.ndarray, tuple))
    return iterator.__length_hint__() if is_sized else None


def copied(iterator: Any) -> Any:
    """An iterator of the same items that shares no position with this one, if there can be one."""
    if type(iterator) is Watched:
        return copied(iterator.inner)
    if type(iterator) not in (enumerate, zip):
        return iterator if remaining(iterator) is None else copy.copy(iterator)
    kind, parts, *_ = iterator.__reduce__()
    return kind(*map(copied, parts))


def unwrapped(*holder: Any) -> Any:
    """An iterator that goes on as the given one would, without the tracer's stand-ins.

    It takes the iterator in a tuple, so that its references can be counted alike on every Python.
    """
    return _unwrapped(holder, 0, _UNSHARED - 1)


def _unwrapped(holder: tuple[Any, ...], place: int, references: int) -> Any:
    """An `enumerate` has a count of its own, so it may be replaced only if nothing else refers to it."""
    if type(holder[place]) is Watched:
        return holder[place].inner
    if type(holder[place]) not in (enumerate, zip) or sys.getrefcount(holder[place]) > references:
        return holder[place]
    kind, parts, *strict = holder[place].__reduce__()
    # `enumerate` shows its part in a new tuple, and `zip` in its own, which is one reference fewer.
    fresh = [_unwrapped(parts, place, _UNSHARED - (kind is zip)) for place in range(len(parts))]
    return kind(*fresh, strict=True) if strict else kind(*fresh)
