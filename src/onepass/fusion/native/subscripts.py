"""Subscripts and `in`, on any items."""

from __future__ import annotations

import operator

from onepass.fusion.native import functions, indexing, operators, polyfills, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.items import Array, Inlined, Item, Scalar, Tuple, described, python_number
from onepass.fusion.native.translator import Translator


def get(t: Translator, container: Item, key: Item) -> Item:
    container = operators.computed(t, container)
    if type(container) is not Array:
        return sequences.get(t, container, key)
    if indexing.is_basic(key):
        return indexing.get(t, container, key)
    raise Unsupported(f"it indexes an array with {described(key)}")


def set_item(t: Translator, container: Item, key: Item, item: Item) -> None:
    if sequences.is_a(container, list):
        return sequences.set_item(t, container, key, operators.nameable(t, item))
    if type(container) is Array and indexing.is_one_item(container, key):
        return indexing.set_item(t, container, key, functions.number(t, item))
    raise Unsupported(f"it stores in {described(container)} at {described(key)}")


def contains(t: Translator, container: Item, sought: Item, is_inverted: bool) -> Item:
    if type(container) is Tuple and not (type(sought) is Scalar and sought.dtype.kind in "fc"):
        is_found = t.code.bit(False)
        for part in container.parts:
            is_found |= functions.truth(t, operators.operate(t, operator.eq, (part, sought)))
        return python_number(~is_found if is_inverted else is_found)
    if (
        type(container) is Array
        or sequences.is_a(container, str)
        or not (type(sought) is Scalar or sequences.is_text(sought))
    ):
        raise Unsupported(f"it looks for {described(sought)} in {described(container)}")
    return Inlined(polyfills.lacks if is_inverted else polyfills.contains, [container, sought])
