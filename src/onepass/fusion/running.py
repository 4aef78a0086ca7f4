"""Computes nodes: by a kernel if a back end accepts them, else by NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass import cache, dispatch, settings
from onepass.fusion import errors, lowering
from onepass.fusion.graph import Array, Layout, Line, Listing, Node, Program, Value
from onepass.fusion.journal import Journal


def compute(nodes: Sequence[Node], stores: Sequence[tuple[Node, Array]], journal: Journal) -> None:
    """Give each of `nodes` a new array, and write each store to its target, as if all inputs were read first."""
    listing = Listing()
    results, stored, targets = (*map(listing.place, nodes),), [], []
    for node, target in stores:
        stored.append(listing.place(node))
        targets.append(np.asarray(target))
    program = Program(tuple(listing.lines), results, tuple(stored))
    arrays, raised = errors.collect(_run, program, listing.arrays, targets, journal)
    for error in raised:
        journal.note_error(error, program)
    for node, array in (*zip(nodes, arrays, strict=True), *stores):
        node.array, node.arguments = array, ()


def is_within(indices: Value, extent: int, journal: Journal) -> bool:
    """Whether all the indices lie in `[-extent, extent)`. Computed ones are not kept."""
    listing = Listing()
    place = listing.place(indices)
    program = Program(tuple(listing.lines), checked=(place, extent))
    entry = _entry(program)
    journal.note_pass(program, entry)
    # The pass that uses the indices will report their floating-point errors.
    if entry.primitive:
        return errors.collect(entry.primitive.run, listing.arrays)[0] is not None
    (values,), _ = errors.collect(_evaluate, program, listing.arrays, [place])
    values = values.astype(np.intp, copy=False)
    return bool(-extent <= values.min() and values.max() < extent)


def _entry(program: Program) -> cache.Entry:
    backend = settings.backend()
    return cache.primitive((backend, program), lambda: dispatch.build(lambda: lowering.plan(program), backend))


def _run(program: Program, arrays: list[Array], targets: list[Array], journal: Journal) -> list[Array]:
    entry, operands = _entry(program), arrays + targets
    if targets and (not entry.primitive or dispatch.overlapping(entry, operands)):
        results = _run(Program(program.lines, program.results + program.stores), arrays, [], journal)
        for target in reversed(targets):
            target[...] = results.pop()
        return results
    journal.note_pass(program, entry)
    if entry.primitive and (results := entry.primitive.run(operands)) is not None:
        return list(results)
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
