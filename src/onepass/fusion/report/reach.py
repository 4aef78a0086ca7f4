"""Finds all that a loop could change, so that `explain` can let it run without hooks and still undo it.

The search starts from the frame's variables. It follows the items of containers, and those attributes and globals
whose names the user's code mentions. What a library's own code stores is left alone, as for any foreign code.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from onepass.arrays.sites import Site, is_users
from onepass.fusion.base import FusedBase
from onepass.fusion.inert import VALUES
from onepass.fusion.lookup import find
from onepass.fusion.report.undoing import UndoLog, container_type, objects_in

_COMPUTES_NAMES = frozenset(
    "getattr setattr delattr vars globals exec eval __dict__ __setattr__ __delattr__ attrgetter methodcaller".split()  # noqa: SIM905
)
"""Code that mentions one of these may reach what it does not name."""
_STORES = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_NAME", "DELETE_NAME"}
_WRAPPERS_MODULES = "builtins", "itertools", "collections", "_collections"
"""Their other objects, such as iterators, bound methods and properties, only pass on what they hold."""
_OPAQUE_TYPES = types.FrameType, types.MappingProxyType
_OPAQUE_PACKAGES = "queue", "threading", "logging", "asyncio", "concurrent", "multiprocessing"
"""Other threads change their objects, which must not be set back."""


def save_reachable(log: UndoLog, frame: types.FrameType, iterator: tuple[Any, ...], home: str) -> bool:
    """Returns whether that is sure to be all."""
    search = _Search(log, home)
    search.note_code(frame.f_code, frame.f_globals)
    search.waiting += iterator
    if frame.f_locals is not frame.f_globals:
        search.waiting += frame.f_locals.values()
    return search.run()


class _Search:
    def __init__(self, log: UndoLog, home: str) -> None:
        self.waiting: list[Any] = []
        self._log, self._home = log, home
        self._seen: dict[int, object] = {}
        self._owners: list[Any] = []
        """The objects, classes and modules that have been reached."""
        self._names = {"__wrapped__"}
        self._stored: set[str] = set()
        """All the attributes and globals that the code mentions, and those that it sets or deletes."""

    def run(self) -> bool:
        looked_up: dict[int, frozenset[str]] = {}
        while self.waiting:
            while self.waiting:
                if id(thing := self.waiting.pop()) not in self._seen:
                    self._seen[id(thing)] = thing
                    self._visit(thing)
            if not self._names.isdisjoint(_COMPUTES_NAMES):
                return False
            names = frozenset(self._names)
            for owner in self._owners:
                if looked_up.get(id(owner)) != names:
                    self.waiting += _attributes(owner, looked_up.setdefault(id(owner), frozenset()) ^ names)
                    looked_up[id(owner)] = names
        for owner in self._owners:
            for name in self._stored:
                self._log.save_attribute(owner, name)
        return True

    def note_code(self, code: types.CodeType, space: dict[str, Any]) -> None:
        self._names.update(code.co_names)
        self.waiting += [space[name] for name in code.co_names if name in space]
        for each in dis.get_instructions(code):
            if each.opname in _STORES and each.opname.endswith("ATTR"):
                self._stored.add(each.argval)
            elif each.opname in _STORES:
                self._log.save_item(space, each.argval)
            elif each.opname == "IMPORT_NAME":
                self.waiting += [sys.modules.get(each.argval), sys.modules.get(each.argval.partition(".")[0])]
        for inner in code.co_consts:
            if type(inner) is types.CodeType:
                self.note_code(inner, space)

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind in VALUES:
            return
        self._log.save(thing)
        self.waiting += objects_in(thing)
        if kind is types.FunctionType:
            self._visit_function(thing)
        elif kind is types.GeneratorType:
            if (frame := thing.gi_frame) and self._is_users(thing.gi_code, frame.f_globals):
                self.note_code(thing.gi_code, frame.f_globals)
                self.waiting += [each for each in gc.get_referents(thing) if each is not frame.f_globals]
        elif issubclass(kind, FusedBase):
            self.waiting.append(thing.__wrapped__)
        elif issubclass(kind, np.ndarray):
            self._owners.append(thing)
            array = np.ndarray.view(thing, np.ndarray)
            self.waiting += [kind, *(array.flat if array.dtype == object else ())]
        elif kind is types.ModuleType:
            site = Site(str(vars(thing).get("__file__")), 0, str(vars(thing).get("__name__")))
            self._owners += [thing] * is_users(site, self._home)
        elif issubclass(kind, type):  # No code names the special methods that it calls.
            self._owners.append(thing)
            members = [each for base in thing.__mro__ for each in vars(base).items()]
            self.waiting += [
                value for name, value in members if name.startswith("__") and type(value) is types.FunctionType
            ]
        elif kind is types.BuiltinFunctionType:
            self.waiting.append(thing.__self__)
        elif kind in _OPAQUE_TYPES or str(kind.__module__).partition(".")[0] in _OPAQUE_PACKAGES:
            return
        elif issubclass(kind, functools.partial) or (
            kind.__module__ in _WRAPPERS_MODULES and not container_type(thing)
        ):
            self.waiting += gc.get_referents(thing)
        elif kind.__dictoffset__ or find(kind, "__slots__"):
            self._owners.append(thing)
            self.waiting.append(kind)

    def _visit_function(self, function: types.FunctionType) -> None:
        """A library's function may be a decorator's wrapper, with the user's in a cell."""
        cells = function.__closure__ or ()
        if self._is_users(function.__code__, function.__globals__):
            self.note_code(function.__code__, function.__globals__)
            self.waiting += [function.__defaults__, function.__kwdefaults__, *cells]
            self._owners.append(function)
        else:
            self.waiting += [each for each in gc.get_referents(*cells) if type(each) is types.FunctionType]

    def _is_users(self, code: types.CodeType, space: dict[str, Any]) -> bool:
        return is_users(Site(code.co_filename, 0, str(space.get("__name__"))), self._home)


def _attributes(owner: Any, names: frozenset[str]) -> Iterator[object]:
    """What lies under these names in the object and in its classes. No descriptor's code runs."""
    is_class = issubclass(kind := type(owner), type)
    space = {} if is_class or not kind.__dictoffset__ else object.__getattribute__(owner, "__dict__")
    for name in names:
        if is_class:
            yield find(owner, name)
        elif name in space:
            yield space[name]
        elif type(slot := find(kind, name)) is types.MemberDescriptorType:
            with contextlib.suppress(AttributeError):
                yield slot.__get__(owner)
