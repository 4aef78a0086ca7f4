"""Operators, and what a call's plan may depend on: its arguments with the data left out."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass.ir.problem import DType, Problem, Refusal, View

_WRITE_FLAGS, _WRITEABLE = 0x80000400, 0x400  # An array that warns when it is written to is left to NumPy.


class Role(enum.IntEnum):
    """What an argument is to its operator. The plural ones may be lists or tuples."""

    INPUT = enum.auto()
    ARRAY = enum.auto()
    """An input that NumPy does not convert from a list."""
    INDICES = enum.auto()
    OUTPUT = enum.auto()
    PARAMETER = enum.auto()
    INPUTS = enum.auto()
    OUTPUTS = enum.auto()
    PARAMETERS = enum.auto()

    def __init__(self, number: int) -> None:
        self.is_parameter = self._name_.startswith("PARAMETER")
        self.is_output = self._name_.startswith("OUTPUT")
        self.is_plural = self._name_ in ("INPUTS", "OUTPUTS", "PARAMETERS")


class Operator(NamedTuple):
    """A tuple, so that the native entry can read it. Its three functions take the same arguments."""

    name: str
    roles: tuple[Role, ...]
    role_codes: NDArray[np.int64]
    plan: Callable[..., Problem]
    """Takes a `View` or a `Weak` for each operand. It refuses whatever is irregular, so errors are NumPy's own."""
    reference: Callable[..., Any]
    """The NumPy back end."""
    size: Callable[..., int]
    """About how many elements the call produces. It has to be quick, and may raise for bad arguments."""

    @classmethod
    def of(
        cls,
        name: str,
        roles: tuple[Role, ...],
        plan: Callable[..., Problem],
        reference: Callable[..., Any],
        size: Callable[..., int],
    ) -> Operator:
        return cls(name, roles, np.array(roles, np.int64), plan, reference, size)

    def map(self, change: Callable[[Any, Role], Any], arguments: Sequence[Any]) -> list[Any]:
        """The arguments with `change` applied to each, or to each item of a plural one."""
        return [
            tuple([change(item, role) for item in argument])
            if role.is_plural and type(argument) in (list, tuple)
            else change(argument, role)
            for argument, role in zip(arguments, self.roles, strict=True)
        ]


class Weak(NamedTuple):
    """A Python int, float or complex, which takes its dtype from the other operands."""

    buffer: int
    kind: type

    def typed(self, dtype: DType) -> View:
        return View(self.buffer, dtype, (), ())


class Signature(NamedTuple):
    key: Hashable
    operands: list[Any]
    referents: list[object]
    """The objects that a key mentions by address."""


def dtype_key(dtype: DType) -> Hashable:
    """Dtypes compare equal though their scalar types or metadata differ, and fields can be renamed."""
    if dtype.isbuiltin == 1:
        return type(dtype)
    is_simple = dtype.kind in "biufcmMSU" and dtype.metadata is None
    return (type(dtype), dtype.str) if is_simple else id(dtype)


def is_writeable(array: NDArray[Any]) -> bool:
    return array.flags.num & _WRITE_FLAGS == _WRITEABLE


def sign(operator: Operator, arguments: Sequence[Any]) -> Signature:
    """The signature of a call whose operands are all arrays or scalars."""
    operands: list[Any] = []
    referents: list[object] = []

    def key_of(thing: Any, role: Role) -> object:
        if thing is None:
            return None
        if role.is_parameter:
            referents.append(thing)
            if isinstance(thing, np.dtype):
                return np.dtype, dtype_key(thing)
            if type(thing) not in (int, bool, str, type) and not isinstance(thing, np.integer):
                raise Refusal(f"no kernel takes a {type(thing).__name__} as a parameter")
            return type(thing), thing
        operands.append(thing)
        if type(thing) is not np.ndarray:
            return type(thing)
        referents.append(dtype := thing.dtype)
        return dtype_key(dtype), thing.shape, thing.strides, role.is_output and thing.flags.num & _WRITE_FLAGS

    return Signature((operator.plan, *operator.map(key_of, arguments)), operands, referents)


def describe(operator: Operator, arguments: Sequence[Any]) -> list[Any]:
    """The arguments as `operator.plan` takes them."""
    buffer = -1

    def described(thing: Any, role: Role) -> Any:
        nonlocal buffer
        if thing is None or role.is_parameter:
            return int(thing) if isinstance(thing, np.integer) else thing
        buffer += 1
        if role.is_output and (type(thing) is not np.ndarray or not is_writeable(thing)):
            raise Refusal("out is not a writeable array")
        if type(thing) in (int, float, complex):
            return Weak(buffer, type(thing))
        array = np.asarray(thing)
        if array.dtype.metadata is not None:
            raise Refusal("the dtype has metadata")
        return View(buffer, array.dtype, array.shape, array.strides)

    return operator.map(described, arguments)
