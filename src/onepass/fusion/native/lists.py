"""The methods of lists, and the modules `heapq` and `bisect`. CPython's own functions do the work."""

from __future__ import annotations

import bisect
import heapq

import numpy as np

from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, Value
from onepass.fusion.native import conversions, floats, foreign, operators, polyfills, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.expressions import computed
from onepass.fusion.native.items import (
    NONE,
    Constant,
    Inlined,
    Item,
    Object,
    Scalar,
    Tuple,
    described,
    item_of,
    python_number,
)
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


def _require_comparable(t: Translator, pointer: Value, like: Item) -> None:
    """The items of one list have to be alike: real numbers, strings, or tuples of those."""
    kind = abi.type_of(pointer)
    if type(like) is Tuple and like.cls is tuple:
        t.require(kind == t.code.object(tuple))
        t.require((found := Memory(pointer, abi.Tuple)).length == len(like.parts))
        for place, part in enumerate(like.parts):
            _require_comparable(t, found.items[place], part)
    else:
        t.require(floats.some(kind == t.code.object(each) for each in _types_like(like)))


def _types_like(item: Item) -> tuple[type, ...]:
    if sequences.is_text(item):
        return (str,)
    if (type(item) is Scalar and item.dtype.type in _REALS) or (type(item) is Constant and type(item.thing) is float):
        return _REALS
    raise Unsupported(f"it puts {described(item)} in order")


def _checked(t: Translator, owner: Object, index: Value, like: Item) -> Value:
    _require_comparable(t, pointer := Memory(owner.pointer, abi.List).items[index], like)
    return pointer  # type: ignore[no-any-return]


def _require_sortable(t: Translator, owner: Object) -> None:
    if t.fork((size := sequences.length(t, owner)) > 0):
        first = sequences.item_at(t, owner, t.code.integer(0))
        t.charge(size)
        with t.code.count(size) as index:
            _checked(t, owner, index, first)


@native((list, "sort"))
def _sort(t: Translator, owner: Object, /) -> Item:
    _require_sortable(t, owner)
    return foreign.change(t, list.sort, owner)


@native(sorted)
def _sorted(t: Translator, items: Item, /) -> Item:
    _require_sortable(t, items := _list(t, items))
    t.fail_if(t.code.call("PyList_Sort", I32, (made := _copy(t, items)).pointer) < 0)
    return made


@native(heapq.heappush)
def _push(t: Translator, owner: Item, item: Item, /) -> Item:
    """It compares the new item with some of its ancestors."""
    sequences.note_item(t, owner := _list(t, owner), item)
    place = t.code.variable(sequences.length(t, owner))
    with t.code.loop() as ancestors:
        ancestors.leave_if(place.value == 0)
        place.value = place.value - 1 >> 1
        _checked(t, owner, place.value, item)
    return foreign.change(t, heapq.heappush, owner, item)


@native(heapq.heappop)
def _pop(t: Translator, owner: Item, /) -> Item:
    """It compares the children along the path of the lesser ones, and the last item with those on that path."""
    code, owner = t.code, _list(t, owner)
    t.require((last := sequences.length(t, owner) - 1) >= 0)
    item, child = sequences.item_at(t, owner, code.integer(0)), code.variable(1)
    _checked(t, owner, last, item)
    with code.loop() as path:
        path.leave_if(child.value >= last)
        left = _checked(t, owner, child.value, item)
        with code.when(child.value + 1 < last):
            right = _checked(t, owner, child.value + 1, item)
            is_less = code.call("PyObject_RichCompareBool", I32, left, right, code.constant(I32, _LESS_THAN))
            t.exit_if_raised(is_less < 0)
            child.value += (is_less == 0).select(1, 0)
        child.value = 2 * child.value + 1
    sequences.outlive_container(t, item, Memory(owner.pointer, abi.List).items[0])
    foreign.change(t, heapq.heappop, owner)
    return item
