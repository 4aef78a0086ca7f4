"""Which guard covers each kind of value. A guard must tell apart any two objects that the body could."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
import types
from typing import Any

import numpy as np

from onepass.arrays.dispatching import DISPATCHER
from onepass.fusion.inert import INTEGERS, NUMBERS

_SHARED_INTEGERS = range(-5, next(n for n in itertools.count(257) if int(str(n)) is not n))
"""CPython has just one object for each of these. A replay is specialised to the value of one that has no twin."""
_SHARED_IDS = frozenset(map(id, _SHARED_INTEGERS))
_INTEGER_BYTES = int.__basicsize__ + int.__itemsize__ - object.__basicsize__
"""The sign and the only digit of a small integer, which follow the header that every object has."""

_STATIC = (types.ModuleType, types.CodeType, types.WrapperDescriptorType, types.MethodDescriptorType)
_STATIC_OR_CLASS = (*_STATIC, type, DISPATCHER)

PARTS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__qualname__", "__self__"),
    types.MethodWrapperType: ("__name__", "__objclass__"),
    functools.partial: ("func", "args", "keywords"),
}
"""The tracer looks into objects of these types without telling the recorder, so these attributes are always sources."""
FIXED_PARTS: dict[type, str] = {np.datetime64: "dtype", np.timedelta64: "dtype", type(np.empty(0).flags): "num"}
"""An attribute that has to stay equal: the unit of a time, or the bits of an array's flags."""


def can_vary(thing: Any) -> bool:
    """Whether a replay may take this number afresh. Numbers are tracked by `id`, which rules out shared objects."""
    kind = type(thing)
    return kind in NUMBERS and kind is not np.bool and id(thing) not in _SHARED_IDS


def is_shared(thing: object) -> bool:
    return id(thing) in _SHARED_IDS


def is_twin(thing: object) -> bool:
    return type(thing) is int and thing in _SHARED_INTEGERS and id(thing) not in _SHARED_IDS


class _Unshared(int):
    __slots__ = ()


def twin_of(number: int) -> int:
    """An equal `int` that is another object. Python has no way to ask for one, so a new large one is overwritten."""
    twin, model = number + (1 << 20), _Unshared(number)
    ctypes.memmove(id(twin) + object.__basicsize__, id(model) + object.__basicsize__, _INTEGER_BYTES)
    return twin


def is_static(thing: object) -> bool:
    """Whether it is a class, a module or the like: no call makes one, and it is guarded by identity."""
    return issubclass(type(thing), _STATIC_OR_CLASS)


def is_guarded_by_equality(thing: Any) -> bool:
    """Whether callers pass equal copies of it, which only `is` can tell apart."""
    kind = type(thing)
    if kind is types.BuiltinFunctionType:  # `np.add.reduce` is a new object each time.
        return (owner := thing.__self__) is None or type(owner) is np.ufunc or is_static(owner)
    return kind is str or kind is bytes or kind is range


def equality_suffices(thing: Any) -> bool:
    """Whether an equal object of the same type is the same value. Zeros have signs, and equal ranges have bounds."""
    kind = type(thing)
    if issubclass(kind, (float, np.floating)):
        return bool(thing) and thing == thing
    return kind in INTEGERS or kind in (bool, np.bool, str, bytes, np.str_, np.bytes_, types.BuiltinFunctionType)


# What generated code calls


def is_same(first: Any, second: Any) -> bool:
    """Whether only `is` can tell the two apart. `second` holds nothing but values, so no foreign code runs."""
    if first is second:
        return True
    if (kind := type(first)) is not type(second):
        return False
    if equality_suffices(second):
        return bool(first == second)
    if kind is range:
        return (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
    if kind is tuple:
        return len(first) == len(second) and all(map(is_same, first, second))
    if kind in NUMBERS:
        one, other = np.array(first), np.array(second)
        return one.dtype == other.dtype and one.tobytes() == other.tobytes()
    return False


def has_keys(mapping: dict[Any, Any], keys: tuple[Any, ...]) -> bool:
    """Whether a dict has just these keys, in this order."""
    return len(mapping) == len(keys) and (all(map(operator.is_, mapping, keys)) or all(map(is_same, mapping, keys)))


def has_identical_keys(mapping: dict[Any, Any], keys: tuple[Any, ...]) -> bool:
    return all(map(operator.is_, mapping, keys))


def field_names(dtype: np.dtype[Any]) -> list[Any]:
    """The names at every level of a structured dtype. They are the one part of a dtype that can be assigned to."""
    base = dtype.base
    return [(name, field_names(base[name])) for name in base.names or ()]
