"""Takes apart a subscript that has arrays in it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from onepass.arrays.headers import Array
from onepass.arrays.sites import Site
from onepass.fusion.captures import masks, registry
from onepass.fusion.inert import INTEGERS, arrays_in
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import Refusal

_MOST_AXES = 64
_ENDS = INTEGERS | {NoneType}


class Key(NamedTuple):
    view: Array
    """The array under the slices and integers, with the axes that the indices go along moved side by side."""
    axis: int
    """The first of those, which is also where the indices' own axes stand in the result."""
    indices: list[Array]
    """Arrays of integers; or one mask, over the first axes."""


def is_basic(item: Any) -> bool:
    if (kind := type(item)) is slice:
        return type(item.start) in _ENDS and type(item.stop) in _ENDS and type(item.step) in _ENDS
    return kind is NoneType or kind is EllipsisType or kind in INTEGERS


def parse(
    trace: Trace, site: Site, array: Array, items: Sequence[Any], takes_mask: bool = True, may_fix_mask: bool = True
) -> Key:
    if array.ndim + len(items) >= _MOST_AXES:
        raise Refusal("NumPy limits the number of axes and of indices")
    if arrays_in(items) is None or array.dtype.hasobject or tuple in map(type, items):
        raise Refusal("the index is not made of arrays and numbers")
    arrays = {
        place: registry.array(registry.operand(trace, site, each))
        for place, each in enumerate(items)
        if not is_basic(each)
    }
    if not arrays or not all(each.ndim and each.dtype.kind in "biu" for each in arrays.values()):
        raise Refusal("an index has no axes, or is not of integers")
    widths = {place: each.ndim if each.dtype.kind == "b" else 1 for place, each in arrays.items()}
    named = sum([widths.get(place, item is not None and item is not ...) for place, item in enumerate(items)])

    basic, axes, axis = list[Any](), list[int](), 0
    for place, item in enumerate(items):
        if place in arrays:
            axes += range(axis, axis + widths[place])
        basic += [slice(None)] * widths[place] if place in arrays else [item]
        axis += widths.get(place, array.ndim - named if item is ... else type(item) not in INTEGERS)
    view = (
        array
        if len(arrays) == len(items) and named <= array.ndim
        else trace.view(site, operator.getitem, array, tuple(basic))
    )

    # Beside an array, integers count as arrays too; and unless all are adjacent, NumPy moves their axes to the front.
    group = [place for place, item in enumerate(items) if place in arrays or type(item) in INTEGERS]
    first = axes[0] if group[-1] - group[0] < len(group) else 0
    if axes != [*range(first, first + len(axes))]:
        view = trace.view(
            site, np.ndarray.transpose, view, (*axes, *[each for each in range(view.ndim) if each not in axes])
        )

    indices: list[Array] = []
    for each in arrays.values():
        if each.dtype.kind == "b" and each.shape != view.shape[first + len(indices) :][: each.ndim]:
            raise Refusal("a mask has another shape than its axes")
        is_kept = each.dtype.kind != "b" or (takes_mask and len(arrays) == 1 and not first)
        fixed = each.dtype.kind == "b" and may_fix_mask and trace.recorder.fixed_indices(each)
        indices += fixed or ([each] if is_kept else masks.nonzero(trace, site, each))
    return Key(view, first, indices)
