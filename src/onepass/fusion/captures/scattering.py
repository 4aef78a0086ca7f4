"""Captures of the writes through arrays of indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import Array
from onepass.arrays.sites import Site
from onepass.fusion.captures import keys
from onepass.fusion.captures.registry import CAPTURES, array, captures, integer, operand, views
from onepass.fusion.captures.stores import check_apart, stored
from onepass.fusion.inert import Call, Kind
from onepass.fusion.trace.state import Trace
from onepass.graph import updating
from onepass.graph.op import Op
from onepass.ir.problem import Refusal, View


def _assignment(axis: int, operands: Any, out: View) -> Op:
    return updating.assignment(operands[0], views(operands[1:]), axis, out)


def assign(trace: Trace, site: Site, target: Array, axis: int, indices: Sequence[Array], value: Any) -> None:
    check_apart(target, value, *indices)
    trace.record(site, _assignment, (axis,), (stored(trace, site, target, value, "unsafe"), *indices), target)


def _combined(ufunc: np.ufunc, axis: int, operands: Any, out: View) -> Op:
    return updating.at(ufunc, operands[0], views(operands[1:]), axis, out)


@captures(np.ufunc.at)
def _at(trace: Trace, site: Site, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    if (ufunc.nin, ufunc.nout) != (2, 1) or ufunc.signature:
        raise Refusal("a kernel combines two operands")
    items = indices if type(indices) is tuple else (indices,)
    target, axis, arrays = keys.parse(trace, site, array(a), items, takes_mask=False)
    trace.record(site, _combined, (ufunc, axis), (operand(trace, site, b), *arrays), target)


def _put_along(axis: int, operands: Any, out: View) -> Op:
    return updating.put_along_axis(operands[0], views(operands[1:])[0], axis, out)


@captures(np.put_along_axis)
def _put_along_axis(trace: Trace, site: Site, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    operands = (stored(trace, site, array(arr), values, "unsafe"), array(indices))
    check_apart(arr, *operands)
    trace.record(site, _put_along, (integer(axis),), operands, arr)


def _counts(length: int, operands: Any, out: None) -> Op:
    labels, *weights = views(operands)
    return updating.bincount(length, labels, weights[0] if weights else None)


@captures(np.bincount)
def _bincount(trace: Trace, site: Site, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    length, operands = integer(minlength), [array(x)] if weights is None else [array(x), array(weights)]
    if x.ndim != 1 or x.dtype.kind not in "iu" or not np.can_cast(x.dtype, np.intp) or length < 0:
        raise Refusal("the labels are not one axis of integers")
    trace.resolve(_counts, (1,), operands)
    if np.iinfo(x.dtype).max >= length:
        highest = CAPTURES[np.ufunc.reduce](trace, site, np.maximum, x)
        if trace.run(Call(site, operator.ge, (highest, length), {}, [], Kind.ARITHMETIC)):
            trace.pin(highest)
            length = int(highest) + 1
    return trace.record(site, _counts, (length,), operands)
