"""Subscripts of arrays under a trace."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from onepass.arrays.headers import ARRAY_TYPES, Array, is_same_view
from onepass.arrays.sites import Site
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.captures import keys, masks, registry, scattering, stores
from onepass.fusion.inert import INTEGERS, Call, Kind, arrays_in
from onepass.fusion.trace.state import Trace
from onepass.graph import indexing
from onepass.graph.op import Op, Operand
from onepass.ir.problem import Refusal, View


def _gives_a_view(array: Array, items: Sequence[Any]) -> bool:
    """Given basic items. Integers alone, one for each axis, give a scalar."""
    return len(items) != array.ndim or not INTEGERS.issuperset(map(type, items))


def get_item(trace: Trace, site: Site, array: Array, key: Any, must_run: bool = False) -> Any:
    items, reason = key if type(key) is tuple else (key,), "it reads one item"
    try:
        if not all(map(keys.is_basic, items)):
            return _gather(trace, site, array, items)
        if _gives_a_view(array, items):
            return trace.view(site, operator.getitem, array, key)
    except Refusal as refusal:
        reason = str(refusal)
    if call := _left_to_numpy(trace, site, operator.getitem, (array, key)):
        if must_run:
            return trace.run(call, reason)
        trace.expect(call, reason)
    return array[key] if must_run else DECLINED


def set_item(trace: Trace, site: Site, array: Array, key: Any, value: Any) -> Any:
    items, reason = key if type(key) is tuple else (key,), "it writes one item"
    try:
        if not all(map(keys.is_basic, items)):
            return _scatter(trace, site, array, items, value)
        if _gives_a_view(array, items):
            target = trace.view(site, operator.getitem, array, key)
            # `a[i:j] += b` ends by storing the view in itself.
            if not (type(value) in ARRAY_TYPES and is_same_view(value, target)):
                stores.assign(trace, site, target, value, "unsafe")
            elif not target.flags.writeable:
                raise Refusal("the array is read-only")
            else:  # So that a replay checks that the two are still the same memory.
                trace.recorder.note_write(target)
                trace.recorder.note_use(target)
                trace.recorder.note_use(value)
            return None
    except Refusal as refusal:
        reason = str(refusal)
    if call := _left_to_numpy(trace, site, operator.setitem, (array, key, value)):
        trace.expect(call._replace(writes=(array,), kind=Kind.COMPUTES), reason)
    else:
        trace.journal.before_write(array)
    return DECLINED


def _left_to_numpy(trace: Trace, site: Site, function: Any, arguments: tuple[Any, ...]) -> Call | None:
    if (arrays := arrays_in(arguments)) is None or arguments[0].dtype.names:  # A record is a view that is no array.
        trace.foreign(site, "indexing an array", "its items or its index may have code of their own")
        return None
    indices = arrays_in(arguments[1:2]) or ()
    items = arguments[1] if type(arguments[1]) is tuple else arguments[1:2]
    has_list_beside_array = bool(indices) and list in map(type, items)
    is_by_mask = has_list_beside_array or any(each.dtype.kind == "b" or not each.ndim for each in indices)
    return Call(site, function, arguments, {}, arrays, Kind.INSPECTS if is_by_mask else Kind.COMPUTES)


def _subscript(axis: int, operands: Sequence[Operand], out: View | None) -> Op:
    table, *indices = registry.views(operands)
    return indexing.subscript(table, indices, axis)


def _gather(trace: Trace, site: Site, array: Array, items: Sequence[Any]) -> Any:
    table, axis, indices = keys.parse(trace, site, array, items)
    if indices[0].dtype.kind == "b":
        return masks.selection(trace, site, indices[0], table).pack(site, table)
    result = trace.record(site, _subscript, (axis,), (table, *indices))
    # NumPy gathers along the first axis and then transposes. That gives a view, which it never reuses as a temporary.
    return trace.view(site, operator.getitem, result, slice(None)) if axis else result


def _scatter(trace: Trace, site: Site, array: Array, items: Sequence[Any], value: Any) -> None:
    # NumPy has stricter rules for what is stored under a lone mask than under indices.
    is_lone = len(items) == 1 and type(items[0]) in ARRAY_TYPES and items[0].ndim == array.ndim
    is_regular = type(value) in ARRAY_TYPES and value.dtype == array.dtype and (value.ndim == 1 or not is_lone)
    target, axis, indices = keys.parse(trace, site, array, items, may_fix_mask=is_regular)
    if indices[0].dtype.kind == "b":
        masks.assign(trace, site, target, indices[0], value)
    else:
        scattering.assign(trace, site, target, axis, indices, value)
