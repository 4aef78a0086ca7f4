"""MXNet's rules for the indices of `take`: floats are truncated, and "raise" mode has no negative ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from onepass.dispatch.calls import dispatcher
from onepass.mx.arrays import Array, plain, wrap
from onepass.ops.gathering import TAKE

_INDEX = np.dtype(np.intp)
_LEAST, _MOST = -(2.0**62), 2.0**62
"""What lies between these can be cast to an index."""


def take(a: Any, indices: Any, axis: Any = None, mode: str = "raise", out: Any = None) -> Array:
    """The items of `a` at `indices` along `axis`. In "raise" mode, every index has to be in `[0, n - 1]`."""
    a, indices = np.asarray(a), np.asarray(indices)
    kind = indices.dtype.kind
    # On a short array, `argmin` takes a tenth of the time of `min`. Both find a NaN, if there is one.
    if kind == "i":
        if mode == "raise" and indices.size and (least := indices.item(indices.argmin())) < 0:
            raise _out_of_bounds(least, a, axis)
    elif kind in "fub":
        if indices.size:
            least, most = indices.item(indices.argmin()), indices.item(indices.argmax())
            if mode == "raise":
                if not (least >= 0 and most <= _extent(a, axis) - 1):
                    raise _out_of_bounds(most if least >= 0 else least, a, axis)
            elif not (least > _LEAST and most < _MOST):
                indices = _brought_near(indices, _extent(a, axis) or 1, mode)
        indices = indices.astype(_INDEX)
    else:
        raise TypeError(f"indices must be integers or floats, not {indices.dtype}")
    if out is None:
        return wrap(dispatcher.call(TAKE, a, indices, axis, None, mode, None))
    dispatcher.call(TAKE, a, indices, axis, plain(out), mode, None)
    return out  # type: ignore[no-any-return]


def _brought_near(indices: Any, extent: int, mode: str) -> Any:
    """Indices for the same items, small enough to cast."""
    if np.isnan(indices).any() or (mode == "wrap" and np.isinf(indices).any()):
        raise IndexError(f"indices from {indices.min()} to {indices.max()} name no position in {mode} mode")
    indices = indices.astype(np.float64) if indices.dtype.kind == "f" else indices
    return np.fmod(indices, extent) if mode == "wrap" else np.clip(indices, 0, extent)


def _extent(a: Any, axis: Any) -> int:
    shape: tuple[int, ...] = (a.size,) if axis is None else a.shape or (1,)
    return shape[normalize_axis_index(axis or 0, len(shape))]


def _out_of_bounds(index: float, a: Any, axis: Any) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis or 0} with size {_extent(a, axis)}")
