"""Captures of `concatenate`, `take` and `take_along_axis`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from onepass.arrays.sites import Site
from onepass.fusion.captures.creation import ravel
from onepass.fusion.captures.registry import (
    array,
    captures,
    dtype_in,
    dtype_parameter,
    integer,
    like,
    operand,
    unless_scalar,
    views,
)
from onepass.fusion.captures.stores import assignment
from onepass.fusion.inert import NUMBERS
from onepass.fusion.trace.state import Trace
from onepass.graph import indexing, movement, rules
from onepass.graph.op import Op
from onepass.ir.problem import Refusal, View
from onepass.ops import gathering, joining

_MOST_PIECES = 16
"""A join of up to so many pieces is recorded as a store for each piece, so that it can be inlined."""


def _join(axis: int | None, dtype: Any, casting: str, operands: Any, out: None) -> Op:
    return movement.join(views(operands), axis, None, dtype_in(dtype), casting)


@captures(np.concatenate, joining.concatenate)
def _concatenate(
    trace: Trace,
    site: Site,
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if out is not None or type(arrays) not in (list, tuple) or not arrays:
        raise Refusal("a fused kernel takes a list of arrays, and no out")
    pieces, dtype = [operand(trace, site, each) for each in arrays], dtype_parameter(dtype)
    parameters = (None if axis is None else integer(axis), dtype, casting)
    if axis is None or len(pieces) > _MOST_PIECES or all(map(trace.is_constant, map(array, pieces))):
        return trace.record(site, _join, parameters, pieces)
    layout = trace.resolve(_join, parameters, pieces).output
    result, start = trace.allocate(layout), 0
    for piece in pieces:
        section = (*[slice(None)] * (axis % result.ndim), slice(start, start + piece.shape[axis]))
        start += piece.shape[axis]
        if piece.size:
            trace.record(site, assignment, ("unsafe",), (piece,), trace.view(site, operator.getitem, result, section))
    return result


def _taken(axis: int, mode: str, operands: Any, out: View | None) -> Op:
    table, indices, *fill = operands

    def compute(items: Any, places: Any, fill_value: Any = None) -> Any:
        return gathering.TAKE.reference(items, places, axis, None, mode, fill_value)

    return unless_scalar(indexing.take(rules.array(table), indices, axis, mode, compute, *fill), out)


@captures(gathering.take)
def _take_or_fill(
    trace: Trace,
    site: Site,
    a: Any,
    indices: Any,
    axis: Any = None,
    out: Any = None,
    mode: Any = "raise",
    *,
    fill_value: Any = None,
) -> Any:
    if out is not None or type(indices) in NUMBERS:
        raise Refusal("a fused kernel takes an array of indices, and no out")
    table = array(a) if axis is not None or array(a).ndim == 1 else ravel(trace, site, a)
    operands = [operand(trace, site, each) for each in (table, indices, fill_value) if each is not None]
    return like(trace, site, trace.record(site, _taken, (0 if axis is None else integer(axis), mode), operands), a)


@captures(np.ndarray.take)
def _take(
    trace: Trace, site: Site, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Any:
    return _take_or_fill(trace, site, a, indices, axis, out, mode)


def _taken_along(axis: int, operands: Any, out: None) -> Op:
    table, indices = views(operands)
    return indexing.take_along_axis(table, indices, axis)


@captures(np.take_along_axis)
def _take_along_axis(trace: Trace, site: Site, arr: Any, indices: Any, axis: Any) -> Any:
    return trace.record(site, _taken_along, (integer(axis),), (array(arr), array(indices)))


@captures(gathering.take_along_axis)
def _take_along_last_axis(trace: Trace, site: Site, arr: Any, indices: Any, axis: Any = -1) -> Any:
    return _take_along_axis(trace, site, arr, indices, axis)
