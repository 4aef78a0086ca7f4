"""MXNet's rules for the indices of `take`: floats are truncated, and "raise" mode has no negative ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from onepass import dispatch
from onepass.mx.arrays import Array, wrap
from onepass.ops.gathering import TAKE

_LARGEST = 2.0**62


def take(a: Any, indices: Any, axis: Any = None, mode: str = "raise", out: Any = None) -> Array:
    """The items of `a` at `indices` along `axis`. In "raise" mode, every index has to be in `[0, n - 1]`."""
    a, indices = np.asarray(a), np.asarray(indices)
    if indices.dtype.kind != "i":
        indices = _as_integers(a, indices, axis, mode)
    elif mode == "raise" and indices.size and (least := indices.item(indices.argmin())) < 0:  # Quicker than `min`.
        raise _out_of_bounds(least, a, axis)
    if out is None:
        return wrap(dispatch.call(TAKE, a, indices, axis, None, mode, None))
    dispatch.call(TAKE, a, indices, axis, np.asarray(out) if type(out) is Array else out, mode, None)
    return out  # type: ignore[no-any-return]


def _as_integers(a: Any, indices: Any, axis: Any, mode: str) -> Any:
    if indices.dtype.kind not in "fub":
        raise TypeError(f"indices must be integers or floats, not {indices.dtype}")
    if indices.size:
        least, most = indices.item(indices.argmin()), indices.item(indices.argmax())  # NaN, if there is one.
        if mode == "raise":
            if not 0 <= least <= most <= _extent(a, axis) - 1:
                raise _out_of_bounds(most if least >= 0 else least, a, axis)
        elif not -_LARGEST < least <= most < _LARGEST:
            if least != least or (mode == "wrap" and np.isinf([least, most]).any()):
                raise IndexError(f"indices from {least} to {most} name no position in {mode} mode")
            extent = max(_extent(a, axis), 1)
            indices = indices.astype(np.float64) if indices.dtype.kind == "f" else indices
            indices = np.fmod(indices, extent) if mode == "wrap" else np.clip(indices, 0, extent)
    return indices.astype(np.intp)


def _extent(a: Any, axis: Any) -> int:
    if axis is None:
        return a.size  # type: ignore[no-any-return]
    return (a.shape or (1,))[np.lib.array_utils.normalize_axis_index(axis, a.ndim or 1)]


def _out_of_bounds(index: float, a: Any, axis: Any) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis or 0} with size {_extent(a, axis)}")
