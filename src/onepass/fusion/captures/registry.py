"""The table of captures, which record NumPy's calls and onepass's own, and the checks of their arguments.

A capture takes the trace, the site, and then the call's arguments: only values, arrays and containers of them. One
that refuses leaves the call to NumPy, which then raises its own error if the arguments are wrong.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.arrays.sites import Site
from onepass.fusion.inert import INTEGERS, NUMBERS, Call, Kind, is_value
from onepass.fusion.trace.journal import IS_A_SCALAR
from onepass.fusion.trace.state import Trace
from onepass.graph import rules
from onepass.graph.op import Op, Operand
from onepass.ir.problem import DType, Refusal, Shape, View

Capture = Callable[..., Any]
DTypeParameter = tuple[DType, type] | None
"""A rule's parameters key a cache. The scalar type tells apart dtypes that compare equal, as "l" and "q" do."""

CAPTURES: dict[Any, Capture] = {}
"""By the function, or the unbound method, that each one stands for."""

OPERANDS = NUMBERS | ARRAY_TYPES


def captures(*functions: Any) -> Callable[[Capture], Capture]:
    def register(capture: Capture) -> Capture:
        CAPTURES.update(dict.fromkeys(functions, capture))
        return capture

    return register


@contextlib.contextmanager
def silenced(trace: Trace) -> Iterator[None]:
    """For operations that report no floating-point error. They share no batch with those that do."""
    try:
        with np.errstate(all="ignore"):
            trace.forget_modes()
            yield
    finally:
        trace.forget_modes()


def operand(trace: Trace, site: Site, thing: Any) -> Any:
    """An argument as an array or a scalar. A list of numbers becomes an array."""
    if (kind := type(thing)) in OPERANDS:
        return thing
    if kind is bool:
        return np.bool(thing)
    if kind in (list, tuple, range) and is_value(thing):
        return trace.run(Call(site, np.array, (thing,), {}, [], Kind.COMPUTES))
    raise Refusal(f"no kernel takes a {kind.__name__}")


def array(thing: Any) -> Array:
    if type(thing) not in ARRAY_TYPES:
        raise Refusal(f"no kernel takes a {type(thing).__name__} in place of an array")
    return thing  # type: ignore[no-any-return]


def plain_array(thing: Any) -> Array:
    if type(thing) is not np.ndarray:
        raise Refusal("NumPy decides the class of the result")
    return thing


def views(operands: Sequence[Operand]) -> list[View]:
    return list(map(rules.array, operands))


def integer(thing: Any) -> int:
    if type(thing) not in INTEGERS:
        raise Refusal(f"no kernel takes a {type(thing).__name__} in place of an integer")
    return int(thing)


def integers(thing: Any) -> Shape:
    return tuple(map(integer, thing if type(thing) in (tuple, list) else (thing,)))


def dtype_of(thing: Any) -> DType:
    dtype: DType = np.dtype(thing)
    if dtype.metadata is not None or dtype.names or dtype.subdtype or dtype.kind in "OSUT":
        raise Refusal(f"no fused kernel makes {dtype}")
    return dtype


def dtype_parameter(thing: Any) -> DTypeParameter:
    return None if thing is None else (dtype := dtype_of(thing), dtype.type)


def dtype_in(parameter: DTypeParameter) -> Any:
    return parameter and parameter[0]


def output(out: Any) -> Array | None:
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    return None if out is None else array(out)


def like(trace: Trace, site: Site, result: Array, prototype: Array) -> Any:
    """The result, in the class of the array that it copies. That may be `np.memmap`."""
    return result if type(prototype) is np.ndarray else trace.view(site, np.ndarray.view, result, np.memmap)


def unless_scalar(op: Op, out: View | None) -> Op:
    """NumPy returns a scalar in place of an array with no axes, and a scalar cannot be left unfilled."""
    if not (op.result.shape or out):
        raise Refusal(IS_A_SCALAR)
    return op
