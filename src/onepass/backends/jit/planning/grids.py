"""The plan of one pass, whatever its kind: a kernel, and the tiles to call it on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onepass.backends.jit.planning.folds import FoldSchedule
from onepass.backends.jit.planning.hazards import updates_in_place
from onepass.backends.jit.planning.nests import LoopNest
from onepass.backends.jit.planning.schedule import Schedule
from onepass.backends.jit.planning.tiles import Tiling
from onepass.ir.axes import Axis
from onepass.ir.opcodes import sets_hardware_flags
from onepass.ir.problem import Formula, Region, Shape
from onepass.runtime.executable import SIGNALS
from onepass.runtime.kernel_abi import IN_PLACE


@dataclass(frozen=True)
class LoopCaller:
    """The kernel for a `LoopCall`, with how many it has of each."""

    operands: int
    core_dimensions: int
    core_strides: int
    fails_if_invalid: bool


KernelKey = tuple[Formula, Schedule | FoldSchedule] | LoopCaller
"""All that a kernel's machine code depends on."""


class Loop(NamedTuple):
    """As `executable.Loop`."""

    iterations: int
    rows: int
    columns: int
    planes: int
    flags: int
    strides: Shape


class Grid(NamedTuple):
    """As `executable.Grid`."""

    kernel: KernelKey
    rows: Axis
    columns: Axis
    tile_rows: int
    tile_columns: int
    loops: Sequence[Loop]
    shifts: Sequence[int]
    """How far the first tile lies from each access's start."""
    flags: int = 0
    grain: int = 1
    parameters: Sequence[int] = ()
    """Words for the kernel, which follow its strides."""
    cut: int = 0
    scale: int = 0

    @property
    def runs(self) -> int:
        return math.prod([loop.iterations for loop in self.loops]) // self.grain


def region_grid(region: Region, nest: LoopNest, tiling: Tiling) -> Grid:
    flags = tiling.flags | SIGNALS * any(map(sets_hardware_flags, region.formula)) | IN_PLACE * updates_in_place(region)
    loops = [Loop(loop.iterations, loop.rows, loop.columns, 0, 0, loop.strides) for loop in tiling.loops]
    shape = (nest.rows, nest.columns, tiling.rows, tiling.columns)
    return Grid((region.formula, nest.schedule), *shape, loops, nest.shifts, flags, tiling.grain)
