"""Views of values that have not been computed. They become strides on the arrays that the value is made from."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onepass.fusion.graph import REMEMBERED, Array, Coordinate, Layout, Node, Recipe, Value, dense, layout_of
from onepass.graph import rules
from onepass.ir.problem import Refusal, Shape, View

Change = Callable[[Array], Array]
"""Makes a view of an array."""

_NOTHING = np.empty(1, np.dtype([]))


class Window(NamedTuple):
    """A view of a dense array that may not exist yet."""

    changes: tuple[Change, ...]
    recipe: Recipe
    offset: int
    merged: tuple[tuple[int, int], ...]
    """Pairs of the array's axes, inner and outer, that the view walks as one."""

    def on(self, array: Array) -> Array:
        for change in self.changes:
            array = change(array)
        return array


def window(base: Layout, parent: Window | None, change: Change, reshapes: bool) -> Window:
    """Asked of NumPy, with an array whose items take no memory."""
    layout, offset = (parent.recipe.layout, parent.offset) if parent else (base, 0)
    phantom, address = _phantom(layout)
    changed = change(phantom)
    if type(changed) is not np.ndarray or not changed.shape or not changed.size:
        raise Refusal("the view is a scalar, or empty")
    if not reshapes:
        strides, offset = changed.strides, offset + changed.__array_interface__["data"][0] - address
    elif changed.shape == layout.shape:
        strides = layout.strides
    elif rules.is_contiguous(layout.view()):
        strides = dense(layout.dtype, changed.shape).strides
    else:
        raise Refusal("the value is not in C order")
    recipe, merged = _recipe(base, changed.shape, strides, offset)
    return Window((*(parent.changes if parent else ()), change), recipe, offset, merged)


@functools.lru_cache(REMEMBERED)
def _phantom(layout: Layout) -> tuple[Array, int]:
    phantom = as_strided(_NOTHING, layout.shape, layout.strides)
    return phantom, phantom.__array_interface__["data"][0]


@functools.lru_cache(REMEMBERED)
def _recipe(base: Layout, shape: Shape, strides: Shape, offset: int) -> tuple[Recipe, tuple[tuple[int, int], ...]]:
    def position(address: int) -> list[int]:
        return [address // stride % extent for extent, stride in zip(base.shape, base.strides, strict=True)]

    start = position(offset)
    neighbours = [
        position(offset + stride) if extent > 1 else start for extent, stride in zip(shape, strides, strict=True)
    ]
    coordinates = tuple([(first, *(each[axis] - first for each in neighbours)) for axis, first in enumerate(start)])

    def evaluate(array: Array) -> Array:
        whole = np.ndarray(base.shape, base.dtype, strides=base.strides)
        whole[...] = array
        return np.ndarray(shape, base.dtype, whole.ravel("K"), offset, strides)

    layout = layout_of(View(0, base.dtype, shape, strides))
    recipe = Recipe("view", "view", layout, (base.dtype,), (), evaluate, cost=0, coordinates=coordinates)
    return recipe, _merged(base, shape, coordinates)


def _merged(base: Layout, shape: Shape, coordinates: tuple[Coordinate, ...]) -> tuple[tuple[int, int], ...]:
    """A coordinate that runs off the end of its axis, as after a reshape, carries into the next one."""
    axes = sorted((axis for axis, extent in enumerate(base.shape) if extent > 1), key=base.strides.__getitem__)
    merged, low, high = [], 0, 0
    for inner, outer in zip(axes, axes[1:], strict=False):  # noqa: RUF007
        start, *steps = coordinates[inner]
        reaches = [step * (extent - 1) for step, extent in zip(steps, shape, strict=True)]
        low = (low + start + sum(min(reach, 0) for reach in reaches)) // base.shape[inner]
        high = (high + start + sum(max(reach, 0) for reach in reaches)) // base.shape[inner]
        if low or high:
            merged.append((inner, outer))
    return tuple(merged)


def walks_as_one(value: Value, inner: int, outer: int, seen: set[Any]) -> bool:
    """Whether, in every array that a value is made from, the end of one axis leads on to the next step of another."""
    if not isinstance(value, Node):
        return bool(value.strides[outer] == value.strides[inner] * value.shape[inner])
    if value.array is not None:
        return walks_as_one(value.array, inner, outer, seen)
    if (value, inner, outer) in seen:
        return True
    seen.add((value, inner, outer))
    return bool(value.recipe.axes) and all(
        walks_as_one(argument, axes.index(inner), axes.index(outer), seen)
        if inner in axes and outer in axes
        else inner not in axes and outer not in axes
        for argument, axes in zip(value.arguments, value.recipe.axes, strict=True)
    )
