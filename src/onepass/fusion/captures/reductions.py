"""Captures of reductions and scans."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import Array
from onepass.arrays.sites import Site
from onepass.fusion.captures.creation import ravel
from onepass.fusion.captures.registry import (
    Capture,
    array,
    captures,
    dtype_in,
    dtype_parameter,
    integer,
    integers,
    output,
    plain_array,
    views,
)
from onepass.fusion.inert import NUMBERS, Call, Kind
from onepass.fusion.trace.journal import IS_A_SCALAR
from onepass.fusion.trace.state import Trace
from onepass.graph import reduction_ops
from onepass.graph.op import Op, Operand
from onepass.ir.problem import Refusal, View


def _finished(trace: Trace, site: Site, result: Array, out: Any) -> Any:
    """A result with no axes is a scalar, which has to be computed at its statement."""
    if result.ndim or out is not None:
        return result
    return trace.run(Call(site, operator.getitem, (result, ()), {}, [result], Kind.COMPUTES), IS_A_SCALAR)


def _refuse_if_numpy_stops_early(trace: Trace, a: Array, axis: Any) -> None:
    """NumPy stops at the first bool that decides. A kernel wins only if the bools have yet to be computed."""
    if (
        a.dtype == np.bool_
        and (axis is None or a.ndim == 1)
        and trace.limits.is_thrifty
        and not trace.buffers.is_stale(a)
    ):
        raise Refusal("NumPy can stop at the first item that decides")


def _axes(axis: Any) -> Any:
    return axis if axis is None else integers(axis) if type(axis) is tuple else integer(axis)


def _reduction(ufunc: np.ufunc, axes: Any, options: Any, operands: Sequence[Operand], out: View | None) -> Op:
    """An option that is a tuple has its value first. The rest only keys the cache."""
    source, *where = views(operands)
    settings = {name: value[0] if type(value) is tuple else value for name, value in options}
    return reduction_ops.reduction(ufunc, source, axes, where[0] if where else None, out, **settings)


@captures(np.ufunc.reduce)
def _reduce(
    trace: Trace,
    site: Site,
    ufunc: np.ufunc,
    a: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = np._NoValue,
    where: Any = True,
) -> Any:
    if type(keepdims) is not bool or not (initial is np._NoValue or type(initial) in NUMBERS or type(initial) is bool):
        raise Refusal("no kernel takes these keywords")
    if ufunc in (np.logical_or, np.logical_and) and where is True:
        _refuse_if_numpy_stops_early(trace, array(a), axis)
    options: dict[str, Any] = {"keepdims": keepdims, "exact": trace.exact, "buffer_size": trace.modes.buffer_size}
    if dtype is not None:
        options["dtype"] = dtype_parameter(dtype)
    if initial is not np._NoValue:
        options["initial"] = initial, type(initial), repr(initial)  # Equal numbers may differ in type or sign.
    operands = [array(a)] if where is True else [array(a), array(where)]
    target = None if out is ... else output(out)
    result = trace.record(site, _reduction, (ufunc, _axes(axis), (*options.items(),)), operands, target)
    if not result.ndim and out is None:
        trace.note_reduced(a)
    return _finished(trace, site, result, out)


def _position(name: str, axis: int | None, keepdims: bool, operands: Sequence[Operand], out: View | None) -> Op:
    return reduction_ops.position(name, views(operands)[0], axis, keepdims, out)


def _arg(
    name: str, trace: Trace, site: Site, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    _refuse_if_numpy_stops_early(trace, plain_array(a), axis)
    parameters = (name, None if axis is None else integer(axis), bool(keepdims))
    return _finished(trace, site, trace.record(site, _position, parameters, (a,), output(out)), out)


def _count(axes: Any, keepdims: bool, operands: Sequence[Operand], out: None) -> Op:
    return reduction_ops.count_nonzero(views(operands)[0], axes, keepdims)


@captures(np.count_nonzero)
def _count_nonzero(trace: Trace, site: Site, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = _finished(trace, site, trace.record(site, _count, (_axes(axis), bool(keepdims)), (array(a),)), None)
    if axis is None and not keepdims and not isinstance(np.count_nonzero(0), np.integer):  # As it is before NumPy 2.3.
        return trace.run(Call(site, int, (count,), {}, [], Kind.ARITHMETIC))
    return count


def _scan(ufunc: np.ufunc, axis: int, dtype: Any, operands: Sequence[Operand], out: View | None) -> Op:
    return reduction_ops.accumulation(ufunc, views(operands)[0], axis, dtype_in(dtype), out)


@captures(np.ufunc.accumulate)
def _accumulate(
    trace: Trace, site: Site, ufunc: np.ufunc, a: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    parameters = (ufunc, integer(axis), dtype_parameter(dtype))
    return trace.record(site, _scan, parameters, (array(a),), output(out))


def _cumulative(ufunc: np.ufunc) -> Capture:
    def capture(trace: Trace, site: Site, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if axis is None:
            a, axis = ravel(trace, site, a), 0
        return _accumulate(trace, site, ufunc, plain_array(a), axis, dtype, out)

    return capture


for _name in ("argmin", "argmax"):
    captures(getattr(np.ndarray, _name))(functools.partial(_arg, _name))
captures(np.ndarray.cumsum)(_cumulative(np.add))
captures(np.ndarray.cumprod)(_cumulative(np.multiply))
