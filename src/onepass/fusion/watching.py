"""Finds out which of its arguments a fused function writes to, since a tensor has to be told."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

OnWrite = Callable[[NDArray[Any], bool], None] | None
"""Is told, with True, of each array that the function writes to; and beforehand, with False, of each that it might."""
Call = Callable[[Any, Any, OnWrite], Any]
"""Calls the function with arguments and keywords."""
NoteWrite = Callable[[int], None]
"""Is told the position of each watched array that has been written to."""

_bytes, _size = np.ndarray.tobytes, operator.attrgetter("nbytes")
_COMPARED_BYTES = 64 << 10
"""Up to here it is cheaper to look for a write by comparing bytes than by tracing."""


def are_small(watched: list[NDArray[Any]]) -> bool:
    return bool(sum(map(_size, watched)) <= _COMPARED_BYTES)


def by_comparing(call: Call, arguments: Any, keywords: Any, watched: list[NDArray[Any]], note_write: NoteWrite) -> Any:
    before = [*map(_bytes, watched)]
    try:
        return call(arguments, keywords, None)
    finally:
        for place, array in enumerate(watched):
            if array.tobytes() != before[place]:
                note_write(place)


def by_tracing(call: Call, arguments: Any, keywords: Any, watched: list[NDArray[Any]], note_write: NoteWrite) -> Any:
    before: dict[int, bytes | None] = {}  # None where the write is certain.

    def on_write(array: NDArray[Any], is_certain: bool) -> None:
        for place, each in enumerate(watched):
            if (is_certain or place not in before) and (each is array or np.may_share_memory(each, array)):
                before[place] = None if is_certain else each.tobytes()

    try:
        return call(arguments, keywords, on_write)
    finally:
        for place, contents in before.items():
            if contents is None or contents != watched[place].tobytes():
                note_write(place)
