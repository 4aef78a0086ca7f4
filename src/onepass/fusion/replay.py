"""Spares a pure function its tracing: a call like an earlier one is played from that one's tape."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from onepass.fusion import adapting, call, errors
from onepass.fusion.graph import Array
from onepass.fusion.journal import Journal
from onepass.fusion.purity import Surroundings, is_constant
from onepass.fusion.tape import Departure, Recorder, Tape
from onepass.fusion.trace import is_mapped
from onepass.runtime import loader
from onepass.signature import Operator, Role

_MOST_SIGNATURES = 64
_ARRAYS = Operator.of("fuse", (Role.OUTPUTS,), NotImplemented, NotImplemented, NotImplemented)
"""Has the native code write down the dtypes, shapes and strides of a list of arrays, and which are writeable."""

_float_bits = struct.Struct("d").pack


class _Taped(NamedTuple):
    tape: Tape | None
    verdict: bool | None = None
    dtypes: object = None
    """A key may mention them by address."""


_SEEN_ONCE, _UNPLAYABLE = _Taped(None), _Taped(None)


class Player:
    """The traced calls of one function. A signature is taped when it comes for the second time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._start_afresh()

    def _start_afresh(self) -> None:
        # Arithmetic on constants alone may warn, so the body runs again under new filters.
        self._filters, self._filters_then = warnings.filters, list(warnings.filters)
        self._taped: dict[Hashable, _Taped] = {}
        self._surroundings = Surroundings(self.function)

    @property
    def is_pure(self) -> bool:
        if not (self._surroundings.are_unchanged() and warnings.filters is self._filters == self._filters_then):
            self._start_afresh()
        return self._surroundings.is_pure

    def run(self, arguments: Any, keywords: Any, backend: str, on_write: adapting.OnWrite) -> tuple[Any, bool | None]:
        """The function's result, and whether tracing it has paid."""
        arrays: list[Array] = []
        key = self._surroundings.is_pure and self.is_pure and _signature(arguments, keywords, backend, arrays)
        known = self._taped
        if (taped := known.get(key)) and (tape := taped.tape) and (not tape.written or _are_apart(arrays, tape)):
            try:
                return _play(tape, arrays, on_write), taped.verdict
            except Departure:
                known[key] = _UNPLAYABLE
        elif key and not taped:
            if len(known) >= _MOST_SIGNATURES:
                known.clear()
            known[key] = _SEEN_ONCE

        recorder = Recorder(arrays) if taped is _SEEN_ONCE else None
        result, verdict = call.run(self.function, arguments, keywords, backend != "auto", on_write, recorder)
        if recorder:
            tape = recorder.tape(result)
            is_usual = tape and _are_apart(arrays, tape) and not any(array.dtype.kind in "OV" for array in arrays)
            known[key] = _Taped(tape, verdict, [array.dtype for array in arrays]) if is_usual else _UNPLAYABLE
        return result, verdict


def _signature(arguments: Any, keywords: Any, backend: str, arrays: list[Array]) -> Hashable:
    """All that a pure function can learn without a break, or None. It lists the `arrays` on the way."""
    modes = errors.modes(errors.state())
    key: list[Hashable] = [modes, *keywords]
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
    return (loader.runtime.key(backend, _ARRAYS, [*map(np.asarray, arrays)] if np.memmap in key else arrays), *key)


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


def _play(tape: Tape, arrays: list[Array], on_write: adapting.OnWrite) -> Any:
    journal = Journal()
    result = tape.play(arrays, journal)
    if on_write:
        for place in tape.written:
            on_write(arrays[place])
    journal.report()
    return result
