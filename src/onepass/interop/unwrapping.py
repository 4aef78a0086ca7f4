"""An operator's call on adapted types: unwrap the operands, run, and wrap the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.interop.adapter import Adapter
from onepass.interop.routing import is_tensor, route
from onepass.ir.operators import Operator, Role
from onepass.support import profiling

Runner = Callable[..., Any]
"""Takes an operator, and then its arguments."""
Unwrapping = tuple[int, Callable[[Any], Any]]
"""An argument's position, and the function that unwraps it."""

_CONVERTING_ROLES = (Role.INPUT, Role.INPUTS, Role.INDICES)
"""Where NumPy makes an array of a list."""
_MOST_CACHED = 1024

_by_types: dict[tuple[Any, ...], tuple[list[Unwrapping], list[Adapter]] | None] = {}
"""By an operator's plan and its arguments' types: how to unwrap the arguments, and the adapters that wrap the result.
`_Call` takes several times as long as a small kernel to work that out."""


def call_adapted(operator: Operator, arguments: Sequence[Any], enter: Runner, call_plain: Runner) -> Any:
    """Run an operator by `enter` on the unwrapped arguments, or by `call_plain` if there is nothing to unwrap."""
    key = (operator.plan, *map(type, arguments))
    if cached := _by_types.get(key):
        unwrappings, wrappers = cached
        arrays = [*arguments]
        for position, unwrap in unwrappings:
            arrays[position] = unwrap(arrays[position])
        result = enter(operator, *arrays)
        return _wrapped(result, wrappers, operator.name, arguments) if wrappers else result
    call = _Call(operator, arguments)
    if not (call.adapters or call.refusal):
        return call_plain(operator, *arguments)
    if not call.refusal and key not in _by_types:
        if len(_by_types) >= _MOST_CACHED:
            _by_types.clear()
        found = _unwrappings(operator, arguments)
        _by_types[key] = (found, [adapter for adapter in call.adapters if adapter.wrap]) if found else None
    return call.run(enter)


def _unwrappings(operator: Operator, arguments: Sequence[Any]) -> list[Unwrapping] | None:
    """The arguments to unwrap; or None if there is an output, or their types alone do not tell."""
    unwrappings = []
    for position, role in enumerate(operator.roles):
        if (thing := arguments[position]) is None or role.is_parameter:
            continue
        if role.is_output or role.is_plural:
            return None
        if isinstance(adapter := route(type(thing)), Adapter):
            if not (adapter.is_array or role is Role.INPUT):  # Only integers are converted to indices.
                return None
            unwrappings.append((position, adapter.unwrap))
    return unwrappings


def _wrapped(result: Any, adapters: Sequence[Adapter], name: str, arguments: Sequence[Any]) -> Any:
    for adapter in adapters:
        if wrap := adapter.wrap:
            is_list = type(result) is list
            result = [wrap(piece, name, arguments) for piece in result] if is_list else wrap(result, name, arguments)
    return result


class _Call:
    """A call's arguments as arrays and numbers, and the way back for its result."""

    refusal = ""
    """Why only NumPy can take this call."""
    _is_foreign = False
    """An operand has no adapter. Its library decides what the call means, so it gets the original arguments."""

    def __init__(self, operator: Operator, arguments: Sequence[Any]) -> None:
        self._operator, self._originals = operator, arguments
        self.adapters: list[Adapter] = []
        self._outputs: list[Any] = []
        self._copies: list[tuple[Callable[[Any, Any], None], Any, Any]] = []  # `assign`, an output, and its copy.
        self._arrays = [*arguments]
        for position, role in enumerate(operator.roles):
            if (thing := arguments[position]) is not None and not role.is_parameter:
                is_list = role.is_plural and type(thing) in (list, tuple)
                unwrapped = [self._unwrap(item, role) for item in thing] if is_list else self._unwrap(thing, role)
                self._arrays[position] = tuple(unwrapped) if is_list else unwrapped

    def _unwrap(self, thing: Any, role: Role) -> Any:
        if thing is None or self._is_foreign:
            return thing
        if role.is_output:
            if type(thing) is tuple and role is Role.OUTPUT:
                self.refusal = "no kernel takes a tuple as out"
                return tuple([self._unwrap(item, role) for item in thing])
            self._outputs.append(thing)
        if type(thing) is np.ndarray or (adapter := route(type(thing))) is True:
            return thing
        if adapter is None:
            self.refusal, self._is_foreign = f"no kernel takes a {type(thing).__name__} there", True
            return thing
        if adapter.is_array or role in _CONVERTING_ROLES:
            array = adapter.unwrap(thing)
            if adapter.is_array or role is not Role.INDICES or array.dtype.kind in "bi":
                if adapter not in self.adapters:
                    self.adapters.append(adapter)
                return self._writable(thing, adapter, array) if role.is_output else array
        self.refusal = f"NumPy has its own rules for this {type(thing).__name__}"
        return thing

    def _writable(self, output: Any, adapter: Adapter, array: Any) -> Any:
        if adapter.written:
            adapter.written(output)
        if adapter.assign and not array.flags.writeable:
            array = array.copy()
            self._copies.append((adapter.assign, output, array))
        return array

    def run(self, enter: Runner) -> Any:
        if self.refusal:
            profiling.note("numpy", self.refusal)
            if self._is_foreign:
                return self._operator.reference(*self._originals)
        try:
            result = (_to_numpy if self.refusal else enter)(self._operator, *self._arrays)
        finally:  # A floating-point error is raised after the writing.
            for assign, output, copy in self._copies:
                assign(output, copy)
        if self._outputs:
            return self._outputs if type(result) is list else self._outputs[0]
        return _wrapped(result, self.adapters, self._operator.name, self._originals)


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
    return _Call(operator, (*operands, *keywords.values())).run(_to_numpy)
