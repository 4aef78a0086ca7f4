"""One executable for many lengths of its operands' first axes.

It is planned for the greatest lengths, and the executor leaves out the tiles that lie beyond the actual ones. What else
changes with the lengths, such as the result's shape or where each piece of a join goes, is linear in them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.backends.jit.planning.chunks import coordinate_of
from onepass.backends.jit.planning.interleaving import interleave
from onepass.backends.jit.primitive import Launchable, Writer, WrittenRegion
from onepass.ir.passes import Stage
from onepass.ir.problem import Problem, Refusal, Region
from onepass.runtime import executable
from onepass.staging.cutting import axes_of

_SHORTEST = 2
"""An axis of length 1 broadcasts, so it has plans of its own."""
_WORD = ctypes.sizeof(ctypes.c_int64)


class Stretchable:
    """`plan` writes the Problem for `count` lengths, each from 2 to `longest`."""

    def __init__(self, plan: Callable[[Sequence[int]], Problem], count: int, longest: int) -> None:
        problem, shortest = plan([longest] * count), plan([_SHORTEST] * count)
        one_shorter = [plan([longest - (each == changed) for each in range(count)]) for changed in range(count)]
        regions = [_regions(each) for each in (problem, shortest, *one_shorter)]
        forms = list(map(_form, (problem, shortest, *one_shorter), regions))
        if any(form != forms[0] for form in forms):
            raise Refusal("the formula or the strides depend on the lengths")

        writer = Writer(problem)
        cuts = [_cut(writer, *each) for each in zip(writer.regions, *regions[:2], strict=True)]
        words = [
            dict(_words(writer, cuts, *each)) for each in zip((problem, shortest, *one_shorter), regions, strict=True)
        ]
        full, least, *shorter = (np.array(list(each.values())) for each in words)
        self._slopes = full - np.array(shorter)
        self._origin = full - longest * self._slopes.sum(0)
        if (self._origin + _SHORTEST * self._slopes.sum(0) != least).any():
            raise Refusal("the plan is not linear in the lengths")
        self._places, self._launchable = np.array(list(words[0])) // _WORD, Launchable(writer)

    def run(self, lengths: Sequence[int], operands: list[Any]) -> Any:
        words = self._launchable.executable.view(np.int64).copy()
        words[self._places] = self._origin + np.dot(lengths, self._slopes)
        return self._launchable.launch(words, operands)


def _regions(problem: Problem) -> list[Region]:
    stages = [stage for stage in problem.stages if not isinstance(stage, Stage)]
    has_one_result = len(problem.results) == 1 and problem.results[0].shape and problem.form != "list"
    if len(stages) < len(problem.stages) or problem.temporaries or not has_one_result:
        raise Refusal("only plain regions with one new result can stretch")
    return [region for stage in stages for region in interleave(stage)]


def _form(problem: Problem, regions: Sequence[Region]) -> object:
    """What has to be the same at all lengths."""
    (result,) = problem.results
    layouts = [(each.formula, [access._replace(offset=0) for access in each.accesses]) for each in regions]
    return result.dtype, result.shape[1:], result.strides, layouts


def _cut(writer: Writer, written: WrittenRegion, region: Region, shortest: Region) -> tuple[int, int] | None:
    """Make a region's grid end where its record says. Returns the axis that varies, and the grid's items for each."""
    varying = [axis for axis, extent in enumerate(region.shape) if extent != shortest.shape[axis]]
    if not varying:
        return None
    cut = axes_of(region)[varying[0]]
    coordinate, axis = coordinate_of(written.nest, cut)
    grid = executable.Grid.from_buffer(writer.data, written.grid)
    is_fixed_width = coordinate == executable.COLUMNS and written.nest.schedule.short_rows
    if len(varying) > 1 or coordinate == executable.PLANES or is_fixed_width or grid.cut not in (0, coordinate):
        raise Refusal("the length is not that of a tile's rows or columns")
    grid.cut = coordinate
    return varying[0], axis.extent // cut.extent


def _words(
    writer: Writer, cuts: Sequence[tuple[int, int] | None], problem: Problem, regions: Sequence[Region]
) -> Iterator[tuple[int, int]]:
    """The place of each word that may change, and its value for one Problem."""
    (result,), place = problem.results, executable.Launch.from_buffer(writer.data).results
    record = executable.Result.from_buffer(writer.data, place)
    yield record.shape, result.shape[0]
    yield place + executable.Result.pooled_bytes.offset, result.nbytes * bool(record.pooled_bytes)
    for written, cut, region in zip(writer.regions, cuts, regions, strict=True):
        if cut:
            yield written.record + _WORD, region.shape[cut[0]] * cut[1]
        for index, (access, shift) in enumerate(zip(region.accesses, written.nest.shifts, strict=True)):
            start = written.record + 2 * _WORD + index * ctypes.sizeof(executable.Start)  # After the grid and extent.
            yield start + executable.Start.offset.offset, access.offset + shift
