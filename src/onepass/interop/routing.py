"""Finds the adapter for a type. Only exact types match, since a subclass may have rules of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.interop.adapter import Adapter
from onepass.support import interrupts, locks

_MOST_ROUTES = 256


def _wrap_memmap(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    """NumPy's `take` keeps the class of its table, though not the file. All else returns a plain array."""
    keeps_class = name == "take" and type(arguments[0]) is np.memmap and type(result) is np.ndarray
    return result.view(np.memmap) if keeps_class else result


_CONVERTED = Adapter(np.asarray, is_array=False)
_NUMBERS = (bool, int, float, complex)
_NUMPY_NUMBERS = [np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]]

_registered: dict[type, Any] = {
    **dict.fromkeys((*_NUMBERS, *_NUMPY_NUMBERS), True),
    **dict.fromkeys((list, tuple, range, np.datetime64, np.timedelta64), _CONVERTED),
    np.memmap: Adapter(np.asarray, _wrap_memmap),
}

# Other libraries' types are known by name, so that onepass imports no library that the program does not use.
_TENSORS = ("torch.Tensor", "torch.nn.parameter.Parameter")
_BFLOAT16 = "ml_dtypes.bfloat16"
_tensor_types: set[type] = set()

routes: dict[type, Any] = dict(_registered)
"""The cache of `route`. The native entry reads it too."""


def register(kind: type, adapter: Adapter) -> None:
    _registered[kind] = routes[kind] = adapter


def route(kind: type) -> Any:
    """True for a number, the type's adapter, or None if the type is left to NumPy."""
    try:
        return routes[kind]
    except KeyError:
        pass
    if len(routes) > _MOST_ROUTES:  # Programs can make classes without end.
        for known in list(routes):
            if known not in _registered:
                routes.pop(known, None)
    found = routes[kind] = _adapter_by_name(kind)
    return found


def _adapter_by_name(kind: type) -> Adapter | None:
    name = f"{kind.__module__}.{kind.__qualname__}"
    if name in _TENSORS:
        with locks.building, interrupts.in_imports():
            from onepass.interop import tensors
        _tensor_types.add(kind)
        return tensors.ADAPTER
    return _CONVERTED if name == _BFLOAT16 else None


def is_tensor(thing: object) -> bool:
    """NumPy's own functions take every other adapted type, so only tensors must be unwrapped for them."""
    kind = type(thing)
    return kind in _tensor_types or (kind not in routes and route(kind) is not None and kind in _tensor_types)
