"""A fused call on tensors. The body sees arrays over their memory, and the caller gets tensors."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onepass import interop
from onepass.fusion.results import replaced

if TYPE_CHECKING:
    from onepass.arrays.sites import Site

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
_RESULTS = (np.ndarray, np.generic)
_CONVERSIONS = (np.asarray, np.asanyarray, np.array, np.ascontiguousarray)


def has_tensors(things: Iterable[Any]) -> bool:
    for each in things:  # noqa: SIM110 - a generator would double the time.
        if has_tensors(each) if type(each) is tuple else interop.is_tensor(each):
            return True
    return False


_Argument = tuple[Any, interop.Adapter, NDArray[Any], bool]
"""A tensor, its adapter, the array that the body sees, and whether that is a copy."""


class Tensors:
    """The tensors of one call. Warm calls make one too, so what only a trace needs is computed lazily."""

    written: frozenset[int] = frozenset()
    """The places, in order of appearance, of the tensors that the call has written to."""
    _snapshots: dict[int, bytes] | None = None
    _has_copies = False

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._unwrapped: dict[int, _Argument] = {}
        self.key = 1
        """Tells which arguments are tensors, and the bit length of each array's size."""
        self.arguments = tuple(map(self._unwrap, arguments))
        self.keywords = keywords and {name: self._unwrap(each) for name, each in keywords.items()}

    def _unwrap(self, thing: Any) -> Any:
        if (kind := type(thing)) is tuple:
            return tuple(map(self._unwrap, thing))
        if kind is np.ndarray or not interop.is_tensor(thing):
            self.key = self.key << 7 | (thing.size.bit_length() if kind is np.ndarray else 0)
            return thing
        if found := self._unwrapped.get(id(thing)):
            array = found[2]
        else:
            adapter = interop.route(kind)
            if is_copy := not (array := adapter.unwrap(thing)).flags.writeable:
                array, self._has_copies = array.copy(), True
            self._unwrapped[id(thing)] = thing, adapter, array, is_copy
        self.key = self.key << 7 | 64 | array.size.bit_length()
        return array

    def _unwritten(self) -> list[tuple[int, NDArray[Any]]]:
        return [(place, each[2]) for place, each in enumerate(self._unwrapped.values()) if place not in self.written]

    # Telling autograd of writes

    def before_write(self, array: NDArray[Any]) -> None:
        self.mark([place for place, each in self._unwritten() if np.may_share_memory(array, each)])

    def mark(self, places: Collection[int]) -> None:
        arguments = [*self._unwrapped.values()]
        for place in places:
            tensor, adapter, _, _ = arguments[place]
            assert adapter.written
            adapter.written(tensor)
        self.written = self.written.union(places)

    def before_foreign_code(self) -> None:
        """Copy the tensors' bytes: only comparing them afterwards can tell whether foreign code has written to one."""
        if self._snapshots is None:
            self._snapshots = {place: array.tobytes() for place, array in self._unwritten()}

    def close(self) -> None:
        if self._snapshots or self._has_copies:
            arguments = list(self._unwrapped.values())
            self.mark([place for place, old in (self._snapshots or {}).items() if arguments[place][2].tobytes() != old])
            for tensor, adapter, array, is_copy in map(arguments.__getitem__, self.written):
                if is_copy and adapter.assign:
                    adapter.assign(tensor, array)

    # Telling torch's spelling from NumPy's

    @functools.cached_property
    def _derived(self) -> dict[int, weakref.ref[Any]]:
        """The arrays that would be tensors in the plain function."""
        return {id(array): weakref.ref(array) for _, _, array, _ in self._unwrapped.values()}

    def _is_derived(self, thing: object) -> bool:
        return (found := self._derived.get(id(thing))) is not None and found() is thing

    def inherit(self, result: Any, operands: Iterable[Any]) -> None:
        if type(result) is np.ndarray and any(map(self._is_derived, operands)):
            self._derived[id(result)] = weakref.ref(result)

    def as_array(self, trace: Any, site: Site, function: Any, arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        """For `np.asarray(x)` and its kin, the arguments with a view of `x` that does not count as a tensor."""
        if function not in _CONVERSIONS or site.is_from_numpy or not (arguments and self._is_derived(arguments[0])):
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
        for tensor, adapter, array, _ in self._unwrapped.values():  # noqa: B007 - all have the same adapter.
            if result is array:
                return tensor
        return adapter.wrap(result, "fuse", ()) if adapter.wrap and isinstance(result, _RESULTS) else result
