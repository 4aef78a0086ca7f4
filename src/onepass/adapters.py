"""How types other than `ndarray` get to the kernels: one table, by exact type, for operators and fusion alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onepass.problem import Refusal
from onepass.signature import Operator, Role

_MOST_ROUTES = 256


@dataclass(frozen=True)
class Adapter:
    unwrap: Callable[[Any], NDArray[Any]]
    """An `ndarray` over the same memory."""
    wrap: Callable[[Any, str, Sequence[Any]], Any] | None = None
    """From a new result, the operator's name and its original arguments to what the caller gets."""
    written: Callable[[Any], None] | None = None
    """Called on an output after it has been written."""
    is_array: bool = True
    """Otherwise it is only converted, and cannot be an output."""


def _wrap_memmap(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    """NumPy's `take` keeps the class of its table, though not the file. All else gives a plain array."""
    keeps_class = name == "take" and type(arguments[0]) is np.memmap and type(result) is np.ndarray
    return result.view(np.memmap) if keeps_class else result


_CONVERTED = Adapter(np.asarray, is_array=False)

ADAPTERS: dict[str, Adapter] = {
    "numpy.memmap": Adapter(np.asarray, _wrap_memmap),
    **dict.fromkeys(("builtins.list", "builtins.tuple", "builtins.range"), _CONVERTED),
    **dict.fromkeys(("numpy.datetime64", "numpy.timedelta64"), _CONVERTED),
}
"""By qualified name, so that a library's arrays can be listed without importing it."""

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
        found = routes[kind] = ADAPTERS.get(f"{kind.__module__}.{kind.__qualname__}")
    return found


class Unwrapped:
    """A call's arguments as arrays and scalars, and the way back for its result."""

    def __init__(self, operator: Operator, arguments: Sequence[Any]) -> None:
        self._name, self._originals = operator.name, arguments
        self._adapters: list[Adapter] = []
        self._outputs: dict[int, Any] = {}
        self.arguments = operator.map(self._unwrap, arguments)

    @property
    def changed(self) -> bool:
        return bool(self._adapters)

    def _unwrap(self, thing: Any, role: Role) -> Any:
        if type(thing) is np.ndarray or thing is None or role.is_parameter:
            if role.is_output:
                self._outputs[id(thing)] = thing
            return thing
        adapter = route(type(thing))
        if adapter is True:
            return thing
        if adapter is None or ((role.is_output or role is Role.ARRAY) and not adapter.is_array):
            raise Refusal(f"no kernel takes a {type(thing).__name__} there")
        array = adapter.unwrap(thing)
        if not adapter.is_array and array.dtype.kind not in ("bi" if role is Role.INDICES else "biufcmM"):
            raise Refusal(f"NumPy has its own rules for a {type(thing).__name__} of {array.dtype}")
        if adapter not in self._adapters:
            self._adapters.append(adapter)
        if role.is_output:
            self._outputs[id(array)] = thing
        return array

    def wrap(self, result: Any) -> Any:
        if type(result) is list:
            return [self.wrap(piece) for piece in result]
        if id(result) in self._outputs:
            return self._outputs[id(result)]
        for adapter in self._adapters:
            if adapter.wrap:
                result = adapter.wrap(result, self._name, self._originals)
        return result

    def note_writes(self) -> None:
        for output in self._outputs.values():
            if output is not None and (adapter := route(type(output))) and adapter.written:
                adapter.written(output)
