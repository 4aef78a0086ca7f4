"""How Python's operators and NumPy's functions reach the code for an array."""

import functools
import operator
from typing import Any

import numpy as np

from onepass.ir.problem import DType, Refusal

DISPATCHER = type(np.sum)
"""The type of NumPy's functions that honour `__array_function__`."""

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
IN_PLACE = {getattr(operator, f"__i{name}__"): ufunc for name, ufunc in _ARITHMETIC.items()}
UFUNCS: dict[Any, np.ufunc] = {
    **{getattr(operator, f"__{name}__"): ufunc for name, ufunc in _ARITHMETIC.items()},
    **IN_PLACE,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
}


class _Spy(np.ndarray[Any, Any]):
    """An operator on it returns the ufunc that NumPy would call."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return ufunc if inputs[0] is self else None


@functools.lru_cache(256, typed=True)
def power_shortcut(dtype: DType, exponent: Any, is_in_place: bool) -> np.ufunc:
    """The ufunc that NumPy's `**` calls for a few exponents, such as `square`. It varies by release."""
    power: Any = operator.ipow if is_in_place else operator.pow
    found = power(np.ones(1, dtype).view(_Spy), exponent)
    if not isinstance(found, np.ufunc) or found.__name__.startswith("_"):
        raise Refusal("no kernel has this power")
    return found
