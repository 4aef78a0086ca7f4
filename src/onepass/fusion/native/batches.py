"""The generated code that runs a batch of a loop's iterations on the thread team.

A *task* runs some of the iterations, on a copy of the parts of the arrays that they own. If any iteration meets an
exit, the copies are dropped, and the loop repeats the whole batch in order on one thread. Otherwise the items that have
changed are written back. No other item is touched, since another thread or process may be writing to it.

Tasks keep no variables for Python. So the last iterations are dropped too: as many as it takes for the loop, when it
repeats them, to set every variable that the batch has set.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.target import host
from onepass.codegen.values import I32, I64, POINTER, VOID, Value, unsigned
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
"""Copying more would take longer than the iteration itself."""
_FIRST_ITERATIONS_PER_THREAD = 256
"""Early in a loop a batch is short, since later iterations may take far longer than the one that was measured."""
_COPIED_BYTES_PER_THREAD = 1 << 20
"""About what a core's own cache holds."""
_ALIGNMENT = 16
"""Of each copy, in bytes. NumPy's inner loops need aligned items."""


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
    """A dense array, of which an iteration owns `size` bytes in each of `runs` runs that lie `stride` bytes apart."""

    _fields_ = (
        ("data", _pointer),
        *words("size", "runs", "stride", "itemsize"),
        ("copy", _pointer),  # What the batch owns, run after run, for the tasks to work on. `share` sets this.
        ("original", _pointer),  # The same again, which stays as it was.
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("function", _pointer),  # `function(run, captures, start, stop, batch)` runs some iterations.
        ("captures", _pointer),
        ("run", ctypes.POINTER(Run)),
        ("pace", ctypes.POINTER(Pace)),
        *words("index", "remaining", "written_count"),  # `data` is that of the iteration with this index.
        ("written", Written * MOST_WRITTEN),
        # `share` sets the rest.
        *words("count", "tasks", "work"),  # The tasks divide the first `count` iterations among themselves.
        *words("done"),  # How many of those are written back.
        ("assigned", ctypes.POINTER(ctypes.c_int64)),  # For each iteration, the variables that it has set.
    )


@functools.cache
def share_address() -> int:
    """`share(batch)` tries `batch.count` iterations, and returns how many of them are done."""
    with locks.building:
        module = Module()
        _share(module.function("share", I64, POINTER))
        _run_task(module.function("run_iterations", *tasks.KERNEL))
        _write_back(module.function("write_back", *tasks.KERNEL))
        abi.keep_forever(compiled := engine.Code(module))
        return compiled.address("share")


def _share(code: Function) -> None:
    batch = Memory(code.arguments[0], Batch)
    pace, threads = batch.pace, native.current_settings(code)[0].minimum(Memory.of(code, state.counters).threads)
    owned = code.variable(8)  # The bytes of one iteration, with its word in `assigned`.
    with code.count(batch.written_count) as place:
        owned.value += batch.written[place].size * batch.written[place].runs
    count = _longest_batch(batch, threads, owned.value).minimum(batch.remaining)
    batch.count, batch.work = batch.remaining, count.like(0)
    code.ret_if((pace.cost > 0) & (owned.value > _MOST_BYTES_PER_INSTRUCTION * pace.cost), 0)
    code.ret_if((threads < 2) | (count < FEWEST_ITERATIONS), 0)
    memory = code.call("malloc", POINTER, 2 * (count * owned.value + _ALIGNMENT * MOST_WRITTEN))
    code.ret_if(memory == 0, 0)
    batch.count, batch.tasks = count, count.minimum(_TASKS_PER_THREAD * threads)
    _divide_memory(code, batch, memory)

    def on_the_team(kernel: str) -> Value:
        run_stage = code.pointer_to(loader.load().address("run_stage"))
        return tasks.run(code, run_stage, Value(code, POINTER, f"@{kernel}"), batch.pointer, batch.tasks, threads)

    unset, batch.done = code.variable(on_the_team("run_iterations")), 0
    for has_failed in code.either(unset.value & FAILED != 0):
        if has_failed:
            pace.failures += 1
            continue
        pace.failures, pace.cost, batch.done = (pace.failures - 1).maximum(0), batch.work // count, count
        with code.loop() as backward:
            backward.leave_if(unset.value == 0)
            batch.done -= 1
            unset.value &= ~batch.assigned[batch.done]
        on_the_team("write_back")
    code.call("free", VOID, memory)
    pace.iterations += batch.done
    code.ret(batch.done)


def _longest_batch(batch: Memory, threads: Value, owned: Value) -> Value:
    """In iterations, each of which owns so many bytes."""
    usual = batch.pace.work_per_thread // batch.pace.cost.maximum(1)
    by_work = usual.maximum((8 * usual).minimum(_USUAL_FEWEST)).maximum(FEWEST_ITERATIONS)
    by_memory = (owned * FEWEST_ITERATIONS + _COPIED_BYTES_PER_THREAD).minimum(16 * _COPIED_BYTES_PER_THREAD) // owned
    by_progress = threads * _FIRST_ITERATIONS_PER_THREAD + batch.index * 3
    longest: Value = (by_work.minimum(by_memory) * threads).minimum(by_progress) >> batch.pace.failures
    return longest


def _divide_memory(code: Function, batch: Memory, memory: Value) -> None:
    free = code.variable(memory)
    with code.count(batch.written_count) as place:
        array = batch.written[place]
        size = (batch.count * array.size * array.runs + _ALIGNMENT - 1) & -_ALIGNMENT
        array.copy, array.original, free.value = free.value, free.value.at(size), free.value.at(2 * size)
    batch.assigned = free.value


def _iterations_of_task(code: Function) -> tuple[Memory, Value, Value]:
    """The batch, and the start and the stop of this task's iterations in it."""
    task, argument = tasks.task_of(code)
    batch = Memory(argument, Batch)
    return batch, batch.count * task // batch.tasks, batch.count * (task + 1) // batch.tasks


def _runs(code: Function, batch: Memory, start: Value) -> Iterator[tuple[Memory, Value, Value, Value]]:
    """A loop over every run of every array. It yields the array, and an iteration's addresses in it and its copies."""
    with code.count(batch.written_count) as place, code.count((array := batch.written[place]).runs) as run:
        own, offset = array.data.at(run * array.stride + start * array.size), (run * batch.count + start) * array.size
        yield array, own, array.copy.at(offset), array.original.at(offset)


def _run_task(code: Function) -> None:
    (batch, start, stop), run = _iterations_of_task(code), Memory.on_stack(code, Run)
    code.call("memset", POINTER, run.pointer, code.constant(I32, 0), ctypes.sizeof(Run))
    run.header, run.started, run.is_task = batch.run.header, batch.run.started, 1
    for array, own, copy, original in _runs(code, batch, start):
        code.call("memcpy", POINTER, copy, own, size := (stop - start) * array.size)
        code.call("memcpy", POINTER, original, copy, size)  # Not from the array, which may have changed meanwhile.
    result = code.call(batch.function, I64, run.pointer, batch.captures, start, stop, batch.pointer)
    with code.count(run.header.sites * SLOTS_OF_A_SITE) as slot:
        code.call("free", VOID, run.slots[slot])
    batch.field("work").pointer.atomic("add", run.work, "monotonic")  # Relaxed: it is read after the team has finished.
    code.ret(result)


def _write_back(code: Function) -> None:
    batch, start, stop = _iterations_of_task(code)
    for array, *places in _runs(code, batch, start):
        size = (stop.minimum(batch.done) - start).maximum(0) * array.size
        for itemsize in (1, 2, 4, 8):  # A complex128 counts as two items.
            with code.when(array.itemsize.minimum(8) == itemsize):
                _store_changes(code, places, size, itemsize)
    code.ret(0)


def _store_changes(code: Function, places: list[Value], size: Value, itemsize: int) -> None:
    """Of `size` bytes, store in the array each item in which its copy differs from the original."""
    whole = size & -host().vector_bytes
    for start, stop, step in ((0, whole, host().vector_bytes), (whole, size, itemsize)):
        with code.count(stop, start, step) as offset:
            own, copy, original = (each.at(offset) for each in places)
            new, old = (each.load(unsigned(8 * itemsize).times(step // itemsize)) for each in (copy, original))
            if step > itemsize:
                own.store_where(new != old, new)
                continue
            with code.when(new != old):
                own.store(new)
