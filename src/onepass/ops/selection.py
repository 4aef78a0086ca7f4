"""`where`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from onepass.dispatch.calls import dispatcher, fall_back
from onepass.graph import elementwise
from onepass.interop import unwrapping
from onepass.ir.operators import Operator, Role, Weak
from onepass.ir.problem import Problem, View
from onepass.ops import references
from onepass.ops.planning import Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MISSING: Any = np._NoValue


def where(condition: ArrayLike, x: ArrayLike = _MISSING, y: ArrayLike = _MISSING, /, *, out: Any = None) -> Any:
    """`x` where `condition` is true, else `y`, as `np.where`. With `out`, the result is stored there.

    >>> where(np.array([True, False]), np.array([2.0, np.nan]), np.array([np.inf, 3.0]))
    array([2., 3.])
    """
    if y is not _MISSING:
        return dispatcher.call(WHERE, condition, x, y, out)
    if out is not None:
        raise TypeError("where() takes out only together with x and y")
    given = (condition,) if x is _MISSING else (condition, x)
    by_numpy = (
        np.where if type(condition) is np.ndarray else functools.partial(unwrapping.call_numpy, "where", np.where)
    )
    return fall_back("where", "without x and y it lists indices", by_numpy, *given)


def _plan(condition: View | Weak, x: View | Weak, y: View | Weak, out: View | None) -> Problem:
    op = elementwise.where(condition, x, y, out)
    return Plan(condition, x, y, out=out).finish("cast" if op.signals else "", op)


def _reference(condition: Any, x: Any, y: Any, out: Any) -> Any:
    return np.where(condition, x, y) if out is None else references.deliver(np.where(condition, x, y), out)


WHERE = Operator.of(
    "where",
    (Role.INPUT, Role.INPUT, Role.INPUT, Role.OUTPUT),
    _plan,
    _reference,
    lambda condition, x, y, out: np.broadcast(condition, x, y).size,
)
