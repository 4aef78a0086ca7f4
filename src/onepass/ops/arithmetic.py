"""The binary ufuncs, and `add_n`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from onepass.dispatch.calls import dispatcher, fall_back
from onepass.graph import elementwise, rules
from onepass.graph.op import destination
from onepass.interop import unwrapping
from onepass.ir.operators import Operator, Role, Weak
from onepass.ir.problem import Problem, Refusal, View
from onepass.ops import references
from onepass.ops.planning import Plan
from onepass.support import profiling

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MISSING: Any = np._NoValue


def _plan_chain(ufunc: np.ufunc, operands: Sequence[View | Weak], out: View | None) -> Problem:
    """`ufunc` folded over the operands from the left."""
    plan, total = Plan(*operands, out=out), operands[0]
    for operand in operands[1:-1]:
        total = plan.temporary(elementwise.ufunc(ufunc, (total, operand)))
    last = elementwise.ufunc(ufunc, (total, operands[-1]), out)
    # NumPy's extremes clear the flags, also those that promoting a signalling NaN has raised.
    is_silent = ufunc in (np.maximum, np.minimum) and (
        not out or out.dtype == elementwise.ufunc(ufunc, operands).result.dtype
    )
    return plan.finish("" if is_silent else ufunc.__name__, last, "scalar")


class Binary(Protocol):
    """What editors and type checkers see of `add` and its relatives."""

    reduce: Callable[..., Any]
    accumulate: Callable[..., Any]
    reduceat: Callable[..., Any]
    outer: Callable[..., Any]
    at: Callable[..., None]

    def __call__(self, x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **keywords: Any) -> Any:
        """NumPy's ufunc of the same name, with all its keywords. `out` may overlap either input."""


def _into(ufunc: np.ufunc, x1: Any, x2: Any, out: Any) -> Any:
    """Arithmetic on objects and strings can fail at any item, when NumPy has written those before it."""
    if type(out) is not np.ndarray or out.dtype.kind not in "OSUT" or not out.flags.writeable:
        return ufunc(x1, x2, out=out)
    result = ufunc(x1, x2, out=(spare := out.copy()))
    out[...] = spare
    return out if result is spare else result


def _binary(ufunc: np.ufunc) -> Binary:
    name, adapted = ufunc.__name__, functools.partial(unwrapping.call_numpy, ufunc.__name__, ufunc)
    operator = Operator.of(
        name,
        (Role.INPUT, Role.INPUT, Role.OUTPUT),
        lambda x1, x2, out: _plan_chain(ufunc, (x1, x2), out),
        lambda x1, x2, out: ufunc(x1, x2) if out is None else _into(ufunc, x1, x2, out),
        lambda x1, x2, out: np.broadcast(x1, x2).size if out is None else out.size,
    )

    def function(x1: ArrayLike, x2: ArrayLike, /, out: Any = _MISSING, **keywords: Any) -> Any:
        if keywords:
            if out is not _MISSING:  # With `where=`, NumPy warns unless `out` is given, if only as None.
                keywords["out"] = out
            is_plain = type(x1) is type(x2) is np.ndarray and (out is _MISSING or type(out) is np.ndarray)
            if is_plain and not profiling.active:
                return ufunc(x1, x2, **keywords)
            return fall_back(name, "no kernel takes a ufunc's keywords", adapted, x1, x2, **keywords)
        return dispatcher.call(operator, x1, x2, None if out is _MISSING else out)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`np.{name}`, with all its keywords and methods. `out` may overlap either input."
    vars(function).update({method: getattr(ufunc, method) for method in Binary.__annotations__})
    return cast("Binary", function)


add, subtract, multiply, divide = map(_binary, (np.add, np.subtract, np.multiply, np.divide))
maximum, minimum = map(_binary, (np.maximum, np.minimum))


def add_n(arrays: Iterable[ArrayLike], *, out: Any = None) -> Any:
    """`((a + b) + c) + ...` in one pass. `add_n([total, x, y], out=total)` accumulates in place.

    >>> add_n([np.ones(2), np.ones(2), 0.5])
    array([2.5, 2.5])
    """
    return dispatcher.call(ADD_N, arrays if type(arrays) is list else list(arrays), out)


def _plan_sum(arrays: tuple[View | Weak, ...], out: View | None) -> Problem:
    if len(arrays) != 1:
        return _plan_chain(np.add, arrays, out)
    only = rules.array(arrays[0])
    if not only.shape or not rules.is_contiguous(only):
        raise Refusal("there is nothing to add")
    copy = elementwise.assignment(only, destination(out, only.dtype, only.shape))
    return Plan(only, out=out).finish("cast", copy)


def _sum_reference(arrays: Sequence[Any], out: Any) -> Any:
    if not arrays:
        raise ValueError("add_n needs at least one array")
    if len(arrays) == 1:
        # `np.copy` would drop a table's labels, and load a lazy array.
        is_foreign = hasattr(arrays[0], "__array_ufunc__") and not isinstance(arrays[0], np.ndarray)
        return references.deliver(arrays[0].copy() if is_foreign else np.copy(arrays[0], subok=True), out)
    total = functools.reduce(np.add, arrays[:-1])
    return np.add(total, arrays[-1]) if out is None else _into(np.add, total, arrays[-1], out)


ADD_N = Operator.of(
    "add_n", (Role.INPUTS, Role.OUTPUT), _plan_sum, _sum_reference, lambda arrays, out: np.broadcast(*arrays[:32]).size
)
