"""NumPy writes the result of an operator into a large operand that has no name, swapping the operands if need be.

That decides the result's layout, and with it the bits of later sums, so a trace has to do the same.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.arrays.headers import address_of
from onepass.fusion.inert import NUMBERS
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import DType

LEAST_BYTES = 256 << 10
"""NumPy's `NPY_MIN_ELIDE_BYTES`."""
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_OPERATORS = {
    getattr(operator, f"__{name}__"): (symbol, getattr(operator, f"__i{name}__")) for name, symbol in _SYMBOLS.items()
}


def reuse(trace: Trace, function: Any, left: Any, right: Any, names: tuple[int, int]) -> tuple[Any, Any, Any] | None:
    """The operation in place that NumPy would do, if any. `names` counts each operand's other references."""
    for side, (target, other) in enumerate(((left, right), (right, left))):
        if (
            type(target) is np.ndarray
            and target.nbytes >= LEAST_BYTES
            and target.base is None
            and function in _OPERATORS
        ):
            others = names[side] - (id(target) in trace.keeper.held)
            if (others and others > trace.buffers.references_to(target)) or not target.flags.writeable:
                continue
            if type(other) is np.ndarray and other.shape in (target.shape, ()):
                form: Any = other.dtype, bool(other.ndim)
            elif type(other) in NUMBERS and (type(other) is not int or abs(other) < 2**63):
                form = type(other)
            else:
                continue
            if target.flags.owndata and _is_reused(function, side, target.dtype, form):
                if (name := trace.recorder.name_of(target)) and name.is_known_at_entry:
                    trace.prevent_replay(None, "NumPy reuses an array that came from outside")
                return _OPERATORS[function][1], target, other
    return None


def may_keep_byte_order(trace: Trace, operand: Any, names: int) -> bool:
    """For a power or a unary operator, whose result is otherwise the same whether or not NumPy reuses the operand."""
    is_swapped = type(operand) is np.ndarray and not operand.dtype.isnative and operand.nbytes >= LEAST_BYTES
    return is_swapped and operand.base is None and names <= trace.buffers.references_to(operand)


@functools.lru_cache(1024)
def _is_reused(function: Callable[..., Any], side: int, dtype: DType, form: Any) -> bool:
    """Asked of NumPy, since its rules for dtypes vary by release, and on some systems it reuses nothing."""
    if dtype.kind not in "biufc" or (type(form) is tuple and form[0].kind not in "biufc"):
        return False
    size, addresses = LEAST_BYTES // dtype.itemsize, []

    def temporary() -> Any:
        addresses.append(address_of(array := np.ones(size, dtype)))
        return array

    source = ("temporary() {} other", "other {} temporary()")[side].format(_OPERATORS[function][0])
    try:
        other = np.ones(size if form[1] else (), form[0]) if type(form) is tuple else form(1)
        return bool(address_of(eval(source, {"temporary": temporary, "other": other})) == addresses[0])
    except (TypeError, ValueError):
        return False


@functools.cache
def is_reused_by_sum() -> bool:
    """Whether the built-in `sum` adds arrays in place. From Python 3.14 it does not: its total is not on the stack."""
    in_c_order = np.ones((2, LEAST_BYTES // 8))
    return bool(np.asarray(sum([np.asfortranarray(in_c_order), in_c_order])).flags.f_contiguous)
