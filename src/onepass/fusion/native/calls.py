"""Calls in native code. A Python function is inlined; any other has a native form, or is an exit."""

from __future__ import annotations

import builtins
import importlib
import inspect
import operator
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onepass.codegen.values import POINTER, Value
from onepass.fusion.base import FusedBase
from onepass.fusion.bytecode.exits import whole
from onepass.fusion.helpers import RUNS_LATER
from onepass.fusion.lookup import is_plain_tuple
from onepass.fusion.native import conversions, foreign, functions, heap, operators, sequences
from onepass.fusion.native.body import Unsupported
from onepass.fusion.native.expressions import computed
from onepass.fusion.native.frames import Frame, Scope
from onepass.fusion.native.items import (
    NULL,
    Closure,
    Constant,
    Inlined,
    Item,
    Method,
    Object,
    described,
    new_tuple,
    python_number,
)
from onepass.fusion.native.registry import HANDLERS, handle
from onepass.fusion.native.translator import Translator

ENTERED = object()
"""What a call returns if its result will come from a helper's frame."""
_DEEPEST = 10
_LATE_FORMS = {"numpy": "draws", "random": "twister"}
"""The modules with the methods of each package's classes. What they import is slow to load, and often not needed."""
_GATHERS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def call(t: Translator, callee: Item, arguments: Sequence[Item], keywords: Mapping[str, Item]) -> Item:
    match callee:
        case Constant():
            return _call_constant(t, callee.thing, arguments, keywords)
        case Method(str() as name, owner):
            if type(owner) is Object and (forms := _LATE_FORMS.get(owner.cls.__module__.partition(".")[0])):
                importlib.import_module(f"onepass.fusion.native.{forms}")
            if handler := HANDLERS.get((operators.class_with_methods(t, owner), name)):
                return handle(handler, name, (t, owner, *arguments), keywords)
            raise Unsupported(f"the method {name} of {described(owner)} has no native form")
        case Method(function, owner):
            return call(t, function, (owner, *arguments), keywords)
        case Closure():
            return _inline_closure(t, callee, arguments, keywords)
        case Object() if callee.cls is types.FunctionType:
            return inline(t, callee, arguments, keywords)
        case Object() if issubclass(callee.cls, FusedBase):
            return call(t, heap.field_of(t, callee, "__wrapped__"), arguments, keywords)
        case Object() if type(method := heap.class_entry(t, callee.cls, "__call__")) is types.FunctionType:
            return call(t, heap.fixed(t, method), (callee, *arguments), keywords)
    raise Unsupported(f"it calls {described(callee)}")


def _call_constant(t: Translator, function: Any, arguments: Sequence[Item], keywords: Mapping[str, Item]) -> Item:
    name = described(Constant(function))
    if type(function) is np.ufunc:
        return operators.call_ufunc(t, function, arguments, keywords)
    if t.scope.is_polyfill and getattr(function, "__globals__", None) is t.scope.globals:
        return Inlined(function, list(arguments))
    if function in (abs, pow) and len(arguments) == 1 + (function is pow) and not keywords:
        return operators.operate(t, abs if function is abs else operator.pow, arguments)
    if function is pow and len(arguments) == 3 and not keywords:
        return foreign.call_on_numbers(t, pow, [python_number(_pythons_int(t, each)) for each in arguments])
    if handler := HANDLERS.get(id(range if _is_prange(function) else function)):
        return handle(handler, name, (t, *arguments), keywords)
    if type(function) is type and is_plain_tuple(function):
        for each in ("__new__", "__init__"):
            heap.class_entry(t, function, each)
        heap.require_tuples_own(t, function, "__getitem__", "__iter__", "__len__", "__getattribute__")
        fields: tuple[str, ...] = function._fields  # type: ignore[attr-defined]
        if keywords.keys() == set(fields[len(arguments) :]) and len(arguments) <= len(fields):
            return operators.tuple_of(t, [*arguments, *map(keywords.__getitem__, fields[len(arguments) :])], function)
    raise Unsupported(f"{name} has no native form")


def _pythons_int(t: Translator, item: Item) -> Value:
    value = conversions.index(t, item, "an argument of pow")
    t.require(item.is_python)
    return value


def _is_prange(function: Any) -> bool:
    """Outside Numba's own code, its `prange` returns a range."""
    return function is vars(sys.modules.get("numba.misc.special", sys)).get("prange", _is_prange)


def inline(
    t: Translator, function: Object, arguments: Sequence[Item], keywords: Mapping[str, Item], is_hidden: bool = False
) -> Item:
    t.enter(
        frame_of(
            t,
            function,
            [operators.nameable(t, each) for each in arguments],
            {name: operators.nameable(t, each) for name, each in keywords.items()},
            t.position,
            is_hidden,
        )
    )
    return ENTERED


def frame_of(
    t: Translator,
    function: Object,
    arguments: Sequence[Item],
    keywords: Mapping[str, Item],
    call: tuple[int, ...],
    is_hidden: bool = False,
) -> Frame:
    """A function's frame at its start. Any function with the same code and globals will do."""
    example, code = function.example.thing, t.code
    if example.__code__.co_flags & (RUNS_LATER | inspect.CO_VARKEYWORDS):
        raise Unsupported(f"{example.__name__} is a generator, or takes **keywords")
    region = whole(example.__code__)
    if call and (len(call) > _DEEPEST or any(frame.scope.region is region for frame in t.frames)):
        raise Unsupported(f"{example.__name__} is recursive")

    def guard() -> None:
        for getter, expected in (("Code", example.__code__), ("Globals", example.__globals__)):
            t.require(code.call(f"PyFunction_Get{getter}", POINTER, function.pointer) == code.object(expected))

    t.source(("code", function.pointer.name), guard) if code.is_invariant(function.pointer) else guard()
    scope = Scope(region, example.__globals__, example.__builtins__, call, is_hidden)
    return Frame(scope, region.start, function, (), _bound(t, function, arguments, keywords))


def _bound(t: Translator, function: Object, arguments: Sequence[Item], keywords: Mapping[str, Item]) -> dict[str, Item]:
    code = function.example.thing.__code__
    count, total = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    variables, mismatch = (
        dict(zip(code.co_varnames[:count], arguments, strict=False)),
        Unsupported(f"{code.co_name} is given the wrong arguments"),
    )
    if code.co_flags & inspect.CO_VARARGS:
        variables[code.co_varnames[total]] = new_tuple(t.code, arguments[count:])
    elif len(arguments) > count:
        raise mismatch
    if not keywords.keys() <= set(code.co_varnames[max(code.co_posonlyargcount, min(len(arguments), count)) : total]):
        raise mismatch
    variables |= keywords
    for place, name in enumerate(code.co_varnames[:total]):
        if name not in variables and (default := heap.default_of(t, function, name, place - count)) is not None:
            variables[name] = default
        elif name not in variables:
            raise mismatch
    return variables


def inline_polyfill(t: Translator, call: Inlined) -> Item:
    """Nothing changes a polyfill, so it needs no guards."""
    region, space = whole(call.polyfill.__code__), call.polyfill.__globals__
    scope = Scope(region, space, vars(builtins), t.position, is_hidden=True, is_polyfill=True)
    names = call.polyfill.__code__.co_varnames
    t.enter(
        Frame(
            scope,
            region.start,
            None,
            (),
            dict(zip(names, [computed(t, each) for each in call.arguments], strict=False)),
        )
    )
    return ENTERED


def _sink(t: Translator) -> Item:
    """What takes the items of a generator expression that is being made.

    For `any` it is True and for `all` False, the truth that decides. Else it is a fold's state, or a list.
    """
    flow = t.scope.region.flow
    following = [step for steps in flow.steps[t.place + 1 : t.place + 5] for step in steps if step.action != "null"]
    if [step.action for step in following[:3]] == ["next", "truth", "jump_if"]:  # As Python 3.14 spells both.
        return Constant(following[2].argument)
    slots = t.stack[-2:][:: 1 if sys.version_info >= (3, 13) else -1]
    consumer = slots[0].thing if len(slots) == 2 and type(slots[0]) is Constant and slots[1] is NULL else None
    if consumer is any or consumer is all:
        return Constant(consumer is any)
    is_sole_argument = following[0] == ("call", (1, ()))
    return (is_sole_argument and functions.fold_for(t, consumer)) or sequences.new_list(t)


def _inline_closure(t: Translator, closure: Closure, arguments: Sequence[Item], keywords: Mapping[str, Item]) -> Item:
    """A generator expression runs at once. It can have no effects, so only its consumer could tell."""
    code = closure.code.thing
    is_plain_lambda = code.co_name == "<lambda>" and not code.co_flags & (RUNS_LATER | _GATHERS_ARGUMENTS)
    if (
        not (is_plain_lambda or code.co_varnames[:1] == (".0",))
        or keywords
        or code.co_kwonlyargcount
        or code.co_argcount != len(arguments)
    ):
        raise Unsupported("it calls a function that it has just defined")
    maker = next(each.scope for each in reversed(t.frames) if not each.scope.is_polyfill)
    stack = (_sink(t),) if code.co_flags & RUNS_LATER else ()
    region = whole(code)
    scope = Scope(region, maker.globals, maker.builtins, t.position, is_hidden=True)
    t.enter(
        Frame(
            scope,
            region.start,
            closure,
            stack,
            dict(zip(code.co_varnames, [computed(t, each) for each in arguments], strict=False)),
        )
    )
    return ENTERED
