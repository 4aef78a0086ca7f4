"""The table of adapters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass.ir.operators import Operator
from onepass.ir.problem import Refusal
from onepass.support import locks

Enter = Callable[..., Any]
"""Runs an operator on arrays and numbers."""
Shortcut = Callable[[Enter, Operator, Any], Any]
"""Runs a call from its arguments to its result, or gives `NotImplemented` having done nothing."""

_MOST_ROUTES = 256


class Diversion(Refusal):
    """Raised by the `unwrap` of a type that serves the whole call itself, as the stand-ins of a fused function do."""

    def __init__(self, serve: Callable[[Operator, Sequence[Any]], Any]) -> None:
        self.serve = serve


@dataclass(frozen=True, eq=False)
class Adapter:
    unwrap: Callable[[Any], NDArray[Any]]
    """An `ndarray` over the same memory; a read-only copy if the memory does not hold the values as they are."""
    wrap: Callable[[Any, str, Sequence[Any]], Any] | None = None
    """From a new result, the operator's name and its original arguments to what the caller gets."""
    written: Callable[[Any], None] | None = None
    """Called on an output after it has been written."""
    is_array: bool = True
    """Otherwise it is only converted, and cannot be an output."""
    assign: Callable[[Any, NDArray[Any]], None] | None = None
    """Stores values in an output that was unwrapped to a copy."""
    check: Callable[[Any], None] | None = None
    """Raises what `unwrap` would, at less cost."""
    shortcut: Callable[[Operator, Sequence[Any]], Shortcut | None] | None = None
    """Makes a quicker way for calls like this one."""
    borrow: Callable[[tuple[Any, ...]], Sequence[Any] | None] | None = None
    """Unwraps all of a call's arguments at once, by generated code; or gives None."""
    hand_over: Callable[[Any], Any] | None = None
    """The way back for a new array or a list of them; it gives None for anything else."""

    def wrap_all(self, result: Any, name: str, arguments: Sequence[Any]) -> Any:
        if self.wrap and type(result) is list:
            return [self.wrap(piece, name, arguments) for piece in result]
        return self.wrap(result, name, arguments) if self.wrap else result


def _wrap_memmap(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    """NumPy's `take` keeps the class of its table, though not the file. All else gives a plain array."""
    keeps_class = name == "take" and type(arguments[0]) is np.memmap and type(result) is np.ndarray
    return result.view(np.memmap) if keeps_class else result


_CONVERTED = Adapter(np.asarray, is_array=False)

ADAPTERS: dict[str, Adapter] = {
    "numpy.memmap": Adapter(np.asarray, _wrap_memmap),
    **dict.fromkeys(("builtins.list", "builtins.tuple", "builtins.range"), _CONVERTED),
    **dict.fromkeys(("numpy.datetime64", "numpy.timedelta64", "ml_dtypes.bfloat16"), _CONVERTED),
}
"""By qualified name, so that a library's arrays can be listed without importing it."""

_TENSORS = ("torch.Tensor", "torch.nn.parameter.Parameter")

_SCALARS: dict[type, Any] = dict.fromkeys((bool, int, float, complex), True)
_SCALARS |= {np.dtype(code).type: True for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}

routes: dict[type, Any] = dict(_SCALARS)
"""For each type seen: True for a number, its adapter, or None if it is left to NumPy. The native entry reads it."""


def route(kind: type) -> Any:
    found = routes.get(kind, routes)
    if found is routes:
        if len(routes) > _MOST_ROUTES:  # Programs can make classes without end.
            for known in list(routes):
                if known not in _SCALARS:
                    routes.pop(known, None)
        name = f"{kind.__module__}.{kind.__qualname__}"
        if name in _TENSORS and name not in ADAPTERS:
            _add_tensors()
        found = routes[kind] = ADAPTERS.get(name)
    return found


def is_tensor(thing: object) -> bool:
    """NumPy's own functions take every other type of the table, so only these need help on the way to them."""
    return type(thing) is not np.ndarray and route(type(thing)) is ADAPTERS.get(_TENSORS[0], ADAPTERS)


def _add_tensors() -> None:
    """Not before a tensor comes: that module imports PyTorch."""
    with locks.building:  # A fork in mid-import would leave the child waiting for it.
        from onepass.interop import tensors

        if _TENSORS[0] not in ADAPTERS:
            extras = {name: getattr(tensors, name) for name in ("assign", "check", "shortcut", "borrow", "hand_over")}
            ADAPTERS.update(dict.fromkeys(_TENSORS, Adapter(tensors.unwrap, tensors.wrap, tensors.written, **extras)))
