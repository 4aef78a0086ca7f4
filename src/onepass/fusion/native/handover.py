"""Takes a running loop's iterator apart, so that native code can go on with it."""

from __future__ import annotations

import ctypes
import gc
import itertools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

_RANGE = type(iter(range(0)))
_FORWARD = frozenset(type(iter(each)) for each in (list[int](), (), b"", "", "€", np.empty(0)))
_BACKWARD = frozenset({type(reversed([])), reversed})
_VIEWS = {type(iter(getattr({}, name)())): name for name in ("keys", "values", "items")} | {type(iter(set[int]())): ""}
DICT_FIELDS, SET_FIELDS = (1, 2, 4), (1, 2, 3)
"""The words of such an iterator that have the container's length, the next place in it, and how many items are left."""
_UNSHARED = 3
"""The references to an iterator that only its loop has: from the frame or a `zip`, from a tuple, and in the call."""

COUNTER, CURSOR, ENUMERATE, ZIP, INDICES = (
    type(name, (), {}) for name in ("Counter", "Cursor", "Enumerate", "Zip", "Indices")
)
ENTRIES = {name: type("Entries", (), {"name": name}) for name in _VIEWS.values()}
"""Tags. They are classes since native code takes those for constants."""


class RestOfIndices(list[tuple[int, ...]]):
    """What is left of an `np.ndindex`: its shape, and the next index. Making one runs no bytecode."""

    def __iter__(self) -> RestOfIndices:
        return self

    def __next__(self) -> tuple[int, ...]:
        shape, index = self[:]
        if index[0] >= shape[0]:
            raise StopIteration
        axis = max([0, *[axis for axis, extent in enumerate(shape) if index[axis] + 1 < extent]])
        self[1] = (*index[:axis], index[axis] + 1, *[0] * (len(shape) - axis - 1))
        return index


def fields_of(iterator: object, fields: Iterable[int]) -> list[int]:
    return [ctypes.c_ssize_t.from_address(id(iterator) + object.__basicsize__ + 8 * each).value for each in fields]


def state_of(holder: tuple[Any, ...], place: int) -> tuple[Any, ...] | None:
    """A tag and the state of the iterator `holder[place]`. None if it is of another kind, or others can see it."""
    if sys.getrefcount(holder[place]) != _UNSHARED:
        return None
    iterator = holder[place]
    if (kind := type(iterator)) is _RANGE:
        _, (rest,), done = iterator.__reduce__()
        return COUNTER, rest[done:] if done else rest
    if kind in _FORWARD or kind in _BACKWARD:
        _, (sequence,), *index = iterator.__reduce__()
        return (CURSOR, sequence, *index, kind in _BACKWARD) if index else None
    if kind is enumerate:
        arguments = iterator.__reduce__()[1]
        return (inner := state_of(arguments, 0)) and (ENUMERATE, inner, arguments[1])
    if kind is zip:
        # The tuple of iterators is the zip's own, so a copy makes the count of references come out the same.
        _, iterators, *strict = iterator.__reduce__()
        copy = (*iterators,)
        inners = [state_of(copy, each) for each in range(len(copy))]
        return (ZIP, bool(strict), *inners) if inners and all(inners) else None
    if kind in _VIEWS:
        containers = [each for each in gc.get_referents(iterator) if type(each) is not tuple]
        numbers = fields_of(iterator, DICT_FIELDS if _VIEWS[kind] else SET_FIELDS)
        return (ENTRIES[_VIEWS[kind]], *containers, *numbers) if containers else None
    if kind in (np.ndindex, itertools.product):
        return _indices(iterator)
    return (INDICES, *iterator[:]) if kind is RestOfIndices else None


def _indices(iterator: Any) -> tuple[Any, ...] | None:
    if type(iterator) is np.ndindex:
        iterator = vars(iterator).get("_iter") or vars(iterator).get("_it")
    if type(iterator) is np.nditer and not iterator.finished and iterator.iterindex and iterator.shape:
        shape, latest = iterator.shape, iterator.multi_index  # Before NumPy 2.3.
    else:  # A product shows its tuples of items, and its latest result, only to the garbage collector.
        parts = [each for each in gc.get_referents(iterator) if type(each) is tuple]
        if type(iterator) is not itertools.product or len(parts) != 2 or not parts[0]:
            return None
        if not all(type(item) is int and item == place for each in parts[0] for place, item in enumerate(each)):
            return None
        shape, latest = tuple(map(len, parts[0])), parts[1]
    next(rest := RestOfIndices((shape, latest)))
    return INDICES, *rest[:]
