"""A fused function's call on more than arrays and numbers: tensors, mapped files, tuples of arrays, stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass import adapters
from onepass.fusion.containers import replaced

OnWrite = Callable[[NDArray[Any]], None] | None
"""Is told of each array that the function writes to."""

_COMPARED_BYTES = 64 << 10
"""Up to here it is cheaper to look for a write by comparing bytes than by tracing."""


def may_hold_arrays(kind: type) -> bool:
    adapter = adapters.route(kind)
    return type(adapter) is adapters.Adapter and (adapter.is_array or kind is tuple)


def is_foreign(thing: Any) -> bool:
    """Whether it is an array of a library that has no adapter, and rules of its own."""
    kind = type(thing)
    return kind is not np.ndarray and hasattr(kind, "__array_ufunc__") and adapters.route(kind) is None


class _Argument(NamedTuple):
    original: Any
    adapter: adapters.Adapter
    array: NDArray[Any]
    is_copy: bool


class Adapted:
    """The arguments with every adapted type unwrapped, except that NumPy's own subclasses stay what they are."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arrays: list[NDArray[Any]] = []
        self.has_written = False
        self.is_foreign = False
        """Then the plain function gets the originals. So it does within another fused function, and joins its trace."""
        self._unwrapped: dict[int, _Argument] = {}
        self.arguments = self._unwrap(arguments)
        self.keywords = {name: self._unwrap(each) for name, each in keywords.items()}

    def _unwrap(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is tuple:
            return tuple([self._unwrap(each) for each in thing])
        if kind is not np.ndarray and not may_hold_arrays(kind):
            self.is_foreign |= is_foreign(thing)
            return thing
        if not issubclass(kind, np.ndarray):
            if id(thing) not in self._unwrapped:
                adapter = adapters.route(kind)
                try:
                    array = adapter.unwrap(thing)
                except adapters.Diversion:
                    self.is_foreign = True
                    return thing
                is_copy = bool(adapter.assign) and not array.flags.writeable
                self._unwrapped[id(thing)] = _Argument(thing, adapter, array.copy() if is_copy else array, is_copy)
            thing = self._unwrapped[id(thing)].array
        self.arrays.append(thing)
        return thing

    @property
    def lender(self) -> adapters.Adapter | None:
        """The adapter that could borrow all of the arguments by itself."""
        used = {each.adapter for each in self._unwrapped.values()}
        is_flat = all(type(each) in (np.ndarray, int, float) for each in self.arguments)
        return lender if is_flat and len(used) == 1 and (lender := used.pop()).borrow else None

    def run(self, call: Callable[[Any, Any, OnWrite], Any], traces: bool) -> Any:
        watched = [each for each in self._unwrapped.values() if each.adapter.written]
        is_small = not traces and sum(each.array.nbytes for each in watched) <= _COMPARED_BYTES
        before = [each.array.tobytes() for each in watched] if is_small else []
        written: set[int] = set()

        def on_write(array: NDArray[Any]) -> None:
            written.update(place for place, each in enumerate(watched) if np.may_share_memory(array, each.array))

        try:
            result = call(self.arguments, self.keywords, None if is_small else on_write)
        finally:
            for place, each in enumerate(watched):
                if each.array.tobytes() != before[place] if is_small else place in written:
                    self.has_written = True
                    _note_write(each)
        return replaced(result, self._wrap, in_place=False) if self._unwrapped else result

    def _wrap(self, result: Any) -> Any:
        wrapper = None
        for original, adapter, array, _ in self._unwrapped.values():
            if result is array:
                return original
            wrapper = adapter.wrap or wrapper
        return _wrapped(wrapper, result, [each.original for each in self._unwrapped.values()]) if wrapper else result


def borrowing(lender: adapters.Adapter, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A quicker way than `Adapted` for a function that writes to no argument. It may give `NotImplemented`."""
    assert lender.borrow and lender.wrap
    if (arrays := lender.borrow(arguments)) is None:
        return NotImplemented
    result, wrap = function(*arrays), lender.wrap
    if type(result) is np.ndarray and result.base is None:
        return wrap(result, "fuse", arguments)

    def wrapped(thing: Any) -> Any:
        original = next(
            (given for given, array in zip(arguments, arrays, strict=True) if array is thing is not given), None
        )
        return _wrapped(wrap, thing, arguments) if original is None else original

    return replaced(result, wrapped, in_place=False)


def _wrapped(wrap: Callable[..., Any], thing: Any, arguments: Sequence[Any]) -> Any:
    return wrap(thing, "fuse", arguments) if isinstance(thing, (np.ndarray, np.generic)) else thing


def _note_write(argument: _Argument) -> None:
    if argument.is_copy and argument.adapter.assign:
        argument.adapter.assign(argument.original, argument.array)
    elif argument.adapter.written:
        argument.adapter.written(argument.original)
