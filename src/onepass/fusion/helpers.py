"""Finds the functions that some code calls and that may gain by themselves, from a glance at their bytecode."""

from __future__ import annotations

import dis
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_BACK_EDGES = tuple(code for name, code in dis.opmap.items() if "BACKWARD" in name and "INTERRUPT" not in name)
_BINARY = dis.opmap["BINARY_OP"]
_MANY_OPERATORS, _MOST_SEARCHED = 24, 64
_LOOKS_AT_FRAMES = frozenset({"_getframe", "currentframe", "f_back", "extract_stack"})


def has_loop(code: types.CodeType) -> bool:
    return any(map(code.co_code[::2].__contains__, _BACK_EDGES))


def is_long(function: types.FunctionType) -> bool:
    """Whether it has a loop with arithmetic in it, or many operators."""
    operators = function.__code__.co_code[::2].count(_BINARY)
    return operators >= _MANY_OPERATORS or (operators > 1 and has_loop(function.__code__))


def starts_a_debugger(code: types.CodeType) -> bool:
    """One that started in rewritten code would stop in our hooks."""
    return "breakpoint" in code.co_names or "set_trace" in code.co_names


def can_be_copied(function: Any) -> bool:
    """Whether a function with other code, but the same globals and cells, can stand for it."""
    kind = type(function)
    if (
        kind is not types.FunctionType
        or function.__code__.co_flags & RUNS_LATER
        or starts_a_debugger(function.__code__)
    ):
        return False
    return type(function.__globals__) is dict and type(function.__builtins__) is dict


def can_be_fused(function: Any) -> bool:
    """Whether it would not notice a decorator, and lives long enough for one to pay."""
    if (
        not can_be_copied(function)
        or function.__closure__
        or not _LOOKS_AT_FRAMES.isdisjoint(function.__code__.co_names)
    ):
        return False
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("numpy", "onepass")


def with_code(function: types.FunctionType, code: types.CodeType) -> types.FunctionType:
    copy = types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _named_by(function: types.FunctionType) -> Iterator[tuple[str, types.FunctionType]]:
    """The global functions, and the methods of the module's own classes, whose names the code mentions."""
    space = function.__globals__
    classes = [vars(each) for each in list(space.values()) if type(each) is type]
    spaces = [space, *[each for each in classes if each.get("__module__") == space.get("__name__")]]
    for name in function.__code__.co_names:
        for each in spaces:
            found: Any = each.get(name)
            if can_be_fused(found) and (found.__globals__ is space or "-packages" not in found.__code__.co_filename):
                yield name, found


def _reached_from(function: types.FunctionType) -> list[types.FunctionType]:
    reached = list(dict.fromkeys(each for _, each in _named_by(function)))
    for caller in reached:
        if len(reached) < _MOST_SEARCHED:
            reached += [each for each in dict.fromkeys(each for _, each in _named_by(caller)) if each not in reached]
    return reached


def helpers_of(function: types.FunctionType) -> tuple[set[str], set[types.CodeType]]:
    """The names of the helpers that are long or lead to one that is, and the code that can be reached through them.

    A recursive helper is left out: the decorator's frames would bring it to the recursion limit sooner.
    """
    names, codes = set[str](), set[types.CodeType]()
    for name, helper in _named_by(function):
        reached = _reached_from(helper)
        if helper not in reached and any(is_long(each) or has_loop(each.__code__) for each in (helper, *reached)):
            names.add(name)
            codes.update(each.__code__ for each in (helper, *reached))
    return names, codes
