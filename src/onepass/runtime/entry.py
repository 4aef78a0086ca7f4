"""The native entry: one generated function that takes a warm call from its arguments to its result.

It knows no operator. It writes down the arguments' headers, looks them up, and executes the image that Python
filed under them. All else it passes to Python.
"""

import ctypes

import numpy as np

from onepass import settings
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Value
from onepass.runtime import abi, launch, state
from onepass.runtime.image import words
from onepass.runtime.loader import WORTH_OF_A_CALL, WORTH_PLANNING, Hooks
from onepass.signature import Operator, Role

_USUAL_WORDS, _RECENT_BITS = 256, 8
_MOST_ARGUMENTS = 16
_MIXER = 0x9E3779B97F4A7C15
_INSISTENT = 1 << 40
"""The count of repeats that is reported for a call which Python has to plan, however small it is."""

# An argument's first word is an address, which is even, or carries one of these.
_ARRAY, _SEQUENCE, _INTEGER = 1, 3, 5
_PLAIN, _ADAPTED, _FOREIGN = 0, 1, 2


class _Key(ctypes.Structure):
    """Grows as `snprintf` does: it counts what does not fit, and the caller comes back with more room."""

    _fields_ = (
        *words("capacity", "length", "hash", "operand_count", "verdict"),
        ("words", ctypes.POINTER(ctypes.c_int64)),
        ("operands", ctypes.POINTER(ctypes.c_void_p)),
    )


class _Recent(ctypes.Structure):
    """The hashes of the latest misses, and how often each has come."""

    _fields_ = (("hashes", ctypes.c_int64 * (1 << _RECENT_BITS)), ("repeats", ctypes.c_int64 * (1 << _RECENT_BITS)))


recent = _Recent()


def emit(module: Module, hooks: Hooks) -> None:
    _describe(module.function("describe", VOID, POINTER, POINTER, I64), hooks)
    _build_key(module.function("build_key", POINTER, POINTER, POINTER, I64, POINTER, POINTER))
    _call(module.function("entry_call", POINTER, POINTER, POINTER, I64), hooks)
    _key(module.function("entry_key", POINTER, POINTER, POINTER, I64))
    _launch(module.function("entry_launch", POINTER, POINTER, POINTER, I64))


class _Writer:
    """Appends to a key, whose length and hash stay in registers until `close`."""

    def __init__(self, code: Function, key: Memory) -> None:
        self.code, self.key, self.words, self.last = code, key, key.words, key.capacity - 1
        self.length, self.hash = code.variable(key.length), code.variable(key.hash)

    def add(self, word: Value) -> None:
        self.words[self.length.value.minimum(self.last)] = word
        self.length.value += 1
        self.hash.value = (self.hash.value.intrinsic("fshl", self.hash.value, 23) ^ word) * _MIXER

    def close(self) -> None:
        self.key.length, self.key.hash = self.length.value, self.hash.value
        self.code.give()


def _describe(code: Function, hooks: Hooks) -> None:
    """Add one argument, or one item of a sequence, to a key."""
    key, (thing, role) = Memory(code.arguments[0], _Key), code.arguments[1:]
    writer, kind = _Writer(code, key), abi.type_of(thing)
    is_parameter = (role == Role.PARAMETER) | (role == Role.PARAMETERS)
    with code.when(is_parameter & (kind == abi.constant(code, int))):
        overflow = Memory.on_stack(code, ctypes.c_int)
        writer.add(code.constant(I64, _INTEGER))
        writer.add(code.call("PyLong_AsLongLongAndOverflow", I64, thing, overflow.pointer))
        key.verdict |= (overflow[0] != 0).select(_ADAPTED, _PLAIN)
        writer.close()
    with code.when(is_parameter | (thing == abi.constant(code, None))):
        writer.add(thing.address)  # Python files no key with an address unless it keeps that object, immutable.
        writer.close()

    key.operands[key.operand_count.minimum(writer.last)] = thing
    key.operand_count += 1
    with code.when(kind != abi.constant(code, np.ndarray)):
        route = code.call("PyDict_GetItem", POINTER, abi.constant(code, hooks.routes), kind)
        other = (route == abi.constant(code, None)).select(_FOREIGN, _ADAPTED)
        key.verdict |= (route == abi.constant(code, True)).select(_PLAIN, other)
        writer.add(kind.address)
        writer.close()

    array = Memory(thing, abi.Array)
    rank, dtype = array.rank.to(I64), Memory(array.dtype, abi.Descriptor)
    is_output = (role == Role.OUTPUT) | (role == Role.OUTPUTS)
    flags = is_output.select(array.flags.to(I64) & (abi.WRITEABLE | abi.WARNS_ON_WRITE), 0)
    writer.add(rank << 3 | flags | _ARRAY)
    # Unpickling makes a new dtype object for every array, so plain numbers go by value.
    number = dtype.number.to(I64)
    is_number = ((number.bits <= np.dtype("G").num) | (number == np.dtype("e").num)) & (dtype.metadata == 0)
    is_swapped = (dtype.byteorder == ord(">")).to(I64)
    writer.add(is_number.select(number << 2 | is_swapped << 1 | 1, dtype.pointer.address))
    with code.count(rank) as axis:
        writer.add(array.shape[axis])
        writer.add(array.strides[axis])
    writer.close()


def _field(operator: Value, name: str) -> Value:
    return Memory(operator, abi.Tuple).items[Operator._fields.index(name)]  # type: ignore[no-any-return]


def _build_key(code: Function) -> None:
    """Fill a key from an operator and its arguments. Gives the memory to free, if `room` was too small."""
    key, arguments = Memory(code.arguments[0], _Key), Memory(code.arguments[1], ctypes.c_void_p)
    count, backend, room = code.arguments[2:]
    roles = Memory(Memory(_field(arguments[0], "role_codes"), abi.Array).data, ctypes.c_int64)
    heap, key.capacity = code.variable(code.null), _USUAL_WORDS
    with code.loop():
        key.words = (heap.value == 0).select(room, heap.value)
        words = key.field("words")[0]
        key.operands = words.skip(key.capacity)
        key.length, key.operand_count, key.verdict = 2, 0, _PLAIN
        words[0], words[1] = arguments[0], backend
        key.hash = arguments[0].address ^ backend.address << 17
        with code.count(count, 1) as index:
            _describe_argument(code, key, arguments[index], roles[index - 1])
        code.give_if(key.field("length")[0] < key.capacity, heap.value)
        code.call("free", VOID, heap.value)
        key.capacity = key.length + 1
        heap.value = code.call("malloc", POINTER, key.capacity * 16)
        with code.when(heap.value == 0):
            key.verdict = _FOREIGN
            code.give(code.null)


def _describe_argument(code: Function, key: Memory, argument: Value, role: Value) -> None:
    is_list, is_tuple = (abi.type_of(argument) == abi.constant(code, kind) for kind in (list, tuple))
    for is_sequence in code.either((is_list | is_tuple) & (role >= Role.INPUTS)):
        if not is_sequence:
            code.call("describe", VOID, key.pointer, argument, role)
            continue
        items, length = (code.variable(Memory(argument, abi.Tuple).items.pointer), Memory(argument, abi.List).length)
        with code.when(is_list):
            items.value = Memory(argument, abi.List).items.pointer
        key.words[key.length.minimum(key.capacity - 1)] = length << 3 | _SEQUENCE
        key.length += 1
        with code.count(length) as item:
            code.call("describe", VOID, key.pointer, Memory(items.value, ctypes.c_void_p)[item], role)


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


def _key_for(code: Function, arguments: Memory, count: Value, backend: Value) -> tuple[Memory, Value]:
    key, room = Memory.on_stack(code, _Key), code.stack(16 * _USUAL_WORDS)
    return key, code.call("build_key", POINTER, key.pointer, arguments.pointer, count, backend, room)


def _number(key: Memory) -> Value:
    """What a key is filed under: the best 30 bits of its hash, which make the cheapest Python integer."""
    return key.hash.bits >> 34  # type: ignore[no-any-return]


def _call(code: Function, hooks: Hooks) -> None:
    """`call(operator, *arguments)`."""
    arguments, count = Memory(code.arguments[1], ctypes.c_void_p), code.arguments[2]
    counters, (threads, backend) = Memory.of(code, state.counters), _settings(code)
    key, heap = _key_for(code, arguments, count, backend)
    repeats = code.variable(_INSISTENT)

    def release_key() -> None:
        with code.when(heap != 0):
            code.call("free", VOID, heap)

    def give_call(function: Value, first: Memory, total: Value) -> None:
        release_key()
        code.give(code.call("PyObject_Vectorcall", POINTER, function, first.pointer, total, code.null))

    def hand_to_numpy_if(condition: Value) -> None:
        with code.when(condition & (counters.observed == 0)):
            give_call(_field(arguments[0], "reference"), arguments.skip(1), count - 1)

    hand_to_numpy_if(key.verdict >= _FOREIGN)
    with code.when(key.verdict != _PLAIN):
        give_call(abi.constant(code, hooks.on_other_types), arguments, count)
    hand_to_numpy_if(backend == abi.constant(code, settings.BACKENDS[-1]))

    record = _look_up(code, hooks, key)
    for found in code.either(record != 0):
        if not found:
            with code.when(backend == abi.constant(code, settings.BACKENDS[0])):
                repeats.value = _count_repeat(code, key.hash)
                hand_to_numpy_if((_most_elements(code, key) + WORTH_OF_A_CALL) * repeats.value < WORTH_PLANNING)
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
    slot = Memory(abi.constant(code, hooks.lately), abi.List).items.skip(_number(key).to(I64) & len(hooks.lately) - 1)
    found = code.variable(_if_filed_under(code, key, slot[0]))
    with code.when(found.value == 0):
        number = code.call("PyLong_FromLongLong", POINTER, _number(key))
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


def _most_elements(code: Function, key: Memory) -> Value:
    """A bound on the size of any operator's result: the operands' sizes multiplied, those of one shape only once."""
    bound, previous = code.variable(key.operand_count), code.variable(0)
    with code.count(key.operand_count) as index:
        with code.when(abi.type_of(key.operands[index]) == abi.constant(code, np.ndarray)):
            array, size, shape = Memory(key.operands[index], abi.Array), code.variable(1), code.variable(1)
            with code.count(array.rank.to(I64)) as axis:
                size.value, shape.value = size.value * array.shape[axis], shape.value * _MIXER + array.shape[axis]
            factor = (shape.value == previous.value).select(1, size.value.minimum(WORTH_PLANNING))
            bound.value, previous.value = (bound.value * factor).minimum(WORTH_PLANNING), shape.value
    return bound.value  # type: ignore[no-any-return]


def _count_repeat(code: Function, hashed: Value) -> Value:
    table, slot = Memory.of(code, recent), (hashed.bits >> 64 - _RECENT_BITS).to(I64)
    table.repeats[slot] = repeats = (table.hashes[slot] == hashed).select(table.repeats[slot] + 1, 1)
    table.hashes[slot] = hashed
    return repeats  # type: ignore[no-any-return]


def _key(code: Function) -> None:
    """`key(backend, operator, *arguments)`: the bytes that `call` would look up, then their number; or None."""
    arguments = Memory(code.arguments[1], ctypes.c_void_p)
    key, heap = _key_for(code, arguments.skip(1), code.arguments[2] - 1, arguments[0])
    result = code.variable(code.null)
    for is_plain in code.either(key.verdict == _PLAIN):
        if is_plain:
            key.words[key.length] = _number(key)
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
