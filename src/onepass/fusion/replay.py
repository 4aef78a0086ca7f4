"""Spares a pure function its tracing: a call like an earlier one is played from that one's tape."""

from __future__ import annotations

import enum
import struct
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from onepass.dispatch.calls import dispatcher
from onepass.fusion import call, errors
from onepass.fusion.graph import Array
from onepass.fusion.journal import Journal
from onepass.fusion.purity import Surroundings, is_constant
from onepass.fusion.tape import Departure, Recorder, Tape
from onepass.fusion.trace import is_mapped
from onepass.fusion.watching import OnWrite
from onepass.ir.operators import Operator, Role
from onepass.runtime import loader

_MOST_SIGNATURES = 64
_ARRAYS = Operator.of("fuse", (Role.OUTPUTS,), NotImplemented, NotImplemented, NotImplemented)
"""Has the native code write down the dtypes, shapes and strides of a list of arrays, and which are writeable."""

_float_bits = struct.Struct("d").pack


class _Taped(NamedTuple):
    tape: Tape
    verdict: bool | None
    dtypes: object
    """A key may mention them by address."""


class _Untaped(enum.Enum):
    SEEN_ONCE = enum.auto()
    UNPLAYABLE = enum.auto()


class Player:
    """The traced calls of one function. A signature is taped when it comes for the second time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._filters, self._filters_then = warnings.filters, list(warnings.filters)
        self._known: dict[Hashable, _Taped | _Untaped] = {}
        self._surroundings = Surroundings(self.function)

    def is_pure(self) -> bool:
        """Once it is not, it is never looked at again. Else the tapes are dropped if anything that it reads is new."""
        if self._surroundings.is_pure:
            # Arithmetic on constants alone may warn, so the body also runs again under new filters.
            has_same_filters = warnings.filters is self._filters and self._filters == self._filters_then
            if not (has_same_filters and self._surroundings.are_unchanged()):
                self._start_afresh()
        return self._surroundings.is_pure

    def run(self, arguments: Any, keywords: Any, backend: str, on_write: OnWrite) -> tuple[Any, bool | None]:
        """The function's result, and whether tracing it has paid."""
        arrays: list[Array] = []
        key = _signature(arguments, keywords, backend, arrays) if self.is_pure() else None
        known = self._known
        if type(found := known.get(key)) is _Taped and (not found.tape.written or _are_apart(arrays, found.tape)):
            try:
                return _play(found.tape, arrays, on_write), found.verdict
            except Departure:
                known[key] = _Untaped.UNPLAYABLE
        elif key and not found:
            if len(known) >= _MOST_SIGNATURES:
                known.clear()
            known[key] = _Untaped.SEEN_ONCE

        recorder = Recorder(arrays) if found is _Untaped.SEEN_ONCE else None
        result, verdict = call.run(self.function, arguments, keywords, backend != "auto", on_write, recorder)
        if recorder:
            tape, dtypes = recorder.tape(result), [array.dtype for array in arrays]
            known[key] = _Taped(tape, verdict, dtypes) if tape and _are_apart(arrays, tape) else _Untaped.UNPLAYABLE
        return result, verdict


def _signature(arguments: Any, keywords: Any, backend: str, arrays: list[Array]) -> Hashable:
    """All that a pure function can learn without a break, or None. It lists the `arrays` on the way."""
    modes = errors.modes(errors.state())
    key: list[Any] = [modes, *keywords]
    for each in (*arguments, *keywords.values()) if keywords else arguments:
        if (kind := type(each)) is ndarray or kind is np.memmap:
            arrays.append(each)
            key.append(kind)
        elif kind is float:
            key.append(_float_bits(each))
        elif is_constant(each):
            key.append(_spelled(each))
        else:
            return None
    if modes.is_strict or not loader.runtime or len({*map(id, arrays)}) < len(arrays):
        return None
    dispatcher.go_native()
    assert dispatcher.key
    return (dispatcher.key(backend, _ARRAYS, [*map(np.asarray, arrays)] if np.memmap in key else arrays), *key)


def _spelled(constant: Any) -> Any:
    """Equal constants can behave differently, as 1 and True do, or the two zeros."""
    if (kind := type(constant)) is tuple or kind is slice:
        return kind, *map(_spelled, constant if kind is tuple else (constant.start, constant.stop, constant.step))
    return kind, np.asarray(constant).tobytes() if issubclass(kind, float | complex | np.generic) else constant


def _are_apart(arrays: list[Array], tape: Tape) -> bool:
    """Whether the arguments that are written to share no memory with the others."""
    for written in map(arrays.__getitem__, tape.written):
        if written.base is not None and is_mapped(written):
            return False
        for other in arrays:
            if other is not written and np.may_share_memory(written, other):
                return False
    return True


def _play(tape: Tape, arrays: list[Array], on_write: OnWrite) -> Any:
    journal = Journal()
    result = tape.play(arrays, journal)
    if on_write:
        for place in tape.written:
            on_write(arrays[place], True)
    journal.report()
    return result
