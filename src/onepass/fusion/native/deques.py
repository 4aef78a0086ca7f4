"""Queues, as in a search of a graph."""

from __future__ import annotations

import collections
import itertools

from onepass.codegen.values import POINTER, Value
from onepass.fusion.native import conversions, foreign, heap, operators, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Item, Object, is_none
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_SAMPLES = 8


def _item_at(t: Translator, queue: Object, index: Value | int) -> tuple[Item, Value]:
    """The item, and a borrowed reference to its object."""
    abi.drop(t.code, found := t.made(t.code.call("PySequence_GetItem", POINTER, queue.pointer, index)))
    examples = sequences.examples_in(t, queue, [*itertools.islice(queue.example.thing, _SAMPLES)])
    return heap.unbox_one_of(t, found, examples), found


def get(t: Translator, queue: Object, key: Item) -> Item:
    return _item_at(t, queue, conversions.index(t, key, "an index"))[0]


def _end(put: str, take: str, index: int) -> None:
    @native((collections.deque, put))
    def add(t: Translator, queue: Object, item: Item, /) -> Item:
        if not is_none(heap.field_of(t, queue, "maxlen")):  # It would drop an item, which may have a finaliser.
            raise Unsupported("a deque has a maxlen")
        sequences.note_item(t, queue, item := operators.nameable(t, item))
        return foreign.change(t, getattr(collections.deque, put), queue, item)

    @native((collections.deque, take))
    def remove(t: Translator, queue: Object, /) -> Item:
        item, found = _item_at(t, queue, index)
        sequences.outlive_container(t, item, found)
        foreign.change(t, getattr(collections.deque, take), queue)
        return item


_end("append", "pop", -1)
_end("appendleft", "popleft", 0)
