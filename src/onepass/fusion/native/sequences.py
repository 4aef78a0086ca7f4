"""Lists, tuples and strings."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, U8, VOID, Value
from onepass.fusion.native import allocation, conversions, heap, indexing
from onepass.fusion.native.body import Unsupported, known
from onepass.fusion.native.items import (
    LONGEST_TUPLE,
    NONE,
    Array,
    Character,
    Example,
    Expression,
    Item,
    Object,
    Range,
    Scalar,
    Slice,
    Tuple,
    described,
    is_none,
    known_integer,
    new_tuple,
    python_number,
)
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_COPIES_PER_INSTRUCTION = 16
"""CPython copies so many of a list's items in the time of an instruction of bytecode."""
_SMALL_CAPACITY = 64
"""In items. A stack that is often nearly empty would spend its time on shrinking and growing."""
_SAMPLES = 16
"""So many of a list's items are looked at to tell what types it holds."""


def is_a(item: Item, *classes: type) -> bool:
    return type(item) is Object and item.cls in classes


def length(t: Translator, item: Item) -> Value:
    code = t.code
    match item:
        case Array() | Expression() if item.shape:
            return item.shape[0]
        case Tuple():
            return code.integer(len(item.parts))
        case Range(start, stop, step):
            span, overflows = code.with_overflow(
                "sub", *[(step > 0).select(*pair) for pair in ((stop, start), (start, stop))]
            )
            t.require(~overflows & (step > -(2**62)))
            return (span > 0).select((span - 1) // (step > 0).select(step, code.integer(0) - step) + 1, 0)
        case Object() if item.cls is np.ndarray:
            t.require((header := Memory(item.pointer, abi.Array)).rank > 0)
            return header.shape[0]  # type: ignore[no-any-return]
        case Object() if item.cls in (set, frozenset, collections.deque, collections.defaultdict):
            return code.call("PyObject_Size", I64, item.pointer)
        case Object() if item.cls is collections.Counter and heap.is_standard(t, item.cls, "__len__"):
            return code.call("PyObject_Size", I64, item.pointer)
        case Object() if item.cls in (list, tuple, str, bytes, dict):  # Each has its length in the same place.
            size: Value = Memory(item.pointer, abi.List).length
            code.call("llvm.assume", VOID, size >= 0)
            return size
    raise Unsupported(f"it asks for the length of {described(item)}")


def _holder(sequence: Object) -> Any:
    return "items", id(sequence.example.thing)


def examples_in(t: Translator, container: Object, things: Sequence[Any]) -> list[Any]:
    """Some of the things that a container has, and the kinds that the code puts there."""
    return [*things[:: max(len(things) // _SAMPLES, 1)], *things[-1:], *t.examples(_holder(container))][::-1]


def note_item(t: Translator, container: Object, item: Item) -> None:
    heap.note_stored(t, _holder(container), item)


def _slot(sequence: Object, index: Value) -> Memory:
    return Memory(sequence.pointer, abi.List if sequence.cls is list else abi.Tuple).items.skip(index)  # type: ignore[no-any-return]


def item_at(t: Translator, sequence: Item, index: Value) -> Item:
    """For an index that is known to be in range."""
    if type(sequence) is Array:
        return indexing.row(t, sequence, index)
    if type(sequence) is Tuple:
        if known(index) is not None:
            return sequence.parts[known(index)]
        return next(
            (part for place, part in enumerate(sequence.parts[:-1]) if t.fork(index == place)), sequence.parts[-1]
        )
    if type(sequence) is Range:
        return python_number(sequence.start + index * sequence.step)
    if sequence.cls is bytes:
        return python_number(sequence.pointer.at(index + bytes.__basicsize__ - 1).load(U8).to(I64))
    if sequence.cls is str:
        return Character(t.code.call("PyUnicode_ReadChar", I32, sequence.pointer, index).to(I64))
    return heap.unbox_one_of(t, _slot(sequence, index)[0], examples_in(t, sequence, sequence.example.thing))


def get(t: Translator, sequence: Item, key: Item) -> Item:
    if type(sequence) is Tuple and type(key) is Slice:
        bounds = [None if is_none(each) else known_integer(each) for each in key]
        if bounds.count(None) == sum(map(is_none, key)) and bounds[2] != 0:
            return new_tuple(t.code, sequence.parts[slice(*bounds)])
    elif is_a(sequence, list) and type(key) is Slice:
        start, step, count = indexing.cut(t, key, length(t, sequence))
        t.require(step == 1)
        t.charge(count // _COPIES_PER_INSTRUCTION)
        part = t.code.call("PyList_GetSlice", POINTER, sequence.pointer, start, start + count)
        return sequence._replace(pointer=heap.keep(t, part))
    elif type(sequence) in (Tuple, Range) or is_a(sequence, list, tuple, str, bytes):
        index = python_number(conversions.index(t, key, "an index"))
        if type(sequence) is not Tuple or sequence.parts:
            return item_at(t, sequence, indexing.position(t, index, length(t, sequence)))
    raise Unsupported(f"it indexes {described(sequence)} with {described(key)}")


def set_item(t: Translator, sequence: Object, key: Item, item: Item) -> None:
    index = python_number(conversions.index(t, key, "an index"))
    slot = _slot(sequence, indexing.position(t, index, length(t, sequence)))
    t.prepare_effect()
    note_item(t, sequence, item)
    old = slot[0]

    def store(new: Value) -> None:
        slot[0] = new
        abi.drop(t.code, old)

    heap.update(t, old, item, store)


def new_list(t: Translator, items: Sequence[Item] = (), pointer: Value | None = None) -> Object:
    """Its example is an empty list that stands for all that are made in this place."""
    t.add_example(("list", t.position), list, [])
    pointer = t.code.call("PyList_New", POINTER, 0) if pointer is None else pointer
    made = Object(list, heap.keep(t, pointer), Example(t.facts.examples["list", t.position][list]))
    for item in items:
        append(t, made, item, is_effect=False)
    return made


def append(t: Translator, sequence: Object, item: Item, is_effect: bool = True) -> Item:
    if is_effect:
        t.prepare_effect()
    note_item(t, sequence, item)
    new = t.made(t.boxes.box(item))
    if is_effect:
        t.commit()
    status = t.code.call("PyList_Append", I32, sequence.pointer, new)
    abi.drop(t.code, new)
    t.fail_if(status < 0)
    return NONE


def extend(t: Translator, sequence: Object, items: Item, is_effect: bool = True) -> Object:
    if not is_a(items, list):
        raise Unsupported(f"it extends a list by {described(items)}")
    for example in examples_in(t, items, items.example.thing):
        t.add_example(_holder(sequence), heap.kind_of_example(example), example)
    if is_effect:
        t.prepare_effect()
        t.commit()
    t.charge(length(t, items) // _COPIES_PER_INSTRUCTION)
    end = length(t, sequence)
    t.fail_if(t.code.call("PyList_SetSlice", I32, sequence.pointer, end, end, items.pointer) < 0)
    return sequence


def outlive_container(t: Translator, item: Item, pointer: Value) -> None:
    """Hold on to an item's object, which its container is about to drop."""
    if type(item) is Tuple and all(type(each) is Scalar for each in item.parts):
        allocation.adopt(t, abi.hold(pointer))  # It is soon freed, so the next tuple finds its memory in the cache.
    elif type(item) is not Scalar:
        heap.keep(t, abi.hold(pointer))


def pop(t: Translator, sequence: Object, key: Item = None) -> Item:
    size = length(t, sequence)
    given = t.code.integer(-1) if key is None else conversions.index(t, key, "an index")
    index = indexing.position(t, python_number(given), size)
    item = item_at(t, sequence, index)
    outlive_container(t, item, _slot(sequence, index)[0])
    t.prepare_effect()
    t.commit()
    header = Memory(sequence.pointer, abi.List)
    capacity = header.skip(1).pointer.load(I64)
    for is_simple in t.code.either((index == size - 1) & ((capacity <= _SMALL_CAPACITY) | (2 * index > capacity))):
        if is_simple:  # No item moves, and the list need not shrink.
            header.length = index
            abi.drop(t.code, header.items[index])
        else:
            t.fail_if(t.code.call("PyList_SetSlice", I32, sequence.pointer, index, index + 1, t.code.null) < 0)
    return item


def repeat(t: Translator, sequence: Item, times: Item) -> Item:
    count = conversions.index(t, times, "a count")
    if type(sequence) is Tuple and sequence.cls is tuple and known(count) is not None:
        if known(count) * len(sequence.parts) <= LONGEST_TUPLE:
            return new_tuple(t.code, sequence.parts * known(count))
    if not is_a(sequence, list):
        raise Unsupported(f"it repeats {described(sequence)}")
    t.charge(count.maximum(0) // _COPIES_PER_INSTRUCTION)
    return sequence._replace(pointer=heap.keep(t, t.code.call("PySequence_Repeat", POINTER, sequence.pointer, count)))


def unpack(t: Translator, sequence: Item, count: int) -> list[Item]:
    if type(sequence) not in (Tuple, Array) and not is_a(sequence, list, tuple):
        raise Unsupported(f"it unpacks {described(sequence)}")
    t.require(length(t, sequence) == count)
    return [item_at(t, sequence, t.code.integer(place)) for place in range(count)]


def are_equal_texts(t: Translator, left: Item, right: Item) -> Value:
    """For strings and their characters."""
    code = t.code
    if type(left) is Character and type(right) is Character:
        return left.code_point == right.code_point
    if type(left) is Object and type(right) is Object:
        with t.hoisted_if(code.is_invariant(left.pointer) and code.is_invariant(right.pointer)):
            return code.call("PyUnicode_Compare", I32, left.pointer, right.pointer) == 0
    character, text = (left, right) if type(left) is Character else (right, left)
    with t.hoisted_if(code.is_invariant(text.pointer)):
        point = code.variable(-1)
        with code.when(length(t, text) == 1):
            point.value = item_at(t, text, code.integer(0)).code_point
        found = point.value
    return character.code_point == found  # type: ignore[no-any-return]


def is_text(item: Item) -> bool:
    return type(item) is Character or is_a(item, str)


def code_point(t: Translator, text: Item) -> Value:
    """Of a character, or of a string that has only one."""
    if not is_text(text):
        raise Unsupported(f"it compares a character with {described(text)}")
    if type(text) is Object:
        t.require(length(t, text) == 1)
        text = item_at(t, text, t.code.integer(0))
    return text.code_point  # type: ignore[no-any-return]
