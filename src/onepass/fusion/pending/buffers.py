"""The memory that pending statements read and write."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Container
from typing import Any

from onepass.arrays.headers import ARRAY_TYPES, Array, Layout, address_of, is_borrowed, layout_of, owner_of
from onepass.fusion.pending.batch import Buffer, BufferOffset
from onepass.runtime.state import POOLED_FROM

HELD_ONCE = 2
"""What `sys.getrefcount` gives for an attribute that is an object's only reference."""
_SLACK_BYTES = 1 << 20
"""Pending statements may keep this many bytes of otherwise dead arrays alive before that is worth a flush."""


class Buffers:
    __slots__ = ("_existing", "_large", "all", "has_borrowed", "has_new_large", "new", "written")

    def __init__(self) -> None:
        self.all: list[Buffer] = []
        self.new: dict[int, Buffer] = {}
        """The buffers of pending results, by the `id` of each result's array. That array may have died since."""
        self.written: list[Buffer] = []
        """Those that existed, and that a statement writes to."""
        self.has_new_large = False
        """Whether `holds_too_much` may have changed its answer."""
        self.has_borrowed = False
        """Whether one lies in memory that may be freed at any time, so that its statement cannot wait."""
        self._existing: dict[tuple[int, Layout], Buffer] = {}
        self._large: list[Buffer] = []
        """Those that existed and lie in a large array, however small a part of it they are."""

    def only(self, kept: Container[Buffer]) -> Buffers:
        part = Buffers()
        part.all, part.written, part._large = (
            [each for each in listed if each in kept] for listed in (self.all, self.written, self._large)
        )
        part.new = {key: each for key, each in self.new.items() if each in kept}
        part._existing = {key: each for key, each in self._existing.items() if each in kept}
        return part

    def add_result(self, array: Array, layout: Layout) -> None:
        self.all.append(buffer := Buffer(layout, 0, weakref.ref(array), True))
        self.new[id(array)] = buffer

    def of_result(self, array: Array) -> Buffer | None:
        """The buffer of an array that is a result itself, and no view of one."""
        found = self.new.get(id(array))
        return found if found and found.content() is array else None

    def living_results(self) -> dict[Buffer, Array]:
        return {buffer: array for buffer in self.new.values() if (array := buffer.content()) is not None}

    def place(self, thing: Any, layout: Layout) -> BufferOffset:
        """The buffer that an array or a scalar lies in, which is added if need be, and its offset there."""
        if (found := self.new.get(id(thing))) and found.content() is thing:
            return found, 0
        if type(thing) not in ARRAY_TYPES:
            self.all.append(buffer := Buffer(layout, 0, thing))
            return buffer, 0
        if thing.base is not None and (found := self.of_result(owner := owner_of(thing))):
            return found, address_of(thing) - address_of(owner)
        if not (found := self._existing.get(key := (address_of(thing), layout))):
            self.all.append(found := Buffer(layout, key[0], thing))
            self._existing[key] = found
            owner = thing if thing.base is None else owner_of(thing)
            self.has_borrowed |= not owner.flags.owndata and is_borrowed(owner)
            if owner.nbytes >= POOLED_FROM:
                self._large.append(found)
                self.has_new_large = True
        return found, 0

    def is_new(self, array: Array) -> bool:
        """Whether it lies in a result that is not filled yet, which no other thread can have."""
        return bool(self.of_result(owner_of(array)))

    def is_stale(self, array: Array) -> bool:
        """Whether a pending statement has yet to write to its memory."""
        if self.is_new(array):
            return True
        if not self.written:
            return False
        address, layout = address_of(array), layout_of(array)
        return any(buffer.meets(address, layout) for buffer in self.written)

    def references_to(self, array: Array) -> int:
        """How many references to an array exist only because statements are pending."""
        if self.of_result(array):
            return 0
        return sum(
            buffer.content is array or (buffer.content.base is array and sys.getrefcount(buffer.content) == HELD_ONCE)
            for buffer in self._existing.values()
        )

    def holds_too_much(self) -> bool:
        """Whether only pending statements keep large arrays alive.

        Ignore the largest array: plain NumPy would hold a temporary of that size too.
        """
        self.has_new_large = False
        return len(self._large) > 2 and sum(self._orphans()[:-1]) > _SLACK_BYTES

    def holds_orphans(self) -> bool:
        """As `holds_too_much`, but the largest array counts too."""
        return bool(self._large) and sum(self._orphans()) > _SLACK_BYTES

    def _orphans(self) -> list[int]:
        """The sizes, in order, of the large arrays that the plain function would have freed by now."""
        ours: dict[int, int] = {}  # How many references pending statements hold, by the `id` of each owning array.
        sizes = {}
        for each in self._large:
            if each.content.base is None:
                key, count = id(each.content), sys.getrefcount(each.content)
            elif sys.getrefcount(each.content) == HELD_ONCE:
                key, count = id(each.content.base), sys.getrefcount(each.content.base)
            else:
                continue
            ours[key] = ours.get(key, 0) + 1
            if count == HELD_ONCE - 1 + ours[key]:
                sizes[key] = owner_of(each.content).nbytes
        return sorted(sizes.values())
