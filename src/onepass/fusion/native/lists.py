"""The methods of lists, and the modules `heapq` and `bisect`. CPython's own functions do the work."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, POINTER, Value
from onepass.fusion.native import conversions, floats, foreign, heap, operators, polyfills, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.expressions import computed
from onepass.fusion.native.items import NONE, Inlined, Item, Object, Scalar, Tuple, described, item_of, python_number
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator
from onepass.runtime import abi

_REALS = (float, int, np.float64, np.int64, np.int32)
"""Comparing two of these runs no code of the user's, and gives no warning."""
_LESS_THAN = 0


def _list(t: Translator, item: Item) -> Object:
    if not sequences.is_a(item := computed(t, item), list):
        raise Unsupported(f"it takes {described(item)} for a list")
    return item  # type: ignore[no-any-return]


def _copy(t: Translator, owner: Item, /) -> Item:
    return sequences.get(t, _list(t, owner), item_of(t.code, slice(None)))


native((list, "append"))(lambda t, owner, item, /: sequences.append(t, owner, operators.nameable(t, item)))
native((list, "pop"))(lambda t, owner, key=None, /: sequences.pop(t, owner, key))
native((list, "copy"))(_copy)
native((list, "reverse"))(lambda t, owner, /: foreign.change(t, list.reverse, owner))
native((list, "index"))(lambda t, owner, item, /: Inlined(polyfills.place_of, [owner, _number(item)]))
native((list, "count"))(lambda t, owner, item, /: Inlined(polyfills.count_of, [owner, _number(item)]))
native(bisect.bisect_left)(lambda t, a, x, /: Inlined(polyfills.bisect_left, [a, _number(x)]))
native(bisect.bisect_right)(lambda t, a, x, /: Inlined(polyfills.bisect_right, [a, _number(x)]))


def _number(item: Item) -> Item:
    if type(item) is not Scalar:
        raise Unsupported(f"it looks for {described(item)}")
    return item


@native((list, "extend"))
def _extend(t: Translator, owner: Object, items: Item, /) -> Item:
    sequences.extend(t, owner, computed(t, items))
    return NONE


@native((list, "insert"))
def _insert(t: Translator, owner: Object, index: Item, item: Item, /) -> Item:
    sequences.note_item(t, owner, item := operators.nameable(t, item))
    t.charge(sequences.length(t, owner) // 16)
    return foreign.change(t, list.insert, owner, python_number(conversions.index(t, index, "an index")), item)


# Whatever compares items


def _require_comparable(t: Translator, pointer: Value, are_tuples: Value) -> None:
    """The items of one list have to be all numbers, or all tuples of numbers."""

    def require_real(number: Value) -> None:
        t.require(floats.some(abi.type_of(number) == t.code.object(each) for each in _REALS))

    for is_tuple in t.code.either(are_tuples):
        if not is_tuple:
            require_real(pointer)
            continue
        t.require(abi.type_of(pointer) == t.code.object(tuple))
        with t.code.count((parts := Memory(pointer, abi.Tuple)).length) as place:
            require_real(parts.items[place])


def _comparing(t: Translator, owner: Object) -> Callable[[Value], Value]:
    """For a list that is not empty. Returns a function that returns an item, having checked it."""
    items = Memory(owner.pointer, abi.List).items
    are_tuples = abi.type_of(items[0]) == t.code.object(tuple)

    def checked(index: Value) -> Value:
        _require_comparable(t, item := items[index], are_tuples)
        return item  # type: ignore[no-any-return]

    return checked


def _require_sortable(t: Translator, owner: Object) -> None:
    t.charge(size := sequences.length(t, owner))
    with t.code.when(size > 0):
        checked = _comparing(t, owner)
        with t.code.count(size) as index:
            checked(index)


@native((list, "sort"))
def _sort(t: Translator, owner: Object, /) -> Item:
    _require_sortable(t, owner)
    return foreign.change(t, list.sort, owner)


@native(sorted)
def _sorted(t: Translator, items: Item, /) -> Item:
    _require_sortable(t, made := _copy(t, items))
    t.fail_if(t.code.call("PyList_Sort", I32, made.pointer) < 0)
    return made


@native(heapq.heappush)
def _push(t: Translator, owner: Item, item: Item, /) -> Item:
    """It compares the new item with some of its ancestors."""
    code, owner, is_tuple = t.code, _list(t, owner), type(item) is Tuple and item.cls is tuple
    parts: Any = item.parts if is_tuple else [item]
    if not all(type(each) is Scalar and each.dtype.type in _REALS for each in parts):
        raise Unsupported(f"a heap holds {described(item)}")
    sequences.note_item(t, owner, item)
    place = code.variable(sequences.length(t, owner))
    with code.loop() as ancestors:
        ancestors.leave_if(place.value == 0)
        place.value = place.value - 1 >> 1
        _require_comparable(t, Memory(owner.pointer, abi.List).items[place.value], code.bit(is_tuple))
    return foreign.change(t, heapq.heappush, owner, item)


@native(heapq.heappop)
def _pop(t: Translator, owner: Item, /) -> Item:
    """It compares the children along the path of the lesser ones, and the last item with those on that path."""
    code, owner = t.code, _list(t, owner)
    t.require((last := sequences.length(t, owner) - 1) >= 0)
    item = sequences.item_at(t, owner, code.integer(0))
    checked, child = _comparing(t, owner), code.variable(1)
    checked(last)
    with code.loop() as path:
        path.leave_if(child.value >= last)
        left = checked(child.value)
        with code.when(child.value + 1 < last):
            is_less = code.call(
                "PyObject_RichCompareBool", I32, left, checked(child.value + 1), code.constant(I32, _LESS_THAN)
            )
            t.made((is_less < 0).select(code.null, left))
            child.value += (is_less == 0).select(1, 0)
        child.value = 2 * child.value + 1
    if type(item) is not Scalar:
        heap.keep(t, abi.hold(Memory(owner.pointer, abi.List).items.pointer.load(POINTER)))
    foreign.change(t, heapq.heappop, owner)
    return item
