"""Generated code that writes a call's signature down as words, straight from the arguments' headers."""

import ctypes

import numpy as np

from onepass import interop
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, VOID, Value
from onepass.dispatch.policy import WORTH_PLANNING
from onepass.ir.operators import Operator, Role
from onepass.runtime import abi
from onepass.runtime.executable import words

_USUAL_WORDS = 256
_MIXER = 0x9E3779B97F4A7C15

# An argument's first word is an address, which is even, or carries one of these.
_ARRAY, _SEQUENCE, _INTEGER = 1, 3, 5
PLAIN, ADAPTED, FOREIGN = 0, 1, 2
"""A key's verdict on the operands: all arrays and numbers, some for an adapter, some that only NumPy takes."""


class _Key(ctypes.Structure):
    """Grows as `snprintf` does: it counts what does not fit, and the caller comes back with more room."""

    _fields_ = (
        *words("capacity", "length", "hash", "operand_count", "verdict"),
        ("words", ctypes.POINTER(ctypes.c_int64)),
        ("operands", ctypes.POINTER(ctypes.c_void_p)),
    )


def emit(module: Module) -> None:
    _describe(module.function("describe", VOID, POINTER, POINTER, I64))
    _build_key(module.function("build_key", POINTER, POINTER, POINTER, I64, POINTER, POINTER))


def build(code: Function, arguments: Memory, count: Value, backend: Value) -> tuple[Memory, Value]:
    """The key of an operator and its arguments, and the memory to free after it."""
    key, room = Memory.on_stack(code, _Key), code.stack(16 * _USUAL_WORDS)
    return key, code.call("build_key", POINTER, key.pointer, arguments.pointer, count, backend, room)


def slot(key: Memory) -> Value:
    """A key's place in the cache's index: the best 30 bits of its hash, which make the cheapest Python integer."""
    return key.hash.bits >> 34  # type: ignore[no-any-return]


def most_elements(code: Function, key: Memory) -> Value:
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
        self.code.ret()


def _describe(code: Function) -> None:
    """Add one argument, or one item of a sequence, to a key."""
    key, (thing, role) = Memory(code.arguments[0], _Key), code.arguments[1:]
    writer, kind = _Writer(code, key), abi.type_of(thing)
    is_parameter = (role == Role.PARAMETER) | (role == Role.PARAMETERS)
    with code.when(is_parameter & (kind == abi.constant(code, int))):
        overflow = Memory.on_stack(code, ctypes.c_int)
        writer.add(code.constant(I64, _INTEGER))
        writer.add(code.call("PyLong_AsLongLongAndOverflow", I64, thing, overflow.pointer))
        key.verdict |= (overflow[0] != 0).select(ADAPTED, PLAIN)
        writer.close()
    with code.when(is_parameter | (thing == abi.constant(code, None))):
        writer.add(thing.address)  # A record keeps alive the immutable objects that its key names by address.
        writer.close()

    key.operands[key.operand_count.minimum(writer.last)] = thing
    key.operand_count += 1
    with code.when(kind != abi.constant(code, np.ndarray)):
        route = code.call("PyDict_GetItem", POINTER, abi.constant(code, interop.routes), kind)
        other = (route == abi.constant(code, None)).select(FOREIGN, ADAPTED)
        key.verdict |= (route == abi.constant(code, True)).select(PLAIN, other)
        writer.add(kind.address)
        writer.close()

    array = Memory(thing, abi.Array)
    rank, dtype = array.rank.to(I64), Memory(array.dtype, abi.Descriptor)
    is_output = (role == Role.OUTPUT) | (role == Role.OUTPUTS)
    flags = is_output.select(array.flags.to(I64) & (abi.WRITEABLE | abi.WARNS_ON_WRITE), 0)
    writer.add(rank << 3 | flags | _ARRAY)
    # Unpickling makes a new dtype object for every array, so plain numbers go by value.
    number, is_number = dtype.number.to(I64), abi.is_plain_number(dtype)
    is_swapped = (dtype.byteorder == ord(">")).to(I64)
    writer.add(is_number.select(number << 2 | is_swapped << 1 | 1, dtype.pointer.address))
    with code.count(rank) as axis:
        writer.add(array.shape[axis])
        writer.add(array.strides[axis])
    writer.close()


def _build_key(code: Function) -> None:
    """Fill a key from an operator and its arguments. Returns the memory to free, if `room` was too small."""
    key, arguments = Memory(code.arguments[0], _Key), Memory(code.arguments[1], ctypes.c_void_p)
    count, backend, room = code.arguments[2:]
    roles = Memory(Memory(abi.member(arguments[0], Operator, "role_codes"), abi.Array).data, ctypes.c_int64)
    heap, key.capacity = code.variable(code.null), _USUAL_WORDS
    with code.loop():
        key.words = (heap.value == 0).select(room, heap.value)
        words = key.field("words")[0]
        key.operands = words.skip(key.capacity)
        key.length, key.operand_count, key.verdict = 2, 0, PLAIN
        words[0], words[1] = arguments[0], backend
        key.hash = arguments[0].address ^ backend.address << 17
        with code.count(count, 1) as index:
            _describe_argument(code, key, arguments[index], roles[index - 1])
        code.ret_if(key.field("length")[0] < key.capacity, heap.value)
        code.call("free", VOID, heap.value)
        key.capacity = key.length + 1
        heap.value = code.call("malloc", POINTER, key.capacity * 16)
        with code.when(heap.value == 0):
            key.verdict = FOREIGN
            code.ret(code.null)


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
