"""Joins, which copy several arrays into sections of one; and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.graph import rules
from onepass.graph.op import Pointwise, Routine, assigning, casts_signal, destination, new_array, pointwise
from onepass.ir.builder import INT64, Expression, copy
from onepass.ir.passes import Temporary
from onepass.ir.problem import NOWHERE, DType, Refusal, View, c_strides


def join(pieces: Sequence[View], axis: Any, out: View | None, dtype: Any, casting: Any) -> Routine:
    """`np.concatenate`."""
    dtype = _joined_dtype(pieces, out, dtype, casting)
    if axis is None:
        result = destination(out, dtype, (sum(piece.size for piece in pieces),))
    else:
        first = pieces[0].shape
        axis = rules.axis_of(axis, len(first))
        if len({(len(piece.shape), piece.shape[:axis], piece.shape[axis + 1 :]) for piece in pieces}) > 1:
            raise Refusal("the shapes differ off the axis")
        shape = (*first[:axis], sum(piece.shape[axis] for piece in pieces), *first[axis + 1 :])
        result = destination(out, dtype, shape, rules.joined_order(pieces))

    def lower(output: View, inputs: Sequence[View], temporary: Temporary) -> list[tuple[Any, ...]]:
        pairs = zip(inputs, sections(output, inputs, axis), strict=True)
        return [tuple([copy(piece, section) for piece, section in pairs if 0 not in piece.shape])]

    return Routine(
        name="concatenate",
        inputs=tuple(pieces),
        result=result,
        bind=assigning(lambda *arrays: np.concatenate(arrays, axis, dtype=dtype, casting=casting)),
        signals=casts_signal(*{(piece.dtype, dtype) for piece in pieces}),
        lower=lower,
    )


def arange(start: int, step: int, length: int, dtype: DType) -> Pointwise:
    """`np.arange` of integers that the dtype holds exactly."""
    ends = (start, start + step * max(length - 1, 1))
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-(2**23), 2**23)
    if dtype.char not in "bBhHiIlLqQfd" or min(ends) < max(limits[0], -(2**52)) or max(ends) > min(limits[1], 2**52):
        raise Refusal("NumPy has rules of its own for such a range")
    counter = View(NOWHERE, INT64, (length,), (step,), start)
    bind = assigning(lambda: np.arange(start, start + step * length, step))
    return pointwise("arange", Expression.position, [counter], new_array(dtype, (length,)), bind, addressed=1)


def sections(output: View, pieces: Sequence[View], axis: int | None) -> list[View]:
    """Where each piece of a join goes."""
    start, found = 0, []
    for piece in pieces:
        if axis is None:
            step, shape = output.strides[0], piece.shape
            found.append(View(output.buffer, output.dtype, shape, c_strides(shape, step), output.offset + start * step))
            start += piece.size
        else:
            found.append(output.section(axis % len(output.shape), start, piece.shape[axis]))
            start += piece.shape[axis]
    return found


def _joined_dtype(pieces: Sequence[View], out: View | None, dtype: Any, casting: Any) -> DType:
    """Asked of NumPy, with empty arrays."""
    distinct = {(type(piece.dtype), piece.dtype): piece.dtype for piece in pieces}.values()
    if casting == "unsafe" and any(each.kind == "c" for each in distinct):
        raise Refusal("NumPy warns when it discards imaginary parts")
    samples = [np.empty(0, each) for each in distinct]
    joined = np.concatenate(samples, out=out and np.empty(0, out.dtype), dtype=dtype, casting=casting)
    return rules.promoted(joined.dtype, pieces)
