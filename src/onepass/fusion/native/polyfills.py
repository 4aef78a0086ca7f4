"""Python that is inlined in place of compiled functions. None of it writes to anything that it has not made."""

from __future__ import annotations

from typing import Any


def largest(items: Any) -> Any:
    best, is_empty = None, True
    for item in items:
        if is_empty or item > best:
            best, is_empty = item, False
    if is_empty:
        raise ValueError
    return best


def smallest(items: Any) -> Any:
    best, is_empty = None, True
    for item in items:
        if is_empty or item < best:
            best, is_empty = item, False
    if is_empty:
        raise ValueError
    return best


def total(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def compensated_total(items: Any, start: Any = 0) -> Any:
    """From Python 3.12, `sum` carries the rounding error along for as long as it adds Python's own floats."""
    error, is_exact = 0.0, type(start) is int or type(start) is float
    for item in items:
        if is_exact and type(start) is float and type(item) is float:
            rounded = start + item
            error += (start - rounded) + item if abs(start) >= abs(item) else (item - rounded) + start
            start = rounded
        elif error or type(item) is complex or (is_exact and type(start) is float and type(item) in (int, bool)):
            raise NotImplementedError  # The releases differ here.
        else:
            start = start + item
            is_exact = is_exact and (type(start) is int or type(start) is float)
    return start + error if error and error - error == 0 else start


def any_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Any, sought: Any) -> bool:
    for item in items:
        if item == sought:
            return True
        if item != item:  # It may be the very same NaN.
            raise NotImplementedError
    return False


def lacks(items: Any, sought: Any) -> bool:
    return not contains(items, sought)


def place_of(items: Any, sought: Any) -> int:
    for place, item in enumerate(items):
        if item == sought:
            return place
        if item != item:
            break
    raise ValueError


def bisect_left(items: Any, sought: Any) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if items[middle] < sought else (low, middle)
    return low


def bisect_right(items: Any, sought: Any) -> int:
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if sought < items[middle] else (middle + 1, high)
    return low


def listed(items: Any) -> list[Any]:
    made = []
    for item in items:
        made.append(item)
    return made


def divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    return dividend // divisor, dividend % divisor
