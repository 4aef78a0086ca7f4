"""Calls of the built-ins that take any object, such as `isinstance`, `getattr` and `sum`.

Each has a handler, which returns what to call in its place, or None if it has nothing special to do.
"""

from __future__ import annotations

import functools
import itertools
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion import inert
from onepass.fusion.bytecode.rewriter import DECLINED
from onepass.fusion.inert import Call, Kind, is_value
from onepass.fusion.lookup import ABSENT
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.tracer import (
    attributes,
    classes,
    containers,
    elision,
    entering,
    operators,
    polyfills,
)
from onepass.fusion.tracer.callees import Chosen, foreign, returning
from onepass.support.frames import uncounted

_INSPECTING = (sum, all, any, min, max, sorted, next)
_CONSUMERS = (tuple, list, *_INSPECTING)
"""The built-ins that a generator expression may be traced into. `tuple` and `list` do not look at the items."""


def _types(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) != (1 if function in (type, callable) else 2):
        return None
    if function is callable:
        attributes.guard_entries(trace, type(arguments[0]), "__call__")
    elif function is not type and not classes.is_inert_test(trace, function, *arguments):
        return foreign(trace, site, function)
    return function  # type: ignore[no-any-return]


def _attribute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) < 2 or type(arguments[1]) is not str:
        return None
    value = attributes.get(trace, site, *arguments[:2])
    if type(value) is attributes.Getter:
        return foreign(trace, site, function)
    return function if function is hasattr or value is DECLINED or value is ABSENT else returning(value)


def _changing_attribute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> None:
    """`setattr` and `delattr` are foreign, but what they change can be undone."""
    if len(arguments) > 1 and type(arguments[1]) is str:
        trace.journal.before_store(arguments[0], arguments[1], True)


def _absolute(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    if len(arguments) == 1 and type(arguments[0]) in ARRAY_TYPES:
        if elision.may_keep_byte_order(trace, arguments[0], names=0):
            return foreign(trace, site, function)
        return returning(operators.operate(trace, site, abs, arguments, must_run=True))
    return None


def _converting(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """`map(float, numbers)` and its kin. Each of its steps is a call that is left to Python."""
    if len(arguments) != 2 or not any(arguments[0] is each for each in (float, int, abs, round)):
        return None
    convert, numbers = arguments
    if type(numbers) is not tuple or not inert.NUMBERS.issuperset(map(type, numbers)):
        return None
    containers.look_into(trace, numbers)

    def step(number: Any) -> Any:
        call = Call(site, convert, (number,), {}, [], Kind.ARITHMETIC)
        return running.run(call) if (running := current.get()) else convert(number)

    return containers.trusting(trace, function, (step, numbers))


def _broadcast(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """`np.broadcast`, with which `np.roll` pairs shifts and axes. If it is given arrays, only its shape is inert."""
    if not is_value(arguments):
        if not ARRAY_TYPES.issuperset(map(type, arguments)):
            return None
        trace.note_lengths(*arguments)
        return function  # type: ignore[no-any-return]
    trace.pin(arguments)
    return containers.trusting(trace, function, arguments)


@uncounted
def _consumer(trace: Trace, site: Site, function: Any, arguments: Sequence[Any]) -> Chosen | None:
    """For `sum`, `max` and their kin on a generator expression that is being traced; and for `sum` of arrays."""
    if not arguments:
        return None
    items, inspected = arguments[0], functools.partial(_inspected, trace, site, function.__name__)
    is_entered = type(items) is types.GeneratorType and trace.iterators.pop(id(items), None)
    if function is sum and (is_entered or (type(items) in (list, tuple) and np.ndarray in map(type, items))):
        if not is_entered:
            containers.look_into(trace, items)
        containers.trust(trace, rest := iter(items))

        def finish(item: Any, start: Any) -> Any:
            return _as_literal(trace, sum(map(inspected, itertools.chain([item], rest)), inspected(start)))

        reuses = elision.is_reused_by_sum()
        adding = entering.enter(trace, site, polyfills.add_up)  # type: ignore[arg-type]
        return lambda _, /, *start, **named: adding(Unhooked(finish), reuses, rest, *start, **named)
    if function is next:
        return function if is_entered else None
    return (lambda _: _as_literal(trace, function(map(inspected, items)))) if is_entered else None


class Unhooked(functools.partial[Any]):
    """A function of the tracer's own, which traced code calls."""


def _inspected(trace: Trace, site: Site, consumer: str, item: Any) -> Any:
    if is_value(item):
        trace.pin(item)
    else:
        trace.foreign(site, f"{consumer} of a {type(item).__name__}")
    return item


def _as_literal(trace: Trace, result: Any) -> Any:
    trace.recorder.note_literal(result)
    return result


HANDLERS: dict[Any, Callable[..., Chosen | None]] = {
    Kind.TYPES: _types,
    Kind.SHALLOW: containers.shallow,
    **dict.fromkeys((getattr, hasattr), _attribute),
    **dict.fromkeys((setattr, delattr), _changing_attribute),
    **dict.fromkeys(_INSPECTING, _consumer),
    abs: _absolute,
    map: _converting,
    typing.cast: lambda trace, site, function, arguments: function,
    np.broadcast: _broadcast,
}
if silencer := getattr(np._core._ufunc_config, "_no_nep50_warning", None):
    # Before NumPy 2.2 `mean` and `var` divide within this context, which only hushes a warning that is off by default.
    HANDLERS[silencer] = lambda trace, site, function, arguments: np.errstate


def consumes_generators(function: Any) -> bool:
    return any(function is each for each in _CONSUMERS)


def generator(trace: Trace, site: Site, function: types.FunctionType, items: Any) -> Chosen:
    """Enter a generator expression. It is used up by an inert consumer, so foreign code never resumes it."""
    entered = entering.enter(trace, site, function)

    def start() -> Iterator[Any]:
        containers.trust(trace, made := entered(items))
        return made  # type: ignore[no-any-return]

    return start
