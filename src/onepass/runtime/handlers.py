"""The pool as NumPy data handlers (NEP 49), so that its arrays own their data like any other.

Small and zeroed allocations go on to NumPy's own handler, which is quicker for both. Those get a prefix where a
block of the pool has the end of its header, and a capacity of 0 there tells the two kinds apart.
"""

import ctypes
import enum
from collections.abc import Callable

import numpy as np

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Type, Value
from onepass.runtime import abi, pool, state
from onepass.runtime.state import POOLED_FROM

_PREFIX = ctypes.sizeof(pool.Header) - pool.Header.needed.offset
_FUNCTIONS = ("malloc", "calloc", "realloc", "free")
_CAPSULE_NAME = b"mem_handler"


class Use(enum.IntEnum):
    """When a new array will be written. There is a handler for each, with this as its context."""

    NOW = 0
    PERHAPS = 1


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", *_FUNCTIONS)),
    )


_handlers = [_Handler(b"onepass", 1, use) for use in Use]
_new_capsule = abi.python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
capsules = [_new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None) for handler in _handlers]
"""By `Use`."""
abi.keep_forever(_handlers, _CAPSULE_NAME, capsules)

default_capsule = abi.numpy_object("PyDataMem_DefaultHandler")
default_handler = _Handler.from_address(abi.capsule_pointer(default_capsule, _CAPSULE_NAME))


def emit(module: Module, start_threads: Callable[[int], None]) -> None:
    _malloc(module.function("handler_malloc", POINTER, POINTER, I64))
    _calloc(module.function("handler_calloc", POINTER, POINTER, I64, I64))
    _realloc(module.function("handler_realloc", POINTER, POINTER, POINTER, I64))
    _free(module.function("handler_free", VOID, POINTER, POINTER, I64))
    _call_with_handler(module.function("call_with_handler", POINTER, POINTER, POINTER, I64, POINTER), start_threads)
    _commit_array(module.function("commit_array", POINTER, POINTER, POINTER, I64))


def link(address: Callable[[str], int]) -> None:
    """Point the handlers at their compiled functions."""
    for handler in _handlers:
        for name in _FUNCTIONS:
            setattr(handler, name, address(f"handler_{name}"))


def _call_default(code: Function, name: str, result: Type, *arguments: Value | int) -> Value:
    default = Memory.of(code, default_handler)
    return code.call(getattr(default, name), result, default.context, *arguments)


def _return_prefixed(code: Function, start: Value, size: Value) -> None:
    code.ret_if(start == 0, code.null)
    header = pool.header_of(start.at(_PREFIX))
    header.needed, header.capacity = size, 0
    code.ret(start.at(_PREFIX))


def _malloc(code: Function) -> None:
    use, size = code.arguments[0].address, code.arguments[1]
    with code.when(size.bits < POOLED_FROM):
        _return_prefixed(code, _call_default(code, "malloc", POINTER, size + _PREFIX), size)
    with code.when(use == Use.NOW):
        code.ret(code.call("pool_malloc", POINTER, size))
    code.ret(code.call("pool_reserve", POINTER, size))


def _calloc(code: Function) -> None:
    size = code.arguments[1] * code.arguments[2]  # NumPy has checked that an array's size fits 63 bits.
    _return_prefixed(code, _call_default(code, "calloc", POINTER, size + _PREFIX, 1), size)


def _realloc(code: Function) -> None:
    _, old, size = code.arguments
    with code.when(old == 0):
        _return_prefixed(code, _call_default(code, "realloc", POINTER, code.null, size + _PREFIX), size)
    header = pool.header_of(old)
    with code.when(header.capacity == 0):
        _return_prefixed(code, _call_default(code, "realloc", POINTER, old.at(-_PREFIX), size + _PREFIX), size)
    # NumPy's text parser grows its array without the GIL.
    gil, data = code.call("PyGILState_Ensure", I32), code.variable(old)
    with code.when(pool.size_class(size)[1] != header.needed):
        data.value = code.call("handler_malloc", POINTER, code.null, size)
        with code.when(data.value != 0):
            code.call("memcpy", POINTER, data.value, old, size.minimum(header.needed))
            code.call("pool_free", VOID, old)
    code.call("PyGILState_Release", VOID, gil)
    code.ret(data.value)


def _free(code: Function) -> None:
    data = code.arguments[1]
    code.ret_if(data == 0)
    header = pool.header_of(data)
    for is_pooled in code.either(header.capacity != 0):
        if is_pooled:
            code.call("pool_free", VOID, data)
        else:
            _call_default(code, "free", VOID, data.at(-_PREFIX), header.needed + _PREFIX)


def _is_ours(code: Function, capsule: Value) -> Value:
    now, perhaps = (capsule == abi.constant(code, each) for each in capsules)
    return now | perhaps


def _call_with_handler(code: Function, start_threads: Callable[[int], None]) -> None:
    """`call(function, *arguments, **keywords)`, a builtin whose `self` is the handler that NumPy is to use."""
    capsule, vector, count, keywords = code.arguments
    with code.when(Memory.of(code, state.counters).threads == 0, rarely=True):  # The pool needs its timer.
        started = code.call("PyObject_CallOneArg", POINTER, abi.constant(code, start_threads), abi.constant(code, 1))
        code.ret_if(started == 0, code.null)
        abi.drop(code, started)
    old = abi.call_numpy(code, "PyDataMem_SetHandler", POINTER, capsule)
    code.ret_if(old == 0, code.null)

    def restore() -> None:
        replaced = abi.call_numpy(code, "PyDataMem_SetHandler", POINTER, old)
        code.call("Py_DecRef", VOID, replaced)

    with code.when(~_is_ours(code, old) & (old != abi.constant(code, default_capsule)), rarely=True):
        restore()  # The program has chosen an allocator of its own.
    function, error = vector.load(POINTER), Memory.on_stack(code, ctypes.c_void_p, 3)
    result = code.call("PyObject_Vectorcall", POINTER, function, vector.at(8), count - 1, keywords)
    code.call("PyErr_Fetch", VOID, *(error.skip(index).pointer for index in range(3)))
    restore()
    code.call("PyErr_Restore", VOID, *(error[index] for index in range(3)))
    code.call("Py_DecRef", VOID, old)
    code.ret(result)


def _commit_array(code: Function) -> None:
    """`commit(array)`. It does nothing unless the array owns a cold block."""
    array = Memory(code.arguments[1].load(POINTER), abi.Array)
    with code.when(abi.type_of(array.pointer) == abi.constant(code, np.ndarray)):
        with code.when((array.flags & abi.OWNS_DATA != 0) & _is_ours(code, array.handler)):
            with code.when(pool.header_of(array.data).capacity != 0):
                code.call("pool_commit", VOID, array.data)
    code.ret(abi.hold(abi.constant(code, None)))
