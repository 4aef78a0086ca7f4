"""An operator: the role of each argument, how it writes its Problem, and NumPy's way of making the same call."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass.ir.problem import DType, Problem, View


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
