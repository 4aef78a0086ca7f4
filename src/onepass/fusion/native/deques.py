"""Queues, as in a search of a graph."""

from __future__ import annotations

import collections
import itertools

from onepass.codegen.values import POINTER
from onepass.fusion.native import heap, operators, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.boxes import Made
from onepass.fusion.native.items import NONE, Item, Object, is_none
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_SAMPLES = 8


def _change(t: Translator, name: str, *arguments: Item) -> None:
    t.prepare_effect()
    t.commit()
    t.fail_if((result := t.boxes.box(Made(getattr(collections.deque, name), arguments))) == 0)
    abi.drop(t.code, result)


def _end(put: str, take: str, index: int) -> None:
    @native((collections.deque, put))
    def add(t: Translator, queue: Object, item: Item, /) -> Item:
        if not is_none(heap.field_of(t, queue, "maxlen")):  # It would drop an item, which may have a finaliser.
            raise Unsupported("a deque has a maxlen")
        sequences.note_item(t, queue, item := operators.nameable(t, item))
        _change(t, put, queue, item)
        return NONE

    @native((collections.deque, take))
    def remove(t: Translator, queue: Object, /) -> Item:
        found = heap.keep(t, t.code.call("PySequence_GetItem", POINTER, queue.pointer, index))
        examples = sequences.examples_in(t, queue, [*itertools.islice(queue.example.thing, _SAMPLES)])
        item = heap.unbox_one_of(t, found, examples)
        _change(t, take, queue)
        return item


_end("append", "pop", -1)
_end("appendleft", "popleft", 0)
