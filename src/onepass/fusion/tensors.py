"""A fused call on tensors. The body sees arrays over their memory, and the caller gets tensors."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass import interop
from onepass.fusion.results import replaced

if TYPE_CHECKING:
    from onepass.fusion.sites import Site

_HINT = "Under fuse the body sees arrays in place of its tensor arguments, so it needs NumPy's spelling"
_AMBIGUOUS = {
    "std": "np.std(x), or np.std(x, ddof=1) for torch's value",
    "var": "np.var(x), or np.var(x, ddof=1) for torch's value",
    "max": "np.max(x, axis=...) and np.argmax(x, axis=...)",
    "min": "np.min(x, axis=...) and np.argmin(x, axis=...)",
    "transpose": "np.swapaxes(x, a, b) for torch's meaning, or np.transpose(x, axes)",
    "repeat": "np.tile(x, counts) for torch's meaning, or np.repeat(x, counts)",
    "sort": "np.sort(x) and np.argsort(x)",
    "nonzero": "np.argwhere(x) for torch's meaning, or np.nonzero(x)",
    "put": "np.put(x, indices, values)",
    "resize": "np.reshape(x, shape)",
}
"""The methods that both libraries have, with different meanings."""
_NUMPYS_KEYWORDS = frozenset({"axis", "ddof", "keepdims", "kind"})
_TORCHS_WORDS = re.compile(r"'(dim|keepdim|unbiased)'|\bTensor\b|torch\.|'int' object is not callable")
_CONVERSIONS = (np.asarray, np.asanyarray, np.array, np.ascontiguousarray)


def has_tensors(things: Iterable[Any]) -> bool:
    return any(has_tensors(each) if type(each) is tuple else interop.is_tensor(each) for each in things)


class _Argument(NamedTuple):
    tensor: Any
    adapter: interop.Adapter
    array: NDArray[Any]
    is_copy: bool


class Tensors:
    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._unwrapped: dict[int, _Argument] = {}
        self.written: set[int] = set()
        """The places, in order of appearance, of the tensors that the call has written to."""
        self._snapshots: dict[int, bytes] | None = None
        self._derived: dict[int, weakref.ref[Any]] = {}
        """The arrays that would be tensors in the plain function."""
        self.arguments = self._unwrap(arguments)
        self.keywords = keywords and {name: self._unwrap(each) for name, each in keywords.items()}

    def _unwrap(self, thing: Any) -> Any:
        if type(thing) is tuple:
            return tuple([self._unwrap(each) for each in thing])
        if not interop.is_tensor(thing):
            return thing
        if not (found := self._unwrapped.get(id(thing))):
            adapter = interop.route(type(thing))
            is_copy = not (array := adapter.unwrap(thing)).flags.writeable
            found = self._unwrapped[id(thing)] = _Argument(thing, adapter, array.copy() if is_copy else array, is_copy)
            self._derived[id(found.array)] = weakref.ref(found.array)
        return found.array

    # Telling autograd of writes

    def before_write(self, array: NDArray[Any]) -> None:
        arguments = enumerate(self._unwrapped.values())
        self.mark(
            [place for place, each in arguments if place not in self.written and np.may_share_memory(array, each.array)]
        )

    def mark(self, places: Iterable[int]) -> None:
        for place in places:
            tensor, adapter, _, _ = list(self._unwrapped.values())[place]
            assert adapter.written
            adapter.written(tensor)
            self.written.add(place)

    def before_foreign_code(self) -> None:
        """Only a comparison can tell whether it has written to a tensor."""
        if self._snapshots is None:
            arguments = enumerate(self._unwrapped.values())
            self._snapshots = {place: each.array.tobytes() for place, each in arguments if place not in self.written}

    def close(self) -> None:
        if self._snapshots or self.written:
            arguments = list(self._unwrapped.values())
            self.mark(
                [place for place, old in (self._snapshots or {}).items() if arguments[place].array.tobytes() != old]
            )
            for tensor, adapter, array, is_copy in map(arguments.__getitem__, self.written):
                if is_copy and adapter.assign:
                    adapter.assign(tensor, array)

    # Telling torch's spelling from NumPy's

    def _is_derived(self, thing: object) -> bool:
        return (found := self._derived.get(id(thing))) is not None and found() is thing

    def inherit(self, result: Any, operands: Iterable[Any]) -> None:
        if type(result) is np.ndarray and any(map(self._is_derived, operands)):
            self._derived[id(result)] = weakref.ref(result)

    def as_array(self, trace: Any, site: Site, function: Any, arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        """For `np.asarray(x)` and its kin, the arguments with a view of `x` that does not count as a tensor."""
        if function not in _CONVERSIONS or site.is_numpys or not (arguments and self._is_derived(arguments[0])):
            return None
        del self._derived[id(view := trace.view(site, np.ndarray.view, arguments[0]))]
        return view, *arguments[1:]

    def check_method(self, owner: Any, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        if name not in _AMBIGUOUS or not self._is_derived(owner) or not _NUMPYS_KEYWORDS.isdisjoint(keywords):
            return
        if (name in ("max", "min") and not arguments) or (name == "transpose" and len(arguments) != 2):
            return
        if name != "transpose" or (owner.ndim, *arguments) != (2, 1, 0):
            raise TypeError(f"x.{name}() means one thing in torch and another in NumPy. {_HINT}: {_AMBIGUOUS[name]}")

    def explain_error(self, error: Exception) -> None:
        is_missing = isinstance(error, AttributeError) and type(error.obj) is np.ndarray
        if len(error.args) == 1 and _HINT not in str(error) and (is_missing or _TORCHS_WORDS.search(str(error))):
            error.args = (f"{error}. {_HINT}",)

    # The way back

    def wrap(self, result: Any) -> Any:
        return self._wrap(result) if type(result) is np.ndarray else replaced(result, self._wrap)

    def _wrap(self, result: Any) -> Any:
        for tensor, _, array, _ in self._unwrapped.values():
            if result is array:
                return tensor
        wrap = next(iter(self._unwrapped.values())).adapter.wrap
        return wrap(result, "fuse", ()) if wrap and isinstance(result, np.ndarray | np.generic) else result
