"""Structured arrays that stay the same throughout a run. Each field is an array, which is made once."""

from __future__ import annotations

import operator

import numpy as np

from onepass.codegen.memory import Memory
from onepass.fusion.native import heap, indexing, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.boxes import Made
from onepass.fusion.native.items import Array, Item, Object, Record, described, expect, python_number
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi


def is_structured(item: Item) -> bool:
    return sequences.is_a(item, np.ndarray) and bool(item.example.thing.dtype.names)


def _field(t: Translator, array: Object, name: Item) -> Array:
    code, example = t.code, array.example.thing
    is_fixed = sequences.is_a(name, str) and code.is_invariant(array.pointer) and code.is_invariant(name.pointer)
    if not is_fixed or name.example.thing not in example.dtype.names or example.dtype.hasobject:
        raise Unsupported(f"it indexes a structured array with {described(name)}")

    def read() -> Item:
        t.require(Memory(array.pointer, abi.Array).rank == example.ndim)
        made = heap.keep(t, t.boxes.box(Made(operator.getitem, (array, name))))
        return heap.unbox(t, made, example[name.example.thing])

    return expect(Array, t.source((array.pointer.name, name.pointer.name), read), "a field")  # type: ignore[no-any-return]


def get(t: Translator, container: Object | Record, key: Item) -> Item:
    if isinstance(container, Record):
        return indexing.get(t, *place_of(t, container, key))
    if indexing.is_integer(key):
        header = Memory(container.pointer, abi.Array)
        t.require((header.rank == 1) & (Memory(header.dtype, abi.Descriptor).kind == ord("V")))
        return Record(container, indexing.position(t, key, header.shape[0]))
    field = _field(t, container, key)
    return field._replace(serial=t.new_serial())


def place_of(t: Translator, record: Record, name: Item) -> tuple[Array, Item]:
    """The array and the index at which a record has a field."""
    return _field(t, record.array, name), python_number(record.place)
