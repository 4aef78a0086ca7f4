"""An operator's call on adapted types: unwrap the operands, run, and wrap the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.interop.adapters import Adapter, Enter, Shortcut, is_tensor, route
from onepass.ir.operators import Operator, Role
from onepass.ir.problem import Refusal
from onepass.support import profiling

_MOST_SHORTCUTS = 1024

shortcuts: dict[tuple[Any, ...], Shortcut] = {}
"""By an operator's plan and its arguments' types. `Unwrapped` takes far longer than a small kernel, so it runs once."""


class Unwrapped:
    """A call's arguments as arrays and numbers, and the way back for its result."""

    def __init__(self, operator: Operator, arguments: Sequence[Any]) -> None:
        self._operator, self._originals = operator, arguments
        self._adapters: list[Adapter] = []
        self._outputs: list[tuple[Any, Adapter | None, Any]] = []  # With the copy that stands in for each, if any.
        self._refusal = ""
        self._arguments = operator.map(self._unwrap, arguments)

    @property
    def is_plain(self) -> bool:
        return not (self._adapters or self._refusal)

    def _unwrap(self, thing: Any, role: Role) -> Any:
        if thing is None or role.is_parameter:
            return thing
        if type(thing) is np.ndarray:
            return self._output(thing, None, thing) if role.is_output else thing
        adapter = route(type(thing))
        if adapter is True:
            return thing
        if adapter is None:
            raise Refusal(f"no kernel takes a {type(thing).__name__} there")
        if role is Role.OUTPUT and type(thing) is tuple:
            self._refusal = "no kernel takes a tuple as out"
            return tuple([self._unwrap(item, role) for item in thing])
        if adapter.is_array or role in (Role.INPUT, Role.INPUTS, Role.INDICES):
            array = adapter.unwrap(thing)
            if adapter.is_array or role is not Role.INDICES or array.dtype.kind in "bi":
                if adapter not in self._adapters:
                    self._adapters.append(adapter)
                return self._output(thing, adapter, array) if role.is_output else array
        self._refusal = f"NumPy has its own rules for this {type(thing).__name__}"
        return thing

    def _output(self, given: Any, adapter: Adapter | None, array: Any) -> Any:
        copy = array.copy() if adapter and adapter.assign and not array.flags.writeable else None
        self._outputs.append((given, adapter, copy))
        return array if copy is None else copy

    def run(self, enter: Enter) -> Any:
        if self._refusal:
            profiling.note("numpy", self._refusal)
        try:
            result = (_to_numpy if self._refusal else enter)(self._operator, *self._arguments)
        finally:  # A floating-point error is raised after the writing.
            for given, adapter, copy in self._outputs:
                if adapter and adapter.assign and copy is not None:
                    adapter.assign(given, copy)
                elif adapter and adapter.written:
                    adapter.written(given)
        if self._outputs:
            return [given for given, _, _ in self._outputs] if type(result) is list else self._outputs[0][0]
        for adapter in self._adapters:
            result = adapter.wrap_all(result, self._operator.name, self._originals)
        return result

    def leave_shortcut(self) -> None:
        """For later calls on the same types, if one adapter does it all."""
        adapters = [adapter for adapter in self._adapters if adapter.is_array] or self._adapters
        if len(adapters) == 1 and not self._refusal:
            if shortcut := (adapters[0].shortcut or _by_position)(self._operator, self._originals):
                if len(shortcuts) >= _MOST_SHORTCUTS:
                    shortcuts.clear()
                shortcuts[self._operator.plan, *map(type, self._originals)] = shortcut


def _by_position(operator: Operator, arguments: Sequence[Any]) -> Shortcut | None:
    """Serves the calls that have no `out` and no list of operands, and whose types alone say what to unwrap."""
    steps, wrapper = [], None
    for position, (thing, role) in enumerate(zip(arguments, operator.roles, strict=True), 1):
        if thing is None or role.is_parameter:
            continue
        adapter = type(thing) is not np.ndarray and route(type(thing))
        if role.is_output or role.is_plural:
            return None
        if isinstance(adapter, Adapter) and (adapter.is_array or role is Role.INPUT):
            steps.append((position, adapter.unwrap))
            wrapper = adapter if adapter.wrap else wrapper

    def shortcut(enter: Enter, operator: Operator, arguments: Sequence[Any]) -> Any:
        arrays = [operator, *arguments]
        for position, unwrap in steps:
            arrays[position] = unwrap(arrays[position])
        return wrapper.wrap_all(enter(*arrays), operator.name, arguments) if wrapper else enter(*arrays)

    return shortcut if steps else None


def _to_numpy(operator: Operator, *arguments: Any) -> Any:
    return operator.reference(*arguments)


def call_numpy(name: str, function: Callable[..., Any], /, *operands: Any, **keywords: Any) -> Any:
    """One of NumPy's own functions, on operands and an `out` that may be tensors."""
    out = keywords.get("out")
    if not any(map(is_tensor, (*operands, *keywords.values(), *(out if type(out) is tuple else ())))):
        return function(*operands, **keywords)

    def reference(*arguments: Any) -> Any:
        return function(*arguments[: len(operands)], **dict(zip(keywords, arguments[len(operands) :], strict=True)))

    roles = [Role.INPUT] * len(operands)
    for keyword, value in keywords.items():
        is_output = keyword == "out" and value is not Ellipsis
        roles.append(Role.OUTPUT if is_output else Role.INPUT if is_tensor(value) else Role.PARAMETER)
    operator = Operator.of(name, tuple(roles), reference, reference, np.size)
    try:
        unwrapped = Unwrapped(operator, (*operands, *keywords.values()))
    except Refusal:  # Another library's array is there too, and it decides.
        return function(*operands, **keywords)
    return unwrapped.run(_to_numpy)
