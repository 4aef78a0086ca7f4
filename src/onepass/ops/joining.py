"""`concatenate`, `stack` and `ascontiguousarray`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from onepass.dispatch.calls import dispatcher, fall_back
from onepass.graph import elementwise, movement, rules
from onepass.ir.operators import Operator, Role
from onepass.ir.problem import Problem, Refusal, View
from onepass.ops import references
from onepass.ops.planning import Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_UNSAID = "_".join(["same", "kind"])
"""A string of its own: older releases of NumPy flatten more leniently if `casting` is left out than if it is given."""


def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: SupportsIndex | None = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = _UNSAID,
) -> Any:
    """Join arrays along an axis that they have, as `np.concatenate`. `out` may overlap them.

    >>> concatenate([np.array([1, 2]), np.array([0.5])])
    array([1. , 2. , 0.5])
    """
    return dispatcher.call(CONCATENATE, arrays, axis, out, dtype, casting)


def stack(
    arrays: Sequence[ArrayLike],
    axis: SupportsIndex = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = _UNSAID,
) -> Any:
    """Join arrays of one shape along a new axis, as `np.stack`. `out` may overlap them."""
    return dispatcher.call(STACK, arrays, axis, out, dtype, casting)


def ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: Any = None) -> Any:
    """`a` in C order, copied only if it has to be, as `np.ascontiguousarray`."""
    if like is not None:
        return fall_back("ascontiguousarray", "no kernel takes like", np.ascontiguousarray, a, dtype, like=like)
    return dispatcher.call(ASCONTIGUOUSARRAY, a, dtype)


def _pieces(arrays: object) -> list[View]:
    if type(arrays) is not tuple or not arrays:
        raise Refusal("the arrays do not come as a list or a tuple with something in it")
    return [rules.array(each) for each in arrays]


def _plan_join(
    operands: list[View], pieces: list[View], axis: Any, out: View | None, dtype: Any, casting: Any
) -> Problem:
    return Plan(*operands, out=out).finish("cast", movement.join(pieces, axis, out, dtype, casting))


def _plan_concatenate(arrays: object, axis: Any, out: View | None, dtype: Any, casting: Any) -> Problem:
    pieces = _pieces(arrays)
    return _plan_join(pieces, pieces, axis, out, dtype, casting)


def _plan_stack(arrays: object, axis: Any, out: View | None, dtype: Any, casting: Any) -> Problem:
    pieces = _pieces(arrays)
    axis = rules.axis_of(axis, len(pieces[0].shape) + 1)
    return _plan_join(pieces, [piece.splice(axis, 0, 1) for piece in pieces], axis, out, dtype, casting)


def _join_reference(join: Callable[..., Any]) -> Callable[..., Any]:
    def reference(arrays: Any, axis: Any, out: Any, dtype: Any, casting: Any) -> Any:
        if out is None and dtype is None and casting is _UNSAID:
            return join(arrays, axis)
        keywords = references.changed(dtype=(dtype, None)) | ({} if casting is _UNSAID else {"casting": casting})
        if not isinstance(out, np.ndarray) or type(out).__array_function__ is not np.ndarray.__array_function__:
            return join(arrays, axis, **references.changed(out=(out, None)), **keywords)
        if not out.flags.writeable or _is_one_plain_copy(arrays, out):
            return join(arrays, axis, out, **keywords)
        # NumPy writes piece by piece: it would read what it had overwritten, or fail with half of `out` written.
        np.copyto(out, join(arrays, axis, np.empty_like(out, subok=False), **keywords))
        return out

    return reference


def _is_one_plain_copy(arrays: Any, out: Any) -> bool:
    return type(arrays) in (list, tuple) and all(
        type(each) is np.ndarray and each.dtype == out.dtype and not np.may_share_memory(each, out) for each in arrays
    )


def _join_size(arrays: Any, axis: Any, out: Any, dtype: Any, casting: Any) -> int:
    """Planning takes longer with every piece, so beyond a few it is the size of each that counts.

    NumPy's own time for each piece counts too, but only enough to plan a long list once it has come a few times.
    """
    count = len(arrays)
    return max(arrays[0].size, arrays[-1].size) * min(count, 16) + min(16 * count, 100_000)  # type: ignore[no-any-return]


_JOIN_ROLES = (Role.INPUTS, Role.PARAMETER, Role.OUTPUT, Role.PARAMETER, Role.PARAMETER)
CONCATENATE = Operator.of("concatenate", _JOIN_ROLES, _plan_concatenate, _join_reference(np.concatenate), _join_size)
STACK = Operator.of("stack", _JOIN_ROLES, _plan_stack, _join_reference(np.stack), _join_size)


def _plan_reorder(a: View, dtype: Any) -> Problem:
    a = rules.array(a)
    # Of two equal dtypes, such as long and long long, NumPy keeps the array's own.
    dtype = a.dtype if dtype is None or np.dtype(dtype) == a.dtype else np.dtype(dtype)
    if not a.shape or (dtype == a.dtype and rules.is_contiguous(a)):
        raise Refusal("there is nothing to reorder")
    return Plan(a, out=None).finish("cast", elementwise.converted(a, dtype, "C"))


ASCONTIGUOUSARRAY = Operator.of(
    "ascontiguousarray",
    (Role.ARRAY, Role.PARAMETER),  # A list is converted straight to `dtype`, which a cast would not match.
    _plan_reorder,
    np.ascontiguousarray,
    lambda a, dtype: 0 if dtype is None and a.flags.c_contiguous else a.size,
)
