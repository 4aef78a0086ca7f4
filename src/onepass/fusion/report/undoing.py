"""The log by which `explain` undoes a call. It writes back only what has changed."""

from __future__ import annotations

import collections
import contextlib
import functools
import mmap
import operator
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onepass.arrays.headers import Array, address_of, is_borrowed, layout_of, owner_of, window
from onepass.fusion.inert import VALUES
from onepass.fusion.lookup import ABSENT, find

_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque, bytearray)
"""Their subclasses are restored through these, so that none of the user's code runs."""


class UndoLog:
    """Each place is saved before its first change. Places may overlap, so they are restored last to first."""

    def __init__(self) -> None:
        self._steps: dict[object, Callable[[], object]] = {}

    def save(self, thing: Any) -> None:
        """The contents of an array, a container or a cell. Anything else is passed over."""
        kind = type(thing)
        if kind is np.flatiter:
            self.save(thing.base)
        elif issubclass(kind, np.ndarray):
            array = np.ndarray.view(thing, np.ndarray)
            if array.flags.writeable and (key := (address_of(array), layout_of(array))) not in self._steps:
                self._steps[key] = functools.partial(_restore_array, _reference(thing, array), array.copy("K"))
        elif id(thing) in self._steps:
            return
        elif kind is types.CellType:
            self._save_slot(id(thing), thing, vars(kind)["cell_contents"])
        elif base := container_type(thing):
            self._steps[id(thing)] = functools.partial(_restore_container, base, thing, _contents(base, thing))

    def save_all(self, things: Iterable[Any]) -> None:
        """Arrays and containers, and those within them at any depth."""
        waiting, seen = list(things), set[int]()
        for thing in waiting:
            if id(thing) not in seen:
                seen.add(id(thing))
                self.save(thing)
                waiting += objects_in(thing)

    def save_item(self, container: Any, key: Any) -> None:
        """One item of a dict. The rest may be a module's globals, which others change too."""
        if type(container) is not dict:
            self.save(container)
        elif (place := (id(container), key, "item")) not in self._steps:
            self._steps[place] = functools.partial(_restore_item, container, key, container.get(key, ABSENT))

    def save_attribute(self, owner: Any, name: str) -> None:
        kind, place = type(owner), (id(owner), name, "attribute")
        descriptor = find(kind, name)
        if place in self._steps:
            return
        if issubclass(kind, type):
            self._steps[place] = functools.partial(_restore_class, owner, name, vars(owner).get(name, ABSENT))
        elif issubclass(kind, np.ndarray) and name in ("flat", "real", "imag"):
            self.save(owner)
        elif type(descriptor) in (types.MemberDescriptorType, types.GetSetDescriptorType):
            self._save_slot(place, owner, descriptor)
        elif kind.__dictoffset__:
            space = object.__getattribute__(owner, "__dict__")
            is_plain = type(find(kind, "__setattr__")) is types.WrapperDescriptorType
            if is_plain and find(type(descriptor), "__set__") is None:
                self.save_item(space, name)
            else:  # A setter may keep the value under any name.
                self.save(space)

    def _save_slot(self, place: object, owner: object, slot: Any) -> None:
        self._steps[place] = functools.partial(_restore_slot, owner, slot, _slot_value(owner, slot))

    def restore(self) -> None:
        for step in reversed(self._steps.values()):
            step()


def objects_in(thing: object) -> list[Any]:
    """What a tuple or a container holds, but for numbers, strings and other values."""
    base = tuple if issubclass(type(thing), tuple) else container_type(thing)
    return [each for each in _contents(base, thing) if type(each) not in VALUES] if base else []


def container_type(thing: object) -> Any:
    return next((base for base in _CONTAINERS if issubclass(type(thing), base)), None)


def _contents(base: Any, container: Any) -> list[Any]:
    """A dict's keys and values alternate."""
    if issubclass(base, dict):
        return [each for pair in base.items(container) for each in pair]
    return list(base.__iter__(container))


def _restore_container(base: Any, container: Any, old: list[Any]) -> None:
    new = _contents(base, container)
    if len(new) == len(old) and all(map(operator.is_, new, old)):
        return
    if base is bytearray:  # It cannot be emptied while an array lies in it.
        base.__setitem__(container, slice(None), old)
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(old[::2], old[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, old)


def _reference(original: Array, plain: Array) -> Callable[[], Array | None]:
    """A function that returns the array, or None if the call has let its memory go."""
    owner = owner_of(original)
    if is_borrowed(owner):  # All that speaks for the memory is that the program still has the array.
        weak, offset, layout = weakref.ref(owner), address_of(plain) - address_of(owner), layout_of(plain)
        return lambda: None if (living := weak()) is None else window(living, offset, layout)
    base: Any = owner.base
    return lambda: None if isinstance(base, mmap.mmap) and base.closed else plain


def _restore_array(reference: Callable[[], Array | None], old: Array) -> None:
    """Items that are as they were are not written: the array may be a mapped file, or shared with another thread."""
    if (array := reference()) is None:
        return
    if array.dtype.hasobject:
        np.copyto(array, old)
    elif array.itemsize:
        bits = f"u{array.itemsize}" if array.itemsize in (1, 2, 4, 8) else f"V{array.itemsize}"
        np.copyto(array.view(bits), old.view(bits), where=array.view(bits) != old.view(bits))


def _restore_item(container: dict[Any, Any], key: Any, old: object) -> None:
    if old is ABSENT:
        container.pop(key, None)
    elif container.get(key, ABSENT) is not old:
        container[key] = old


def _restore_class(cls: type, name: str, old: object) -> None:
    if vars(cls).get(name, ABSENT) is not old:
        type.__delattr__(cls, name) if old is ABSENT else type.__setattr__(cls, name, old)


def _slot_value(owner: object, slot: Any) -> object:
    try:
        return slot.__get__(owner)
    except (AttributeError, ValueError):  # It is empty.
        return ABSENT


def _restore_slot(owner: object, slot: Any, old: object) -> None:
    if _slot_value(owner, slot) is not old:
        with contextlib.suppress(AttributeError):  # It is read-only, so the store has failed too.
            slot.__delete__(owner) if old is ABSENT else slot.__set__(owner, old)
