"""What has been recorded and not yet computed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onepass.dispatch.signature import dtype_key
from onepass.ir.problem import DType, Shape, View

Array: TypeAlias = NDArray[Any]

REMEMBERED = 4096
"""How many layouts, and recipes of each kind, are kept. They compare by identity, which makes a graph a cheap key."""


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    dtype: DType
    shape: Shape
    strides: Shape
    size: int

    def view(self, buffer: int = 0) -> View:
        return View(buffer, self.dtype, self.shape, self.strides)


@functools.lru_cache(REMEMBERED)
def _layout(key: Hashable, dtype: DType, shape: Shape, strides: Shape) -> Layout:
    return Layout(dtype, shape, strides, math.prod(shape))


def layout_of(thing: Array | View | Layout) -> Layout:
    return _layout(dtype_key(dtype := thing.dtype), dtype, thing.shape, thing.strides)


def dense(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Layout:
    return layout_of(View.dense(0, dtype, shape, order))


Coordinate: TypeAlias = tuple[int, ...]
"""A position along one axis, as a start and then a step for each axis of another array."""


@dataclass(frozen=True, eq=False, slots=True)
class Recipe:
    """An operation with all of NumPy's rules settled, for arguments of certain layouts."""

    kind: Literal["ufunc", "copy", "select", "gather", "view", "join"]
    name: str
    layout: Layout
    """The result's, as NumPy would make it."""
    reads: tuple[DType, ...]
    """What each argument is cast to."""
    axes: tuple[tuple[int | None, ...], ...]
    """For each axis of each argument, the result's axis that it follows, if any."""
    evaluate: Callable[..., Any]
    """Computes it in NumPy, from the cast arguments."""
    cost: int = 1
    """For each element, in additions."""
    axis: int = 0
    """Of a gather or a join."""
    mode: str = ""
    """Of a gather."""
    coordinates: tuple[Coordinate, ...] = ()
    """Where a view's elements lie in its argument."""


class Node:
    """One value. Its meaning never changes, but once computed it lets go of its arguments."""

    __slots__ = ("arguments", "array", "cost", "is_urgent", "recipe", "was_inlined")

    def __init__(self, recipe: Recipe, arguments: Sequence[Value], cost: int) -> None:
        self.recipe, self.arguments, self.cost = recipe, arguments, cost
        self.array: Array | None = None
        self.is_urgent = False
        """It reads memory that could change unseen, so it cannot wait."""
        self.was_inlined = False
        """A kernel has computed it once already, without keeping it."""


Value: TypeAlias = "Node | Array"


class Line(NamedTuple):
    """A node of a program. Its arguments are the positions of earlier lines."""

    recipe: Recipe
    arguments: tuple[int, ...]


class Program(NamedTuple):
    """A graph without its data: the key to a primitive. Its operands are its arrays in order, then its targets."""

    lines: tuple[Line | Layout, ...]
    results: tuple[int, ...] = ()
    """The lines to compute into new arrays."""
    stores: tuple[int, ...] = ()
    """The lines to compute into existing arrays, the targets."""
    checked: tuple[int, int] | None = None
    """A line of indices, and the extent that they have to lie within."""

    @property
    def recipes(self) -> list[Recipe]:
        return [line.recipe for line in self.lines if isinstance(line, Line)]

    @property
    def sources(self) -> list[int]:
        """The lines that are arrays."""
        return [place for place, line in enumerate(self.lines) if isinstance(line, Layout)]

    def layout(self, place: int) -> Layout:
        line = self.lines[place]
        return line if isinstance(line, Layout) else line.recipe.layout


class Listing:
    """Writes nodes down as lines, each after those that it needs."""

    def __init__(self) -> None:
        self.lines: list[Line | Layout] = []
        self.arrays: list[Array] = []
        self._places: dict[int, int] = {}

    def __contains__(self, node: Node) -> bool:
        return id(node) in self._places

    def place(self, value: Value) -> int:
        places, lines = self._places, self.lines
        if type(value) is Node:
            if value.array is None:
                if id(value) not in places:
                    lines.append(_line((value.recipe, (*map(self.place, value.arguments),))))
                    places[id(value)] = len(lines) - 1
                return places[id(value)]
            value = value.array
        if id(value) not in places:
            places[id(value)] = len(lines)
            self.arrays.append(array := np.asarray(value))
            lines.append(layout_of(array))
        return places[id(value)]


_line = functools.partial(tuple.__new__, Line)
"""Several times as quick as the class itself."""
