"""Tells from a function's code that it does nothing but compute with its arguments, so that a call can be replayed.

Every way out of a frame goes through a name, so it is enough to know each name that the code mentions.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_ONEPASS = sys.modules["onepass"]
_NUMBERS = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
_ATOMS = frozenset({bool, int, float, complex, str, types.NoneType, types.EllipsisType, *_NUMBERS})

_FUNCTIONS = {
    builtins: "abs all any bool divmod enumerate float int isinstance len list max min pow range reversed round slice"
    " sorted sum tuple zip",
    math: " ".join(name for name in vars(math) if not name.startswith("_")),
    np: " ".join(name for name, each in vars(np).items() if type(each) is np.ufunc or id(each) in map(id, _NUMBERS))
    + " e inf nan newaxis pi dtype errstate finfo iinfo ndarray result_type ndim shape size"
    " arange array asarray full linspace ones zeros full_like ones_like zeros_like"
    " astype clip concatenate copy copyto select stack take take_along_axis where"
    " array_split dsplit hsplit split vsplit broadcast_to expand_dims flip fliplr flipud moveaxis ravel reshape squeeze"
    " swapaxes transpose all any argmax argmin max mean min prod std sum var",
    _ONEPASS: "add add_n array_split ascontiguousarray concatenate divide dsplit hsplit maximum minimum multiply split"
    " stack subtract take take_along_axis vsplit where",
}  # fmt: skip


def _is_genuine(member: Any) -> bool:
    """Not a mock or a wrapper that the program has put in its place."""
    home = member.__globals__["__name__"] if type(member) is types.FunctionType else type(member).__module__
    return home.partition(".")[0] in ("builtins", "numpy", "onepass")


_MEMBERS = {
    module: {name: vars(module)[name] for name in names.split() if _is_genuine(vars(module)[name])}
    for module, names in _FUNCTIONS.items()
}
"""What gives the same for the same arguments, and has no effect beyond them."""
_HARMLESS = frozenset(id(member) for members in _MEMBERS.values() for member in members.values())
_ATTRIBUTES = frozenset({"T", "append", "eps", "itemsize", "kind", "nbytes", "reduce", "tiny", "type"}).union(
    *_MEMBERS.values()
)
"""The names that may follow a dot: those members', which cover the harmless methods of arrays too, and a few more."""


def is_constant(thing: Any) -> bool:
    """Whether it is a value that can never change."""
    if (kind := type(thing)) is tuple or kind is slice:
        return all(map(is_constant, thing if kind is tuple else (thing.start, thing.stop, thing.step)))
    if issubclass(kind, np.dtype):
        return bool(thing.isbuiltin == 1 and thing.type in _NUMBERS)
    if kind is str:
        return thing.lower() not in ("now", "today")  # As dates, these read the clock.
    return kind in _ATOMS or (kind is type and thing in _ATOMS)


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    rebound: frozenset[str]
    """Variables of this or an enclosing function."""
    has_effects: bool


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> _Names:
    instructions = list(dis.get_instructions(code))

    def named_by(*operations: str) -> frozenset[str]:
        return frozenset(each.argval for each in instructions if each.opname in operations)

    reads = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
    has_effects = any(each.opcode in dis.hasname and each.opname not in reads for each in instructions)
    has_effects |= not all(is_constant(each) or isinstance(each, types.CodeType) for each in code.co_consts)
    names = _Names(named_by(reads[0]), named_by(*reads[1:]), named_by("STORE_DEREF", "DELETE_DEREF"), has_effects)
    for inner in (_names(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        names = _Names(*map(operator.or_, names, inner))
    return names


class Surroundings:
    """All that a function reads besides its arguments. It is of use only if the function `is_pure`."""

    def __init__(self, function: object) -> None:
        self._readers: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._functions: set[object] = set()
        self._attributes: set[str] = set()
        self._holders: set[Any] = set()
        """The modules and functions that it gets hold of, whose attributes could be set to anything."""
        is_plain = type(function) is types.FunctionType and self._admits_function(function)
        self.is_pure = is_plain and all(map(self._admits_attributes, self._holders))
        if not self.is_pure:
            self._readers, self._values, self._holders = [], [], set()  # They may be large.

    def are_unchanged(self) -> bool:
        try:
            return all(map(operator.is_, map(operator.call, self._readers), self._values))
        except ValueError:  # A closure's variable has been deleted.
            return False

    def _read(self, reader: Callable[..., object], *arguments: object) -> Any:
        self._readers.append(functools.partial(reader, *arguments))
        self._values.append(value := reader(*arguments))
        return value

    def _admits_function(self, function: types.FunctionType) -> bool:
        if function in self._functions:
            return True
        self._functions.add(function)
        names = _names(code := self._read(getattr, function, "__code__"))
        if names.has_effects or names.rebound.intersection(code.co_freevars) or not names.attributes <= _ATTRIBUTES:
            return False
        self._attributes |= names.attributes
        held = [*(self._read(getattr, function, "__defaults__") or ())]
        if code.co_kwonlyargcount:
            defaults = self._read(getattr, function, "__kwdefaults__") or {}
            held += [self._read(defaults.get, name, self) for name in defaults]
        try:
            held += [self._read(getattr, cell, "cell_contents") for cell in function.__closure__ or ()]
        except ValueError:
            return False
        for name in names.globals:
            found = self._read(function.__globals__.get, name, self)
            held.append(self._read(vars(builtins).get, name, self) if found is self else found)
        return all(map(self._admits, held))

    def _admits(self, thing: Any) -> bool:
        if id(thing) in _HARMLESS or is_constant(thing):
            return True
        if type(thing).__module__ == "onepass.fusion.function":
            self._holders.add(thing)
            thing = self._read(getattr, thing, "__wrapped__", None)
        if type(thing) not in (types.FunctionType, types.ModuleType):
            return False
        self._holders.add(thing)
        return thing in _MEMBERS or (type(thing) is types.FunctionType and self._admits_function(thing))

    def _admits_attributes(self, holder: Any) -> bool:
        """A module has to have its own members under these names, and a function nothing."""
        space, members = vars(holder), _MEMBERS.get(holder)
        names = self._attributes & space.keys() if members else self._attributes
        return all(self._read(space.get, name, self) is (members or {}).get(name, self) for name in names)
