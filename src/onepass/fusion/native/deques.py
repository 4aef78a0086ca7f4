"""Queues, as in a search of a graph."""

from __future__ import annotations

import collections
import itertools

from onepass.codegen.values import POINTER
from onepass.fusion.native import foreign, heap, operators, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Item, Object, is_none
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

_SAMPLES = 8


def _end(put: str, take: str, index: int) -> None:
    @native((collections.deque, put))
    def add(t: Translator, queue: Object, item: Item, /) -> Item:
        if not is_none(heap.field_of(t, queue, "maxlen")):  # It would drop an item, which may have a finaliser.
            raise Unsupported("a deque has a maxlen")
        sequences.note_item(t, queue, item := operators.nameable(t, item))
        return foreign.change(t, getattr(collections.deque, put), queue, item)

    @native((collections.deque, take))
    def remove(t: Translator, queue: Object, /) -> Item:
        found = heap.keep(t, t.code.call("PySequence_GetItem", POINTER, queue.pointer, index))
        examples = sequences.examples_in(t, queue, [*itertools.islice(queue.example.thing, _SAMPLES)])
        item = heap.unbox_one_of(t, found, examples)
        foreign.change(t, getattr(collections.deque, take), queue)
        return item


_end("append", "pop", -1)
_end("appendleft", "popleft", 0)
