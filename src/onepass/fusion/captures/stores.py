"""Captures of stores into an array that exists, whole or through a mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from onepass.arrays.headers import ARRAY_TYPES, Array
from onepass.arrays.sites import Site
from onepass.fusion.captures.registry import array, captures, operand
from onepass.fusion.inert import INTEGERS, NUMBERS, NUMPY_NUMBERS, PYTHON_NUMBERS
from onepass.fusion.trace.state import Trace
from onepass.graph import elementwise, masking, rules
from onepass.graph.op import Op
from onepass.ir.problem import Refusal, View


def assignment(casting: str, operands: Any, out: View) -> Op:
    return elementwise.assignment(operands[0], out, casting)


def assign(trace: Trace, site: Site, target: Array, value: Any, casting: str) -> None:
    trace.record(site, assignment, (casting,), (stored(trace, site, target, value, casting),), target)


def stored(trace: Trace, site: Site, target: Array, value: Any, casting: str) -> Any:
    """The operand for a value that is assigned to items of `target`."""
    value, kind = operand(trace, site, value) if type(value) not in (list, tuple) else array(value), target.dtype.kind
    if type(value) in INTEGERS and type(value) is not int and kind == "f" and casting == "unsafe":
        trace.pin(value)
        value = int(value)
    if type(value) in PYTHON_NUMBERS:
        is_plain = kind in {int: "iufc", float: "fc", complex: "c"}[type(value)] and casting in ("unsafe", "same_kind")
        is_plain |= type(value) is int and kind == "b" and casting == "unsafe"
    elif type(value) in ARRAY_TYPES:
        # Along one axis NumPy copies in place, in whichever direction it takes to be safe.
        is_plain = target.ndim != 1 or value.strides == target.strides or not np.may_share_memory(target, value)
    else:
        is_plain = type(value) in NUMPY_NUMBERS and (
            np.can_cast(value.dtype, target.dtype) or value.dtype.kind == kind == "f"
        )
    if not is_plain:
        raise Refusal("NumPy has rules of its own for this value")
    return value


def check_apart(target: Array, *operands: Any) -> None:
    """Through a mask or indices, NumPy may read an operand while it is already writing the target."""
    if any(type(each) in ARRAY_TYPES and np.may_share_memory(target, each) for each in operands):
        raise Refusal("an operand overlaps the array that is written")


def masked_assignment(casting: str, operands: Any, out: View) -> Op:
    return masking.assignment(operands[0], rules.array(operands[1]), out, casting)


def assign_where(trace: Trace, site: Site, target: Array, value: Any, mask: Any, casting: str) -> None:
    check_apart(target, value, mask)
    operands = (stored(trace, site, target, value, casting), array(mask))
    trace.record(site, masked_assignment, (casting,), operands, target)


@captures(np.copyto)
def _copyto(trace: Trace, site: Site, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if where is True:
        assign(trace, site, array(dst), src, casting)
    else:
        assign_where(trace, site, array(dst), src, where, casting)


@captures(np.ndarray.fill)
def _fill(trace: Trace, site: Site, a: Any, value: Any) -> None:
    if type(value) not in NUMBERS:
        raise Refusal("the value is not a number")
    assign(trace, site, a, value, "unsafe")
