"""Dicts and sets, with keys that hash and compare without running any code.

A key that is there already may have the same hash and an `__eq__` of its own. If that raises, Python tries again.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import types
from collections.abc import Callable
from typing import Any

from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.fusion.lookup import find
from onepass.fusion.native import allocation, floats, heap, indexing, polyfills, sequences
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
    View,
    described,
    new_tuple,
)
from onepass.fusion.native.registry import native
from onepass.fusion.native.translator import Translator

_SAMPLES = 16


def is_dict(t: Translator, item: Item) -> bool:
    """What a subclass does about a missing key is left to Python."""
    if not sequences.is_a(item, dict, collections.defaultdict, collections.Counter):
        return False
    return all(
        heap.class_entry(t, item.cls, name) is vars(dict)[name]
        for name in ("__getitem__", "__setitem__", "__contains__", "__iter__")
    )


def _key(t: Translator, key: Item) -> Value:
    parts = indexing.parts_of(key)
    if not all(type(each) is Scalar or sequences.is_text(each) for each in parts) or getattr(key, "cls", str) not in (
        str,
        tuple,
    ):
        raise Unsupported(f"a key is {described(key)}")
    for each in parts:
        if type(each) is Scalar and each.dtype.kind in "fc":  # A NaN is found by its identity, which an item lacks.
            t.require(~floats.is_nan(each.value) & t.code.bit(each.dtype.kind == "f"))
    t.charge(3)
    return key.pointer if type(key) is Object else allocation.hold_briefly(t, t.made(t.boxes.box(key)))


def _found(t: Translator, mapping: Object, key: Value) -> Value:
    if not (entered := t.frames[0].scope).region.flow.is_function:  # Its variables are in registers.
        t.require(mapping.pointer != t.code.object(entered.globals))
    _require_plain_keys(mapping)
    found = t.code.call("PyDict_GetItemWithError", POINTER, mapping.pointer, key)
    with t.code.when(found == 0):
        t.exit_if_raised(t.code.call("PyErr_Occurred", POINTER) != 0)
    return found


def _require_plain_keys(container: Object) -> None:
    for key in itertools.islice(container.example.thing, _SAMPLES):
        if isinstance(find(type(key), "__eq__"), types.FunctionType):
            raise Unsupported(f"a {container.cls.__name__} has keys with an __eq__ of their own")


def _on_key(t: Translator, function: str, container: Object, key: Value) -> Value:
    """Call a function of the C API that changes nothing if it fails."""
    _require_plain_keys(container)
    t.exit_if_raised((result := t.code.call(function, I32, container.pointer, key)) < 0)
    return result


def _value(t: Translator, mapping: Object, key: Item, found: Value) -> Item:
    example: dict[Any, Any] = mapping.example.thing
    if type(key) is Object and t.code.is_invariant(key.pointer) and key.example.thing in example:
        return heap.unbox_one_of(t, found, [example[key.example.thing], *sequences.examples_in(t, mapping, ())])
    return heap.unbox_one_of(
        t, found, sequences.examples_in(t, mapping, [*itertools.islice(example.values(), _SAMPLES)])
    )


def get(t: Translator, mapping: Object, key: Item) -> Item:
    t.require((found := _found(t, mapping, _key(t, key))) != 0)
    return _value(t, mapping, key, found)


def _of_dicts(name: str) -> Callable[[Callable[..., Item]], Callable[..., Item]]:
    return native(*[(cls, name) for cls in (dict, collections.defaultdict, collections.Counter)])


@_of_dicts("setdefault")
def _set_default(t: Translator, mapping: Object, key: Item, default: Item = NONE, /) -> Item:
    if not t.fork((found := _found(t, mapping, _key(t, key))) == 0):
        return _value(t, mapping, key, found)
    if type(default) is Display:
        default = sequences.new_list(t, default.parts) if not default.parts else None
    if type(default) not in (Scalar, Object, Constant):
        raise Unsupported("setdefault has no native form for these arguments")
    set_item(t, mapping, key, default)
    return default


@_of_dicts("get")
def _get_or(t: Translator, mapping: Object, key: Item, default: Item = NONE, /) -> Item:
    found = _found(t, mapping, _key(t, key))
    return default if t.fork(found == 0) else _value(t, mapping, key, found)


def set_item(t: Translator, mapping: Object, key: Item, item: Item) -> None:
    code, boxed = t.code, _key(t, key)
    if sequences.is_text(key):  # The dict may be that of a module or an instance.
        t.set_flag("stores under strings")
    t.prepare_effect()
    sequences.note_item(t, mapping, item)
    heap.note_stored(t, _keys_of(mapping), key)
    old = _found(t, mapping, boxed)
    old = (old == 0).select(code.object(None), old)
    heap.replace(t, old, item, lambda new: code.call("PyDict_SetItem", I32, mapping.pointer, boxed, new))


def contains(t: Translator, container: Object, key: Item) -> Value:
    return _on_key(t, "PySequence_Contains", container, _key(t, key)) > 0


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
    """A new set from two others. Its items are expected to be like the first one's."""
    for each in (first, second):
        if not sequences.is_a(each, set):
            raise Unsupported(f"it takes {described(each)} for a set")
        _require_plain_keys(each)
        t.charge(sequences.length(t, each))
    return first._replace(pointer=heap.keep(t, t.boxes.box(Made(function, (first, second)))))  # type: ignore[no-any-return]


for _method in (set.intersection, set.union, set.difference):
    native((set, _method.__name__))(lambda t, first, second, /, *, _call=_method: combined(t, _call, first, second))
native(dict)(lambda t: new(t, dict))


def delete(t: Translator, mapping: Item, key: Item) -> None:
    """The key that the dict drops may be a string or a tuple that a variable has, so only numbers will do."""
    if not (sequences.is_a(mapping, dict) and type(key) is Scalar):
        raise Unsupported(f"it deletes {described(key)} from {described(mapping)}")
    boxed = _key(t, key)
    t.prepare_effect()
    t.require((old := _found(t, mapping, boxed)) != 0)
    heap.replace(t, old, NONE, lambda new: t.code.call("PyDict_DelItem", I32, mapping.pointer, boxed))


@native((set, "discard"))
def _discard(t: Translator, container: Object, key: Item, /) -> Item:
    if type(key) is not Scalar:  # As in `delete`.
        raise Unsupported(f"it removes {described(key)} from a set")
    boxed = _key(t, key)
    t.prepare_effect()
    _on_key(t, "PySet_Discard", container, boxed)
    t.commit()
    return NONE


@native((set, "remove"))
def _remove(t: Translator, container: Object, key: Item, /) -> Item:
    t.require(contains(t, container, key))
    return _discard(t, container, key)


@native((set, "add"))
def _add(t: Translator, container: Object, key: Item, /) -> Item:
    boxed = _key(t, key)
    t.prepare_effect()
    heap.note_stored(t, _keys_of(container), key)
    _on_key(t, "PySet_Add", container, boxed)
    t.commit()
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
    if iterator.view.name and not (entered := t.frames[0].scope).region.flow.is_function:  # As in `_found`.
        t.require(container.pointer != t.code.object(entered.globals))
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
