"""Computes nodes: by a kernel if a back end accepts them, else by NumPy."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onepass.dispatch import cache
from onepass.fusion import errors, lowering
from onepass.fusion.graph import Array, Layout, Line, Listing, Node, Program, Value
from onepass.fusion.journal import Journal
from onepass.ir.problem import Refusal


def compute(nodes: Sequence[Node], stores: Sequence[tuple[Node, Array]], journal: Journal) -> None:
    """Give each of `nodes` a new array, and write each store to its target, as if all inputs were read first."""
    listing = Listing()
    results, stored, targets = (*map(listing.place, nodes),), [], []
    for node, target in stores:
        stored.append(listing.place(node))
        targets.append(np.asarray(target))
    program, operands = Program(tuple(listing.lines), results, tuple(stored)), listing.arrays + targets
    action = _Pass(program, journal.warned).compute
    arrays = action(operands, journal)
    if journal.recorder:
        journal.recorder.note_stores(targets)
        for indices, extent in _checked_anyway(program, listing.arrays):
            journal.recorder.drop_check(indices, extent)
        journal.recorder.note(action, operands, arrays)
    for node, array in (*zip(nodes, arrays, strict=True), *stores):
        node.array, node.arguments = array, ()


def _checked_anyway(program: Program, arrays: list[Array]) -> Iterator[tuple[Array, int]]:
    """The arrays of indices that a program gathers by, with their extents. A view may leave some of them out."""
    if all(recipe.kind != "view" for recipe in program.recipes):
        sources = dict(zip(program.sources, arrays, strict=True))
        for line in program.lines:
            if isinstance(line, Line) and line.recipe.mode == "raise" and line.arguments[1] in sources:
                yield sources[line.arguments[1]], program.layout(line.arguments[0]).shape[line.recipe.axis]


def check_indices(indices: Value, extent: int, journal: Journal) -> None:
    """Refuse unless all the indices lie in `[-extent, extent)`. Computed ones are not kept."""
    listing = Listing()
    place = listing.place(indices)
    action = _Pass(Program(tuple(listing.lines), checked=(place, extent))).check
    if journal.recorder:
        journal.recorder.note_check(action, listing.arrays, extent, is_computed=place > 0)
    action(listing.arrays, journal)


class _Pass:
    """A program, ready to run on arrays: once, or again and again from a tape."""

    __slots__ = ("_known_entry", "_program", "_warned")

    def __init__(self, program: Program, warned: frozenset[str] = frozenset()) -> None:
        self._program, self._warned = program, warned
        self._known_entry: weakref.ref[cache.Entry] | None = None

    def _entry(self) -> cache.Entry:
        if self._known_entry and (entry := self._known_entry()) and entry.is_cached:
            return cache.hit(entry)
        entry = cache.primitive(self._program, functools.partial(lowering.plan, self._program))
        self._known_entry = weakref.ref(entry)
        return entry

    def compute(self, operands: list[Array], journal: Journal) -> list[Array]:
        program, entry = self._program, self._entry()
        # Generated code makes its own check for overlap, and gives False.
        if program.stores and entry.backend != "jit" and (not entry.primitive or entry.overlapping(operands)):
            return self._compute_then_store(operands, journal)
        arrays, raised = errors.collect(entry.primitive.run, operands) if entry.primitive else (None, [])
        if arrays is False:
            return self._compute_then_store(operands, journal)
        journal.note_pass(program, entry)
        if arrays is None:
            arrays, raised = errors.collect(_compute_in_numpy, program, operands)
        for error in raised:
            if error in self._warned:
                journal.note_error(error, program)
        return arrays

    def _compute_then_store(self, operands: list[Array], journal: Journal) -> list[Array]:
        lines, results, stores, _ = self._program
        arrays = _Pass(Program(lines, results + stores), self._warned).compute(operands[: -len(stores)], journal)
        for target in reversed(operands[-len(stores) :]):
            target[...] = arrays.pop()
        return arrays

    def check(self, arrays: list[Array], journal: Journal) -> tuple[()]:
        assert self._program.checked
        (place, extent), entry = self._program.checked, self._entry()
        journal.note_pass(self._program, entry)
        # The pass that uses the indices will report their floating-point errors.
        if entry.primitive:
            is_within = errors.collect(entry.primitive.run, arrays)[0] is not None
        else:
            (values,), _ = errors.collect(_evaluate, self._program, arrays, [place])
            values = values.astype(np.intp, copy=False)
            is_within = -extent <= values.min() and values.max() < extent
        if not is_within:
            raise Refusal("an index is out of bounds")
        return ()


def _compute_in_numpy(program: Program, arrays: list[Array]) -> list[Array]:
    values = _evaluate(program, arrays, program.results)
    layouts = [lowering.new_layout(program, place) for place in program.results]
    return [_laid_out(value, layout) for value, layout in zip(values, layouts, strict=True)]


def _evaluate(program: Program, arrays: list[Array], wanted: Sequence[int]) -> list[Array]:
    lines, sources = program.lines, iter(arrays)
    last_use = {each: place for place, line in enumerate(lines) if isinstance(line, Line) for each in line.arguments}
    values: dict[int, Any] = {}
    for place, line in enumerate(lines):
        if isinstance(line, Layout):
            values[place] = next(sources)
            continue
        reads = zip(line.arguments, line.recipe.reads, strict=True)
        values[place] = line.recipe.evaluate(*[values[each].astype(dtype, copy=False) for each, dtype in reads])
        for each in set(line.arguments).difference(wanted):
            if last_use[each] == place:
                del values[each]
    return [values[place] for place in wanted]


def _laid_out(value: Array, layout: Layout) -> Array:
    if value.base is None and value.strides == layout.strides and type(value.dtype) is type(layout.dtype):
        return value
    array: Array = np.ndarray(layout.shape, layout.dtype, strides=layout.strides)
    array[...] = value
    return array
