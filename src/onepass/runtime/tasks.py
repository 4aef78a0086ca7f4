"""Generated code that runs numbered tasks on the thread team, as a stage with one pass whose tiles are the tasks."""

import ctypes

from onepass.codegen.function import Function
from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, Value
from onepass.runtime import executable
from onepass.runtime.executor import Job


class _Executable(ctypes.Structure):
    _fields_ = (
        ("stage", executable.Stage),
        ("group", executable.Group),
        *executable.words("grid_offset", "length"),
        ("start", executable.Start),
        ("grid", executable.Grid),
        ("loop", executable.Loop),
        *executable.words("stride"),
        ("buffer", ctypes.c_void_p),  # It is null, and each tile lies one byte on, so a tile's address is its number.
        ("argument", ctypes.c_void_p),
    )


KERNEL = (I64, POINTER, POINTER, I64, I64, I64)
"""The result and the parameters of the function that runs a task."""


def task_of(kernel: Function) -> tuple[Value, Value]:
    """In that function: the task's number, and the argument that was given to `run`."""
    return kernel.arguments[0].load(I64), kernel.arguments[1].load(POINTER)


def run(code: Function, run_stage: Value, kernel: Value, argument: Value, tasks: Value, threads: Value) -> Value:
    """Returns the bitwise or of the tasks' results. The threads have to be started already."""
    block, job = Memory.on_stack(code, _Executable), Memory.on_stack(code, Job)
    for memory in (block, job):
        code.call("memset", POINTER, memory.pointer, 0, ctypes.sizeof(memory.item))
    stage, group, grid = block.stage, block.group, block.grid
    stage.groups, group.passes = _Executable.group.offset, _Executable.grid_offset.offset
    block.grid_offset, grid.loops = _Executable.grid.offset, _Executable.loop.offset
    grid.kernel, grid.strides, block.argument = kernel, _Executable.argument.offset, argument
    stage.tasks = group.tasks = grid.runs = block.loop.iterations = tasks
    stage.group_count = stage.wakes = group.pass_count = block.stride = 1
    grid.grain = grid.accesses = grid.loop_count = grid.rows = grid.tile_rows = grid.columns = grid.tile_columns = 1
    stage.threads = threads
    job.executable, job.stage, job.buffers = block.pointer, stage, block.field("buffer")
    return code.call(run_stage, I64, job.pointer, threads)
