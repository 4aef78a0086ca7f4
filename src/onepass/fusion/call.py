"""One traced call: stand-ins go in, and arrays come out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.fusion import adapting
from onepass.fusion.containers import replaced
from onepass.fusion.explaining import explanation
from onepass.fusion.graph import Array
from onepass.fusion.journal import Journal
from onepass.fusion.payoff import SMALL, verdict
from onepass.fusion.reach import reach
from onepass.fusion.standin import StandIn
from onepass.fusion.tape import Recorder
from onepass.fusion.trace import Cell, Trace
from onepass.fusion.watching import OnWrite


def run(
    function: Callable[..., Any],
    arguments: Any,
    keywords: Any,
    at_every_size: bool,
    on_write: OnWrite,
    recorder: Recorder | None = None,
) -> tuple[Any, bool | None]:
    """The function's result, and whether tracing it has paid."""
    journal = Journal(recorder=recorder)
    trace = Trace(StandIn, journal, 0 if at_every_size else 2 * SMALL)
    trace.on_write = on_write
    try:
        return _Call(trace).run(function, arguments, keywords), verdict(journal.work, journal.steps, journal.breaks)
    finally:
        journal.recorder = None
        journal.report()


def explain(name: str, function: Callable[..., Any], arguments: Any, keywords: Any, remark: str) -> str:
    journal = Journal(entries=[])
    _Call(Trace(StandIn, journal, 0 if remark else 2 * SMALL), copies=True).run(function, arguments, keywords)
    return explanation(name, journal, remark)


class _Call:
    def __init__(self, trace: Trace, copies: bool = False) -> None:
        self._trace, self._copies = trace, copies
        self._standins: dict[int, tuple[Array, Any]] = {}
        self._others: list[Any] = []

    def run(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        trace, given = self._trace, (*map(self._wrap, arguments),)
        named = keywords and dict(zip(keywords, map(self._wrap, keywords.values()), strict=True))
        if obstacle := self._survey(function):
            return self._untraced(obstacle, function, given, named)
        try:
            result = function(*given, **named)
        finally:
            trace.close()
        return self._unwrap(result) if type(result) is StandIn else replaced(result, self._unwrap, in_place=True)

    def _survey(self, function: Callable[..., Any]) -> str:
        """Tell the trace what else the function can reach. Gives the reason, if it cannot be traced at all."""
        if self._others and any(map(adapting.is_foreign, self._others)):
            return "an argument is another library's array"
        reached, self._trace.defers_writes, obstacle = reach(function, self._others)
        for other in reached:
            for array, standin in self._standins.values():
                if np.may_share_memory(array, other):
                    self._trace.expose(standin.cell.array)
        return obstacle or ("" if self._trace.defers_writes else "it may reach arrays that cannot all be found")

    def _untraced(self, obstacle: str, function: Callable[..., Any], given: Any, named: Any) -> Any:
        trace = self._trace
        trace.journal.note_break("the call", obstacle)
        trace.journal.spoil_tape()
        if trace.on_write:  # Nothing will tell which were written to.
            for array, _ in self._standins.values():
                trace.on_write(array, False)
        given, named = replaced((given, named), self._unwrap, in_place=False)
        return function(*given, **named)

    def _wrap(self, thing: Any) -> Any:
        kind = type(thing)
        if (kind is np.ndarray or kind is np.memmap) and not thing.dtype.hasobject:
            if id(thing) not in self._standins:
                array = thing.copy("K") if self._copies and thing.flags.writeable else thing
                self._standins[id(thing)] = thing, StandIn(Cell(self._trace, array, None, kind))
            return self._standins[id(thing)][1]
        if kind is tuple:
            return (*map(self._wrap, thing),)
        if kind is not float and kind is not int:
            self._others.append(thing)
        return thing

    def _unwrap(self, thing: Any) -> Any:
        return thing.cell.array if type(thing) is StandIn and thing.cell.trace is self._trace else thing
