"""`where`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from onepass import interop
from onepass.dispatch.calls import dispatcher, fall_back
from onepass.graph import rules
from onepass.ir.builder import BOOL, INT64, Expression, opaque
from onepass.ir.operators import Operator, Role, Weak
from onepass.ir.problem import DType, Problem, Refusal, View

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MISSING: Any = np._NoValue
_ROUNDS_TWICE = 2**60 + 2**36 + 1
"""An integer that becomes another float32 by way of float64."""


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
    by_numpy = np.where if type(condition) is np.ndarray else functools.partial(interop.call_numpy, "where", np.where)
    return fall_back("where", "without x and y it lists indices", by_numpy, *given)


def _typed(choice: View | Weak, dtype: DType) -> View:
    if type(choice) is not Weak:
        return rules.array(choice)
    if dtype.kind not in "biufc" and dtype.name != "bfloat16":
        raise Refusal(f"NumPy has its own rules for a Python number beside {dtype}")
    # Some NumPy releases make an int64 of a Python integer first, and round that.
    by_int64 = dtype.char in "fF" and np.where(True, _ROUNDS_TWICE, np.float32(0)) != np.float32(_ROUNDS_TWICE)
    return choice.typed(INT64 if choice.kind is int and by_int64 else dtype)


def _parts(condition: View) -> list[View]:
    """A complex number is true if either of its parts is."""
    if condition.dtype.kind != "c":
        return [condition]
    part = np.empty(0, condition.dtype).real.dtype
    return [condition._replace(dtype=part, offset=offset) for offset in (0, part.itemsize)]


def resolve(condition: View | Weak, x: View | Weak, y: View | Weak) -> tuple[DType, tuple[View, ...]]:
    """The result's dtype, and the operands with every Python number given a dtype."""
    samples = (each.kind(0) if type(each) is Weak else np.empty(0, rules.array(each).dtype) for each in (x, y))
    dtype = rules.promoted(np.where(True, *samples).dtype, (x, y))
    return dtype, (_typed(condition, BOOL), _typed(x, dtype), _typed(y, dtype))


def _plan(condition: View | Weak, x: View | Weak, y: View | Weak, out: View | None) -> Problem:
    dtype, inputs = resolve(condition, x, y)
    shape = rules.broadcast(view.shape for view in (*inputs, out) if view)
    buffers = rules.Buffers(*inputs, out)
    output = buffers.output(out, dtype, shape, rules.iterator_order(shape, inputs))

    name = "cast" if output.dtype != dtype else ""
    *choices, destination = views = (*inputs[1:], output)
    if all(view.dtype == dtype for view in views):
        *choices, destination = map(opaque, views)
        dtype = destination.dtype
    expression = Expression(shape, destination.dtype)
    chosen, result = (expression.cast(expression.load(view), dtype) for view in choices)
    for part in _parts(inputs[0]):
        result = expression.select(expression.load(part), chosen, result)
    expression.store(destination, result)
    return Problem(name, buffers.operands, buffers.results, ((expression.region(),),), (output.buffer,))


def _reference(condition: Any, x: Any, y: Any, out: Any) -> Any:
    return np.where(condition, x, y) if out is None else rules.deliver(np.where(condition, x, y), out)


WHERE = Operator.of(
    "where",
    (Role.INPUT, Role.INPUT, Role.INPUT, Role.OUTPUT),
    _plan,
    _reference,
    lambda condition, x, y, out: np.broadcast(condition, x, y).size,
)
