"""Generated code that runs one task of a stage: it finds the task's tiles and calls their kernels."""

import ctypes
import platform

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.runtime import abi, executable


class Job(ctypes.Structure):
    """A stage with one call's buffers."""

    _fields_ = (
        ("image", ctypes.c_void_p),
        ("stage", ctypes.POINTER(executable.Stage)),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("flags", ctypes.c_int64),
    )


def emit(module: Module) -> None:
    _run_tiles(module.function("run_tiles", I64, POINTER, POINTER, POINTER, I64, I64))
    _run_task(module.function("run_task", I64, POINTER, I64))


def _run_task(code: Function) -> None:
    job, task = Memory(code.arguments[0], Job), code.arguments[1]
    groups = Memory(job.image.at(job.stage.groups), executable.Group)
    low, high = code.variable(0), code.variable(job.stage.group_count)
    with code.loop() as search:
        search.leave_if(high.value - low.value == 1)
        middle = (low.value + high.value) >> 1
        reached = groups[middle].first_task <= task
        low.value, high.value = reached.select(middle, low.value), reached.select(high.value, middle)

    group = groups[low.value]
    part, region, status = (task - group.first_task, code.variable(job.image.at(group.regions)), code.variable(0))
    with code.count(group.region_count):
        grid = Memory(job.image.at(region.value.load(I64)), executable.Grid)
        starts = Memory(region.value.at(8), executable.Start)
        first, end = code.variable(0), code.variable(grid.runs)
        with code.when(group.tasks > 1):
            first.value, end.value = (grid.runs * each // group.tasks for each in (part, part + 1))
        status.value |= code.call(
            "run_tiles",
            I64,
            job.pointer,
            grid.pointer,
            starts.pointer,
            first.value * grid.grain,
            end.value * grid.grain,
        )
        region.value = starts.skip(grid.accesses).pointer
    code.give(status.value)


def _run_tiles(code: Function) -> None:
    job, grid, starts = map(Memory, code.arguments, (Job, executable.Grid, executable.Start))
    first, end = code.arguments[3:]
    pointers, status = Memory.on_stack(code, ctypes.c_void_p, executable.MOST_ACCESSES), code.variable(0)
    signals = grid.flags & executable.SIGNALS != 0
    with code.when(signals):
        _take_floating_point_flags(code)
    with code.count(end, first) as tile:
        with code.count(grid.accesses) as access:
            pointers[access] = job.buffers[starts[access].buffer].at(starts[access].offset)
        rest, row, column = code.variable(tile.bits), code.variable(0), code.variable(0)
        with code.count(grid.loop_count) as depth:
            loop = Memory(job.image.at(grid.loops), ctypes.c_int64).skip(depth * (grid.accesses + 3))
            turn, rest.value = (rest.value % loop[0].bits).to(I64), rest.value // loop[0].bits
            row.value += turn * loop[1]
            column.value += turn * loop[2]
            with code.count(grid.accesses) as access:
                pointers[access] = pointers[access].at(turn * loop[access + 3])
        rows = grid.tile_rows.minimum(grid.rows - row.value)
        columns = grid.tile_columns.minimum(grid.columns - column.value)
        strides, flags = job.image.at(grid.strides), grid.flags | job.flags
        status.value |= code.call(grid.kernel, I64, pointers.pointer, strides, rows, columns, flags)
    with code.when(signals):
        status.value |= _take_floating_point_flags(code)
    code.give(status.value)


def _take_floating_point_flags(code: Function) -> Value:
    """Clear this thread's flags, and give them as NumPy's bits."""
    bits, status = abi.FLOATING_POINT_FLAGS[platform.machine()], code.variable(0)
    raised = code.call("fetestexcept", I32, code.constant(I32, sum(bits)))
    with code.when(raised != 0):  # Clearing takes many times as long as testing.
        code.call("feclearexcept", I32, raised)
        for place, bit in enumerate(bits):
            status.value |= (raised & bit != 0).select(1 << place, 0)
    return status.value
