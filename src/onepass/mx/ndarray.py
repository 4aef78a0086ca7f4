"""`mx.nd`: MXNet's older operators, with their own defaults and no broadcasting."""

from __future__ import annotations

from typing import Any

import numpy as np

from onepass.dispatch.calls import dispatcher
from onepass.mx import arrays
from onepass.mx import indices as _indices
from onepass.mx.arrays import Array, plain, wrap
from onepass.ops import arithmetic, selection, splitting

NDArray = Array

__all__ = ["ElementWiseSum", "NDArray", "add_n", "array", "elemwise_add", "split", "take", "waitall", "where"]


def waitall() -> None:
    """Return at once: every operator has finished by the time that it returns."""


def array(source_array: Any, *, dtype: Any = None) -> Array:
    """A copy of `source_array`: float32 unless `dtype` is given, or it is an `mx` array."""
    return arrays.array(source_array, dtype)


def take(a: Any, indices: Any, axis: int = 0, mode: str = "clip", out: Any = None) -> Array:
    """`mx.np.take` with other defaults."""
    return _indices.take(a, indices, axis, mode, out)


def where(condition: Any, x: Any, y: Any, out: Any = None) -> Array:
    """`x` where `condition` is not zero, else `y`. A 1-d condition picks whole rows."""
    condition, x, y = np.asarray(condition), np.asarray(x), np.asarray(y)
    shape = x.shape
    if y.shape != shape or y.dtype != x.dtype:
        raise _mismatch("where", x, y)
    if condition.shape != shape:
        if condition.shape != shape[:1]:
            raise ValueError(f"where needs a condition of shape {shape} or {shape[:1]}, not {condition.shape}")
        condition = condition.reshape(shape[:1] + (1,) * (len(shape) - 1))
    if out is None:
        return wrap(dispatcher.call(selection.WHERE, condition, x, y, None))
    dispatcher.call(selection.WHERE, condition, x, y, _output("where", out, x))
    return out  # type: ignore[no-any-return]


def split(data: Any, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Array | list[Array]:
    """Equal pieces, as copies. A single one is returned bare. `squeeze_axis` drops the axis, if they are 1 long."""
    pieces = dispatcher.call(splitting.SPLIT, np.asarray(data), num_outputs, axis, None)
    pieces = [(piece.squeeze(axis) if squeeze_axis else piece).view(Array) for piece in pieces]
    return pieces[0] if len(pieces) == 1 else pieces


def elemwise_add(lhs: Any, rhs: Any, out: Any = None) -> Array:
    """The sum of two arrays of one shape and dtype."""
    lhs, rhs = np.asarray(lhs), np.asarray(rhs)
    if lhs.shape != rhs.shape or lhs.dtype != rhs.dtype:
        raise _mismatch("elemwise_add", lhs, rhs)
    if out is None:
        return wrap(arithmetic.add(lhs, rhs))
    arithmetic.add(lhs, rhs, _output("elemwise_add", out, lhs))
    return out  # type: ignore[no-any-return]


def add_n(*args: Any, out: Any = None) -> Array:
    """The sum, from the left, of arrays of one shape and dtype."""
    terms = list(map(np.asarray, args))
    if not terms:
        raise ValueError("add_n needs at least one array")
    shape, dtype = terms[0].shape, terms[0].dtype
    for term in terms[1:]:
        if term.shape != shape or term.dtype != dtype:
            raise _mismatch("add_n", terms[0], term)
    if out is None:
        return wrap(dispatcher.call(arithmetic.ADD_N, terms, None))
    dispatcher.call(arithmetic.ADD_N, terms, _output("add_n", out, terms[0]))
    return out  # type: ignore[no-any-return]


ElementWiseSum = add_n


def _output(name: str, out: Any, like: Any) -> Any:
    if isinstance(out, np.ndarray) and (out.shape != like.shape or out.dtype != like.dtype):
        raise _mismatch(name, like, out)
    return plain(out)


def _mismatch(name: str, first: Any, other: Any) -> Exception:
    if first.shape != other.shape:
        return ValueError(f"{name} needs arrays of one shape, not {first.shape} and {other.shape}")
    return TypeError(f"{name} needs arrays of one dtype, not {first.dtype} and {other.dtype}")
