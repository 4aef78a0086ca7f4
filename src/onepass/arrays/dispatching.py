"""How Python's operators and NumPy's functions reach the code for an array."""

import operator
from typing import Any

import numpy as np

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
