"""All that the native code assumes of CPython, NumPy and the C library, and the check that it holds."""

import ctypes
import sys
from typing import Any

import numpy as np

from onepass.codegen.function import Function
from onepass.codegen.memory import Memory
from onepass.codegen.values import POINTER, VOID, Type, Value
from onepass.ir.problem import Refusal
from onepass.runtime import system
from onepass.support import platform

_pointer, _size = ctypes.c_void_p, ctypes.c_int64
_HAS_IMMORTALS = sys.version_info >= (3, 12)
# Where objects can be immortal, the count is the low half of its word, and a negative one must be left alone.
_HEAD = (("references", ctypes.c_int32 if _HAS_IMMORTALS else _size), ("type", _pointer))

OWNS_DATA, WRITEABLE, WARNS_ON_WRITE = 0x4, 0x400, -(1 << 31)
TRACEMALLOC_DOMAIN = 389047

NUMPY_FUNCTIONS = {
    "PyArray_Scalar": ("_ARRAY_API", 60),
    "PyArray_Pack": ("_ARRAY_API", 65),
    "PyArray_Return": ("_ARRAY_API", 76),
    "PyArray_NewFromDescr": ("_ARRAY_API", 94),
    "PyArray_SetBaseObject": ("_ARRAY_API", 282),
    "PyDataMem_SetHandler": ("_ARRAY_API", 304),
    "PyDataMem_DefaultHandler": ("_ARRAY_API", 306),
    "PyUFunc_GiveFloatingpointErrors": ("_UFUNC_API", 46),
}


class Object(ctypes.Structure):
    _fields_ = _HEAD


class Tuple(ctypes.Structure):
    _HASH = (("hash", _size),) if sys.version_info >= (3, 14) else ()
    _fields_ = (*_HEAD, ("length", _size), *_HASH, ("items", _pointer * 1))


class List(ctypes.Structure):
    _fields_ = (*_HEAD, ("length", _size), ("items", ctypes.POINTER(_pointer)))


class Descriptor(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        ("scalar_type", _pointer),
        *((name, ctypes.c_int8) for name in ("kind", "char", "byteorder", "unused")),
        ("number", ctypes.c_int),
        *((name, _size) for name in ("flags", "itemsize", "alignment")),
        ("metadata", _pointer),
    )


class Array(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        ("data", _pointer),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(_size)),
        ("strides", ctypes.POINTER(_size)),
        ("base", _pointer),
        ("dtype", _pointer),
        ("flags", ctypes.c_int),
        *((name, _pointer) for name in ("weak_references", "buffer_info", "handler")),
    )


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of the C API, called with the GIL. Unlike `ctypes.pythonapi`'s, its types are ours alone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def keep_forever(*objects: object) -> None:
    """Arrays and workers may use these while the interpreter is taking its modules apart."""
    python_function("Py_IncRef", None, ctypes.py_object)(objects)


capsule_pointer = python_function("PyCapsule_GetPointer", _pointer, ctypes.py_object, ctypes.c_char_p)
new_lock = python_function("PyThread_allocate_lock", _pointer)
wait_for_lock = ctypes.CFUNCTYPE(ctypes.c_int, _pointer, _size, ctypes.c_int)(
    ("PyThread_acquire_lock_timed", ctypes.pythonapi)
)


def new_held_lock() -> int:
    """A lock to sleep on: releasing it wakes the sleeper."""
    lock: int = new_lock()
    wait_for_lock(lock, 0, 0)
    return lock


def numpy_address(name: str) -> int:
    capsule, slot = NUMPY_FUNCTIONS[name]
    table = capsule_pointer(getattr(sys.modules["numpy._core._multiarray_umath"], capsule), None)
    return _size.from_address(table + 8 * slot).value


def numpy_object(name: str) -> Any:
    """An object that NumPy's table of functions holds the variable of."""
    return ctypes.py_object.from_address(numpy_address(name)).value


def call_numpy(code: Function, name: str, result: Type, *arguments: Value) -> Value:
    return code.call(code.symbol(f"onepass_{name}", numpy_address(name)), result, *arguments)


def constant(code: Function, thing: object) -> Value:
    """A Python object as a pointer in generated code."""
    keep_forever(thing)
    return code.pointer_to(id(thing))


def hold(thing: Value) -> Value:
    """Take a reference, as `Py_INCREF` does."""
    count = Memory(thing, Object).references
    Memory(thing, Object).references = count + (count >= 0).to(count.type)
    return thing


def drop(code: Function, thing: Value) -> None:
    """Give up a reference, as `Py_XDECREF` does."""
    with code.when(thing != 0):
        count = Memory(thing, Object).references
        for is_last in code.either(count == 1):
            if is_last:
                code.call("Py_DecRef", VOID, thing)
            else:
                Memory(thing, Object).references = count - (count >= 0).to(count.type)


def type_of(thing: Value) -> Value:
    return Memory(thing, Object).type  # type: ignore[no-any-return]


def is_plain_number(dtype: Memory) -> Value:
    """Whether a `Descriptor` is one of NumPy's own numbers, with no metadata. A user's dtype may have the number -1."""
    is_number = (dtype.number.bits <= np.dtype("G").num) | (dtype.number == np.dtype("e").num)
    return is_number & (dtype.metadata == 0)  # type: ignore[no-any-return]


def member(thing: Value, kind: Any, name: str) -> Value:
    """A field of an instance of the `NamedTuple` class `kind`."""
    return Memory(thing, Tuple).items[kind._fields.index(name)]  # type: ignore[no-any-return]


def space(code: Function, size: Value, usual: int) -> tuple[Value, Value]:
    """`size` bytes, on the stack if they are no more than `usual`; and what to `free`. Null if memory is out."""
    stack, heap = code.stack(usual), code.variable(code.null)
    with code.when(size > usual):
        heap.value = code.call("malloc", POINTER, size)
    return (size > usual).select(heap.value, stack), heap.value


def check() -> None:
    """Refuse unless this process is laid out as the native code expects, and may run generated code."""
    known = (
        sys.implementation.name == "cpython" and sys.platform in ("linux", "darwin", "win32") and sys.maxsize > 2**32
    )
    if not known or not system.FLOATING_POINT_FLAGS or "free-threading" in sys.version:
        raise Refusal(f"it needs 64-bit CPython with the GIL on x86 or Arm, not {sys.version} on {sys.platform}")
    if not _layouts_hold():
        raise Refusal(f"the objects of this Python or of NumPy {np.__version__} have an unknown layout")
    if not platform.allows_generated_code():
        raise Refusal("the system forbids executable memory")


def _layouts_hold() -> bool:
    """Numbers and addresses are compared first: a pointer is followed only once its neighbours are right."""
    sample = np.empty((3, 5), np.dtype(">i2", metadata={"": None}), order="F")
    as_tuple, as_list = (sample, None), [sample, None, None]
    array, dtype = Array.from_address(id(sample)), Descriptor.from_address(id(sample.dtype))
    in_tuple, in_list = Tuple.from_address(id(as_tuple)), List.from_address(id(as_list))
    plain = Descriptor.from_address(id(np.dtype(np.int16)))
    is_handler = python_function("PyCapsule_IsValid", ctypes.c_int, _pointer, ctypes.c_char_p)
    return bool(
        (array.type, array.data, array.rank) == (id(np.ndarray), sample.ctypes.data, 2)
        and (array.base, array.dtype, array.flags) == (None, id(sample.dtype), sample.flags.num)
        and (array.shape[:2], array.strides[:2]) == ([3, 5], [2, 6])
        and (dtype.byteorder, dtype.number, dtype.itemsize) == (ord(">"), sample.dtype.num, 2)
        and (dtype.metadata and not plain.metadata)
        and (in_tuple.length, in_list.length) == (2, 3)
        and in_list.items[0] == id(sample)
        and in_tuple.items[0] == id(sample)
        and is_handler(array.handler, b"mem_handler")
    )
