"""Reads an instance's own attributes from where CPython keeps them. That is far quicker than its C API."""

from __future__ import annotations

import ctypes
import functools
import sys
import types
from typing import Any

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I64, POINTER, Value
from onepass.fusion.native.hash_tables import ANY_KEYS, Dict
from onepass.fusion.native.items import Object
from onepass.fusion.native.translator import Translator
from onepass.ir.problem import Refusal
from onepass.runtime import abi
from onepass.runtime.executable import words
from onepass.support import locks

_pointer = ctypes.c_void_p
_FAILED = 1
"""What takes the place of a pointer if memory is out."""

# CPython's own constants
_HAS_MANAGED_DICT, _MANAGED_DICT_OFFSET, _HOLDS_AN_OBJECT = 1 << 4, -24, 16
_FIRST_VALUE = int(sys.version_info >= (3, 13))
"""In words. From that version, the values of a dict that shares its keys come after a header."""

dict_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, _pointer)(("PyObject_GenericGetDict", ctypes.pythonapi))
"""An instance's own attributes. Unlike `vars`, it runs none of the class's code."""


class _Entry(ctypes.Structure):
    """Of a dict whose keys are all strings."""

    _fields_ = (("key", _pointer), ("value", _pointer))


class _Member(ctypes.Structure):
    _fields_ = (("name", _pointer), ("kind", ctypes.c_int), *words("offset"))


class _MemberDescriptor(ctypes.Structure):
    _fields_ = (("head", abi.Object), *words("cls", "name", "full_name"), ("member", ctypes.POINTER(_Member)))


def _member(descriptor: Any) -> Any:
    return _MemberDescriptor.from_address(id(descriptor)).member[0]


def is_slot(owner: Object, descriptor: Any) -> bool:
    """Whether it stands for one of the `__slots__` of the owner's class, or of a base."""
    cls = descriptor.__objclass__ if type(descriptor) is types.MemberDescriptorType else object
    is_own = "__slots__" in vars(cls) and any(each is cls for each in owner.cls.__mro__)
    return is_own and _member(descriptor).kind == _HOLDS_AN_OBJECT


def in_slot(owner: Object, descriptor: Any) -> Value:
    """A borrowed reference, or null."""
    return owner.pointer.at(_member(descriptor).offset).load(POINTER)


def in_dict(t: Translator, owner: Object, name: str) -> Value:
    """For an instance that has a `__dict__`: a borrowed reference, or null."""
    names = [each for each in dict.keys(dict_of(owner.example.thing, None)) if type(each) is str]
    hint = names.index(name) if name in names else sys.maxsize
    offset = _MANAGED_DICT_OFFSET if owner.cls.__flags__ & _HAS_MANAGED_DICT else max(owner.cls.__dictoffset__, 0)
    found = t.code.call(t.code.pointer_to(_compiled()), POINTER, owner.pointer, offset, t.code.object(name), hint)
    t.exit_if_raised(found == t.code.pointer_to(_FAILED))
    return found


def _find(code: Function) -> None:
    """`find(owner, offset, name, hint)` looks first at the entry of that number, in the dict at that offset, if any."""
    owner, offset, name, hint = code.arguments
    space = Memory(owner.at(offset).load(POINTER), Dict)
    # Until something asks for the dict, its place holds null, or in Python 3.12 an odd number.
    with code.when((offset != 0) & (space.pointer != 0) & (owner.at(offset).load(I64) & 1 == 0)):
        with code.when((space.keys.kind != ANY_KEYS) & (hint < space.keys.entries)):
            table_bytes = code.constant(I64, 1) << space.keys.log2_index_bytes.to(I64)
            entry = Memory(space.keys.skip(1).pointer.at(table_bytes), _Entry)[hint]
            with code.when(entry.key == name):
                code.ret_if(space.values.pointer == 0, entry.value)
                code.ret(space.values[hint + _FIRST_VALUE])
    made = code.call("PyObject_GenericGetDict", POINTER, owner, code.null)
    code.ret_if(made == 0, code.pointer_to(_FAILED))
    abi.drop(code, made)
    code.ret(code.call("PyDict_GetItem", POINTER, made, name))


@functools.cache
def _compiled() -> int:
    with locks.building:
        _find((module := Module()).function("find", POINTER, POINTER, I64, POINTER, I64))
        abi.keep_forever(code := engine.Code(module))
    sample: Any = type("Sample", (), {})()
    sample.first, sample.second = [], []
    shared = Dict.from_address(id(vars(sample)))
    place = _pointer.from_address(id(sample) + _MANAGED_DICT_OFFSET)
    if place.value != id(vars(sample)) or not shared.values or shared.values[1 + _FIRST_VALUE] != id(sample.second):
        raise Refusal("this Python's instances have an unknown layout")
    return code.address("find")
