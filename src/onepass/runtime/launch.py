"""Generated code that runs an executable on a call's operands: check, allocate, run, report, return."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.ir.problem import NOWHERE
from onepass.runtime import abi, executable, state
from onepass.runtime.executor import Job
from onepass.runtime.kernel_abi import BAD_INDEX, IN_PLACE
from onepass.support.hardware import CACHE_LINE

FOR_NUMPY, OVERLAPPING = None, False
"""Returned with no output touched.

The first if an index or a scalar is out of range, or a ufunc's loop has been replaced. The second if `out` overlaps.
"""

_SCALAR_BYTES, _USUAL_BUFFERS = 32, 32
_OWN_BUFFERS = -executable.SCRATCH
"""How many buffers have negative numbers."""


def emit(module: Module, handler: object, start_threads: Callable[[int], None]) -> None:
    _new_array(module.function("new_array", POINTER, POINTER, POINTER), handler)
    _execute(module.function("execute", POINTER, POINTER, POINTER, I64), start_threads)
    _run(module.function("run", POINTER, POINTER, POINTER, POINTER, POINTER, I64))


def _execute(code: Function, start_threads: Callable[[int], None]) -> None:
    """Hold the operands, which a list could lose while the GIL is released, for as long as `run` takes."""
    start, operands, threads = code.arguments
    launch = Memory(start, executable.Launch)
    count = launch.operand_count + launch.result_count
    each = 2 * 8 + _SCALAR_BYTES
    space, heap = abi.space(code, (count + _OWN_BUFFERS) * each, _USUAL_BUFFERS * each)
    with code.when(space == 0):
        code.ret(code.call("PyErr_NoMemory", POINTER))
    objects = Memory(space, ctypes.c_void_p)
    with code.count(count) as index:
        objects[index] = code.null
        with code.when(index < launch.operand_count):
            objects[index] = abi.hold(Memory(operands, ctypes.c_void_p)[index])

    wanted, failed = threads.minimum(launch.threads), code.variable(0)
    counters = Memory.of(code, state.counters)
    with code.when(wanted > counters.threads):
        number = code.call("PyLong_FromLongLong", POINTER, wanted)
        outcome = code.call("PyObject_CallOneArg", POINTER, abi.constant(code, start_threads), number)
        failed.value = (outcome == 0).to(I64)
        abi.drop(code, number)
        abi.drop(code, outcome)
    result = code.variable(code.null)
    with code.when(failed.value == 0):
        buffers, scalars = (objects.skip(part * count + _OWN_BUFFERS).pointer for part in (1, 2))
        result.value = code.call("run", POINTER, start, space, buffers, scalars, wanted.minimum(counters.threads))

    with code.count(count) as index:
        abi.drop(code, objects[index])
    with code.when(heap != 0):
        code.call("free", VOID, heap)
    code.ret(result.value)


def _run(code: Function) -> None:
    start, held, addresses, scalars, threads = code.arguments
    launch = Memory(start, executable.Launch)
    objects, buffers = Memory(held, ctypes.c_void_p), Memory(addresses, ctypes.c_void_p)
    buffers[NOWHERE] = code.null
    _check_slots(code, launch)
    _find_operands(code, launch, objects, buffers, scalars)
    job = Memory.on_stack(code, Job)
    job.executable, job.buffers, job.flags = start, buffers, _check_overlaps(code, launch, buffers)
    with code.count(launch.result_count) as index:
        array = code.call(
            "new_array", POINTER, start, Memory(start.at(launch.results), executable.Result)[index].pointer
        )
        code.ret_if(array == 0, code.null)
        objects[launch.operand_count + index] = array
        buffers[launch.operand_count + index] = Memory(array, abi.Array).data

    with _workspace(code, launch, buffers, threads):
        status = _run_stages(code, launch, job, threads)
    with code.when(launch.form == executable.FORMS.index("batch")):
        _return_batch(code, launch, objects, status)
    with code.when(status & BAD_INDEX != 0):
        code.ret(abi.hold(abi.constant(code, FOR_NUMPY)))
    with code.when((status != 0) & (launch.name != 0)):
        outcome = abi.call_numpy(code, "PyUFunc_GiveFloatingpointErrors", I32, start.at(launch.name), status.to(I32))
        code.ret_if(outcome < 0, code.null)
    _return_results(code, launch, objects)


@contextmanager
def _workspace(code: Function, launch: Memory, buffers: Memory, threads: Value) -> Iterator[None]:
    """Memory for the temporaries, followed by each thread's scratch."""
    size = launch.workspace_bytes + launch.scratch_bytes * threads.maximum(1)
    is_pooled = size > executable.STACK_WORKSPACE
    memory = code.variable(code.stack(executable.STACK_WORKSPACE, CACHE_LINE))
    with code.when(is_pooled):
        memory.value = code.call("pool_malloc", POINTER, size)
        with code.when(memory.value == 0):
            code.ret(code.call("PyErr_NoMemory", POINTER))
    buffers[executable.WORKSPACE], buffers[executable.SCRATCH] = memory.value, memory.value.at(launch.workspace_bytes)
    yield
    with code.when(is_pooled):
        code.call("pool_free", VOID, memory.value)


def _run_stages(code: Function, launch: Memory, job: Memory, threads: Value) -> Value:
    status, saved = code.variable(0), code.variable(code.null)
    with code.when(launch.threads > 0):
        saved.value = code.call("PyEval_SaveThread", POINTER)
    with code.count(launch.stage_count) as index, code.when(status.value & BAD_INDEX == 0):
        job.stage = Memory(launch.pointer.at(launch.stages), executable.Stage)[index]
        status.value |= code.call("run_stage", I64, job.pointer, threads)
    with code.when(saved.value != 0):
        code.call("PyEval_RestoreThread", VOID, saved.value)
    return status.value


def _check_slots(code: Function, launch: Memory) -> None:
    with code.count(launch.slot_count) as index:
        slot = Memory(launch.pointer.at(launch.slots), executable.Slot)[index]
        with code.when(slot.address[0] != slot.loop, rarely=True):
            code.ret(abi.hold(abi.constant(code, FOR_NUMPY)))


def _find_operands(code: Function, launch: Memory, objects: Memory, buffers: Memory, scalars: Value) -> None:
    with code.count(launch.operand_count) as index:
        operand = objects[index]
        for is_array in code.either(abi.type_of(operand) == abi.constant(code, np.ndarray)):
            if is_array:
                buffers[index] = Memory(operand, abi.Array).data
                continue
            buffers[index] = slot = scalars.at(index * _SCALAR_BYTES)
            dtype = Memory(launch.pointer.at(launch.dtypes), ctypes.c_void_p)[index]
            with code.when(abi.call_numpy(code, "PyArray_Pack", I32, dtype, slot, operand) < 0):
                code.call("PyErr_Clear", VOID)  # Out of range: NumPy may raise, or wrap, as it sees fit.
                code.ret(abi.hold(abi.constant(code, FOR_NUMPY)))


def _check_overlaps(code: Function, launch: Memory, buffers: Memory) -> Value:
    """The kernels' flags."""
    flags = code.variable(0)
    with code.count(launch.hazard_count) as index:
        pair = Memory(launch.pointer.at(launch.hazards), executable.Overlap)[index]
        apart = buffers[pair.output].address - buffers[pair.input].address
        with code.when((apart + pair.output_low < pair.input_high) & (pair.input_low < apart + pair.output_high)):
            with code.when((apart != 0) | (pair.may_coincide == 0)):
                code.ret(abi.hold(abi.constant(code, OVERLAPPING)))
            flags.value = IN_PLACE
    return flags.value


def _return_results(code: Function, launch: Memory, objects: Memory) -> None:
    returns = Memory(launch.pointer.at(launch.returns), ctypes.c_int64)
    with code.when(launch.form != executable.FORMS.index("list")):
        array = abi.hold(objects[returns[0]])
        code.ret_if(launch.form == executable.FORMS.index("array"), array)
        code.ret(abi.call_numpy(code, "PyArray_Return", POINTER, array))
    code.ret(_returned(code, launch, objects, spare=0))


def _return_batch(code: Function, launch: Memory, objects: Memory, status: Value) -> None:
    batch = _returned(code, launch, objects, spare=1)
    with code.when(batch != 0):
        # CPython keeps the small integers ready, so this cannot fail.
        Memory(batch, abi.List).items[launch.return_count] = code.call("PyLong_FromLongLong", POINTER, status)
    code.ret(batch)


def _returned(code: Function, launch: Memory, objects: Memory, spare: int) -> Value:
    """A new list of the arrays to return, with some `spare` places at its end. Null if memory is out."""
    returns = Memory(launch.pointer.at(launch.returns), ctypes.c_int64)
    arrays = code.call("PyList_New", POINTER, launch.return_count + spare)
    with code.when(arrays != 0), code.count(launch.return_count) as index:
        Memory(arrays, abi.List).items[index] = abi.hold(objects[returns[index]])
    return arrays


def _new_array(code: Function, handler: object) -> None:
    start, result = code.arguments[0], Memory(code.arguments[1], executable.Result)
    data = code.variable(code.null)
    with code.when(result.pooled_bytes != 0):
        data.value = code.call("pool_malloc", POINTER, result.pooled_bytes)
    # With no data NumPy allocates, and so it is NumPy that reports a lack of memory.
    pooled = data.value != 0
    layout = (abi.hold(result.dtype), result.rank.to(I32), start.at(result.shape), start.at(result.strides))
    rest = (data.value, pooled.select(abi.WRITEABLE, 0).to(I32), code.null)
    new = abi.call_numpy(code, "PyArray_NewFromDescr", POINTER, abi.constant(code, np.ndarray), *layout, *rest)
    with code.when(pooled):
        with code.when(new == 0):
            code.call("pool_free", VOID, data.value)
            code.ret(code.null)
        # What NumPy does under `PyDataMem_SetHandler`, without two changes of a context variable on each call.
        array = Memory(new, abi.Array)
        array.flags |= abi.OWNS_DATA
        array.handler = abi.hold(abi.constant(code, handler))
        domain = code.constant(I32, abi.TRACEMALLOC_DOMAIN)
        code.call("PyTraceMalloc_Track", I32, domain, data.value.address, result.pooled_bytes)
    code.ret(new)
