"""Generated code that looks a key up in a dict or a set, and is sure to run no Python.

CPython compares a key with each stored key that has the same hash, and that one may have an `__eq__` of its own. So
this code goes through the table in CPython's order, and gives up at such a key. If it does not give up, CPython's own
functions can then add, replace or remove the key without running Python either.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.fusion.native import floats
from onepass.fusion.native.items import NUMPY_DTYPES, PYTHON_DTYPES
from onepass.ir.problem import Refusal
from onepass.runtime import abi
from onepass.runtime.executable import words
from onepass.support import locks

GIVEN_UP, ABSENT, PRESENT = -1, 0, 1
"""What a look-up returns. These are also what `PyObject_RichCompareBool` returns for an error, false and true."""

_pointer = ctypes.c_void_p
_PLAIN_TYPES = (str, type(None), *PYTHON_DTYPES, *NUMPY_DTYPES)
_DEEPEST_TUPLE = 4

# CPython's own constants
_EQUALS, _PERTURB_SHIFT, _LINEAR_PROBES, _EMPTY, ANY_KEYS = 2, 5, 9, -1, 0


class Found(ctypes.Structure):
    """Borrowed references to the key that a table holds, and to a dict's value. They are null if the key is absent."""

    _fields_ = (("key", _pointer), ("value", _pointer))


class _DictEntry(ctypes.Structure):
    _fields_ = (*words("hash"), ("key", _pointer), ("value", _pointer))


class _DictKeys(ctypes.Structure):
    """The hash table follows it, and holds indices into the entries that follow that."""

    _fields_ = (
        *words("references"),
        *((name, ctypes.c_int8) for name in ("log2_size", "log2_index_bytes", "kind")),
        *words("usable", "entries"),
    )


class Dict(ctypes.Structure):
    """It has `values` if it shares its keys with the dicts of other instances."""

    _fields_ = (
        ("head", abi.Object),
        *words("length", "version"),
        ("keys", ctypes.POINTER(_DictKeys)),
        ("values", ctypes.POINTER(_pointer)),
    )


class _SetEntry(ctypes.Structure):
    _fields_ = (("key", _pointer), *words("hash"))


class _Set(ctypes.Structure):
    _fields_ = (("head", abi.Object), *words("filled", "length", "mask"), ("table", ctypes.POINTER(_SetEntry)))


@functools.cache
def compiled() -> Callable[[str], int]:
    """Returns the address of each function.

    `in_dict(table, key, integer, found)` and `in_set` look up the object `key`, or if that is null the `integer`.
    `can_combine(first, second)` is nonzero if no key of the first set would meet Python code, in either set.
    """
    with locks.building:
        module = Module()
        _is_plain(module.function("is_plain", I64, POINTER, I64))
        _compare(module.function("compare", I64, POINTER, POINTER, I64))
        _in_dict(module.function("in_dict", I64, POINTER, POINTER, I64, POINTER))
        _in_set(module.function("in_set", I64, POINTER, POINTER, I64, POINTER))
        _can_combine(module.function("can_combine", I64, POINTER, POINTER))
        abi.keep_forever(code := engine.Code(module))
        _check_order(code.address)
        return code.address


def _check_order(address: Callable[[str], int]) -> None:
    """The keys collide, so they are found only in the order in which this Python has placed them."""
    keys, found = [number << 20 for number in range(-60, 60)], Found()
    signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, _pointer, ctypes.c_int64, _pointer)
    for name, table in (("in_dict", dict.fromkeys(keys)), ("in_set", set(keys))):
        look_up = signature(address(name))
        if any(look_up(table, None, key, ctypes.addressof(found)) != PRESENT for key in keys):
            raise Refusal("this Python's dicts or sets have an unknown layout")


def _has_type(thing: Value, cls: type) -> Value:
    return abi.type_of(thing) == abi.constant(thing.code, cls)  # type: ignore[arg-type]


def _is_plain(code: Function) -> None:
    """`is_plain(key, depth)` is nonzero for a string, a number, None, or tuples of those, nested no deeper."""
    key, depth = code.arguments
    with code.when(_has_type(key, tuple) & (depth > 0)):
        with code.count((parts := Memory(key, abi.Tuple)).length) as place:
            code.ret_if(code.call("is_plain", I64, parts.items[place], depth - 1) == 0, 0)
        code.ret(1)
    code.ret(floats.some(_has_type(key, each) for each in _PLAIN_TYPES).to(I64))


def _compare(code: Function) -> None:
    """`compare(stored, key, integer)`, for a stored key that has the hash of the one that is sought."""
    stored, key, integer = code.arguments
    code.ret_if(stored == key, PRESENT)
    with code.when((key == 0) & _has_type(stored, np.int64)):
        code.ret((stored.at(object.__basicsize__).load(I64) == integer).to(I64))
    with code.when((key == 0) & _has_type(stored, int)):
        value = code.call("PyLong_AsLongLongAndOverflow", I64, stored, overflow := code.stack(4))
        code.ret(((value == integer) & (overflow.load(I32) == 0)).to(I64))
    code.ret_if(code.call("is_plain", I64, stored, _DEEPEST_TUPLE) == 0, GIVEN_UP)
    sought, outcome = code.variable(key), code.variable(GIVEN_UP)
    with code.when(key == 0):
        sought.value = code.call("PyLong_FromLongLong", POINTER, integer)
    with code.when(sought.value != 0):
        outcome.value = code.call(
            "PyObject_RichCompareBool", I32, stored, sought.value, code.constant(I32, _EQUALS)
        ).to(I64)
    abi.drop(code, (key == 0).select(sought.value, code.null))
    code.ret(outcome.value)


def _begin_look_up(code: Function) -> tuple[Value, Memory]:
    """Returns the hash of what is sought, and the `Found`, which is cleared."""
    _, key, integer, found = code.arguments
    result, hashed = Memory(found, Found), code.variable(integer)
    result.key = result.value = code.null
    with code.when(key != 0):
        hashed.value = code.call("PyObject_Hash", I64, key)
    with code.when((key == 0) & (integer.bits >= sys.hash_info.modulus)):
        hashed.value = integer % sys.hash_info.modulus  # As in C, it has the integer's sign.
        hashed.value = (hashed.value == -1).select(-2, hashed.value)
    return hashed.value, result


def _next_place(place: Value, perturbation: Value, mask: Value) -> Value:
    return (5 * place + 1 + perturbation.to(I64)) & mask


def _in_dict(code: Function) -> None:
    table, key, integer, _ = code.arguments
    (hashed, found), keys = _begin_look_up(code), Memory(table, Dict).keys
    with code.when(keys.kind != ANY_KEYS):  # It has only strings.
        code.ret_if(key == 0, ABSENT)
        found.value = value = code.call("PyDict_GetItem", POINTER, table, key)
        found.key = (value == 0).select(code.null, key)
        code.ret((value != 0).to(I64))
    one, log2_size, log2_bytes = code.constant(I64, 1), keys.log2_size.to(I64), keys.log2_index_bytes.to(I64)
    indices, mask, width = keys.skip(1).pointer, (one << log2_size) - 1, one << log2_bytes - log2_size
    entries, unused_bits = Memory(indices.at(one << log2_bytes), _DictEntry), 64 - 8 * width
    place, perturbation = code.variable(hashed & mask), code.variable(hashed.bits)
    with code.loop() as probes:
        index = indices.at(place.value * width).load(I64) << unused_bits >> unused_bits
        probes.leave_if(index == _EMPTY)
        with code.when(index >= 0), code.when((entry := entries[index]).hash == hashed):
            with code.when((outcome := code.call("compare", I64, entry.key, key, integer)) != ABSENT):
                found.key, found.value = entry.key, entry.value
                code.ret(outcome)
        perturbation.value >>= _PERTURB_SHIFT
        place.value = _next_place(place.value, perturbation.value, mask)
    code.ret(ABSENT)


def _in_set(code: Function) -> None:
    """It goes on past an equal key, for the sake of `can_combine`."""
    (_, key, integer, _), table = code.arguments, Memory(code.arguments[0], _Set)
    hashed, found = _begin_look_up(code)
    place, perturbation = code.variable(hashed & table.mask), code.variable(hashed.bits)
    with code.loop() as probes:
        last = place.value + (place.value + _LINEAR_PROBES <= table.mask).select(_LINEAR_PROBES, 0)
        with code.count(last + 1, place.value) as index:
            probes.leave_if((entry := table.table[index]).key == 0)
            with code.when(entry.hash == hashed):
                code.ret_if((outcome := code.call("compare", I64, entry.key, key, integer)) == GIVEN_UP, GIVEN_UP)
                found.key = (outcome == PRESENT).select(entry.key, found.key)
        perturbation.value >>= _PERTURB_SHIFT
        place.value = _next_place(place.value, perturbation.value, table.mask)
    code.ret((found.key != 0).to(I64))


def _can_combine(code: Function) -> None:
    first, found = Memory(code.arguments[0], _Set), Memory.on_stack(code, Found)
    with code.count(first.mask + 1) as place:
        entry = first.table[place]
        with code.when((entry.key != 0) & (entry.hash != -1)):  # That hash marks a key that has been removed.
            code.ret_if(code.call("is_plain", I64, entry.key, _DEEPEST_TUPLE) == 0, 0)
            code.ret_if(code.call("in_set", I64, code.arguments[1], entry.key, 0, found.pointer) == GIVEN_UP, 0)
    code.ret(1)
