"""Finds floating-point errors without the processor's flags, which Python's own floats and LLVM also set.

A result that is finite has met no error but underflow. An infinity or a NaN survives most arithmetic, so only the last
result of a chain is tested. If that is not finite, each operation is looked at, and one that would warn is an exit.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onepass.codegen.values import Value
from onepass.runtime.kernel_abi import DIVIDE_BY_ZERO, INVALID, OVERFLOW


class Check(NamedTuple):
    """An operation that has not been checked yet."""

    result: Value
    inputs: tuple[Value, ...]
    covers: tuple[Value, ...] = ()
    """The inputs that cannot be infinite or NaN unless the result is too."""
    infinity: int = OVERFLOW | DIVIDE_BY_ZERO
    """The errors that an infinity from finite inputs may be."""
    raises: Value | None = None
    """Whether an error is one of Python's exceptions, which `np.errstate` cannot turn off."""


def is_finite(value: Value) -> Value:
    return value.intrinsic("fabs") < math.inf


def is_nan(value: Value) -> Value:
    return value != value


def every(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, conditions)


def some(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def _in_any_lane(test: Value, mask: Value | None) -> Value:
    if mask is not None and mask.type == test.type:
        test &= mask
    return test.any() if test.type.lanes > 1 else test


def is_suspect(checks: Sequence[Check], mask: Value | None) -> Value:
    covered = {value.name for check in checks for value in check.covers}
    return some(
        _in_any_lane(is_nan(each.result - each.result), mask) for each in checks if each.result.name not in covered
    )


def has_error(checks: Sequence[Check], mask: Value | None, ignored: Value) -> Value:
    """Whether an operation has met an error that is not among the `ignored` bits."""

    def is_met(check: Check) -> Value:
        result = check.result
        counts = [(ignored & bits) != bits for bits in (check.infinity, INVALID)]
        infinity, nan = (each if check.raises is None else each | check.raises for each in counts)
        is_new_nan = is_nan(result) & ~some(map(is_nan, check.inputs))
        is_new_infinity = ~is_finite(result) & ~is_nan(result) & every(map(is_finite, check.inputs))
        return (_in_any_lane(is_new_nan, mask) & nan) | (_in_any_lane(is_new_infinity, mask) & infinity)

    return some(map(is_met, checks))
