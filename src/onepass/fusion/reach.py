"""Finds the arrays that a function can get at by other ways than its stand-ins: globals, closures and attributes."""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import itertools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onepass import interop
from onepass.fusion.graph import Array

_MOST_OBJECTS = 400
"""The nearest ones are looked at first. It bounds the time that a call spends here to about 0.2 ms."""
_INERT = frozenset(
    {bool, int, float, complex, str, bytes, range, slice, type(None), type(...), np.ufunc, type(np.where)}
)
_TRANSPARENT = frozenset(
    {object, list, tuple, dict, set, frozenset, property, staticmethod, classmethod, functools.partial}
    | {types.CellType, types.MethodType, types.BuiltinFunctionType, types.SimpleNamespace, types.MemberDescriptorType}
)
"""Built-in types that show the garbage collector all that they can reach."""
_HARMLESS = frozenset({"numpy", "onepass", "math", "builtins", "warnings", "time", "functools", "itertools"})
"""Packages that find no array unless they are handed it."""
_REFLECTIVE = frozenset({"globals", "vars", "eval", "exec", "getattr", "__import__", "__globals__", "__dict__", "open"})
_NEEDING_ARRAYS = frozenset({"shuffle", "from_numpy", "frombuffer", "memoryview", "random(out=)"})
"""Common compiled functions that would refuse a stand-in, or mistake it for a list."""
_BEFORE_A_CALL = ("LOAD_", "PUSH_NULL", "EXTENDED_ARG")
_ONEPASS = sys.modules["onepass"]
_FILLING = frozenset({"random", "standard_normal", "standard_exponential", "standard_gamma", "permuted"})


class Reach(NamedTuple):
    arrays: list[Array]
    is_complete: bool
    """There can be no others."""
    obstacle: str
    """Why stand-ins will not do for this function, if that is known."""


class _Names(NamedTuple):
    globals: frozenset[str]
    all: frozenset[str]
    imports: bool
    is_straight: bool
    """It has no branch and no statement that stores in an object."""


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> _Names:
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    instructions = list(dis.get_instructions(code))
    loaded = frozenset(each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    # A name that is followed by the loading of an argument is being called. `if self.shuffle:` is harmless.
    pairs = itertools.pairwise(instructions)
    called = {
        each.argval for each, after in pairs if each.opcode in dis.hasname and after.opname.startswith(_BEFORE_A_CALL)
    }
    names = {name for name in code.co_names if name not in _NEEDING_ARRAYS or name in called}
    if names & _FILLING and any(type(each) is tuple and "out" in each for each in code.co_consts):
        names.add("random(out=)")
    return _Names(
        loaded.union(*(each.globals for each in inner)),
        frozenset(names).union(*(each.all for each in inner)),
        any(each.opname == "IMPORT_NAME" for each in instructions) or any(each.imports for each in inner),
        not inner and not any(map(_branches_or_stores, instructions)),
    )


def _branches_or_stores(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    is_store = name.startswith("STORE_") and not name.startswith("STORE_FAST")
    is_in_place = name == "BINARY_OP" and instruction.argrepr.endswith("=")
    return is_store or is_in_place or instruction.opcode in dis.hasjrel or name == "PUSH_EXC_INFO"


def _package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def reach(function: Callable[..., Any], arguments: Sequence[Any]) -> Reach:
    if not arguments and uses_only_numpy(function):
        return Reach([], True, "")
    search = _Search(_package(getattr(function, "__module__", "")))
    search.run([function, *arguments])
    culprits = search.named & _NEEDING_ARRAYS
    return Reach(search.arrays, search.is_complete, f"{min(culprits)} needs a true array" if culprits else "")


def always_does_the_same(function: Callable[..., Any]) -> bool:
    """Whether one call on arrays and numbers that writes to none of them shows that no such call does."""
    return uses_only_numpy(function) and _names(function.__code__).is_straight


def uses_only_numpy(function: Any) -> bool:
    """The usual case, which is worth a short cut."""
    if type(function) is not types.FunctionType:
        return False
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function):
        return False
    names, space = _names(function.__code__), function.__globals__
    for name in names.globals:
        if (found := space.get(name)) is not np and type(found) not in _INERT and found is not _ONEPASS:
            return False
    return not names.imports and names.all.isdisjoint(_REFLECTIVE) and names.all.isdisjoint(_NEEDING_ARRAYS)


class _Search:
    """Modules and classes hold too much to follow it all, so only what some function has named is followed."""

    def __init__(self, home: str) -> None:
        self.arrays: list[Array] = []
        self.is_complete = True
        self._home = home
        self.named: set[str] = set()
        self._namespaces: list[Any] = []
        self._seen: dict[int, object] = {}

    def run(self, roots: list[Any]) -> None:
        queue = deque(roots)
        while queue:
            thing = queue.popleft()
            if type(thing) not in _INERT and id(thing) not in self._seen:
                if len(self._seen) < _MOST_OBJECTS:
                    self._seen[id(thing)] = thing
                    queue += self._neighbours(thing)
                else:
                    self.is_complete = False
                    if type(thing) is np.ndarray:
                        self.arrays.append(thing)
            if not queue and self._namespaces and len(self._seen) < _MOST_OBJECTS:
                named = [space[name] for space in self._namespaces for name in space.keys() & self.named]
                queue += [each for each in named if type(each) not in _INERT and id(each) not in self._seen]
        if not _REFLECTIVE.isdisjoint(self.named) or len(self._seen) >= _MOST_OBJECTS:
            self.is_complete = False

    def _neighbours(self, thing: Any) -> Iterable[Any]:
        kind = type(thing)
        if kind is types.FunctionType:
            return self._of_function(thing)
        if issubclass(kind, types.ModuleType):
            if _package(vars(thing).get("__name__")) not in _HARMLESS:
                self._namespaces.append(vars(thing))
            return ()
        if issubclass(kind, np.ndarray):
            self.arrays.append(array := np.asarray(thing))
            self.is_complete &= not array.dtype.hasobject
            items = array.flat[:_MOST_OBJECTS] if array.dtype == object else ()
            return [*getattr(thing, "__dict__", {}).values(), *items]
        if issubclass(kind, type):
            for owner in thing.__mro__:
                if _package(owner.__module__) not in _HARMLESS:
                    self._namespaces.append(vars(owner))
                    self.named.update(name for name in vars(owner) if name.startswith("__") and name != "__dict__")
            return ()
        if issubclass(kind, (np.dtype, np.number, np.bool, types.GetSetDescriptorType)):
            return ()
        if issubclass(kind, (list, tuple, dict, set, frozenset, deque)) and len(thing) > 10 * _MOST_OBJECTS:
            self.is_complete = False
            return ()
        if _package(kind.__module__) == "onepass" and callable(thing) and hasattr(thing, "__wrapped__"):
            return [thing.__wrapped__]
        if not all(each in _TRANSPARENT or {"__dict__", "__slots__"} & vars(each).keys() for each in kind.__mro__):
            self._of_foreign(thing)
        return gc.get_referents(thing)

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        code, space = function.__code__, function.__globals__
        package = _package(space.get("__name__"))
        held = [*(function.__closure__ or ()), *(function.__defaults__ or ()), *vars(function).values()]
        held += (function.__kwdefaults__ or {}).values()
        if package != self._home:
            if package in _HARMLESS:
                return [vars(function).get("__wrapped__")]
            if package in sys.stdlib_module_names or "-packages" in code.co_filename:
                self.is_complete = False
                return held
        names = _names(code)
        self.named |= names.all
        if names.imports:
            self.is_complete = False
            held += [sys.modules[name] for name in names.all if name in sys.modules]
        if "globals" in names.globals:
            held += [each for each in list(space.values()) if type(each) is np.ndarray]
        return [*held, *(space[name] for name in names.globals if name in space)]

    def _of_foreign(self, thing: Any) -> None:
        """An object of compiled code, which may know the address of anything."""
        self.is_complete = False
        adapter = interop.route(kind := type(thing))
        # An adapter comes last, since unwrapping can leave a mark: a tensor can then no longer be resized.
        ways: list[Callable[[Any], Array]] = [lambda buffer: np.asarray(memoryview(buffer))]
        if isinstance(adapter, interop.Adapter) and adapter.is_array:
            ways = [np.from_dlpack, adapter.unwrap] if hasattr(kind, "__dlpack__") else [adapter.unwrap]
        for way in ways:
            with contextlib.suppress(Exception):  # Most are not arrays of any sort.
                self.arrays.append(way(thing))
                return
