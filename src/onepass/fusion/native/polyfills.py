"""Python that is inlined in place of compiled functions. None of it writes to anything that it has not made."""

from __future__ import annotations

import sys
from typing import Any

_SUM_IS_COMPENSATED = sys.version_info >= (3, 12)


# A fold has a step, so that it can also take the items of a generator expression as they come.


def folded(step: Any, state: Any, items: Any, finish: Any) -> Any:
    for item in items:
        state = step(state, item)
    return finish(state)


def larger(best: Any, item: Any) -> Any:
    if item is None:
        raise TypeError
    return item if best is None or item > best else best


def smaller(best: Any, item: Any) -> Any:
    if item is None:
        raise TypeError
    return item if best is None or item < best else best


def best_found(best: Any) -> Any:
    if best is None:
        raise ValueError
    return best


def added(state: Any, item: Any) -> Any:
    """The state is a total, its rounding error, and whether only Python's own numbers have been added.

    From Python 3.12, `sum` carries that error along for as long as it adds Python's own floats.
    """
    total, error, is_exact = state
    if not _SUM_IS_COMPENSATED:
        return total + item, error, is_exact
    is_exact = is_exact and (type(total) is int or type(total) is float)
    if is_exact and type(total) is float and type(item) is float:
        rounded = total + item
        return (
            rounded,
            error + ((total - rounded) + item if abs(total) >= abs(item) else (item - rounded) + total),
            True,
        )
    if error or type(item) is complex or (is_exact and type(total) is float and type(item) in (int, bool)):
        raise NotImplementedError  # The releases differ here.
    return total + item, error, is_exact


def total_found(state: Any) -> Any:
    total, error, _ = state
    return total + error if error and error - error == 0 else total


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


def set_of(items: Any) -> set[Any]:
    made = set()
    for item in items:
        made.add(item)
    return made


def count_of(items: Any, sought: Any) -> int:
    count = 0
    for item in items:
        if item != item:  # As in `contains`.
            raise NotImplementedError
        if item == sought:
            count += 1
    return count


def best_by(items: Any, key: Any, is_largest: bool, defaults: Any) -> Any:
    """`min` or `max`. `defaults` has one item or none."""
    best, score, is_empty = None, None, True
    for item in items:
        value = item if key is None else key(item)
        if is_empty or (value > score if is_largest else value < score):
            best, score, is_empty = item, value, False
    if not is_empty:
        return best
    for default in defaults:
        return default
    raise ValueError
