"""One traced call: stand-ins go in, and arrays come out."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass import profiling
from onepass.fusion import adapting
from onepass.fusion.containers import replaced
from onepass.fusion.explaining import explanation
from onepass.fusion.graph import Array
from onepass.fusion.journal import Journal
from onepass.fusion.payoff import SMALL, is_sure_to_pay
from onepass.fusion.reach import reach
from onepass.fusion.standin import StandIn
from onepass.fusion.trace import Trace

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def run(
    function: Callable[..., Any], arguments: Any, keywords: Any, at_every_size: bool, on_write: adapting.OnWrite
) -> tuple[Any, bool]:
    """The function's result, and whether tracing it has surely paid."""
    journal = Journal()
    trace = Trace(StandIn, journal, 0 if at_every_size else 2 * SMALL)
    trace.on_write = on_write
    try:
        result = _Call(trace, lambda array: array).run(function, arguments, keywords)
        return result, is_sure_to_pay(journal.work, journal.breaks)
    finally:
        profiling.note(journal.backend or "numpy", journal.reason if journal.backend else "it computes nothing")
        for message in journal.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=_depth_in_package())


def explain(name: str, function: Callable[..., Any], arguments: Any, keywords: Any, remark: str) -> str:
    journal = Journal(entries=[])
    trace = Trace(StandIn, journal, 0 if remark else 2 * SMALL)
    _Call(trace, lambda array: array.copy("K") if array.flags.writeable else array).run(function, arguments, keywords)
    return explanation(name, journal, remark)


def _depth_in_package() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        depth, frame = depth + 1, frame.f_back
    return depth


class _Call:
    def __init__(self, trace: Trace, prepare: Callable[[Array], Array]) -> None:
        self._trace, self._prepare = trace, prepare
        self._standins: dict[int, tuple[Array, Any]] = {}
        self._others: list[Any] = []

    def run(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        trace = self._trace
        given, named = self._wrap(arguments), {name: self._wrap(each) for name, each in keywords.items()}
        reached, trace.defers_writes, obstacle = reach(function, self._others)
        if any(map(adapting.is_foreign, self._others)):
            obstacle = "an argument is another library's array"
        if obstacle:
            trace.journal.note_break("the call", obstacle)
            for array, _ in self._standins.values() if trace.on_write else ():
                trace.on_write(array)  # type: ignore[misc]
            trace.close()
            return function(*self._unwrap_all(given), **{name: self._unwrap_all(each) for name, each in named.items()})
        for other in reached:
            for array, standin in self._standins.values():
                if np.may_share_memory(array, other):
                    trace.expose(standin.cell.array)
        try:
            result = function(*given, **named)
        finally:
            trace.close()
        return replaced(result, self._unwrap, in_place=True)

    def _wrap(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is tuple:
            return tuple([self._wrap(each) for each in thing])
        if (kind is np.ndarray or kind is np.memmap) and not thing.dtype.hasobject:
            if id(thing) not in self._standins:
                self._standins[id(thing)] = thing, self._trace.wrap(self._prepare(thing))
            return self._standins[id(thing)][1]
        if kind is not float and kind is not int:
            self._others.append(thing)
        return thing

    def _unwrap_all(self, thing: Any) -> Any:
        return tuple(map(self._unwrap_all, thing)) if type(thing) is tuple else self._unwrap(thing)

    def _unwrap(self, thing: Any) -> Any:
        return thing.cell.settled() if type(thing) is StandIn and thing.cell.trace is self._trace else thing
