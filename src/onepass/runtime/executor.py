"""Generated code that runs one task of a stage: it finds the task's tiles and calls their kernels."""

import ctypes

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.runtime import executable, system


class Job(ctypes.Structure):
    """A stage with one call's buffers."""

    _fields_ = (
        ("executable", ctypes.c_void_p),
        ("stage", ctypes.POINTER(executable.Stage)),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("flags", ctypes.c_int64),
    )


def emit(module: Module) -> None:
    _run_tiles(module.function("run_tiles", I64, POINTER, POINTER, POINTER, I64, I64, I64))
    _run_chunk(module.function("run_chunk", I64, POINTER, I64, I64))
    _run_task(module.function("run_task", I64, POINTER, I64, I64))


def _run_task(code: Function) -> None:
    """`run_task(job, task, thread)`, which returns the kernels' status bits."""
    job, (task, thread), status = Memory(code.arguments[0], Job), code.arguments[1:], code.variable(0)
    stage = job.stage
    with code.when(stage.chunks != 0):
        first_chunk, end_chunk = (stage.chunks * each // stage.tasks for each in (task, task + 1))
        with code.count(end_chunk, first_chunk) as chunk:
            status.value |= code.call("run_chunk", I64, job.pointer, chunk, thread)
        code.ret(status.value)

    group = _group_of(code, job, task)
    part, record = task - group.first_task, code.variable(job.executable.at(group.passes))
    origins = Memory.on_stack(code, ctypes.c_void_p, executable.MOST_ACCESSES)
    with code.count(group.pass_count):
        grid = Memory(job.executable.at(record.value.load(I64)), executable.Grid)
        length, starts = record.value.at(8).load(I64), Memory(record.value.at(16), executable.Start)
        with code.count(grid.accesses) as access:
            origins[access] = job.buffers[starts[access].buffer].at(starts[access].offset)
        first, end = code.variable(0), code.variable(grid.runs)
        with code.when(group.tasks > 1):
            first.value, end.value = (grid.runs * each // group.tasks for each in (part, part + 1))
        runs = (first.value, end.value)
        status.value |= code.call("run_tiles", I64, job.pointer, grid.pointer, origins.pointer, *runs, length)
        record.value = starts.skip(grid.accesses).pointer
    code.ret(status.value)


def _group_of(code: Function, job: Memory, task: Value) -> Memory:
    groups = Memory(job.executable.at(job.stage.groups), executable.Group)
    low, high = code.variable(0), code.variable(job.stage.group_count)
    with code.loop() as search:
        search.leave_if(high.value - low.value == 1)
        middle = (low.value + high.value) >> 1
        reached = groups[middle].first_task <= task
        low.value, high.value = reached.select(middle, low.value), reached.select(high.value, middle)
    return groups.skip(low.value)


def _run_chunk(code: Function) -> None:
    """Run each pass of a stage on one chunk."""
    job, (chunk, thread), status = Memory(code.arguments[0], Job), code.arguments[1:], code.variable(0)
    item, items = _chunk_bounds(code, job.stage, chunk)
    cell, into_cell = item // job.stage.cell, item % job.stage.cell
    cells = (into_cell + items - 1) // job.stage.cell + 1
    own_scratch = thread * Memory(job.executable, executable.Launch).scratch_bytes

    group = Memory(job.executable.at(job.stage.groups), executable.Group)
    record = code.variable(job.executable.at(group.passes))
    origins = Memory.on_stack(code, ctypes.c_void_p, executable.MOST_ACCESSES)
    with code.count(group.pass_count):
        grid = Memory(job.executable.at(record.value.load(I64)), executable.Grid)
        starts = Memory(record.value.at(8), executable.ChunkStart)
        with code.count(grid.accesses) as access:
            start = starts[access]
            offset = start.offset + cell * start.per_cell + into_cell * start.per_item + chunk * start.per_chunk
            offset += (start.buffer == executable.SCRATCH).select(own_scratch, 0)
            origins[access] = job.buffers[start.buffer].at(offset)
        length = (grid.scale == 0).select(items, cells * grid.scale)
        status.value |= code.call("run_tiles", I64, job.pointer, grid.pointer, origins.pointer, 0, grid.runs, length)
        record.value = starts.skip(grid.accesses).pointer
    code.ret(status.value)


def _chunk_bounds(code: Function, stage: Memory, chunk: Value) -> tuple[Value, Value]:
    """The chunk's first item, and how many it has."""
    first = code.variable(chunk * stage.step)
    items = code.variable(stage.step.minimum(stage.extent - first.value))
    with code.when(stage.halves != 0):
        # The bits of the chunk's number, from the highest down, say which half it lies in.
        first.value, items.value, bit = 0, stage.extent, code.variable(stage.chunks >> 1)
        with code.loop() as descent:
            descent.leave_if(bit.value == 0)
            half, is_second = items.value >> 1 & 0 - stage.step, chunk & bit.value != 0
            first.value += is_second.select(half, 0)
            items.value = is_second.select(items.value - half, half)
            bit.value >>= 1
    return first.value, items.value


def _run_tiles(code: Function) -> None:
    """Call a grid's kernel on the runs from `first` to `end`, leaving out what lies past `length` along the cut."""
    job, grid, origins = map(Memory, code.arguments, (Job, executable.Grid, ctypes.c_void_p))
    first, end, length = code.arguments[3:]
    all_rows = (grid.cut == executable.ROWS).select(length.minimum(grid.rows), grid.rows)
    all_columns = (grid.cut == executable.COLUMNS).select(length.minimum(grid.columns), grid.columns)
    all_planes = (grid.cut == executable.PLANES).select(length, 1)
    pointers, status = Memory.on_stack(code, ctypes.c_void_p, executable.MOST_ACCESSES), code.variable(0)
    signals = grid.flags & executable.SIGNALS != 0
    with code.when(signals):
        _take_floating_point_flags(code)
    with code.count(end * grid.grain, first * grid.grain) as tile:
        with code.count(grid.accesses) as access:
            pointers[access] = origins[access]
        rows, columns, planes = map(code.variable, (all_rows, all_columns, all_planes))
        rest, flags = code.variable(tile.bits), code.variable(grid.flags | job.flags)
        record = code.variable(job.executable.at(grid.loops))
        with code.count(grid.loop_count):
            loop = Memory(record.value, executable.Loop)
            strides = Memory(loop.skip(1).pointer, ctypes.c_int64)
            iteration, rest.value = (rest.value % loop.iterations.bits).to(I64), rest.value // loop.iterations.bits
            for remaining, step in ((rows, loop.rows), (columns, loop.columns), (planes, loop.planes)):
                remaining.value -= iteration * step
            flags.value |= (iteration != 0).select(loop.flags, 0)
            with code.count(grid.accesses) as access:
                pointers[access] = pointers[access].at(iteration * strides[access])
            record.value = strides.skip(grid.accesses).pointer
        with code.when((rows.value > 0) & (columns.value > 0) & (planes.value > 0)):
            shape = (rows.value.minimum(grid.tile_rows), columns.value.minimum(grid.tile_columns))
            parameters = job.executable.at(grid.strides)
            status.value |= code.call(grid.kernel, I64, pointers.pointer, parameters, *shape, flags.value)
    with code.when(signals):
        status.value |= _take_floating_point_flags(code)
    code.ret(status.value)


def _take_floating_point_flags(code: Function) -> Value:
    """Clear this thread's flags, and return them as NumPy's bits."""
    bits, status = system.FLOATING_POINT_FLAGS, code.variable(0)
    raised = code.call("fetestexcept", I32, code.constant(I32, sum(bits)))
    with code.when(raised != 0):  # Clearing takes many times as long as testing.
        code.call("feclearexcept", I32, raised)
        for place, bit in enumerate(bits):
            status.value |= (raised & bit != 0).select(1 << place, 0)
    return status.value
