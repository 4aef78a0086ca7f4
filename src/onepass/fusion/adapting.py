"""A fused function's call on more than arrays and numbers: tensors, mapped files, tuples of arrays, stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass import interop
from onepass.fusion.containers import replaced
from onepass.fusion.watching import Call, are_small, by_comparing, by_tracing


def may_hold_arrays(kind: type) -> bool:
    adapter = interop.route(kind)
    return type(adapter) is interop.Adapter and (adapter.is_array or kind is tuple)


def is_foreign(thing: Any) -> bool:
    """Whether it is an array of a library that has no adapter, and rules of its own."""
    kind = type(thing)
    return kind is not np.ndarray and hasattr(kind, "__array_ufunc__") and interop.route(kind) is None


class _Argument(NamedTuple):
    original: Any
    adapter: interop.Adapter
    array: NDArray[Any]
    is_copy: bool


class Adapted:
    """The arguments with every adapted type unwrapped, except that NumPy's own subclasses stay what they are."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arrays: list[NDArray[Any]] = []
        self.may_write = False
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
                adapter = interop.route(kind)
                try:
                    array = adapter.unwrap(thing)
                except interop.Diversion:
                    self.is_foreign = True
                    return thing
                is_copy = bool(adapter.assign) and not array.flags.writeable
                self._unwrapped[id(thing)] = _Argument(thing, adapter, array.copy() if is_copy else array, is_copy)
            thing = self._unwrapped[id(thing)].array
        self.arrays.append(thing)
        return thing

    def run(self, call: Call, traces: bool) -> Any:
        watched = [each for each in self._unwrapped.values() if each.adapter.written]

        def note_write(place: int) -> None:
            original, adapter, array, is_copy = watched[place]
            if is_copy and adapter.assign:
                adapter.assign(original, array)
            elif adapter.written:
                adapter.written(original)

        def noting(arguments: Any, keywords: Any, on_write: Any) -> Any:
            def note(array: NDArray[Any], is_certain: bool) -> None:
                self.may_write = True
                on_write(array, is_certain)

            return call(arguments, keywords, note)

        arrays = [each.array for each in watched]
        if traces or not are_small(arrays):
            result = by_tracing(noting, self.arguments, self.keywords, arrays, note_write)
        else:
            result = by_comparing(call, self.arguments, self.keywords, arrays, note_write)
        return replaced(result, self._wrap, in_place=False) if self._unwrapped else result

    def _wrap(self, result: Any) -> Any:
        wrapper = None
        for original, adapter, array, _ in self._unwrapped.values():
            if result is array:
                return original
            wrapper = adapter.wrap or wrapper
        return _wrapped(wrapper, result, [each.original for each in self._unwrapped.values()]) if wrapper else result


def _wrapped(wrap: Callable[..., Any], thing: Any, arguments: Sequence[Any]) -> Any:
    return wrap(thing, "fuse", arguments) if isinstance(thing, (np.ndarray, np.generic)) else thing
