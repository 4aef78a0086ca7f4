"""The native entry: one generated function that takes a warm call from its arguments to its result.

It knows no operator. It writes down the arguments' headers as a key, finds the key's record in the cache's index,
and runs the record's executable. All else it passes to Python.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.dispatch import cache, keys
from onepass.dispatch.policy import WORTH_OF_A_CALL, WORTH_PLANNING
from onepass.ir.operators import Operator
from onepass.runtime import abi, launch, loader, native, state
from onepass.support import profiling, settings

_MISS_BITS = 8
_MOST_ARGUMENTS = 16
_INSISTENT = 1 << 40
"""The count of repeats that is reported for a call which Python has to plan, however small it is."""


class SlowPaths(NamedTuple):
    """The Python functions that take the calls which the native entry cannot serve."""

    recorded: Callable[..., Any]
    """While a profile is recording."""
    on_miss: Callable[..., Any]
    """For a key with no record. Its first argument is how often that key has come."""
    on_other_types: Callable[..., Any]


class _Misses(ctypes.Structure):
    """The hashes of the latest keys that had no record, and how often each has come."""

    _fields_ = (("hashes", ctypes.c_int64 * (1 << _MISS_BITS)), ("repeats", ctypes.c_int64 * (1 << _MISS_BITS)))


_misses = _Misses()


def load(slow_paths: SlowPaths) -> list[Callable[..., Any]]:
    """Compile the entry, and return its functions `call`, `call_unrecorded` and `key`."""
    code = engine.Code(generate(slow_paths))
    abi.keep_forever(code, _misses)
    return [native.builtin(name, code.address(f"entry_{name}")) for name in ("call", "call_unrecorded", "key")]


def generate(slow_paths: SlowPaths) -> Module:
    module = Module()
    keys.emit(module)
    _call(module.function("entry_call", POINTER, POINTER, POINTER, I64), slow_paths)
    _call_unrecorded(module.function("entry_call_unrecorded", POINTER, POINTER, POINTER, I64), slow_paths)
    _key(module.function("entry_key", POINTER, POINTER, POINTER, I64))
    return module


def _is_recording(code: Function) -> Value:
    return Memory(abi.constant(code, profiling.active), abi.List).length != 0  # type: ignore[no-any-return]


def _call(code: Function, slow_paths: SlowPaths) -> None:
    """`call(operator, *arguments)`."""
    with code.when(_is_recording(code), rarely=True):
        recorded = abi.constant(code, slow_paths.recorded)
        code.ret(code.call("PyObject_Vectorcall", POINTER, recorded, *code.arguments[1:], code.null))
    code.ret(code.call("entry_call_unrecorded", POINTER, *code.arguments))


def _call_unrecorded(code: Function, slow_paths: SlowPaths) -> None:
    arguments, count = Memory(code.arguments[1], ctypes.c_void_p), code.arguments[2]
    counters, (threads, backend) = Memory.of(code, state.counters), native.current_settings(code)
    unobserved = ~_is_recording(code)  # A profile needs the reason for each call that goes to NumPy.
    key, heap = keys.build(code, arguments, count, backend)
    repeats = code.variable(_INSISTENT)

    def release_key() -> None:
        with code.when(heap != 0):
            code.call("free", VOID, heap)

    def return_call(function: Value, first: Memory, total: Value) -> None:
        release_key()
        code.ret(code.call("PyObject_Vectorcall", POINTER, function, first.pointer, total, code.null))

    def hand_to_numpy_if(condition: Value) -> None:
        with code.when(condition & unobserved):
            return_call(abi.member(arguments[0], Operator, "reference"), arguments.skip(1), count - 1)

    hand_to_numpy_if(key.verdict >= keys.FOREIGN)
    with code.when(key.verdict != keys.PLAIN):
        return_call(abi.constant(code, slow_paths.on_other_types), arguments, count)
    hand_to_numpy_if(backend == abi.constant(code, settings.checked("backend", "numpy")))

    record = _look_up(code, key)
    for found in code.either(record != 0):
        if not found:
            with code.when(backend == abi.constant(code, settings.checked("backend", "auto"))):
                repeats.value = _count_repeat(code, key.hash)
                hand_to_numpy_if((keys.most_elements(code, key) + WORTH_OF_A_CALL) * repeats.value < WORTH_PLANNING)
            continue
        used, action = (abi.member(record, cache.Record, name) for name in ("used", "action"))
        counters.clock += 1
        Memory(used, abi.Array).data.store(counters.clock)
        refused = action == abi.constant(code, None)
        counters.hits += (refused & unobserved).to(I64)
        hand_to_numpy_if(refused)
        with code.when(~refused):
            abi.hold(record)  # It keeps the machine code alive if it is evicted meanwhile.
            result = _execute(code, action, key, threads)
            abi.drop(code, record)
            with code.when(
                (result != abi.constant(code, launch.FOR_NUMPY)) & (result != abi.constant(code, launch.OVERLAPPING))
            ):
                counters.hits += 1
                release_key()
                code.ret(result)
            abi.drop(code, result)

    release_key()
    extended = Memory.on_stack(code, ctypes.c_void_p, _MOST_ARGUMENTS)
    extended[0] = number = code.call("PyLong_FromLongLong", POINTER, repeats.value)
    code.ret_if(number == 0, code.null)
    with code.count(count) as index:
        extended[index + 1] = arguments[index]
    result = code.call(
        "PyObject_Vectorcall", POINTER, abi.constant(code, slow_paths.on_miss), extended.pointer, count + 1, code.null
    )
    abi.drop(code, number)
    code.ret(result)


def _execute(code: Function, action: Value, key: Memory, threads: Value) -> Value:
    """Run a record's action, which is an executable or a Python function."""
    result = code.variable(code.null)
    for is_executable in code.either(abi.type_of(action) == abi.constant(code, np.ndarray)):
        if is_executable:
            execute = code.symbol("onepass_execute", loader.load().address("execute"))
            result.value = code.call(execute, POINTER, Memory(action, abi.Array).data, key.operands.pointer, threads)
            continue
        operands = code.call("PyList_New", POINTER, key.operand_count)
        with code.when(operands != 0):
            with code.count(key.operand_count) as index:
                Memory(operands, abi.List).items[index] = abi.hold(key.operands[index])
            result.value = code.call("PyObject_CallOneArg", POINTER, action, operands)
            abi.drop(code, operands)
    return result.value


def _look_up(code: Function, key: Memory) -> Value:
    """A key's record, or null."""
    recent = Memory(abi.constant(code, cache.recent), abi.List).items.skip(
        keys.slot(key).to(I64) & len(cache.recent) - 1
    )
    found = code.variable(_if_matching(code, key, recent[0]))
    with code.when(found.value == 0):
        number = code.call("PyLong_FromLongLong", POINTER, keys.slot(key))
        code.ret_if(number == 0, code.null)
        found.value = _if_matching(
            code, key, code.call("PyDict_GetItem", POINTER, abi.constant(code, cache.index), number)
        )
        abi.drop(code, number)
        with code.when(found.value != 0):
            replaced, recent[0] = recent[0], abi.hold(found.value)
            abi.drop(code, replaced)  # Never its last reference: see `cache._set_slot`.
    return found.value


def _if_matching(code: Function, key: Memory, record: Value) -> Value:
    found = code.variable(code.null)
    with code.when((record != 0) & (record != abi.constant(code, None))):
        known = Memory(abi.member(record, cache.Record, "key"), abi.Array)
        with code.when(known.shape[0] == key.length):
            differs = code.call("memcmp", I32, known.data, key.words.pointer, key.length * 8)
            found.value = (differs == 0).select(record, code.null)
    return found.value


def _count_repeat(code: Function, hashed: Value) -> Value:
    table, slot = Memory.of(code, _misses), (hashed.bits >> 64 - _MISS_BITS).to(I64)
    table.repeats[slot] = repeats = (table.hashes[slot] == hashed).select(table.repeats[slot] + 1, 1)
    table.hashes[slot] = hashed
    return repeats  # type: ignore[no-any-return]


def _key(code: Function) -> None:
    """`key(backend, operator, *arguments)`: the bytes that `call` would look up, then their slot; or None."""
    arguments = Memory(code.arguments[1], ctypes.c_void_p)
    key, heap = keys.build(code, arguments.skip(1), code.arguments[2] - 1, arguments[0])
    result = code.variable(code.null)
    for is_plain in code.either(key.verdict == keys.PLAIN):
        if is_plain:
            key.words[key.length] = keys.slot(key)
            result.value = code.call("PyBytes_FromStringAndSize", POINTER, key.words.pointer, key.length * 8 + 8)
        else:
            result.value = abi.hold(abi.constant(code, None))
    code.call("free", VOID, heap)
    code.ret(result.value)
