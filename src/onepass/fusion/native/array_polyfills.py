"""NumPy's functions on small arrays, as Python that is inlined. None writes to anything that it has not made."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def sums_of_rows(table: Any) -> Any:
    sums = np.empty(len(table), table.dtype)
    for index in range(len(table)):
        sums[index] = table[index].sum()
    return sums


def sum_of_rows(table: Any) -> Any:
    sums = np.zeros(table.shape[1], table.dtype)
    for row in table:
        sums += row
    return sums


def mean(array: Any) -> Any:
    return array.dtype.type(array.sum() / np.intp(array.size))


def mean_along(array: Any, axis: int) -> Any:
    return array.sum(axis) / array.shape[axis]


def with_axis_kept(reduce: Any, axis: int, key: Any) -> Any:
    reduced = reduce(axis)
    if reduced.ndim > 1:  # Its layout follows that of the array.
        raise NotImplementedError
    return reduced[key].copy()


def variance(array: Any, ddof: int) -> Any:
    if array.size <= ddof:
        raise NotImplementedError
    return array.dtype.type(np.square(array - mean(array)).sum() / np.intp(array.size - ddof))


def deviation(array: Any, ddof: int) -> Any:
    return np.sqrt(variance(array, ddof))


def median(array: Any) -> Any:
    row = np.sort(array.copy().ravel())
    if row[-1] != row[-1]:
        raise NotImplementedError
    return row[(len(row) - 1) // 2 : len(row) // 2 + 1].mean()


def on_list(function: Any, items: Any) -> Any:
    return function(np.array(items))


def is_close(a: Any, b: Any) -> Any:
    """With the default tolerances, for float64."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a == b
    return abs(a - b) <= 1e-8 + 1e-5 * abs(b)


def product_of_firsts(left: Any, right: Any) -> Any:
    return np.multiply(left[0], right[0])


def length_of(row: Any) -> Any:
    return np.sqrt(row.dot(row))


def place_among(row: Any, key: Any, is_right: bool) -> Any:
    """`searchsorted`, in which a NaN comes after every number."""
    low, high = 0, len(row)
    while low < high:
        middle = (low + high) >> 1
        item = row[middle]
        is_before = (item <= key) | (key != key) if is_right else (item < key) | ((key != key) & (item == item))
        low, high = choose(is_before, middle + 1, low), choose(is_before, high, middle)
    return np.intp(low)


def choose(condition: Any, chosen: int, other: int) -> int:
    """Without a branch, which a search would mispredict half the time."""
    return other ^ ((chosen ^ other) & -int(condition))


def chosen_items(row: Any, mask: Any) -> Any:
    """`row[mask]`."""
    if len(row) != len(mask):
        raise IndexError
    chosen, count = np.empty(mask.sum(), row.dtype), 0
    for start in range(0, len(row), 64):
        if mask[start : start + 64].any():
            for index in range(start, min(start + 64, len(row))):
                if count < len(chosen):  # Every item is stored, since a branch on the mask would be mispredicted.
                    chosen[count] = row[index]
                    count += int(mask[index])
    return chosen


def counting(start: int, stop: int, step: int) -> Any:
    """`np.arange`."""
    numbers = range(start, stop, step)
    made = np.empty(len(numbers), np.int_)
    for index, number in enumerate(numbers):
        made[index] = number
    return made


def array_of_list(items: Any, dtype: Any) -> Any:
    """Without a dtype, every item has to be of the first one's type."""
    kind = type(items[0])
    made = np.empty(len(items), kind if dtype is None else dtype)
    for index, item in enumerate(items):
        if dtype is None and type(item) is not kind:
            raise NotImplementedError
        made[index] = item
    return made


def identity(length: int) -> Any:
    made = np.zeros((length, length))
    for index in range(length):
        made[index, index] = 1
    return made


def differences(row: Any) -> Any:
    return row[1:] - row[:-1]


def places_of_nonzero(row: Any) -> Any:
    return row.copy().nonzero()[0]


def spread(array: Any) -> Any:
    return np.subtract(array.max(), array.min())


def are_equal(left: Any, right: Any) -> bool:
    return left.shape == right.shape and bool((left == right).all())


def lengths_along(array: Any, axis: int) -> Any:
    return np.sqrt((array * array).sum(axis))


def outer(left: Any, right: Any) -> Any:
    return left[:, None] * right[None, :]


def cross(a: Any, b: Any) -> Any:
    if len(a) != 3 or len(b) != 3:
        raise ValueError
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])[:]


def rolled(array: Any, shift: int, is_across: bool) -> Any:
    """Along the first axis, or else the second."""
    made = np.empty_like(array)
    if is_across:
        cut = shift % array.shape[1]
        made[:, :cut], made[:, cut:] = array[:, array.shape[1] - cut :], array[:, : array.shape[1] - cut]
    else:
        cut = shift % len(array)
        made[:cut], made[cut:] = array[len(array) - cut :], array[: len(array) - cut]
    return made


def rolled_flat(row: Any, shift: int) -> Any:
    return rolled(row, shift, False)[:]  # NumPy returns a view too.


def distinct(row: Any, has_counts: bool) -> Any:
    """`np.unique`, for integers."""
    ordered, count = np.sort(row), min(len(row), 1)
    for index in range(1, len(row)):
        count += int(ordered[index] != ordered[index - 1])
    values, counts, place = np.empty(count, row.dtype), np.zeros(count, np.intp), 0
    for index in range(len(row)):
        place += int(ordered[index] != ordered[max(index - 1, 0)])
        values[place] = ordered[index]
        counts[place] += 1
    return (values, counts) if has_counts else values


def padded(array: Any, width: int, fill: Any) -> Any:
    """`fill` sets both ends of the first axis."""
    if array.ndim == 1:
        made = np.empty(len(array) + 2 * width, array.dtype)
        made[width:-width] = array
    else:
        made = np.empty((len(array) + 2 * width, array.shape[1] + 2 * width), array.dtype)
        made[width:-width, width:-width] = array
        fill(made[width:-width].T, width)
    fill(made, width)
    return made


def _fill_with_zeros(made: Any, width: int) -> None:
    made[:width] = made[-width:] = 0


def _fill_with_edges(made: Any, width: int) -> None:
    made[:width], made[-width:] = made[width], made[-width - 1]


def _fill_by_wrapping(made: Any, width: int) -> None:
    made[:width], made[-width:] = made[-2 * width : -width], made[width : 2 * width]


PADDINGS = {"constant": _fill_with_zeros, "edge": _fill_with_edges, "wrap": _fill_by_wrapping}


def bin_of(x: Any, edges: Any, is_right: bool) -> Any:
    """`np.digitize`, for edges that rise."""
    if not (edges[1:] >= edges[:-1]).all():
        raise NotImplementedError
    return np.searchsorted(edges, x, "left") if is_right else np.searchsorted(edges, x, "right")


def evenly_spaced(start: float, stop: float, count: int) -> Any:
    """`np.linspace`."""
    step = (stop - start) / (count - 1)
    if count < 2 or step == 0 or not math.isfinite(step):
        raise NotImplementedError
    made = np.arange(count) * step + start
    made[-1] = stop
    return made[:]


def sum_without_nans(row: Any) -> Any:
    return np.where(np.isnan(row), 0, row).sum()


def mean_without_nans(row: Any) -> Any:
    return row.dtype.type(sum_without_nans(row) / (~np.isnan(row)).sum())
