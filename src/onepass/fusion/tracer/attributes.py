"""Attributes under a trace: those that Python finds without running any code are inert."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion import labelled
from onepass.fusion.base import FusedBase
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.bytecode.versions import LAZY_IMPORT
from onepass.fusion.inert import CONTAINERS, IMMUTABLE_TYPE, VALUES
from onepass.fusion.lookup import ABSENT, find
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.trace import flags
from onepass.fusion.trace.journal import IS_AN_IMPORT
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import draws

ARRAY_FLAGS = type(np.empty(0).flags)
_BY_LENGTH = frozenset({"shape", "size", "strides", "nbytes", "flags"})
_HEADER = _BY_LENGTH | {"ndim", "dtype", "itemsize", "device", "__class__"}
_GUARDED_FLAGS = frozenset({"c_contiguous", "f_contiguous", "contiguous", "fnc", "forc", "writeable", "aligned"})
_OWN_HEADERS = {ARRAY_FLAGS: _GUARDED_FLAGS, np.broadcast: _HEADER}
_VIEWS = {name: getattr(np.ndarray, name).__get__ for name in ("T", "mT", "real", "imag")}
_STANDARD = (object, type, types.ModuleType, types.SimpleNamespace, types.FunctionType, tuple, functools.partial)
"""Their ways of getting and setting an attribute are Python's own."""
_METHODS = frozenset(
    {types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType}
)
_FIELDS = frozenset({types.MemberDescriptorType, staticmethod, type(collections.namedtuple("_", "field").field)})  # type: ignore[attr-defined]


class Getter(NamedTuple):
    """The function of a property."""

    function: Callable[..., Any]


def _inherited(kind: type, after: type, name: str) -> Any:
    """As `find`, but among the bases that `super` searches."""
    bases = kind.__mro__
    return next((vars(base)[name] for base in bases[bases.index(after) + 1 :] if name in vars(base)), None)


def guard(trace: Trace, kind: type, name: str) -> None:
    """A replay has to find the same thing in the class."""
    if (recorder := trace.recorder).is_active:
        recorder.note_lookup(find, kind, name)
        if type(found := find(kind, name)) in (classmethod, staticmethod):
            recorder.note_read(found, "__func__", found.__func__, True)


def lacks(trace: Trace, kind: type, *names: str) -> bool:
    """Whether a class has none of these methods. If so, a replay checks that it has gained none."""
    if any(name in vars(base) for base in kind.__mro__ for name in names):
        return False
    guard_entries(trace, kind, *names)
    return True


def guard_entries(trace: Trace, kind: type, *names: str) -> None:
    """A replay has to find the same kind of thing in the class under each name, or again nothing."""
    if trace.recorder.is_active and not kind.__flags__ & IMMUTABLE_TYPE:
        for name in names:
            _guard_entry(trace.recorder, kind, kind, name)


def _guard_entry(recorder: Recorder, owner: Any, kind: type, name: str) -> None:
    for base in kind.__mro__:
        if not base.__flags__ & IMMUTABLE_TYPE:
            recorder.note_class_entry(owner, base, name)
        if name in vars(base):
            break


def is_from_within(trace: Trace, thing: object) -> bool:
    """For objects such as an array's flags. If one comes from outside the call, only its type is guarded."""
    return not trace.recorder.name_of(thing)


def _is_standard(kind: type, method: str) -> bool:
    found = find(kind, method)
    return type(found) is types.WrapperDescriptorType and found.__objclass__ in _STANDARD


def _is_inert(descriptor: Any) -> bool:
    """Whether getting an attribute through it runs no code."""
    kind = type(descriptor)
    if kind is classmethod:
        return _is_inert(descriptor.__func__)
    return kind in _METHODS or kind in _FIELDS or issubclass(kind, FusedBase) or find(kind, "__get__") is None


def get(trace: Trace, site: Site, owner: Any, name: str, is_result: bool = False) -> Any:
    """The attribute; or `ABSENT`, a `Getter`, or `DECLINED` once the trace is ready for foreign code.

    It `is_result` if the present instruction does nothing but get it.
    """
    kind = type(owner)
    if kind in ARRAY_TYPES:
        if name in _BY_LENGTH:
            value = getattr(owner, name)
            if name == "shape":
                trace.recorder.note_shape(owner, value)
            else:
                trace.note_lengths(owner)
            return value
        if name in _HEADER or type(found := find(kind, name)) is types.MethodDescriptorType:
            return getattr(owner, name)
        if name in _VIEWS and (name != "imag" or owner.dtype.kind == "c") and (name != "mT" or owner.ndim > 1):
            return trace.view(site, _VIEWS[name], owner)
        if found is None and kind is np.ndarray:
            return ABSENT
    elif kind in VALUES or kind in CONTAINERS or kind is slice:
        return _of_a_value(trace, owner, name)
    elif name in _OWN_HEADERS.get(kind, ()) and is_from_within(trace, owner):
        return getattr(owner, name)
    elif kind is super and name != "__class__" and is_from_within(trace, owner):
        keys: tuple[Any, ...] = (
            *[vars(super)[each].__get__(owner) for each in ("__self_class__", "__thisclass__")],
            name,
        )
        if keys[0] and (type(found := _inherited(*keys)) is types.FunctionType or found is object.__init__):
            trace.recorder.note_lookup(_inherited, *keys)
            return getattr(owner, name)
    elif (library := labelled.library_of((owner,))) and type(find(kind, name)) not in _METHODS:
        return labelled.attribute(trace, site, library, owner, name)
    elif kind is types.ModuleType and _is_lazy(owner, name):
        trace.foreign(site, f"the lazy import of {vars(owner).get('__name__')}.{name}", IS_AN_IMPORT)
        return DECLINED
    elif _is_standard(kind, "__getattribute__"):
        if (value := _of_an_object(trace, owner, name, is_result)) is not DECLINED:
            return value
    trace.foreign(site, f"the attribute {name} of a {kind.__name__}")
    return DECLINED


def _is_lazy(module: types.ModuleType, name: str) -> bool:
    """Whether getting the attribute runs the module's `__getattr__`, as `np.random` does at first, or an import."""
    space = vars(module)
    return (
        type(space[name]) is LAZY_IMPORT if name in space else "__getattr__" in space and not find(type(module), name)
    )


def _of_a_value(trace: Trace, owner: Any, name: str) -> Any:
    value = getattr(owner, name, ABSENT)
    if type(value) is not types.BuiltinFunctionType and type(owner) is not slice:
        if name not in _HEADER:
            trace.pin(owner)
        trace.recorder.note_literal(value)
    return value


def _of_an_object(trace: Trace, owner: Any, name: str, is_result: bool) -> Any:
    kind, recorder = type(owner), trace.recorder
    descriptor = find(kind, name)
    if is_own := recorder.has_made(owner):  # What it holds itself has come from the trace.
        guard(trace, kind, name)
    if type(descriptor) is property and descriptor.fget and find(kind, "__getattr__") is None:
        guard_entries(trace, kind, "__getattribute__", "__getattr__")
        recorder.note_read(kind, name, descriptor, True)
        recorder.note_read(descriptor, "fget", descriptor.fget, True)
        return Getter(descriptor.fget)
    is_cached = type(descriptor) is functools.cached_property and name in getattr(owner, "__dict__", ())
    is_builtin = name in ("__class__", "__name__") and type(descriptor) is types.GetSetDescriptorType
    if not (_is_inert(descriptor) or is_cached or is_builtin or draws.is_method(descriptor)):
        return DECLINED
    if (
        issubclass(kind, type)
        and not _is_inert(find(owner, name))
        and type(find(owner, name)) is not types.GetSetDescriptorType
    ):
        return DECLINED
    if issubclass(kind, types.ModuleType) and (name not in vars(owner) or type(vars(owner)[name]) is LAZY_IMPORT):
        return DECLINED
    try:
        value = find(kind, "__getattribute__")(owner, name)
    except AttributeError:
        if find(kind, "__getattr__") is not None:
            return DECLINED
        if recorder.is_active:
            _guard_against_getters(recorder, owner, name, "__getattr__")
            recorder.note_absence(owner, name, True)
        return ABSENT
    if recorder.is_active and not is_own:
        _guard_against_getters(recorder, owner, name)
        if is_cached or (find(kind, "__getattr__") is not None and kind is not types.ModuleType):
            recorder.note_check(_is_at_hand, owner, name)
        if is_result and trace.shadows and trace.shadows.follows(value):
            recorder.note_followed_read(owner, name, value, True)
            trace.shadows.note_result(recorder.twin_at(owner, name, True))
        else:
            recorder.note_read(owner, name, value, True)
        trace.note_place(getattr if issubclass(kind, type) else flags.attribute, owner, name, value)
    return value


def _guard_against_getters(recorder: Recorder, owner: Any, *names: str) -> None:
    """A replay reads an attribute ahead of its statement, so it must not run a property or method added since."""
    for name in ("__getattribute__", *names):
        _guard_entry(recorder, owner, type(owner), name)


def _is_at_hand(owner: Any, name: str) -> bool:
    """Whether getting the attribute would run neither a cached property nor `__getattr__`."""
    kind = type(owner)
    if type(find(kind, name)) is functools.cached_property:
        return name in vars(owner)
    try:
        find(kind, "__getattribute__")(owner, name)
    except AttributeError:
        return False
    return True


def before_store(trace: Trace, site: Site, owner: Any, name: str, value: Any, is_direct: bool = False) -> None:
    """A store that `is_direct` passes over the class's own `__setattr__`."""
    kind = type(owner)
    descriptor = find(kind, name)
    is_field = type(descriptor) is types.MemberDescriptorType or find(type(descriptor), "__set__") is None
    if is_field and (is_direct or _is_standard(kind, "__setattr__")) and trace.recorder.has_made(owner):
        guard(trace, kind, name)
        if trace.shadows:
            trace.shadows.pin((value,))
        return
    trace.journal.before_store(owner, name, True)
    is_plain = is_field and _is_inert(descriptor) and _is_standard(kind, "__setattr__")
    if not is_plain or issubclass(kind, (type, types.ModuleType, np.ndarray)):
        trace.foreign(site, f"setting the attribute {name} of a {kind.__name__}")
        return
    guard_entries(trace, kind, "__setattr__", name)
    trace.before_overwriting(site, flags.attribute, owner, name, value)
    trace.recorder.note_store(owner, name, flags.attribute(owner, name), value, True)
