"""Dicts and sets, with keys that hash and compare without running any Python."""

from __future__ import annotations

import collections
import ctypes
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, Value
from onepass.fusion.native import allocation, floats, hash_tables, heap, polyfills, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.boxes import Made
from onepass.fusion.native.items import (
    NONE,
    Constant,
    Display,
    Entries,
    Example,
    Generated,
    Inlined,
    Item,
    Object,
    Scalar,
    Tuple,
    View,
    described,
    item_of,
    new_tuple,
)
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

_SAMPLES = 16
_COUNTER_MISSING = collections.Counter.__missing__


def is_dict(t: Translator, item: Item) -> bool:
    if not sequences.is_a(item, dict, collections.defaultdict, collections.Counter):
        return False
    return all(
        heap.class_entry(t, item.cls, name) is vars(dict)[name]
        for name in ("__getitem__", "__setitem__", "__contains__", "__iter__")
    )


class _LookUp(NamedTuple):
    is_present: Value
    stored: Memory
    """A `hash_tables.Found`."""
    boxed: Value | None
    """The key that was sought. An integer needs no object for that."""


def _boxed(t: Translator, key: Item) -> Value:
    return key.pointer if type(key) is Object else allocation.hold_briefly(t, t.made(t.boxes.box(key)))


def _require_plain(t: Translator, key: Item) -> None:
    if type(key) is Tuple and key.cls is tuple:
        for each in key.parts:
            _require_plain(t, each)
    elif type(key) is Scalar and key.dtype.kind == "f":  # A NaN is found by its identity, which an item lacks.
        t.require(~floats.is_nan(key.value))
    elif not (sequences.is_text(key) or (type(key) is Scalar and key.dtype.kind != "c")):
        raise Unsupported(f"a key is {described(key)}")


def _require_other_than_globals(t: Translator, mapping: Object) -> None:
    """While a module's loop is native, its variables are in registers rather than in its dict."""
    if not (entered := t.frames[0].scope).region.flow.is_function:
        t.require(mapping.pointer != t.code.object(entered.globals))


def _call(t: Translator, name: str, *arguments: Value) -> Value:
    return t.code.call(t.code.pointer_to(hash_tables.compiled()(name)), I64, *arguments)


def _look_up(t: Translator, container: Object, key: Item) -> _LookUp:
    """If this is no exit, CPython can add, replace or remove the key without running Python."""
    _require_plain(t, key)
    t.charge(3)
    if not (is_set := sequences.is_a(container, set, frozenset)):
        _require_other_than_globals(t, container)
    boxed = None if type(key) is Scalar and key.dtype.kind == "i" else _boxed(t, key)
    sought = (t.code.null, key.value.to(I64)) if boxed is None else (boxed, t.code.integer(0))
    stored = Memory.on_stack(t.code, hash_tables.Found)
    outcome = _call(t, "in_set" if is_set else "in_dict", container.pointer, *sought, stored.pointer)
    t.exit_if_raised(outcome == hash_tables.GIVEN_UP)
    return _LookUp(outcome == hash_tables.PRESENT, stored, boxed)


def _key_to_store(t: Translator, key: Item, found: _LookUp) -> Value:
    """The key that is there already, if any, since CPython finds that without a comparison."""
    pointer = t.code.variable(found.stored.key)
    with t.code.when(~found.is_present):
        pointer.value = _boxed(t, key) if found.boxed is None else found.boxed
    return pointer.value


def _value(t: Translator, mapping: Object, key: Item, found: Value) -> Item:
    example: dict[Any, Any] = mapping.example.thing
    if type(key) is Object and t.code.is_invariant(key.pointer) and key.example.thing in example:
        return heap.unbox_one_of(t, found, [example[key.example.thing], *sequences.examples_in(t, mapping, ())])
    return heap.unbox_one_of(
        t, found, sequences.examples_in(t, mapping, [*itertools.islice(example.values(), _SAMPLES)])
    )


def get(t: Translator, mapping: Object, key: Item) -> Item:
    """A missing key is left to Python, but for a `Counter`."""
    if mapping.cls is collections.Counter and heap.class_entry(t, mapping.cls, "__missing__") is _COUNTER_MISSING:
        return _get_or(t, mapping, key, item_of(t.code, 0))
    t.require((found := _look_up(t, mapping, key)).is_present)
    return _value(t, mapping, key, found.stored.value)


def _of_dicts(name: str) -> Callable[[Callable[..., Item]], Callable[..., Item]]:
    return native(*[(cls, name) for cls in (dict, collections.defaultdict, collections.Counter)])


@_of_dicts("setdefault")
def _set_default(t: Translator, mapping: Object, key: Item, default: Item = NONE, /) -> Item:
    if t.fork((found := _look_up(t, mapping, key)).is_present):
        return _value(t, mapping, key, found.stored.value)
    if type(default) is Display:
        default = sequences.new_list(t, default.parts) if not default.parts else None
    if type(default) not in (Scalar, Object, Constant):
        raise Unsupported("setdefault has no native form for these arguments")
    set_item(t, mapping, key, default)
    return default


@_of_dicts("get")
def _get_or(t: Translator, mapping: Object, key: Item, default: Item = NONE, /) -> Item:
    found = _look_up(t, mapping, key)
    return _value(t, mapping, key, found.stored.value) if t.fork(found.is_present) else default


def set_item(t: Translator, mapping: Object, key: Item, item: Item) -> None:
    code, found = t.code, _look_up(t, mapping, key)
    if sequences.is_text(key):  # The dict may be that of a module or an instance.
        t.set_flag("stores under strings")
    t.prepare_effect()
    sequences.note_item(t, mapping, item)
    heap.note_stored(t, _keys_of(mapping), key)
    boxed, old = _key_to_store(t, key, found), found.is_present.select(found.stored.value, code.object(None))
    heap.replace(t, old, item, lambda new: code.call("PyDict_SetItem", I32, mapping.pointer, boxed, new))


def contains(t: Translator, container: Object, key: Item) -> Value:
    return _look_up(t, container, key).is_present


def new(t: Translator, cls: type) -> Object:
    """Its example stands for all that are made in this place."""
    t.add_example(place := (cls, t.position), cls, cls())
    return Object(cls, heap.keep(t, t.boxes.box(Made(cls, ()))), Example(t.facts.examples[place][cls]))


@native(set)
def _set(t: Translator, items: Item = None, /) -> Item:
    if view_of(t, items):  # CPython sizes the table first, which changes the order of its items.
        raise Unsupported(f"it makes a set of {described(items)}")
    return (
        new(t, set)
        if items is None
        else Inlined(polyfills.set_of, [items.items if type(items) is Generated else items])
    )


def combined(t: Translator, function: Callable[..., Any], first: Item, second: Item, /) -> Object:
    """A new set, from `&`, `|` or `-` of two others. Its items are expected to be like the first one's."""
    for each in (first, second):
        if not sequences.is_a(each, set):
            raise Unsupported(f"it takes {described(each)} for a set")
    sets = [first, second]
    if function is operator.and_:  # Like CPython, go through the smaller only.
        is_second_smaller = sequences.length(t, second) <= sequences.length(t, first)
        sets = [
            one._replace(pointer=is_second_smaller.select(other.pointer, one.pointer))
            for one, other in (sets, sets[::-1])
        ]
    for one, other in (sets, sets[::-1]) if function is operator.or_ else (sets,):
        t.exit_if_raised(_call(t, "can_combine", one.pointer, other.pointer) == 0)
        t.charge(sequences.length(t, one))
    return first._replace(pointer=heap.keep(t, t.boxes.box(Made(function, (first, second)))))  # type: ignore[no-any-return]


for _name, _operator in (("intersection", operator.and_), ("union", operator.or_), ("difference", operator.sub)):
    native((set, _name))(lambda t, first, second, /, *, _call=_operator: combined(t, _call, first, second))
native(dict)(lambda t: new(t, dict))


def _to_remove(t: Translator, container: Object, key: Item) -> _LookUp:
    """A variable may have the string or the tuple that the container would drop, so only numbers will do."""
    if type(key) is not Scalar:
        raise Unsupported(f"it removes {described(key)} from {described(container)}")
    t.prepare_effect()
    return _look_up(t, container, key)


def delete(t: Translator, mapping: Item, key: Item) -> None:
    if not sequences.is_a(mapping, dict, collections.defaultdict):
        raise Unsupported(f"it deletes an item of {described(mapping)}")
    t.require((found := _to_remove(t, mapping, key)).is_present)
    stored = found.stored
    heap.replace(t, stored.value, NONE, lambda new: t.code.call("PyDict_DelItem", I32, mapping.pointer, stored.key))


@native((set, "discard"))
def _discard(t: Translator, container: Object, key: Item, /) -> Item:
    found = _to_remove(t, container, key)
    t.commit()
    with t.code.when(found.is_present):
        t.fail_if(t.code.call("PySet_Discard", I32, container.pointer, found.stored.key) < 0)
    return NONE


@native((set, "remove"))
def _remove(t: Translator, container: Object, key: Item, /) -> Item:
    t.require(contains(t, container, key))
    return _discard(t, container, key)


@native((set, "add"))
def _add(t: Translator, container: Object, key: Item, /) -> Item:
    found = _look_up(t, container, key)
    t.prepare_effect()
    heap.note_stored(t, _keys_of(container), key)
    boxed = _key_to_store(t, key, found)
    t.commit()
    t.fail_if(t.code.call("PySet_Add", I32, container.pointer, boxed) < 0)
    return NONE


# Loops


def _keys_of(container: Object) -> Any:
    return "keys", id(container.example.thing)


for _name in ("keys", "values", "items"):
    _of_dicts(_name)(lambda t, mapping, /, *, _name=_name: View(mapping, _name))


def view_of(t: Translator, item: Item) -> View | None:
    """What a loop over a dict, one of its views or a set goes through."""
    if type(item) is View:
        return item
    return View(item, "") if sequences.is_a(item, set, frozenset) else View(item, "keys") if is_dict(t, item) else None


def _next_entry(t: Translator, iterator: Entries) -> tuple[Value, Memory]:
    """Whether there is one; and the place after it, its key, and a dict's value."""
    container = iterator.view.container
    found = Memory.on_stack(t.code, ctypes.c_void_p, 3)
    found[0] = iterator.place
    if iterator.view.name:
        _require_other_than_globals(t, container)
    function = "PyDict_Next" if iterator.view.name else "_PySet_NextEntry"
    return t.code.call(function, I32, container.pointer, *[found.skip(each).pointer for each in range(3)]) != 0, found


def has_next(t: Translator, iterator: Entries) -> Value:
    """A container that has changed is left to Python, which may raise."""
    t.require(sequences.length(t, iterator.view.container) == iterator.size)
    with t.code.when(iterator.left <= 0):
        t.require(~_next_entry(t, iterator)[0])
    return iterator.left > 0


def advance(t: Translator, iterator: Entries) -> tuple[Item, Entries]:
    (container, name), (is_there, found) = iterator.view, _next_entry(t, iterator)
    t.require(is_there)
    following, parts = iterator._replace(place=found.pointer.load(I64), left=iterator.left - 1), []
    if name != "values":
        keys = [*itertools.islice(container.example.thing, _SAMPLES), *t.examples(_keys_of(container))]
        parts.append(heap.unbox_one_of(t, found[1], keys))
    if name in ("values", "items"):
        parts.append(_value(t, container, NONE, found[2]))
    return new_tuple(t.code, parts) if name == "items" else parts[0], following
