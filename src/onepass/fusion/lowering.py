"""Turns a program into a Problem: one region for each shape of result."""

from __future__ import annotations

import functools
import itertools

from onepass.fusion.graph import Coordinate, Layout, Line, Program, Recipe, dense
from onepass.ir.builder import Expression, Index, Term
from onepass.ir.problem import Problem, Region, Shape, View

Position = tuple[Coordinate, ...]
"""Which of a value's elements belongs to each point of a region."""


def plan(program: Program) -> Problem:
    buffers = itertools.count()
    sources = {place: program.layout(place).view(next(buffers)) for place in program.sources}
    targets = [program.layout(place).view(next(buffers)) for place in program.stores]
    results = [new_layout(program, place).view(next(buffers)) for place in program.results]

    writers: dict[Shape, _Writer] = {}

    def writer(shape: Shape) -> _Writer:
        return writers.get(shape) or writers.setdefault(shape, _Writer(program, sources, shape))

    pieces: list[Region] = []
    for place, output in zip((*program.results, *program.stores), (*results, *targets), strict=True):
        line = program.lines[place]
        if not (isinstance(line, Line) and line.recipe.kind == "join"):
            writer(output.shape).store(output, place)
            continue
        axis, start = line.recipe.axis, 0
        for piece in line.arguments:
            shape = program.layout(piece).shape
            is_stacked = len(shape) < len(output.shape)
            section = output.section(axis, start, length := 1 if is_stacked else shape[axis])
            if length:
                own = _Writer(program, sources, shape)
                own.store(section.splice(axis, 1, 0) if is_stacked else section, piece)
                pieces.append(own.expression.region())
            start += length
    if program.checked:
        place, extent = program.checked
        checker = writer(program.layout(place).shape)
        checker.expression.check(checker.term(place, checker.origin), extent)

    stages = [(each.expression.region(),) for each in writers.values()] + ([tuple(pieces)] if pieces else [])
    returns = tuple([result.buffer for result in results])
    return Problem("fuse", (*sources.values(), *targets), tuple(results), tuple(stages), returns, "list")


def new_layout(program: Program, place: int) -> Layout:
    """The layout of a new array for a line. That of a view or of a store may have gaps, which a new array lacks."""
    layout = program.layout(place)
    low, high = layout.view().bounds
    is_dense = not low and high == layout.size * layout.dtype.itemsize and 0 not in layout.strides
    line = program.lines[place]
    is_view = isinstance(line, Line) and line.recipe.kind == "view"
    return layout if is_dense and not is_view else dense(layout.dtype, layout.shape)


class _Writer:
    """Writes the formula of one region. Views and broadcasts end up in the strides of its loads."""

    def __init__(self, program: Program, sources: dict[int, View], shape: Shape) -> None:
        self._lines, self._sources, self._shape = program.lines, sources, shape
        self._terms: dict[tuple[int, Position], Term] = {}
        self._fixed = (0,) * (len(shape) + 1)
        self.expression = Expression(shape)
        self.origin = tuple([(0, *(int(axis == each) for each in range(len(shape)))) for axis in range(len(shape))])

    def store(self, output: View, place: int) -> None:
        self.expression.store(output, self.term(place, self.origin))

    def term(self, place: int, position: Position) -> Term:
        if (place, position) not in self._terms:
            line = self._lines[place]
            self._terms[place, position] = (
                self._compute(line.recipe, line.arguments, position)
                if isinstance(line, Line)
                else self.expression.load(self._view(place, position))
            )
        return self._terms[place, position]

    def _view(self, place: int, position: Position) -> View:
        source = self._sources[place]
        offset, *strides = self._combined(source.strides, position)
        return View(source.buffer, source.dtype, self._shape, tuple(strides), offset)

    def _combined(self, factors: Shape, position: Position) -> Coordinate:
        if not position:
            return self._fixed
        columns = zip(*position, strict=True)
        return tuple([sum(factor * each for factor, each in zip(factors, column, strict=True)) for column in columns])

    def _compute(self, recipe: Recipe, arguments: tuple[int, ...], position: Position) -> Term:
        expression, dtype = self.expression, recipe.layout.dtype
        if recipe.kind == "view":
            moved = [(start, self._combined(tuple(steps), position)) for start, *steps in recipe.coordinates]
            return self.term(arguments[0], tuple([(start + each[0], *each[1:]) for start, each in moved]))
        positions = [tuple([self._fixed if axis is None else position[axis] for axis in axes]) for axes in recipe.axes]
        first = int(recipe.kind == "gather")  # A table is not loaded.
        needs = zip(arguments[first:], positions[first:], recipe.reads[first:], strict=True)
        terms = [expression.cast(self.term(place, at), read) for place, at, read in needs]
        match recipe.kind:
            case "ufunc":
                return expression.apply(recipe.name, *terms, result=dtype)
            case "select":
                pairs = reversed(list(zip(terms[::2], terms[1::2], strict=False)))
                return functools.reduce(
                    lambda other, pair: expression.select(pair[0], expression.cast(pair[1], dtype), other),
                    pairs,
                    expression.cast(terms[-1], dtype),
                )
            case "gather":
                table, (index, *fill) = self._sources[arguments[0]], terms
                extent, stride = table.shape[recipe.axis], table.strides[recipe.axis]
                items = expression.gather(
                    self._view(arguments[0], positions[0]), Index(index, extent, stride, recipe.mode)
                )
                if not fill:
                    return items
                return expression.select(expression.inside(index, extent), expression.cast(items, dtype), *fill)
        return terms[0]
