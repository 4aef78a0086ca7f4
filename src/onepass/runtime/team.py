"""Generated code that shares a stage's tasks among threads. The caller is worker 0.

Each worker starts on its own run of tasks, so that the same core meets the same data on every call, and then
takes what is left of the others'. Nobody waits for a worker that has not joined in.
"""

import ctypes
import sys

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.runtime import system
from onepass.runtime.executable import words
from onepass.runtime.executor import Job
from onepass.support.hardware import CACHE_LINE
from onepass.support.settings import MOST_THREADS

_SPIN_NANOSECONDS = 100_000
"""About what it costs to fall asleep and be woken, on a virtual machine."""
_WORKER_YIELDS_AFTER, _CALLER_YIELDS_AFTER = 20_000, 200_000
"""Nanoseconds. The caller holds on for longer than a task takes: on a busy machine a yield costs a time slice."""
_CLAIMED_SHARE, _MOST_CLAIMED = 3, 16
"""A thread claims a third of what is left of a run, since each claim waits for its stores. Set by list A's `add`."""
_MASK_BYTES = 128

# The gate is one word: how many workers are inside, how many threads the job wants (0 closes it), and its number.
_INSIDE, _SIZE_SHIFT, _NEXT_JOB = 0xFFFF, 16, 1 << 32
_SIZE = 0xFFFF << _SIZE_SHIFT


def _padded(*fields: tuple[str, type]) -> tuple[tuple[str, type], ...]:
    """Fields with two cache lines to themselves: CPUs fetch lines in pairs."""
    spare = 2 * CACHE_LINE - sum(ctypes.sizeof(kind) for _, kind in fields)
    return (*fields, (f"after_{fields[0][0]}", ctypes.c_char * spare))


class _Worker(ctypes.Structure):
    _fields_ = _padded(*words("next_task", "end_task", "asleep", "thread", "excluded_cpu"), ("alarm", ctypes.c_void_p))


class Team(ctypes.Structure):
    _fields_ = (
        *_padded(*words("taken", "last_job_ended")),
        *_padded(*words("gate", "status", "stopping")),
        *_padded(("job", Job), ("mode", ctypes.c_char * 64)),
        ("workers", _Worker * MOST_THREADS),
    )


_memory = ctypes.create_string_buffer(ctypes.sizeof(Team) + 2 * CACHE_LINE)
team = Team.from_buffer(_memory, -ctypes.addressof(_memory) % (2 * CACHE_LINE))


def emit(module: Module, target: Target) -> None:
    _wake(module.function("team_wake", VOID, I64))
    _claim_tasks(module.function("team_claim_tasks", I64, POINTER, I64, I64))
    _work(module.function("team_work", VOID, I64), target)
    _run_stage(module.function("run_stage", I64, POINTER, I64), target)


def _spin(code: Function, target: Target, since: Value, yields_after: int) -> Value:
    """Wait a moment, and return the time since the waiting began. After a while, offer the CPU to other threads."""
    if target.is_x86:
        code.call("llvm.x86.sse2.pause", VOID)
    else:
        code.call("llvm.aarch64.hint", VOID, code.constant(I32, 1))
    waited = system.nanoseconds(code) - since
    with code.when(waited > yields_after):
        system.yield_cpu(code)
    return waited


def _word(memory: Memory, name: str) -> Value:
    return memory.field(name).pointer


def _wake(code: Function) -> None:
    worker = Memory.of(code, team).workers[code.arguments[0]]
    # Whoever clears the flag releases the lock, so each sleep is ended once.
    with code.when(_word(worker, "asleep").atomic("xchg", 0, "seq_cst") != 0):
        if sys.platform == "linux":
            _keep_off_this_cpu(code, worker)
        code.call("PyThread_release_lock", VOID, worker.alarm)


def _keep_off_this_cpu(code: Function, worker: Memory) -> None:
    """Linux likes to wake a thread where its waker runs, even beside an idle CPU: the two would then take turns."""
    cpu = code.call("sched_getcpu", I32).to(I64)
    with code.when((cpu.bits < 8 * _MASK_BYTES) & (cpu + 1 != worker.excluded_cpu) & (worker.thread != 0)):
        worker.excluded_cpu, mask = cpu + 1, Memory.on_stack(code, ctypes.c_int64, _MASK_BYTES // 8)
        with code.when(code.call("sched_getaffinity", I32, code.constant(I32, 0), _MASK_BYTES, mask.pointer) == 0):
            mask[cpu >> 6] &= ~(cpu.like(1) << (cpu & 63))
            code.call("sched_setaffinity", I32, worker.thread.to(I32), _MASK_BYTES, mask.pointer)  # Fails if empty.


def _wake_helpers(code: Function, index: Value | int, size: Value) -> None:
    """Each thread wakes two more, so that the caller makes two system calls, not 63."""
    with code.count(size.minimum(2 * index + 3), 2 * index + 1) as helper:
        with code.when(_word(Memory.of(code, team).workers[helper], "asleep").atomic_load("monotonic") != 0):
            code.call("team_wake", VOID, helper)


def _claim_tasks(code: Function) -> None:
    (job, index, size), status = code.arguments, code.variable(0)
    with code.count(index + size, index) as iteration:
        owner = Memory.of(code, team).workers[(iteration < size).select(iteration, iteration - size)]
        end, counter = owner.end_task, _word(owner, "next_task")
        with code.loop() as loop:
            # Relaxed: the counter only hands out numbers. The gate orders the data.
            left = end - counter.atomic_load("monotonic")
            loop.leave_if(left <= 0)
            count = (left // _CLAIMED_SHARE).maximum(1).minimum(_MOST_CLAIMED)
            first = counter.atomic("add", count, "monotonic")
            with code.count(end.minimum(first + count), first) as task:
                status.value |= code.call("run_task", I64, job, task, index)
    code.ret(status.value)


def _work(code: Function, target: Target) -> None:
    """A worker's whole life, spent without the GIL."""
    (index,), shared = code.arguments, Memory.of(code, team)
    gate, stopping = _word(shared, "gate"), _word(shared, "stopping")
    seen, idle_since = code.variable(0), code.variable(system.nanoseconds(code))
    with code.loop() as life:
        life.leave_if(stopping.atomic_load("monotonic") != 0)
        job = gate.atomic_load("monotonic") & ~_INSIDE
        with code.when((index < _size(job)) & (job != seen.value)):
            seen.value = job
            _join_in(code, target, shared, index)
            idle_since.value = system.nanoseconds(code)
        with code.when(_spin(code, target, idle_since.value, _WORKER_YIELDS_AFTER) > _SPIN_NANOSECONDS):
            # Sequentially consistent, as in `team_wake`: either the stopper sees the flag or this sees the stop.
            _word(shared.workers[index], "asleep").atomic_store(1, "seq_cst")
            with code.when(stopping.atomic_load("seq_cst") != 0):
                code.call("team_wake", VOID, index)
            code.call("PyThread_acquire_lock", I32, shared.workers[index].alarm, code.constant(I32, 1))
            idle_since.value = system.nanoseconds(code)


def _size(gate: Value) -> Value:
    return (gate & _SIZE) >> _SIZE_SHIFT


def _join_in(code: Function, target: Target, shared: Memory, index: Value) -> None:
    # Each of these lines is in the caller's cache. Asked for together, they cost one trip between the cores.
    for line in (shared.job, shared.workers[index], shared.job.buffers):
        line.pointer.prefetch()
    gate = _word(shared, "gate")
    # Acquire: the job was written before the gate opened. It stays put for as long as anyone is inside.
    size = _size(gate.atomic("add", 1, "acquire"))
    with code.when(index < size):
        _wake_helpers(code, index, size)
        if not target.is_x86:  # An Arm core needs this barrier before it runs code that another has written.
            code.call("llvm.aarch64.isb", VOID, code.constant(I32, 15))
        code.call("fesetenv", I32, shared.mode.pointer)
        status = code.call("team_claim_tasks", I64, shared.job.pointer, index, size)
        with code.when(status != 0):
            _word(shared, "status").atomic("or", status, "monotonic")
    gate.atomic("sub", 1, "release")  # Publishes the results and the status.


def _run_stage(code: Function, target: Target) -> None:
    """Run all of a job's tasks on up to so many threads, and return their status."""
    job, shared = Memory(code.arguments[0], Job), Memory.of(code, team)
    size = code.arguments[1].minimum(job.stage.threads)
    with code.when(size > 1):
        # Acquire and release: the team passes from one caller to the next. One that finds it taken runs alone.
        with code.when(_word(shared, "taken").atomic("xchg", 1, "acquire") == 0):
            status = _lead(code, target, shared, job, size)
            _word(shared, "taken").atomic_store(0, "release")
            code.ret(status)
    alone = code.variable(0)
    with code.count(job.stage.tasks) as task:
        alone.value |= code.call("run_task", I64, job.pointer, task, 0)
    code.ret(alone.value)


def _lead(code: Function, target: Target, shared: Memory, job: Memory, size: Value) -> Value:
    gate, tasks = _word(shared, "gate"), job.stage.tasks
    with code.count(size) as index:
        worker = shared.workers[index]
        worker.next_task, worker.end_task = tasks * index // size, tasks * (index + 1) // size
    if sys.platform == "linux":  # The caller may have moved to the only CPU that a waking left to its worker.
        _keep_off_this_cpu(code, shared.workers[1])
    code.call("fegetenv", I32, shared.mode.pointer)
    code.call("memcpy", POINTER, shared.job.pointer, job.pointer, ctypes.sizeof(Job))
    gate.atomic("add", size << _SIZE_SHIFT | _NEXT_JOB, "release")
    # A short job is over before a sleeper wakes; but when jobs come in a run, the next ones gain.
    with code.when((job.stage.wakes != 0) | (system.nanoseconds(code) - shared.last_job_ended < _SPIN_NANOSECONDS)):
        _wake_helpers(code, 0, size)
    status = code.call("team_claim_tasks", I64, job.pointer, 0, size)

    gate.atomic("and", ~_SIZE, "monotonic")
    shared.last_job_ended = ended = system.nanoseconds(code)
    with code.loop() as wait:
        wait.leave_if(gate.atomic_load("acquire") & _INSIDE == 0)  # Pairs with each worker's release.
        shared.last_job_ended = ended + _spin(code, target, ended, _CALLER_YIELDS_AFTER)
    theirs: Value = shared.status
    with code.when(theirs != 0):
        shared.status = 0
    return status | theirs
