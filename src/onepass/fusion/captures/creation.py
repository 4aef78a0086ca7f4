"""Captures of the calls that make an array: copies, casts, reshapes, and empty, zeroed or counting ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.headers import Array, layout_of
from onepass.arrays.sites import Site
from onepass.fusion.captures.registry import (
    CAPTURES,
    Capture,
    DTypeParameter,
    array,
    captures,
    dtype_in,
    dtype_of,
    dtype_parameter,
    integer,
    integers,
    like,
    plain_array,
)
from onepass.fusion.captures.stores import assign
from onepass.fusion.inert import LARGEST_CONSTANT, NUMPY_NUMBERS
from onepass.fusion.trace.state import Trace
from onepass.graph import elementwise, movement, rules
from onepass.graph.op import Op, new_array
from onepass.ir.problem import Refusal, Shape
from onepass.ops import joining

_COPY_MODES = {np._CopyMode.ALWAYS: True, np._CopyMode.NEVER: False, np._CopyMode.IF_NEEDED: None}
_MOST_ROWS = 32
"""A list of up to so many arrays is recorded as a store for each."""
_FRESH_PAGES_FROM = 32 << 20
"""So large an array of zeros is left to NumPy, whose pages are not touched until they are used."""


def converted(dtype: DTypeParameter, order: str, operands: Any, out: None) -> Op:
    return elementwise.converted(operands[0], dtype_in(dtype), order)


def _convert(trace: Trace, site: Site, a: Any, dtype: Any, order: Any, copy: Any, subok: Any) -> Any:
    """`copy` is as `np.array` takes it."""
    dtype, order = array(a).dtype if dtype is None else np.dtype(dtype), str.upper(order or "K")
    copy = _COPY_MODES[copy] if type(copy) is np._CopyMode else copy
    if order in "FA":  # A replay for any length takes blocks of rows, which are not Fortran-contiguous.
        trace.note_lengths(a)
    flags = a.flags
    is_in_order = {"K": True, "C": flags.c_contiguous, "F": flags.f_contiguous, "A": flags.forc}.get(order)
    if copy is not True and dtype == array(a).dtype and is_in_order is not False:
        if dtype is not a.dtype or not is_in_order or copy not in (None, False):
            raise Refusal("NumPy decides whether to copy")
        return a if subok or type(a) is np.ndarray else trace.view(site, np.asarray, a)
    if copy is False or (copy is None and order == "A"):
        raise Refusal("NumPy decides whether to copy")
    result = trace.record(site, converted, (dtype_parameter(dtype), order), (a,))
    return like(trace, site, result, a) if subok else result


@captures(np.ndarray.astype)
def _astype(
    trace: Trace,
    site: Site,
    a: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if type(copy) is not bool or not np.can_cast(a.dtype, np.dtype(dtype), casting):
        raise Refusal("the cast is not allowed")
    return _convert(trace, site, a, np.dtype(dtype), order, copy or None, subok)


@captures(np.ndarray.copy)
def _copy(trace: Trace, site: Site, a: Any, order: str = "C") -> Any:
    return _convert(trace, site, a, None, order or "C", True, True)


@captures(np.array)
def _array(
    trace: Trace,
    site: Site,
    a: Any,
    /,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Any:
    if type(a) in (list, tuple) and (copy, order, ndmin) == (True, "K", 0):
        return _of_rows(trace, site, a, dtype)
    if array(a).ndim < integer(ndmin):
        raise Refusal("no kernel takes ndmin")
    return _convert(trace, site, a, dtype, order, copy, subok)


def _of_rows(trace: Trace, site: Site, rows: Sequence[Any], dtype: Any) -> Array:
    """`np.array` of a list of arrays."""
    if not 0 < len(rows) <= _MOST_ROWS or any(type(row) is not np.ndarray or not row.ndim for row in rows):
        raise Refusal("a kernel takes a short list of arrays")
    first = rows[0]
    dtype = first.dtype if dtype is None else np.dtype(dtype)
    if not dtype.isnative or dtype.kind not in "biufc":
        raise Refusal(f"no kernel makes {dtype} from a list")
    if any(row.shape != first.shape or row.dtype is not dtype for row in rows):
        raise Refusal("the arrays differ in shape or dtype")
    result = _allocate(trace, dtype, (len(rows), *first.shape), range(first.ndim + 1))
    for place, row in enumerate(rows):
        assign(trace, site, trace.view(site, operator.getitem, result, place), row, "no")
    return result


def _cast(scalar_type: type, trace: Trace, site: Site, a: Any, /) -> Any:
    """`np.float32(a)` and its kin."""
    if type(a) is not np.ndarray or a.size < 2 or a.dtype == np.dtype(scalar_type):
        raise Refusal("no kernel has it")
    return _convert(trace, site, a, scalar_type, "K", True, False)


CAPTURES.update({each: functools.partial(_cast, each) for each in NUMPY_NUMBERS - {np.bool}})


def _as_array(subok: bool) -> Capture:
    def capture(trace: Trace, site: Site, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
        return _convert(trace, site, array(a), dtype, order, copy, subok)

    return capture


def _in_order(order: str) -> Capture:
    return lambda trace, site, a, dtype=None: _array(trace, site, a, dtype, copy=None, order=order, ndmin=1)


CAPTURES[np.asarray], CAPTURES[np.asanyarray] = _as_array(subok=False), _as_array(subok=True)
CAPTURES[np.ascontiguousarray] = CAPTURES[joining.ascontiguousarray] = _in_order("C")
CAPTURES[np.asfortranarray] = _in_order("F")


def _allocate(trace: Trace, dtype: Any, shape: Shape, order: Sequence[int]) -> Array:
    view = new_array(dtype_of(dtype), shape, order)
    if min(shape, default=0) < 0 or view.size <= LARGEST_CONSTANT or not view.dtype.itemsize:
        raise Refusal("")  # With no reason it counts as no break.
    return trace.allocate(layout_of(view))


@captures(np.ndarray)
def _ndarray(trace: Trace, site: Site, shape: Any, dtype: Any = float) -> Any:
    return _empty(trace, site, shape, dtype)


@captures(np.empty)
def _empty(trace: Trace, site: Site, shape: Any, dtype: Any = float, order: Any = "C", *, device: Any = None) -> Any:
    if order not in ("C", "F") or device is not None:
        raise Refusal("no kernel takes these keywords")
    rank = len(shape := integers(shape))
    trace.note_lengths(result := _allocate(trace, dtype, shape, range(rank) if order == "C" else rules.fortran(rank)))
    return result


@captures(np.empty_like)
def empty_like(
    trace: Trace,
    site: Site,
    prototype: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    is_alike = shape is None and order == "K"
    trace.recorder.note_use(array(prototype))
    model, shape = layout_of(array(prototype)).view(), prototype.shape if shape is None else integers(shape)
    if device is not None or len(shape) != prototype.ndim or not model.size:
        raise Refusal("no kernel takes these keywords")
    result = _allocate(trace, model.dtype if dtype is None else dtype, shape, rules.like_order(model, order))
    if not is_alike:
        trace.note_lengths(prototype, result)
    return like(trace, site, result, prototype) if subok else result


@captures(np.zeros)
def _zeros(trace: Trace, site: Site, shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    dtype = dtype_of(dtype)
    if dtype.kind not in "biufc" or new_array(dtype, integers(shape)).nbytes >= _FRESH_PAGES_FROM:
        raise Refusal("fresh pages hold zeros already")
    assign(trace, site, result := _empty(trace, site, shape, dtype, order), 0, "unsafe")
    return result


def _counting(start: int, step: int, length: int, dtype: DTypeParameter, operands: Any, out: None) -> Op:
    return movement.arange(start, step, length, dtype_in(dtype))


@captures(np.arange)
def _arange(trace: Trace, site: Site, /, *bounds: Any, dtype: Any = np.int64) -> Any:
    if any(type(each) is not int for each in bounds):
        raise Refusal("a kernel counts only in Python's integers")
    numbers = range(*bounds)
    parameters = numbers.start, numbers.step, len(numbers), dtype_parameter(dtype or np.int64)
    return trace.record(site, _counting, parameters, ())


def _reordered(trace: Trace, site: Site, a: Array, shape: Shape) -> Array:
    """A copy in C order, with another shape."""
    result = _allocate(trace, plain_array(a).dtype, shape, range(len(shape)))
    assign(trace, site, trace.view(site, np.ndarray.reshape, result, a.shape), a, "no")
    return result


@captures(np.ndarray.reshape)
def _reshape(trace: Trace, site: Site, a: Any, /, *shape: Any, order: Any = "C") -> Any:
    shape = integers(shape[0] if len(shape) == 1 else shape or None)
    if order != "C":
        raise Refusal("no kernel takes an order")
    if a.flags.c_contiguous:
        return trace.view(site, np.ndarray.reshape, a, shape)
    np.broadcast_to(0, a.shape).reshape(shape, copy=None)  # Raises if the shape does not fit, or on NumPy 2.0.
    try:
        return trace.view(site, np.ndarray.reshape, a, shape, copy=False)
    except Refusal:
        return trace.view(site, np.ndarray.reshape, _reordered(trace, site, a, a.shape), shape)


@captures(np.ndarray.flatten)
def _flatten(trace: Trace, site: Site, a: Any, order: Any = "C") -> Any:
    if order != "C":
        raise Refusal("no kernel takes an order")
    return _reordered(trace, site, a, (a.size,))


@captures(np.ndarray.ravel)
def ravel(trace: Trace, site: Site, a: Any, order: Any = "C") -> Any:
    if a.flags.c_contiguous and order in ("C", "K", "A"):
        return trace.view(site, np.ndarray.ravel, a)
    return _flatten(trace, site, a, order)
