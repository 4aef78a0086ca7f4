"""The native entry: one generated function that takes a warm call from its arguments to its result.

It knows no operator. It writes down the arguments' headers, looks them up, and executes the image that Python
filed under them. All else it passes to Python.
"""

import ctypes

import numpy as np

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.runtime import abi, keys, launch, state
from onepass.runtime.loader import WORTH_OF_A_CALL, WORTH_PLANNING, Hooks
from onepass.support import settings

_RECENT_BITS = 8
_MOST_ARGUMENTS = 16
_INSISTENT = 1 << 40
"""The count of repeats that is reported for a call which Python has to plan, however small it is."""


class _Recent(ctypes.Structure):
    """The hashes of the latest misses, and how often each has come."""

    _fields_ = (("hashes", ctypes.c_int64 * (1 << _RECENT_BITS)), ("repeats", ctypes.c_int64 * (1 << _RECENT_BITS)))


recent = _Recent()


def emit(module: Module, hooks: Hooks) -> None:
    keys.emit(module, hooks)
    _call(module.function("entry_call", POINTER, POINTER, POINTER, I64), hooks)
    _key(module.function("entry_key", POINTER, POINTER, POINTER, I64))
    _launch(module.function("entry_launch", POINTER, POINTER, POINTER, I64))


def _settings(code: Function) -> tuple[Value, Value]:
    """The threads and the back end's name."""
    found, defaults = Memory.on_stack(code, ctypes.c_void_p), Memory.of(code, settings.defaults)
    code.call("PyContextVar_Get", I32, abi.constant(code, settings.overrides), code.null, found.pointer)
    overrides, none = Memory(found[0], abi.Tuple).items, abi.constant(code, None)
    threads, backend = (code.variable(defaults.threads), (overrides[1] == none).select(defaults.backend, overrides[1]))
    with code.when(overrides[0] != none):
        threads.value = code.call("PyLong_AsLongLong", I64, overrides[0])
    abi.drop(code, found[0])
    return threads.value, backend


def _call(code: Function, hooks: Hooks) -> None:
    """`call(operator, *arguments)`."""
    arguments, count = Memory(code.arguments[1], ctypes.c_void_p), code.arguments[2]
    counters, (threads, backend) = Memory.of(code, state.counters), _settings(code)
    key, heap = keys.build(code, arguments, count, backend)
    repeats = code.variable(_INSISTENT)

    def release_key() -> None:
        with code.when(heap != 0):
            code.call("free", VOID, heap)

    def give_call(function: Value, first: Memory, total: Value) -> None:
        release_key()
        code.give(code.call("PyObject_Vectorcall", POINTER, function, first.pointer, total, code.null))

    def hand_to_numpy_if(condition: Value) -> None:
        with code.when(condition & (counters.observed == 0)):
            give_call(keys.operator_field(arguments[0], "reference"), arguments.skip(1), count - 1)

    hand_to_numpy_if(key.verdict >= keys.FOREIGN)
    with code.when(key.verdict != keys.PLAIN):
        give_call(abi.constant(code, hooks.on_other_types), arguments, count)
    hand_to_numpy_if(backend == abi.constant(code, settings.BACKENDS[-1]))

    record = _look_up(code, hooks, key)
    for found in code.either(record != 0):
        if not found:
            with code.when(backend == abi.constant(code, settings.BACKENDS[0])):
                repeats.value = _count_repeat(code, key.hash)
                hand_to_numpy_if((keys.most_elements(code, key) + WORTH_OF_A_CALL) * repeats.value < WORTH_PLANNING)
            continue
        _, used, image = (Memory(record, abi.Tuple).items[index] for index in range(3))
        counters.clock += 1
        Memory(used, abi.Array).data.store(counters.clock)
        refused = image == abi.constant(code, None)
        counters.hits += (refused & (counters.observed == 0)).to(I64)
        hand_to_numpy_if(refused)
        with code.when(~refused):
            abi.hold(record)  # It keeps the machine code alive if it is evicted meanwhile.
            result = _execute(code, image, key, threads)
            abi.drop(code, record)
            with code.when(
                (result != abi.constant(code, launch.FOR_NUMPY)) & (result != abi.constant(code, launch.OVERLAPPING))
            ):
                counters.hits += 1
                release_key()
                code.give(result)
            abi.drop(code, result)

    release_key()
    extended = Memory.on_stack(code, ctypes.c_void_p, _MOST_ARGUMENTS)
    extended[0] = number = code.call("PyLong_FromLongLong", POINTER, repeats.value)
    code.give_if(number == 0, code.null)
    with code.count(count) as index:
        extended[index + 1] = arguments[index]
    result = code.call(
        "PyObject_Vectorcall", POINTER, abi.constant(code, hooks.on_miss), extended.pointer, count + 1, code.null
    )
    abi.drop(code, number)
    code.give(result)


def _execute(code: Function, image: Value, key: Memory, threads: Value) -> Value:
    """Run an image; or, for a back end that has none, the Python function that is filed in its place."""
    result = code.variable(code.null)
    for is_image in code.either(abi.type_of(image) == abi.constant(code, np.ndarray)):
        if is_image:
            result.value = code.call("execute", POINTER, Memory(image, abi.Array).data, key.operands.pointer, threads)
            continue
        operands = code.call("PyList_New", POINTER, key.operand_count)
        with code.when(operands != 0):
            with code.count(key.operand_count) as index:
                Memory(operands, abi.List).items[index] = abi.hold(key.operands[index])
            result.value = code.call("PyObject_CallOneArg", POINTER, image, operands)
            abi.drop(code, operands)
    return result.value


def _look_up(code: Function, hooks: Hooks, key: Memory) -> Value:
    """The record that is filed under a key, or null."""
    slot = Memory(abi.constant(code, hooks.lately), abi.List).items.skip(
        keys.filing_number(key).to(I64) & len(hooks.lately) - 1
    )
    found = code.variable(_if_filed_under(code, key, slot[0]))
    with code.when(found.value == 0):
        number = code.call("PyLong_FromLongLong", POINTER, keys.filing_number(key))
        code.give_if(number == 0, code.null)
        found.value = _if_filed_under(
            code, key, code.call("PyDict_GetItem", POINTER, abi.constant(code, hooks.front), number)
        )
        abi.drop(code, number)
        with code.when(found.value != 0):
            replaced, slot[0] = slot[0], abi.hold(found.value)
            abi.drop(code, replaced)  # Never its last reference: Python empties the slot before it unfiles a record.
    return found.value


def _if_filed_under(code: Function, key: Memory, record: Value) -> Value:
    found = code.variable(code.null)
    with code.when((record != 0) & (record != abi.constant(code, None))):
        filed = Memory(Memory(record, abi.Tuple).items[0], abi.Array)
        with code.when(filed.shape[0] == key.length):
            differs = code.call("memcmp", I32, filed.data, key.words.pointer, key.length * 8)
            found.value = (differs == 0).select(record, code.null)
    return found.value


def _count_repeat(code: Function, hashed: Value) -> Value:
    table, slot = Memory.of(code, recent), (hashed.bits >> 64 - _RECENT_BITS).to(I64)
    table.repeats[slot] = repeats = (table.hashes[slot] == hashed).select(table.repeats[slot] + 1, 1)
    table.hashes[slot] = hashed
    return repeats  # type: ignore[no-any-return]


def _key(code: Function) -> None:
    """`key(backend, operator, *arguments)`: the bytes that `call` would look up, then their number; or None."""
    arguments = Memory(code.arguments[1], ctypes.c_void_p)
    key, heap = keys.build(code, arguments.skip(1), code.arguments[2] - 1, arguments[0])
    result = code.variable(code.null)
    for is_plain in code.either(key.verdict == keys.PLAIN):
        if is_plain:
            key.words[key.length] = keys.filing_number(key)
            result.value = code.call("PyBytes_FromStringAndSize", POINTER, key.words.pointer, key.length * 8 + 8)
        else:
            result.value = abi.hold(abi.constant(code, None))
    code.call("free", VOID, heap)
    code.give(result.value)


def _launch(code: Function) -> None:
    """`launch(image, operands)`, for a list of operands that Python has matched with the image."""
    arguments = Memory(code.arguments[1], ctypes.c_void_p)
    image, operands = Memory(arguments[0], abi.Array).data, Memory(arguments[1], abi.List).items
    code.give(code.call("execute", POINTER, image, operands.pointer, _settings(code)[0]))
