"""`take` and `take_along_axis`."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from onepass.dispatch.calls import dispatcher
from onepass.graph import elementwise, indexing, rules
from onepass.ir.operators import Operator, Role, Weak
from onepass.ir.problem import Problem, View
from onepass.ops import references
from onepass.ops.planning import Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_PICKS_TO_REORDER = 4
"""A table's scattered rows are put together first if each is picked this many times."""


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: SupportsIndex | None = None,
    out: Any = None,
    mode: Literal["raise", "wrap", "clip", "fill"] = "raise",
    *,
    fill_value: Any = None,
) -> Any:
    """The items of `a` at `indices` along `axis`, as `np.take`.

    `mode="fill"` returns `fill_value` for every index outside `[0, n)`, so -1 can mean "no match".

    >>> take(np.array([10, 20, 30]), [2, -1, 0], mode="fill", fill_value=np.nan)
    array([30., nan, 10.])
    """
    return dispatcher.call(TAKE, a, indices, axis, out, mode, fill_value)


def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: SupportsIndex | None = -1) -> Any:
    """The items of `arr` at `indices`, matched up along the other axes, as `np.take_along_axis`.

    >>> take_along_axis(np.array([[3, 1], [4, 6]]), np.array([[1], [0]]))
    array([[1],
           [4]])
    """
    return dispatcher.call(TAKE_ALONG_AXIS, arr, indices, axis)


def _flattened(a: View, plan: Plan) -> View:
    """`a` as one axis. If its items are not evenly spaced, that takes a copy."""
    return rules.flattened(a) or View.dense(_copied(a, plan).buffer, a.dtype, (a.size,))


def _copied(a: View, plan: Plan) -> View:
    return plan.temporary(elementwise.converted(a, a.dtype, "C"))


def _plan_take(
    a: View, indices: View | Weak, axis: int | None, out: View | None, mode: str, fill: View | Weak | None
) -> Problem:
    plan = Plan(a := rules.array(a), indices, fill, out=out)
    if axis is None or not a.shape:
        a = _flattened(a, plan)
    axis = rules.axis_of(0 if axis is None else axis, len(a.shape))
    picks = indices.size if isinstance(indices, View) else 1
    if picks >= _PICKS_TO_REORDER * a.shape[axis] and not rules.is_contiguous(a.splice(0, axis + 1, 0)):
        a = _copied(a, plan)
    op = indexing.take(a, indices, axis, mode, _take_reference, fill, out)
    for place, extent in op.checks if out else ():  # A bad index must leave `out` untouched.
        plan.temporary(indexing.check(op.inputs[place], extent))
    return plan.finish("cast" if op.signals else "", op, "scalar")


def _take_reference(a: Any, indices: Any, axis: Any, out: Any, mode: Any, fill_value: Any) -> Any:
    if mode == "fill":
        return _take_filled(a, indices, axis, out, fill_value)
    if fill_value is not None:
        raise ValueError(f'fill_value needs mode="fill", not {mode!r}')
    if mode in ("wrap", 1) and isinstance(a, np.ndarray | list | tuple):
        indices, mode = _wrapped(np.shape(a), indices, axis)
    if out is not None and isinstance(indices, np.ndarray) and np.may_share_memory(out, indices):
        indices = indices.copy()
    if out is not None and isinstance(a, np.ndarray) and np.may_share_memory(out, a):
        a = a.copy()
    if type(a) is np.ndarray and (out is None or type(out) is np.ndarray):
        return a.take(indices, axis, out, mode)
    if out is None and mode == "raise":  # Other libraries' arrays may know no more than these.
        return np.take(a, indices) if axis is None else np.take(a, indices, axis=axis)
    return np.take(a, indices, **references.changed(axis=(axis, None), out=(out, None), mode=(mode, "raise")))


def _as_indices(indices: Any) -> Any:
    """Converted as `np.take` does: a list of floats is truncated, an array of them is an error."""
    if isinstance(indices, np.ndarray):
        return indices.astype(np.intp, casting="same_kind", copy=False, subok=False)
    return np.asarray(indices, np.intp)


def _extent(shape: tuple[int, ...], axis: Any) -> int:
    if axis is None:
        return math.prod(shape)
    if type(axis) is bool:
        raise TypeError("an integer is required for the axis")
    return (shape or (1,))[np.lib.array_utils.normalize_axis_index(operator.index(axis), len(shape) or 1)]


def _wrapped(shape: tuple[int, ...], indices: Any, axis: Any) -> tuple[Any, str]:
    """NumPy wraps by repeated subtraction, which never ends for a huge index or an empty axis."""
    extent = _extent(shape, axis)
    if not extent:  # Since release 2.5, NumPy lets any index pass if the result is empty, as it does in "clip" mode.
        return indices, "raise" if np.lib.NumpyVersion(np.__version__) < "2.5.0" else "clip"
    if isinstance(indices, np.ndarray) and indices.dtype.kind == "u":
        indexing.check_index_dtype(indices.dtype)
    if type(indices) is np.ndarray or not isinstance(indices, np.ndarray):
        return _as_indices(indices) % extent, "wrap"
    wrapped = indices.astype(np.intp, casting="same_kind")  # A subclass keeps what it carries, such as a mask.
    np.asarray(wrapped)[...] %= extent
    return wrapped, "wrap"


def _take_filled(a: Any, indices: Any, axis: Any, out: Any, fill_value: Any) -> Any:
    if fill_value is None:
        raise ValueError('mode="fill" needs a fill_value')
    if np.ndim(fill_value):
        raise ValueError(f"fill_value must be a scalar, not of shape {np.shape(fill_value)}")
    is_lazy = references.is_duck_array(a) and a.size and a.ndim and out is None
    a = a if is_lazy else np.atleast_1d(a)
    indices = indices if is_lazy and references.is_duck_array(indices) else _as_indices(indices)
    dtype = np.result_type(a.dtype, fill_value if type(fill_value) in (int, float, complex) else np.asarray(fill_value))
    extent, fill = _extent(a.shape, axis), np.asarray(fill_value, dtype)
    a, axis = (a.reshape(-1), 0) if axis is None else (a, operator.index(axis) % a.ndim)
    if is_lazy:  # Such an array cannot be written to, and may be too large to load.
        inside = (indices >= 0) & (indices < extent)
        items = np.take(a, np.where(inside, indices, 0).reshape(-1), axis).astype(dtype)
        items = items.reshape(a.shape[:axis] + indices.shape + a.shape[axis + 1 :])
        return np.where(inside[(..., *[None] * (a.ndim - axis - 1))], items, fill)
    result = np.empty_like(a, dtype, "C", shape=a.shape[:axis] + indices.shape + a.shape[axis + 1 :])
    if extent:
        with np.errstate(invalid="ignore"):  # As in `where`, promoting a signalling NaN is no error.
            result[...] = a.take(indices, axis, mode="clip")
    result[(slice(None),) * axis + ((indices < 0) | (indices >= extent),)] = fill
    if out is not None and np.shape(out) != result.shape:
        raise ValueError(f"out has shape {np.shape(out)}, but the result has shape {result.shape}")
    return references.deliver(result if result.ndim or out is not None else result[()], out)


def _take_size(a: Any, indices: Any, axis: Any, out: Any, mode: Any, fill_value: Any) -> int:
    size: int = getattr(indices, "size", 1) * (1 if axis is None else a.size // a.shape[axis])
    return size if a.flags.c_contiguous else size + a.size  # NumPy would begin by copying the whole table.


TAKE = Operator.of(
    "take",
    (Role.INPUT, Role.INDICES, Role.PARAMETER, Role.OUTPUT, Role.PARAMETER, Role.INPUT),
    _plan_take,
    _take_reference,
    _take_size,
)


def _plan_along(arr: View, indices: View, axis: int | None) -> Problem:
    plan = Plan(arr := rules.array(arr), indices := rules.array(indices), out=None)
    if axis is None:
        arr, axis = _flattened(arr, plan), 0
    return plan.finish("", indexing.take_along_axis(arr, indices, axis))


def _along_reference(arr: Any, indices: Any, axis: Any) -> Any:
    if type(indices) is not np.ndarray or not (rank := indices.ndim) or indices.dtype.kind not in "iu":
        return np.take_along_axis(arr, indices, axis)
    # NumPy checks the indices and then reads them again, when another thread may have changed them.
    indices = indices.copy() if indices.flags.c_contiguous else np.positive(indices)  # Laid out as the result is.
    if type(arr) is not np.ndarray or arr.ndim != rank or type(axis) is not int or not -rank <= axis < rank:
        return np.take_along_axis(arr, indices, axis)
    key = [indices] * rank  # NumPy's function takes longer to build this subscript than the copy has taken.
    for each, extent in enumerate(arr.shape):
        if each != axis % rank:
            key[each] = np.arange(extent).reshape((extent,) + (1,) * (rank - 1 - each))
    return arr[*key]


TAKE_ALONG_AXIS = Operator.of(
    "take_along_axis",
    (Role.ARRAY, Role.ARRAY, Role.PARAMETER),
    _plan_along,
    _along_reference,
    # NumPy's takes several times as long for each item as its `take`.
    lambda arr, indices, axis: (
        4 * (indices.size if axis is None else max(indices.size, arr.size // arr.shape[axis] * indices.shape[axis]))
    ),
)
