"""What a call's plan may depend on: its arguments with the data left out."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onepass.ir.operators import Operator, Role, Weak
from onepass.ir.problem import DType, Refusal, View

_WRITE_FLAGS, _WRITEABLE = 0x80000400, 0x400  # An array that warns when it is written to is left to NumPy.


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


def sign(operator: Operator, arguments: Sequence[Any], any_length: bool = False) -> Signature:
    """The signature of a call on arrays and scalars. With `any_length`, first axes of 2 or more all count as 2."""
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
        shape = thing.shape
        if any_length and shape and shape[0] > 2:
            shape = (2, *shape[1:])
        return dtype_key(dtype), shape, thing.strides, role.is_output and thing.flags.num & _WRITE_FLAGS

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
