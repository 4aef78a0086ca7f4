"""Generated code that makes arrays of tensors for the length of one call, and tensors of its results.

It goes by DLPack's C exchange API, which is quicker than `Tensor.numpy` and `torch.from_numpy` and knows bfloat16.
It serves the usual tensors, and gives up on the rest.
"""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onepass.codegen.engine import Code
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, U8, VOID, Value
from onepass.runtime import abi, native

_pointer, _size, _int = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int32
_CPU, _COMPLEX, _MOST_AXES = 1, 5, 64
_MOST_BYTES = 1 << 44


class _Exchange(ctypes.Structure):
    """The start of `DLPackExchangeAPI`."""

    _fields_ = (("major", _int), ("minor", _int), ("others", _pointer * 3), ("adopt", _pointer), ("describe", _pointer))


class _Tensor(ctypes.Structure):
    """`DLTensor`. Its dtype is a code, a number of bits and a number of lanes, from the lowest byte up."""

    _fields_ = (
        ("data", _pointer),
        *((name, _int) for name in ("device", "device_number", "rank", "dtype")),
        *((name, ctypes.POINTER(_size)) for name in ("shape", "strides")),
        ("offset", _size),
    )


class _Managed(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        *((name, _int) for name in ("major", "minor")),
        *((name, _pointer) for name in ("owner", "release")),
        ("flags", _size),
        ("tensor", _Tensor),
    )


@dataclass(frozen=True)
class Library:
    """What the code has to know of PyTorch."""

    types: tuple[Any, ...]
    dtypes: Mapping[int, Any]
    """NumPy's dtype, or None, for each of DLPack's."""
    descriptions: dict[type, int]
    """The way back, by the class of a dtype."""
    plain_types: tuple[type, ...]
    """Arguments of these types are passed on as they are."""


class Bridge(NamedTuple):
    borrow: Callable[[tuple[Any, ...], bool], list[Any] | None]
    """From a call's arguments, and whether grad is enabled, to the arguments with arrays for tensors, also within
    lists. It gives None unless there is a tensor, and all else is plain."""
    hand_over: Callable[[Any], Any]
    """From a new array, or a list of them, to tensors. It gives None for anything else."""


def compiled(library: Library) -> Bridge | None:
    """None for the releases of PyTorch that lack the API."""
    capsule, name = getattr(library.types[0], "__dlpack_c_exchange_api__", None), b"dlpack_exchange_api"
    if not abi.python_function("PyCapsule_IsValid", _int, ctypes.py_object, ctypes.c_char_p)(capsule, name):
        return None
    contents = abi.python_function("PyCapsule_GetPointer", _pointer, ctypes.py_object, ctypes.c_char_p)
    exchange = _Exchange.from_address(contents(capsule, name))
    if exchange.major != 1 or not exchange.describe:
        return None
    module = Module()
    _array(module.function("array", POINTER, POINTER, POINTER), library, exchange.describe)
    _sequence(module.function("sequence", POINTER, POINTER, POINTER, I64, POINTER), library)
    _borrow(module.function("borrow", POINTER, POINTER, POINTER, I64))
    _release(module.function("release", VOID, POINTER))
    _tensor(module.function("tensor", POINTER, POINTER), library, exchange.adopt)
    _hand_over(module.function("hand_over", POINTER, POINTER, POINTER, I64))
    abi.keep_forever(code := Code(module))
    return Bridge(*(native.builtin(name, code.address(name)) for name in Bridge._fields))


def _borrow(code: Function) -> None:
    arguments = Memory(code.arguments[1], _pointer)
    count = Memory.on_stack(code, _size)
    count[0] = 0
    result = code.call("sequence", POINTER, arguments[0], arguments[1], 0, count.pointer)
    code.give_if((result != 0) & (count[0] != 0), result)
    abi.drop(code, result)
    # Python will come across the same error, and explain it. Ctrl-C, though, would not come again.
    with code.when(code.call("PyErr_Occurred", POINTER) != 0):
        code.give_if(code.call("PyErr_ExceptionMatches", I32, abi.constant(code, Exception)) == 0, code.null)
        code.call("PyErr_Clear", VOID)
    code.give(abi.hold(abi.constant(code, None)))


def _is_among(kind: Value, types: tuple[type, ...]) -> Value:
    found = kind == abi.constant(kind.code, types[0])  # type: ignore[arg-type]
    return found | _is_among(kind, types[1:]) if types[1:] else found


def _sequence(code: Function, library: Library) -> None:
    """A new list, or null. It adds the number of tensors to `count`."""
    things, is_grad_enabled, depth, count = code.arguments
    result = code.call("PySequence_List", POINTER, things)
    code.give_if(result == 0, code.null)
    copy = Memory(result, abi.List)
    with code.count(copy.length) as index:
        thing, array = copy.items[index], code.variable(code.null)
        kind = abi.type_of(thing)
        with code.when(~_is_among(kind, library.plain_types)):
            with code.when(_is_among(kind, library.types)):
                array.value = code.call("array", POINTER, thing, is_grad_enabled)
                count.store(count.load(I64) + 1)
            with code.when(_is_among(kind, (list, tuple)) & (depth == 0)):
                array.value = code.call("sequence", POINTER, thing, is_grad_enabled, 1, count)
            with code.when(array.value == 0):
                abi.drop(code, result)
                code.give(code.null)
            copy.items[index] = array.value
            abi.drop(code, thing)
    code.give(result)


def _array(code: Function, library: Library, describe: int) -> None:
    """An array that holds on to the tensor, or null."""
    thing, is_grad_enabled = code.arguments

    def ask(method: object) -> Value:
        return code.call("PyObject_CallOneArg", POINTER, abi.constant(code, method), thing)

    def give_up_unless_false(answer: Value) -> None:
        abi.drop(code, answer)
        code.give_if(answer != abi.constant(code, False), code.null)

    tensor, kind = Memory.on_stack(code, _Tensor), library.types[0]
    with code.when(is_grad_enabled != abi.constant(code, False)):
        give_up_unless_false(code.call("PyObject_GetAttr", POINTER, thing, abi.constant(code, "requires_grad")))
    give_up_unless_false(ask(kind.is_neg))
    code.give_if(
        code.call(code.symbol("onepass_describe_tensor", describe), I32, thing, tensor.pointer) != 0, code.null
    )
    is_lent = (tensor.device == _CPU) & (tensor.data != 0) & (tensor.strides.pointer != 0)
    code.give_if(~is_lent | (tensor.rank > _MOST_AXES), code.null)
    with code.when(tensor.dtype.to(U8) == _COMPLEX):
        give_up_unless_false(ask(kind.is_conj))

    number = code.call("PyLong_FromLongLong", POINTER, tensor.dtype.to(I64))
    code.give_if(number == 0, code.null)
    dtype = code.call("PyObject_GetItem", POINTER, abi.constant(code, library.dtypes), number)
    abi.drop(code, number)
    with code.when((dtype == 0) | (dtype == abi.constant(code, None))):
        abi.drop(code, dtype)
        code.give(code.null)
    itemsize = Memory(dtype, abi.Descriptor).itemsize
    with code.when(tensor.data.address < _MOST_BYTES):  # A tensor without memory has its offset for an address.
        offset = ask(kind.storage_offset)
        has_memory = code.call("PyLong_AsLongLong", I64, offset) * itemsize != tensor.data.address
        abi.drop(code, offset)
        with code.when(~has_memory | (offset == 0)):
            abi.drop(code, dtype)
            code.give(code.null)
    strides = Memory.on_stack(code, _size, _MOST_AXES)
    with code.count(tensor.rank.to(I64)) as axis:
        strides[axis] = tensor.strides[axis] * itemsize
    layout = (dtype, tensor.rank, tensor.shape.pointer, strides.pointer, tensor.data.at(tensor.offset))
    rest = (code.constant(I32, abi.WRITEABLE), code.null)
    array = abi.call_numpy(code, "PyArray_NewFromDescr", POINTER, abi.constant(code, np.ndarray), *layout, *rest)
    with code.when(array != 0):
        Memory(array, abi.Array).base = abi.hold(thing)
    code.give(array)


def _hand_over(code: Function) -> None:
    result = Memory(code.arguments[1], _pointer)[0]
    with code.when(abi.type_of(result) != abi.constant(code, list)):
        code.give(code.call("tensor", POINTER, result))
    pieces = Memory(result, abi.List)
    tensors = code.call("PyList_New", POINTER, pieces.length)
    with code.when(tensors != 0), code.count(pieces.length) as index:
        tensor = code.call("tensor", POINTER, pieces.items[index])
        with code.when((tensor == 0) | (tensor == abi.constant(code, None))):
            abi.drop(code, tensors)
            code.give(tensor)
        Memory(tensors, abi.List).items[index] = tensor
    code.give(tensors)


def _tensor(code: Function, library: Library, adopt: int) -> None:
    """A tensor that holds on to an array; None if that is not a new one of a dtype that PyTorch has; or null."""
    array = Memory(code.arguments[0], abi.Array)

    def give_none_if(condition: Value) -> None:
        with code.when(condition):
            code.give(abi.hold(abi.constant(code, None)))

    give_none_if(abi.type_of(array.pointer) != abi.constant(code, np.ndarray))
    dtype = Memory(array.dtype, abi.Descriptor)
    description = code.call(
        "PyDict_GetItem", POINTER, abi.constant(code, library.descriptions), abi.type_of(array.dtype)
    )
    give_none_if((description == 0) | (array.base != 0) | (dtype.byteorder == ord(">")))
    managed = Memory(code.call("calloc", POINTER, 1, ctypes.sizeof(_Managed)), _Managed)
    give_none_if(managed.pointer == 0)
    managed.major, managed.owner = 1, abi.hold(array.pointer)
    managed.release = Value(code, POINTER, "@release")
    tensor, strides = managed.tensor, Memory.on_stack(code, _size, _MOST_AXES)  # PyTorch copies shape and strides.
    with code.count(array.rank.to(I64)) as axis:
        strides[axis] = array.strides[axis] // dtype.itemsize
    tensor.data, tensor.device, tensor.rank = array.data, _CPU, array.rank
    tensor.dtype = code.call("PyLong_AsLongLong", I64, description).to(I32)
    tensor.shape, tensor.strides = array.shape, strides
    result = Memory.on_stack(code, _pointer)
    failed = code.call(code.symbol("onepass_adopt_tensor", adopt), I32, managed.pointer, result.pointer) != 0
    code.give(failed.select(code.null, result[0]))


def _release(code: Function) -> None:
    """PyTorch calls this from any thread, and perhaps after Python has ended."""
    managed = Memory(code.arguments[0], _Managed)
    with code.when(code.call("Py_IsInitialized", I32) != 0):
        state = code.call("PyGILState_Ensure", I32)
        abi.drop(code, managed.owner)
        code.call("PyGILState_Release", VOID, state)
    code.call("free", VOID, managed.pointer)
