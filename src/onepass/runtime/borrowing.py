"""Generated code that lends tensors' memory to arrays for the length of one call, by DLPack's C exchange API.

`Tensor.numpy` takes three times as long, and has no bfloat16. This serves the usual tensors, and gives up on the rest.
"""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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

    _fields_ = (("major", _int), ("minor", _int), ("others", _pointer * 4), ("describe", _pointer))


class _Tensor(ctypes.Structure):
    """`DLTensor`. Its dtype is a code, a number of bits and a number of lanes, from the lowest byte up."""

    _fields_ = (
        ("data", _pointer),
        *((name, _int) for name in ("device", "device_number", "rank", "dtype")),
        *((name, ctypes.POINTER(_size)) for name in ("shape", "strides")),
        ("offset", _size),
    )


@dataclass(frozen=True)
class Lender:
    """What the code has to know of PyTorch."""

    types: tuple[Any, ...]
    dtypes: Mapping[int, Any]
    """NumPy's dtype, or None, for each of DLPack's."""
    plain_types: tuple[type, ...]
    """Arguments of these types are passed on as they are."""


def compiled(lender: Lender) -> Callable[[tuple[Any, ...], bool], list[Any] | None]:
    """`borrow(arguments, is_grad_enabled)`: the arguments with arrays for tensors, also within lists.

    It gives None unless there is a tensor, and all else is plain.
    """
    capsule = getattr(lender.types[0], "__dlpack_c_exchange_api__", None)
    name = b"dlpack_exchange_api"
    if abi.python_function("PyCapsule_IsValid", _int, ctypes.py_object, ctypes.c_char_p)(capsule, name):
        contents = abi.python_function("PyCapsule_GetPointer", _pointer, ctypes.py_object, ctypes.c_char_p)
        exchange = _Exchange.from_address(contents(capsule, name))
        if exchange.major == 1 and exchange.describe:
            module = Module()
            _tensor(module.function("tensor", POINTER, POINTER, POINTER), lender, exchange.describe)
            _sequence(module.function("sequence", POINTER, POINTER, POINTER, I64, POINTER), lender)
            _borrow(module.function("borrow", POINTER, POINTER, POINTER, I64))
            abi.keep_forever(code := Code(module))
            return native.builtin("borrow", code.address("borrow"))
    return lambda arguments, is_grad_enabled: None  # Older releases of PyTorch lack the API.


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


def _sequence(code: Function, lender: Lender) -> None:
    """A new list, or null. It adds the number of tensors to `count`."""
    things, is_grad_enabled, depth, count = code.arguments
    result = code.call("PySequence_List", POINTER, things)
    code.give_if(result == 0, code.null)
    copy = Memory(result, abi.List)
    with code.count(copy.length) as index:
        thing, array = copy.items[index], code.variable(code.null)
        kind = abi.type_of(thing)
        with code.when(~_is_among(kind, lender.plain_types)):
            with code.when(_is_among(kind, lender.types)):
                array.value = code.call("tensor", POINTER, thing, is_grad_enabled)
                count.store(count.load(I64) + 1)
            with code.when(_is_among(kind, (list, tuple)) & (depth == 0)):
                array.value = code.call("sequence", POINTER, thing, is_grad_enabled, 1, count)
            with code.when(array.value == 0):
                abi.drop(code, result)
                code.give(code.null)
            copy.items[index] = array.value
            abi.drop(code, thing)
    code.give(result)


def _tensor(code: Function, lender: Lender, describe: int) -> None:
    """An array that holds on to the tensor, or null."""
    thing, is_grad_enabled = code.arguments

    def ask(method: object) -> Value:
        return code.call("PyObject_CallOneArg", POINTER, abi.constant(code, method), thing)

    def give_up_unless_false(answer: Value) -> None:
        abi.drop(code, answer)
        code.give_if(answer != abi.constant(code, False), code.null)

    tensor, kind = Memory.on_stack(code, _Tensor), lender.types[0]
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
    dtype = code.call("PyObject_GetItem", POINTER, abi.constant(code, lender.dtypes), number)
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
