"""Hands NumPy a call that cannot be recorded: real arrays go in, and stand-ins come out."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from onepass.fusion.graph import Array
from onepass.fusion.trace import Holder, Trace

_PLAIN = frozenset({bool, int, float, complex, str, bytes, slice, range, NoneType, EllipsisType, type(np._NoValue)})
_INERT = (np.dtype, np.number, np.bool, np.character, np.datetime64, type, numbers.Number, enum.Enum, np.ufunc)
"""Types whose instances never refer to an array."""
_TARGETS = frozenset({"a", "arr", "dst"})
"""What NumPy's functions that work in place call their first argument."""


def run(
    trace: Trace,
    what: str,
    reason: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    only_reads: bool = False,
) -> Any:
    """Call `function`. If it `only_reads` arrays that exist already, what is pending can stay so."""
    with trace.lock:
        crossing = _Crossing(trace, only_reads)
        given = [crossing.unwrap(each) for each in arguments]
        named = {name: crossing.unwrap(each) for name, each in keywords.items()}
        if crossing.is_opaque or not only_reads:
            trace.flush()
        if crossing.is_opaque:
            crossing.expose()
        if trace.thread is not None:
            trace.journal.note_break(what, reason)
    try:
        result = function(*given, **named)
    except BaseException:
        trace.journal.spoil_tape()
        raise
    with trace.lock:
        if result is None and trace.on_write and not only_reads:  # Such as `sort`, `copyto` and `ufunc.at`.
            target = given[0] if given else next(map(named.get, named.keys() & _TARGETS), None)
            if isinstance(target, np.ndarray):
                trace.on_write(target, True)
        wrapped = crossing.wrap(result)
    if recorder := trace.journal.recorder:
        if only_reads and type(wrapped) is trace.standin:
            recorder.note_call(function, given, named, result, constants=crossing.others)
        else:
            recorder.spoil()
    return wrapped


def real(standin: Holder, is_kept: bool = True) -> Array:
    """A stand-in's array. Code that keeps it may write to it at any time."""
    cell = standin.cell
    with cell.trace.lock:
        cell.trace.journal.spoil_tape()
        cell.trace.flush()
        array = cell.trace.solid(cell)
        if is_kept:
            cell.trace.expose(array)
    return array


class _Crossing:
    """The arrays that go into one call, from which to tell what its results may refer to."""

    def __init__(self, trace: Trace, only_reads: bool) -> None:
        self._trace, self._only_reads = trace, only_reads
        self.standins: list[tuple[Holder, Array]] = []
        self.others: list[Array] = []
        self.is_opaque = False
        """Whether code other than NumPy's may get hold of the arrays."""

    def unwrap(self, thing: Any) -> Any:
        kind, trace = type(thing), self._trace
        if kind in _PLAIN:
            return thing
        if kind is trace.standin:
            if thing.cell.trace is not trace:
                self.others.append(array := real(thing))
                return array
            if thing.cell.settled() is None:
                trace.flush()
            self.standins.append((thing, array := trace.solid(thing.cell)))
            return array
        if kind is list or kind is tuple:
            return thing if _PLAIN.issuperset(map(type, thing)) else kind([self.unwrap(each) for each in thing])
        if (kind is np.ndarray or kind is np.memmap) and not thing.dtype.hasobject:
            self.others.append(thing)
            if trace.is_stale(thing):
                trace.flush()
        elif not isinstance(thing, _INERT):
            self.is_opaque = True
        return thing

    def expose(self) -> None:
        for _, array in self.standins:
            self._trace.expose(array)

    def wrap(self, result: Any) -> Any:
        kind, trace = type(result), self._trace
        if kind is np.ndarray or kind is np.memmap:
            for standin, array in self.standins:
                if result is array:
                    if trace.on_write and not self._only_reads:
                        trace.on_write(array, True)  # It came back because it was `out`.
                    return standin
            if self.is_opaque or any(result is each or np.may_share_memory(result, each) for each in self.others):
                return result
            return trace.wrap(result)
        if kind is list and not (result and isinstance(result[0], np.ndarray)):
            return result
        if kind is list or kind is tuple:
            return kind([self.wrap(each) for each in result])
        if isinstance(result, tuple) and hasattr(kind, "_make"):
            return kind._make([self.wrap(each) for each in result])
        if kind not in _PLAIN and not isinstance(result, _INERT) and kind is not _FLAGS and self.standins:
            trace.flush()
            self.expose()
        return result


_FLAGS = type(np.empty(0).flags)
