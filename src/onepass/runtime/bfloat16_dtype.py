"""A bfloat16 dtype for NumPy, so that bfloat16 tensors work in a program that has not imported `ml_dtypes`.

It follows that package's rules: compute in float32, round after every operation, and promote as float16 does.
The kernels never call this code. It serves whatever is left to NumPy, such as small calls and fusion's breaks.
"""

import ctypes
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.backends.jit.kernels.numbers import SINGLE, Numbers, as_bits
from onepass.backends.jit.kernels.status import Status
from onepass.codegen.engine import Code
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.target import host
from onepass.codegen.values import F32, F64, I32, I64, POINTER, U16, U32, VOID, Value, unsigned
from onepass.ir.problem import DType, Number, Refusal
from onepass.runtime import abi

_pointer, _size, _int, _object = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int, ctypes.py_object
_BFLOAT, _DOUBLE = Number("B", 2), Number("f", 8)
_OTHER_TYPES, _SAFE_SOURCES, _SAFE_TARGETS = "?bBhHiIlLqQefdFD", "?bB", "fdFD"
_BLOCK = 256
"""Items that are widened at a time."""


class _Prototype(ctypes.Structure):
    """NumPy's `PyArray_DescrProto`."""

    _fields_ = (
        ("references", _size),
        *((name, _object) for name in ("type", "scalar_type")),
        *((name, ctypes.c_char) for name in ("kind", "char", "byteorder", "flags")),
        *((name, _int) for name in ("number", "itemsize", "alignment")),
        *((name, _pointer) for name in ("subarray", "fields", "names", "functions", "metadata", "c_metadata")),
        ("hash", _size),
    )


class _Functions(ctypes.Structure):
    """NumPy's `PyArray_ArrFuncs`."""

    _fields_ = (
        ("casts", _pointer * 21),
        *((name, _pointer) for name in ("getitem", "setitem", "copyswapn", "copyswap", "compare", "argmax")),
        *((name, _pointer) for name in ("dot", "scan", "parse", "nonzero")),
        ("others", _pointer * 15),
        ("argmin", _pointer),
    )


class _Ufunc(ctypes.Structure):
    """The start of NumPy's `PyUFuncObject`."""

    _fields_ = (
        ("head", abi.Object),
        *((name, _int) for name in ("inputs", "outputs", "operands", "identity")),
        *((name, ctypes.POINTER(_pointer)) for name in ("loops", "data")),
        ("loop_count", _int),
    )


class _DTypeClass(ctypes.Structure):
    """What NumPy's `PyArray_DTypeMeta` adds to a type. The fourth of its slots finds a common dtype."""

    _fields_ = (
        ("singleton", _pointer),
        ("number", _int),
        ("scalar_type", _pointer),
        ("flags", _size),
        ("slots", ctypes.POINTER(_pointer)),
    )


class _TypeSpecification(ctypes.Structure):
    """CPython's `PyType_Spec`."""

    _fields_ = (("name", ctypes.c_char_p), ("size", _int), ("item_size", _int), ("flags", _int), ("slots", _pointer))


class _Float32Loop(ctypes.Structure):
    """NumPy's own loop for a ufunc, which does the computing."""

    _fields_ = (("function", _pointer), ("data", _pointer), ("inputs", _size), ("gives_bools", _size))


def registered() -> DType:
    try:
        return _register()
    except Refusal as refusal:
        raise TypeError(f"bfloat16 tensors need `import ml_dtypes` here, because {refusal}") from None


@functools.cache
def _register() -> DType:
    abi.check()
    code = Code(_generate(), effort=1)
    abi.keep_forever(code)
    dtype = _new_dtype(code)

    layout = _DTypeClass.from_address(id(type(dtype)) + type.__basicsize__)
    if (layout.singleton, layout.number, layout.scalar_type) != (id(dtype), dtype.num, id(dtype.type)):
        raise Refusal(f"the dtypes of NumPy {np.__version__} have an unknown layout")
    # NumPy's default for a dtype like this one would widen it beside a Python float.
    layout.slots[3] = code.address("common_dtype")

    add_cast = abi.numpy_function("PyArray_RegisterCastFunc", _int, _object, _int, _pointer)
    allow_cast = abi.numpy_function("PyArray_RegisterCanCast", _int, _object, _int, _int)
    for index, other in enumerate(map(np.dtype, _OTHER_TYPES)):
        add_cast(other, dtype.num, code.address(f"cast_from_{index}"))
        add_cast(dtype, other.num, code.address(f"cast_to_{index}"))
        if other.char in _SAFE_SOURCES:
            allow_cast(other, dtype.num, -1)
        if other.char in _SAFE_TARGETS:
            allow_cast(dtype, other.num, -1)
    for ufunc in {each for each in vars(sys.modules["numpy._core.umath"]).values() if isinstance(each, np.ufunc)}:
        _add_loop(ufunc, dtype, code)
    return dtype


def _new_dtype(code: Code) -> DType:
    no_slots = (_size * 2)()
    specification = _TypeSpecification(b"onepass.bfloat16", object.__basicsize__ + 8, 0, 0, ctypes.addressof(no_slots))
    new_type = abi.python_function("PyType_FromSpecWithBases", _object, _pointer, _object)
    scalar = new_type(ctypes.addressof(specification), (np.generic,))
    scalar.__new__ = lambda cls, value=0: np.array(value, cls)[()]
    scalar.__repr__ = scalar.__str__ = lambda self: f"{float(self):g}"
    scalar.__hash__ = lambda self: hash(float(self))

    # Moving an item, and testing it for zero, are the same as for float16.
    half = abi.numpy_function("_PyDataType_GetArrFuncs", ctypes.POINTER(_Functions), _object)(np.dtype(np.float16))[0]
    functions = _Functions(copyswapn=half.copyswapn, copyswap=half.copyswap, nonzero=half.nonzero)
    for name in ("getitem", "setitem", "compare", "argmax", "argmin"):
        setattr(functions, name, code.address(name))
    prototype = _Prototype(1, np.dtype, scalar, b"V", b"E", b"=", 0, 0, 2, 2, hash=-1)
    prototype.functions = ctypes.addressof(functions)
    abi.keep_forever(specification, functions, prototype)
    abi.numpy_function("PyArray_RegisterDataType", _int, _pointer)(ctypes.addressof(prototype))
    dtype: DType = np.dtype(scalar)
    return dtype


def _add_loop(ufunc: Any, dtype: DType, code: Code) -> None:
    layout, types = _Ufunc.from_address(id(ufunc)), ufunc.types
    found = [index for index, text in enumerate(types) if text[:-1] == "f" * ufunc.nin + "->" and text[-1] in "f?"]
    is_known = (layout.inputs, layout.outputs, layout.loop_count) == (ufunc.nin, 1, len(types))
    if not (found and is_known and layout.loops[found[0]]) or ufunc.signature:
        return  # NumPy will widen the operands by itself.
    gives_bools = types[found[0]][-1] == "?"
    loop = _Float32Loop(layout.loops[found[0]], layout.data[found[0]] if layout.data else None, ufunc.nin, gives_bools)
    abi.keep_forever(loop)
    numbers = (_int * (ufunc.nin + 1))(*[dtype.num] * ufunc.nin, np.dtype(bool).num if gives_bools else dtype.num)
    add_loop = abi.numpy_function("PyUFunc_RegisterLoopForType", _int, _object, _int, *[_pointer] * 3)
    add_loop(ufunc, dtype.num, code.address("loop"), numbers, ctypes.addressof(loop))

    if not ufunc.__name__.startswith("logical_"):  # Those take any operand as it is.
        new_capsule = abi.python_function("PyCapsule_New", _object, _pointer, ctypes.c_char_p, _pointer)
        promoter = new_capsule(code.address("promote"), b"numpy._ufunc_promoter", None)
        for inputs in itertools.product((type(dtype), *_weak_kinds()), repeat=ufunc.nin):
            if 0 < inputs.count(type(dtype)) < ufunc.nin:
                abi.numpy_function("PyUFunc_AddPromoter", _int, *[_object] * 3)(ufunc, (*inputs, None), promoter)


def _generate() -> Module:
    module = Module()
    _get_item(module.function("getitem", POINTER, POINTER, POINTER))
    _set_item(module.function("setitem", I32, POINTER, POINTER, POINTER))
    _compare(module.function("compare", I32, POINTER, POINTER, POINTER))
    _find_extreme(module.function("argmax", I32, POINTER, I64, POINTER), operator.le)
    _find_extreme(module.function("argmin", I32, POINTER, I64, POINTER), operator.ge)
    _loop(module.function("loop", VOID, *[POINTER] * 4))
    _promote(module.function("promote", I32, *[POINTER] * 4))
    _common_dtype(module.function("common_dtype", POINTER, POINTER, POINTER))
    for index, other in enumerate(map(np.dtype, _OTHER_TYPES)):
        parts = 2 if other.kind == "c" else 1
        number = Number(other.kind.replace("c", "f"), other.itemsize // parts)
        _cast(module.function(f"cast_from_{index}", VOID, POINTER, POINTER, I64), number, parts, _BFLOAT, 1)
        _cast(module.function(f"cast_to_{index}", VOID, POINTER, POINTER, I64), _BFLOAT, 1, number, parts)
    return module


def _converted(item: Value, source: Number, target: Number) -> Value:
    numbers = Numbers(host(), Status(item.code, watched=False))  # type: ignore[arg-type]
    return as_bits(numbers.cast(item, source, target))


def _read(place: Value) -> Value:
    return _converted(place.load(U16), _BFLOAT, SINGLE).bitcast(F32)


def _get_item(code: Function) -> None:
    code.give(code.call("PyFloat_FromDouble", POINTER, _read(code.arguments[0]).to(F64)))


def _set_item(code: Function) -> None:
    value = code.call("PyFloat_AsDouble", F64, code.arguments[0])
    code.give_if(code.call("PyErr_Occurred", POINTER) != 0, -1)
    code.arguments[1].store(_converted(value.bits, _DOUBLE, _BFLOAT))
    code.give(0)


def _compare(code: Function) -> None:
    """For sorting, in which NaN comes last."""
    left, right = map(_read, code.arguments[:2])
    is_less, is_greater = ((a < b) | ((a == a) & (b != b)) for a, b in ((left, right), (right, left)))
    code.give(is_greater.to(I32) - is_less.to(I32))


def _find_extreme(code: Function, is_no_better: Callable[[Value, Value], Value]) -> None:
    """The position of the first NaN, or else of the first of the best items."""
    (items, count, result), best = code.arguments, code.variable(0)
    with code.count(count) as index:
        item, leader = _read(items.at(index * 2)), _read(items.at(best.value * 2))
        best.value = (is_no_better(item, leader) | (leader != leader)).select(best.value, index)
    result.store(best.value)
    code.give(0)


def _cast(code: Function, source: Number, source_parts: int, target: Number, target_parts: int) -> None:
    sources, targets, count = code.arguments
    with code.count(count) as index:
        item = sources.at(index * (source.size * source_parts)).load(unsigned(8 * source.size))
        place, converted = targets.at(index * (target.size * target_parts)), _converted(item, source, target)
        place.store(converted)
        if target_parts == 2:
            place.at(target.size).store(converted.like(0))


def _loop(code: Function) -> None:
    """Any ufunc's inner loop: widen a block of each input, call the float32 loop, and round what it gives."""
    places, loop = Memory(code.arguments[0], _pointer), Memory(code.arguments[3], _Float32Loop)
    count, strides, last = code.arguments[1].load(I64), Memory(code.arguments[2], _size), loop.inputs
    blocks, block_strides = Memory.on_stack(code, _pointer, 4), Memory.on_stack(code, _size, 4)
    for slot in range(4):
        blocks[slot], block_strides[slot] = code.stack(4 * _BLOCK, 64), 4
    block_strides[last] = (loop.gives_bools != 0).select(1, 4)
    # In `reduce` and `accumulate` each result is the next input.
    is_chain = (strides[last] == 0) | (places[0].at(strides[0]) == places[last])
    start, length = code.variable(0), Memory.on_stack(code, _size)
    with code.loop() as blockwise:
        blockwise.leave_if(start.value >= count)
        length[0] = items = is_chain.select(1, _BLOCK).minimum(count - start.value)
        with code.count(last) as operand, code.count(items) as index:
            blocks[operand].at(index * 4).store(_read(places[operand].at((start.value + index) * strides[operand])))
        code.call(loop.function, VOID, blocks.pointer, length.pointer, block_strides.pointer, loop.data)
        with code.count(items) as index:
            result, place = (
                blocks[last].at(index * block_strides[last]),
                places[last].at((start.value + index) * strides[last]),
            )
            for gives_bools in code.either(loop.gives_bools != 0):
                place.store(result.load(unsigned(8)) if gives_bools else _converted(result.load(U32), SINGLE, _BFLOAT))
        start.value += items


def _promote(code: Function) -> None:
    """A ufunc's Python numbers take this dtype, unless the caller has asked for another."""
    ufunc = Memory(code.arguments[0], _Ufunc)
    given, wanted, chosen = (Memory(each, _pointer) for each in code.arguments[1:])
    weak = [abi.constant(code, kind) for kind in _weak_kinds()]
    inputs, ours = ufunc.inputs.to(I64), code.variable(code.null)
    with code.count(inputs) as index:
        ours.value = ((given[index] == weak[0]) | (given[index] == weak[1])).select(ours.value, given[index])
    with code.count(inputs) as index:
        chosen[index] = abi.hold((wanted[index] == 0).select(ours.value, wanted[index]))
    chosen[inputs] = wanted[inputs]
    with code.when(wanted[inputs] != 0):
        abi.hold(wanted[inputs])
    code.give(0)


def _common_dtype(code: Function) -> None:
    ours, other = code.arguments
    for kind in (*_weak_kinds(), *(type(np.dtype(char)) for char in _SAFE_SOURCES)):
        with code.when(other == abi.constant(code, kind)):
            code.give(abi.hold(ours))
    code.give(abi.call_numpy(code, "PyArray_CommonDType", POINTER, abi.constant(code, np.dtypes.Float32DType), other))


def _weak_kinds() -> list[Any]:
    """The dtype classes of Python's `int` and `float`."""
    return [abi.numpy_object("PyArray_PyLongDType"), abi.numpy_object("PyArray_PyFloatDType")]
