"""NumPy's rules for shapes, axes and the memory order of results, on views."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from onepass.ir.operators import Weak
from onepass.ir.problem import DType, Refusal, Shape, View, c_strides


def array(operand: object) -> View:
    if type(operand) is not View:
        raise Refusal("an operand is not an array")
    return operand


def axis_of(axis: object, rank: int) -> int:
    if type(axis) is not int or not -rank <= axis < rank:
        raise Refusal(f"axis {axis} does not name one of {rank} axes")
    return axis % rank


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """As `np.broadcast_shapes`, which is slower, and stops at 32 axes."""
    result: Shape = ()
    for shape in shapes:
        if shape != result:
            short, long = sorted((result, shape), key=len)
            pairs = list(zip((1,) * (len(long) - len(short)) + short, long, strict=True))
            if any(first != second and first != 1 != second for first, second in pairs):
                raise Refusal(f"shapes {result} and {shape} do not broadcast")
            result = tuple([second if first == 1 else first for first, second in pairs])
    return result


def is_contiguous(view: View, order: Sequence[int] | None = None) -> bool:
    """In C order, or with the axes in `order`. The stride of an axis of length 1 does not count."""
    dense = View.dense(0, view.dtype, view.shape, order)
    return view.strides_in(view.shape) == dense.strides_in(view.shape)


def fortran(rank: int) -> Sequence[int]:
    return range(rank)[::-1]


def _stable_order(axes: Sequence[int], keys: Iterable[Sequence[int | None]]) -> list[int]:
    """NumPy's insertion sort of axes by several arrays' keys: an axis moves up only if no array objects."""
    order, distinct = list(axes), set(map(tuple, keys))
    for position in range(1, len(order)):
        axis, place = order[position], position
        for earlier in reversed(range(position)):
            pairs = [(key[axis], key[order[earlier]]) for key in distinct]
            votes = [mine < theirs for mine, theirs in pairs if mine is not None and theirs is not None]
            if not all(votes):
                break
            if votes:
                place = earlier
        order.insert(place, order.pop(position))
    return order


def iterator_order(shape: Shape, operands: Iterable[View]) -> Sequence[int]:
    """The axes, outermost first, of an array that NumPy's iterator allocates for these operands."""
    keys = ([abs(stride) or None for stride in view.strides_in(shape)] for view in operands)
    return _stable_order(fortran(len(shape)), keys)[::-1]


def ufunc_order(shape: Shape, operands: Sequence[View], dtypes: Sequence[DType]) -> Sequence[int]:
    """As `iterator_order`; but a ufunc that casts nothing skips the iterator if its operands are contiguous alike."""
    arrays = [(view, dtype) for view, dtype in zip(operands, dtypes, strict=False) if view.shape]
    if all(view.shape == shape and view.dtype == dtype for view, dtype in arrays):
        for order in (range(len(shape)), fortran(len(shape))):
            if len(shape) < 2 or all(is_contiguous(view, order) for view, _ in arrays):
                return order
    return iterator_order(shape, operands)


def by_stride(strides: Shape) -> list[int]:
    """The axes, those with the longest stride first."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def like_order(prototype: View, order: str) -> Sequence[int]:
    """The axes, outermost first, of what `np.empty_like` allocates."""
    rank = len(prototype.shape)
    if order not in ("K", "C", "F", "A"):
        raise Refusal(f"no kernel has the order {order!r}")
    if order == "C" or (order != "F" and is_contiguous(prototype)):
        return range(rank)
    if order == "F" or is_contiguous(prototype, fortran(rank)):
        return fortran(rank)
    return by_stride(prototype.strides) if order == "K" else range(rank)


def flattened(view: View) -> View | None:
    """The view as one axis, if its items are evenly spaced."""
    step = next((stride for stride, extent in zip(view.strides[::-1], view.shape[::-1], strict=True) if extent > 1), 0)
    even = c_strides(view.shape, step)
    is_even = view.strides_in(view.shape) == view._replace(strides=even).strides_in(view.shape)
    return view._replace(shape=(view.size,), strides=(step,)) if is_even else None


def joined_order(pieces: Sequence[View]) -> Sequence[int]:
    """The axes, outermost first, of what `np.concatenate` allocates."""
    layouts = {(view.shape, view.strides) for view in pieces}
    keys = ([None if extent == 1 else -abs(stride) for extent, stride in zip(*each, strict=True)] for each in layouts)
    return _stable_order(range(len(pieces[0].shape)), keys)


def writable(out: object, shape: Shape, dtype: DType, casting: Any = "same_kind") -> View:
    """`out`, if a kernel can store a result of this shape and dtype in it."""
    view = array(out)
    if view.shape != shape or not np.can_cast(dtype, view.dtype, casting):
        raise Refusal(f"out cannot hold a {dtype} result of shape {shape}")
    if view.dtype.names is not None:
        raise Refusal("other fields may lie in the gaps of a structured out")
    reach = view.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, view.strides), shape, strict=True)):
        if extent > 1 and stride < reach and view.size:
            raise Refusal("out may overlap itself")
        reach += stride * max(extent - 1, 0)
    return view


def promoted(dtype: DType, operands: Iterable[View | Weak]) -> DType:
    """`dtype`, if every result may share it. Fields can be renamed in place, so records need it to be the inputs'."""
    if dtype.names is not None and not all(type(each) is View and each.dtype is dtype for each in operands):
        raise Refusal("the records need a dtype of their own")
    return dtype
