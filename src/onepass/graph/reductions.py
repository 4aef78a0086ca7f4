"""The result rules of reductions and scans. Each refuses what is irregular or unknown, and leaves that to NumPy.

A rule looks only at its views' dtypes, shapes and strides. It returns a `Reduction`, which knows how to be lowered.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.graph import buffering, rules
from onepass.graph.folding import Reduction, identity, spread
from onepass.ir.axes import as_given
from onepass.ir.builder import BOOL, INT32, INT64, number
from onepass.ir.passes import Pairwise
from onepass.ir.problem import DType, Refusal, Shape, View

NO_INITIAL: Any = np._NoValue
"""NumPy's own mark for an argument that was left out."""

_FLOAT32 = np.dtype(np.float32)

_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "fmax", "logical_or", "bitwise_or"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "logical_and", "bitwise_and"), "bitwise_and"),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), "bitwise_xor"),
}
"""The ufuncs that can reduce, each with the opcode that it is equivalent to on the bytes 0 and 1."""


def reduction(
    ufunc: np.ufunc,
    source: View,
    axes: object,
    *,
    dtype: object = None,
    keepdims: bool = False,
    initial: object = NO_INITIAL,
    where: View | None = None,
    out: View | None = None,
    buffer_size: int = buffering.BUFFER_SIZE,
    exact: bool = True,
) -> Reduction:
    """`ufunc.reduce`. Unless it has to be `exact`, floats are added and multiplied in an order of our own."""
    loop = _loop_dtype(ufunc, source.dtype, _dtype(dtype))
    if where is not None and (where.dtype != BOOL or rules.broadcast([where.shape, source.shape]) != source.shape):
        raise Refusal("the mask is not of bools, or does not broadcast")
    if initial is NO_INITIAL and where is not None and ufunc.identity is None:
        raise Refusal(f"{ufunc.__name__} needs an initial value to go with a mask")
    start = None if initial is NO_INITIAL else _initial_bits(ufunc, loop, initial)
    layouts = (_layout(source), where and _layout(where), out and _layout(out))
    return _reduction(ufunc, loop, _axes(axes, source), _flag(keepdims), start, *layouts, buffer_size, exact)


@functools.lru_cache(1024, typed=True)
def _reduction(
    ufunc: np.ufunc,
    loop: DType,
    axes: Shape,
    keepdims: bool,
    start: int | None,
    source: View,
    where: View | None,
    out: View | None,
    buffer_size: int,
    exact: bool,
) -> Reduction:
    shape, opcode = _reduced_shape(source.shape, axes, keepdims), _opcode(ufunc, loop)
    result = None if out is None else _writable(out, shape, loop)
    inputs = [source] if where is None else [source, where]
    order = tuple(
        rules.iterator_order(source.shape, [*inputs, spread(result, source.shape, axes)] if result else inputs)
    )
    if result is None:
        result = _allocated(loop, _reduced_shape(source.shape, axes, True), order, () if keepdims else axes)
    if start is None:
        start = 0 if opcode == "add" else identity(opcode, loop)  # NumPy's sum of -0.0 is 0.0.
    plain = Reduction(result, opcode, axes, order, loop, start)
    items = math.prod([source.shape[axis] for axis in axes])
    if opcode == "add" and source.dtype.kind in "biu" and loop.itemsize == 8 and not start:
        # No partial sum wraps or is rounded, so narrower integers give the same in any order.
        bound = items if source.dtype == BOOL else items << 8 * source.dtype.itemsize
        if bound < 1 << 53:
            return plain._replace(dtype=INT32 if bound < 1 << 31 else INT64)
    if loop.kind not in "fc" or opcode not in ("add", "multiply"):
        return plain
    if not exact and loop.itemsize > 2:
        return plain
    if out is not None and min(source.strides, default=0) < 0:
        raise Refusal("given an out, NumPy may go through a reversed axis from its other end")
    operands = [view.broadcast(source.shape).permuted(order) for view in (*inputs, spread(result, source.shape, axes))]
    merged = as_given(operands[0].shape, [view.strides for view in operands], [order.index(axis) for axis in axes])
    if not merged or not merged[-1].ordered or (opcode == "multiply" and loop.itemsize > 2):
        return plain._replace(order="sequential")

    if not buffering.order_of_summing_is_known():
        raise Refusal("the order in which this release of NumPy sums is not known")
    depth, length = buffering.runs(merged, source.dtype != loop, buffer_size)
    row = math.prod([axis.extent for axis in merged[-depth:]])
    summing = Pairwise(length, 4, 64) if loop.kind == "c" else Pairwise(length)
    if loop.itemsize > 2:
        return plain._replace(order=summing, row=row)
    if opcode != "add" or length < items or source.dtype != loop or start or where:
        raise Refusal("NumPy would round this to float16 at the end of each of several runs")
    return plain._replace(order=summing, row=row, dtype=_FLOAT32)


def count_nonzero(source: View, axes: object, *, keepdims: bool = False) -> Reduction:
    _loop_dtype(np.logical_or, source.dtype, None)
    if axes is not None and not all(stride or n == 1 for n, stride in zip(source.shape, source.strides, strict=True)):
        raise Refusal("NumPy would lay out a broadcast array anew before counting")
    return reduction(np.add, source._replace(dtype=BOOL), axes, keepdims=keepdims)._replace(counts=True)


def position(name: str, source: View, axis: object, *, keepdims: bool = False, out: View | None = None) -> Reduction:
    """`argmin` or `argmax`. With no axis, the position counts through the array in C order."""
    _loop_dtype(np.minimum, source.dtype, None)
    if type(axis) is tuple:
        raise Refusal(f"{name} takes one axis")
    axes = _axes(axis, source)
    shape = _reduced_shape(source.shape, axes, _flag(keepdims))
    result = View.dense(0, INT64, shape) if out is None else _writable(_layout(out), shape, INT64)
    return Reduction(result, name, axes, tuple(rules.iterator_order(source.shape, [source])), INT64, 0)


def accumulation(
    ufunc: np.ufunc, source: View, axis: object, *, dtype: object = None, out: View | None = None
) -> Reduction:
    """`ufunc.accumulate`."""
    loop = _loop_dtype(ufunc, source.dtype, _dtype(dtype))
    axes, opcode = _axes((rules.axis_of(axis, len(source.shape)),), source), _opcode(ufunc, loop)
    order = tuple(rules.iterator_order(source.shape, [source]))
    result = View.dense(0, loop, source.shape, order) if out is None else _writable(_layout(out), source.shape, loop)
    return Reduction(result, opcode, axes, order, loop, identity(opcode, loop), "sequential", is_scan=True)


@functools.lru_cache(1024, typed=True)
def _loop_dtype(ufunc: np.ufunc, source: DType, dtype: DType | None) -> DType:
    """The dtype in which NumPy folds, if a kernel can do the same."""
    if ufunc.__name__ not in _ON_BOOLS or vars(np).get(ufunc.__name__) is not ufunc:
        raise Refusal(f"no kernel folds with {ufunc.__name__}")
    for each in (source, source if dtype is None else dtype):
        if number(each).kind not in "biuf" or each.metadata:
            raise Refusal(f"no kernel folds {each}")
    if source.kind == "c" and (ufunc is not np.add or (dtype is not None and dtype.kind != "c")):
        raise Refusal("complex numbers are only added")
    try:
        loop: DType = ufunc.reduce(np.ones(1, source), dtype=dtype).dtype
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None
    if (loop.kind == "c") != (source.kind == "c") or (source.kind == "f" and loop.kind in "iu"):
        raise Refusal(f"no kernel folds {source} as {loop}")
    return loop


def _opcode(ufunc: np.ufunc, loop: DType) -> str:
    if loop == BOOL:
        return _ON_BOOLS[ufunc.__name__]
    name = ufunc.__name__
    return {"fmax": "maximum", "fmin": "minimum"}.get(name, name) if loop.kind in "iu" else name


def _initial_bits(ufunc: np.ufunc, loop: DType, initial: object) -> int:
    if not isinstance(initial, int | float | np.bool_ | np.integer | np.floating) or loop.kind == "c":
        raise Refusal("the initial value is not a real number")
    if loop.kind in "iu" and isinstance(initial, float | np.floating):
        raise Refusal("the initial value would be rounded")
    try:
        with np.errstate(all="raise"):
            converted = ufunc.reduce(np.empty(0, loop), dtype=loop, initial=initial)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Refusal(str(error)) from None
    return int.from_bytes(converted.tobytes(), sys.byteorder)


def _dtype(given: Any) -> DType | None:
    if given is not None and not isinstance(given, np.dtype | type | str):
        raise Refusal("the dtype is of an unusual kind")
    try:
        return None if given is None else np.dtype(given)
    except TypeError as error:
        raise Refusal(str(error)) from None


def _flag(keepdims: object) -> bool:
    if type(keepdims) is not bool:
        raise Refusal("keepdims is not a bool")
    return keepdims


def _axes(given: object, source: View) -> Shape:
    if 0 in source.shape:
        raise Refusal("the array is empty")
    rank = len(source.shape)
    if given is None:
        return tuple(range(rank))
    axes = [rules.axis_of(axis, rank) for axis in (given if type(given) is tuple else (given,))]
    if len(set(axes)) < len(axes):
        raise Refusal("an axis is repeated")
    return tuple(sorted(axes))


def _layout(view: View) -> View:
    return View(0, view.dtype, view.shape, view.strides)


def _reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple([1 if axis in axes else extent for axis, extent in enumerate(shape) if keepdims or axis not in axes])


def _allocated(dtype: DType, shape: Shape, order: Sequence[int], dropped: Shape) -> View:
    view = View.dense(0, dtype, shape, order)
    return view.permuted([axis for axis in range(len(shape)) if axis not in dropped])


def _writable(out: View, shape: Shape, dtype: DType) -> View:
    if out.dtype != dtype:
        raise Refusal("NumPy would round to out's dtype on the way")
    return rules.writable(out, shape, dtype)
