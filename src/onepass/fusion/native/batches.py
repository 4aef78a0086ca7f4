"""The generated code that runs a batch of a loop's iterations on the thread team, and can undo them.

A task first saves the parts of the arrays that its iterations own. If any iteration meets an exit, the whole batch is
undone, and the loop repeats it in order on one thread.

Tasks keep no variables for Python. So the last iterations are undone too: as many as it takes for the loop, when it
repeats them, to set every variable that the batch has set.
"""

from __future__ import annotations

import ctypes
import functools

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.fusion.native.support import SLOTS_OF_A_SITE, Run
from onepass.runtime import abi, loader, native, state, tasks
from onepass.runtime.executable import words
from onepass.support import locks

_pointer = ctypes.c_void_p
FAILED = 1 << 62
"""What a task returns if it has met an exit. Otherwise it returns a bit for each variable that it has set."""
MOST_WRITTEN, FEWEST_ITERATIONS, MOST_ITERATIONS = 16, 4, 1 << 22
_TASKS_PER_THREAD = 16
_USUAL_FEWEST = 32
"""Iterations for each thread. Slow ones get a longer batch, since one of each batch is run twice."""
_MOST_BYTES_PER_INSTRUCTION = 4
"""Saving more would take longer than the iteration itself."""
_FIRST_ITERATIONS_PER_THREAD = 256
"""Early in a loop a batch is short, since later iterations may take far longer than the one that was measured."""
_SAVED_BYTES_PER_THREAD = 1 << 20
"""About what a core's own cache holds."""


class Pace(ctypes.Structure):
    """What a loop keeps from one batch to the next. Work is counted in instructions of bytecode."""

    _fields_ = words(
        "least_work",  # Less does not repay waking the team.
        "work_per_thread",  # In one batch.
        "cost",  # The work of an iteration, as last measured.
        "failures",  # Each halves the length of a batch, until a success makes up for it.
        "iterations",  # How many the team has run.
    )


class Written(ctypes.Structure):
    """A dense array, of which an iteration owns `size` bytes in each of so many runs."""

    _fields_ = (("data", _pointer), *words("size", "runs", "stride"))


class Batch(ctypes.Structure):
    _fields_ = (
        ("function", _pointer),  # `function(run, captures, start, stop, assigned)` runs some iterations.
        ("captures", _pointer),
        ("run", ctypes.POINTER(Run)),
        ("pace", ctypes.POINTER(Pace)),
        *words("index", "remaining", "written_count"),  # `data` is that of the iteration with this index.
        ("written", Written * MOST_WRITTEN),
        # `share` sets the rest.
        *words("count", "tasks", "work"),
        ("assigned", ctypes.POINTER(ctypes.c_int64)),  # For each iteration, the variables that it has set.
        ("saved", _pointer),
    )


@functools.cache
def share_address() -> int:
    """`share(batch)` tries `batch.count` iterations, and returns how many of them stay done."""
    with locks.building:
        module = Module()
        _share(module.function("share", I64, POINTER))
        _run_task(module.function("run_iterations", *tasks.KERNEL))
        _copy(module.function("copy_owned", VOID, POINTER, I64, I64, I64))
        abi.keep_forever(compiled := engine.Code(module))
        return compiled.address("share")


def _share(code: Function) -> None:
    batch = Memory(code.arguments[0], Batch)
    pace, threads = batch.pace, native.current_settings(code)[0].minimum(Memory.of(code, state.counters).threads)
    each = code.variable(8)
    with code.count(batch.written_count) as place:
        each.value += batch.written[place].size * batch.written[place].runs
    usual = pace.work_per_thread // pace.cost.maximum(1)
    by_work = usual.maximum((8 * usual).minimum(_USUAL_FEWEST)).maximum(FEWEST_ITERATIONS)
    by_memory = (_SAVED_BYTES_PER_THREAD + each.value * FEWEST_ITERATIONS).minimum(
        16 * _SAVED_BYTES_PER_THREAD
    ) // each.value
    most = (by_work.minimum(by_memory) * threads).minimum(_FIRST_ITERATIONS_PER_THREAD * threads + 3 * batch.index)
    batch.count, batch.work = batch.remaining, 0
    count = (most >> pace.failures).minimum(batch.remaining)
    code.ret_if((pace.cost > 0) & (each.value > _MOST_BYTES_PER_INSTRUCTION * pace.cost), 0)
    code.ret_if((threads < 2) | (count < FEWEST_ITERATIONS), 0)
    code.ret_if((memory := code.call("malloc", POINTER, count * each.value)) == 0, 0)
    assigned = Memory(memory, ctypes.c_int64)
    batch.assigned, batch.saved = assigned, assigned.skip(count).pointer
    batch.count, batch.tasks = count, count.minimum(_TASKS_PER_THREAD * threads)
    run_stage, kernel = code.pointer_to(loader.load().address("run_stage")), Value(code, POINTER, "@run_iterations")
    unset, done = (
        code.variable(tasks.run(code, run_stage, kernel, batch.pointer, batch.tasks, threads)),
        code.variable(0),
    )
    for has_failed in code.either(unset.value & FAILED != 0):
        if has_failed:
            pace.failures += 1
            continue
        pace.failures, pace.cost, done.value = (pace.failures - 1).maximum(0), batch.work // count, count
        with code.loop() as backward:
            backward.leave_if(unset.value == 0)
            done.value -= 1
            unset.value &= ~assigned[done.value]
    code.call("copy_owned", VOID, batch.pointer, done.value, count, 1)
    code.call("free", VOID, memory)
    pace.iterations += done.value
    code.ret(done.value)


def _run_task(code: Function) -> None:
    task, argument = tasks.task_of(code)
    batch, run = Memory(argument, Batch), Memory.on_stack(code, Run)
    start, stop = (batch.count * each // batch.tasks for each in (task, task + 1))
    code.call("memset", POINTER, run.pointer, code.constant(I32, 0), ctypes.sizeof(Run))
    run.header, run.started, run.is_task = batch.run.header, batch.run.started, 1
    code.call("copy_owned", VOID, batch.pointer, start, stop, 0)
    result = code.call(batch.function, I64, run.pointer, batch.captures, start, stop, batch.assigned.pointer)
    with code.count(run.header.sites * SLOTS_OF_A_SITE) as slot:
        code.call("free", VOID, run.slots[slot])
    batch.field("work").pointer.atomic("add", run.work, "monotonic")  # Relaxed: it is read after the team has finished.
    code.ret(result)


def _copy(code: Function) -> None:
    """`copy_owned(batch, start, stop, is_undoing)` saves what some iterations own, or puts it back."""
    batch, start, stop, is_undoing = Memory(code.arguments[0], Batch), *code.arguments[1:]
    saved = code.variable(batch.saved)
    with code.count(batch.written_count) as place:
        array = batch.written[place]
        with code.count(array.runs) as run:
            own, copy = array.data.at(run * array.stride + start * array.size), saved.value.at(start * array.size)
            ends = (is_undoing != 0).select(own, copy), (is_undoing != 0).select(copy, own)
            code.call("memcpy", POINTER, *ends, (stop - start) * array.size)
            saved.value = saved.value.at(batch.count * array.size)
