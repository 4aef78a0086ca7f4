"""Subscripts and `in`, on any items."""

from __future__ import annotations

import collections
import operator

import numpy as np

from onepass.codegen.values import I64
from onepass.fusion.native import (
    array_functions,
    array_polyfills,
    deques,
    expressions,
    foreign,
    functions,
    heap,
    indexing,
    mappings,
    operators,
    polyfills,
    records,
    sequences,
)
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.conversions import WIDE, fits
from onepass.fusion.native.expressions import computed, is_array
from onepass.fusion.native.items import (
    INT,
    Array,
    Character,
    Constant,
    Display,
    Inlined,
    Item,
    Range,
    Record,
    Tuple,
    View,
    as_scalar,
    described,
    python_number,
)
from onepass.fusion.native.translator import Translator


def _is_fancy(key: Item) -> bool:
    return all(
        indexing.is_basic(each) or (is_array(each) and each.dtype.kind in "biu") for each in indexing.parts_of(key)
    )


def _is_row_of(item: Item, kinds: str) -> bool:
    return is_array(item) and len(item.shape) == 1 and item.dtype.kind in kinds


def _as_array(t: Translator, key: Item) -> Item:
    """As in `a[[i, j]]`."""
    return array_functions.array_of(t, key) if type(key) is Display else key


def get(t: Translator, container: Item, key: Item) -> Item:
    container = computed(t, container)
    if mappings.is_dict(t, container):
        return mappings.get(t, container, key)
    if type(container) is Record or records.is_structured(container):
        return records.get(t, container, key)
    if sequences.is_a(container, collections.deque):
        return deques.get(t, container, key)
    if type(container) is not Array:
        return sequences.get(t, container, key)
    if indexing.is_basic(key):
        return indexing.get(t, container, key)
    if not _is_fancy(key := _as_array(t, key)):
        raise Unsupported(f"it indexes an array with {described(key)}")
    if _is_row_of(key, "b") and container.ndim == 1:
        return Inlined(array_polyfills.chosen_items, [expressions.operand(t, container), expressions.in_memory(t, key)])
    parts = indexing.parts_of(key)
    if len(parts) == container.ndim and all(indexing.is_integer(each) or _is_row_of(each, "iu") for each in parts):
        return expressions.gather(t, container, parts)
    return foreign.call_numpy(t, operator.getitem, [container, computed(t, key)])


def set_item(t: Translator, container: Item, key: Item, item: Item) -> None:
    container = computed(t, container)
    if sequences.is_a(container, list) or mappings.is_dict(t, container):
        store = sequences.set_item if container.cls is list else mappings.set_item
        return store(t, container, key, operators.nameable(t, item))
    if type(container) is Record:
        container, key = records.place_of(t, container, key)
    if type(container) is not Array or not _is_fancy(key := _as_array(t, key)):
        raise Unsupported(f"it stores in {described(container)} at {described(key)}")
    if indexing.is_one_item(container, key):
        return indexing.set_item(t, container, key, functions.number(t, item))
    if type(item) in (Tuple, Display):  # As in `a[i, :2] = x, y`.
        item = array_functions.array_of(t, item, Constant(container.dtype))
    if indexing.is_basic(key):
        return expressions.assign(t, indexing.get(t, container, key), item)
    # With the values converted, NumPy can only raise before it has written anything.
    values = computed(t, expressions.cast(t, expressions.operand(t, item), container.dtype))
    return foreign.update(t, operator.setitem, [expressions.operand(t, container), computed(t, key), values])


def contains(t: Translator, container: Item, sought: Item, is_inverted: bool) -> Item:
    container = computed(t, container)
    if type(container) is View and container.name == "keys":
        container = container.container
    if type(container) is Tuple:
        heap.require_tuples_own(t, container.cls, "__contains__")
    number = as_scalar(t.code, sought)
    if sequences.is_a(container, set, frozenset) or mappings.is_dict(t, container):
        is_found = mappings.contains(t, container, sought)
    elif type(container) is Range and number and number.dtype.kind == "i":
        count, offset = sequences.length(t, container), number.value.to(WIDE) - container.start.to(WIDE)
        t.require(fits(offset, INT) & (offset > -(2**63)))
        offset = offset.to(I64)
        is_found = (offset % container.step == 0) & ((offset // container.step).bits < count.bits)
    elif type(container) is Tuple and not (is_array(sought) or (number and number.dtype.kind in "fc")):
        is_found = t.code.bit(False)
        for part in container.parts:
            is_found |= functions.truth(t, operators.operate(t, operator.eq, (part, sought)))
    elif (
        type(container) in (Array, Range, View)
        or (sequences.is_a(container, bytes) and not indexing.is_integer(sought))
        or (sequences.is_text(container) and type(sought) is not Character)
        or not (number or sequences.is_text(sought))
    ):
        raise Unsupported(f"it looks for {described(sought)} in {described(container)}")
    else:
        if sequences.is_a(container, bytes):
            t.require(fits(sought.value, np.dtype(np.uint8)))
        return Inlined(polyfills.lacks if is_inverted else polyfills.contains, [container, sought])
    return python_number(~is_found if is_inverted else is_found)
