"""Captures of Python's operators on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onepass.arrays.dispatching import power_shortcut
from onepass.arrays.headers import ARRAY_TYPES
from onepass.arrays.sites import Site
from onepass.fusion.captures import ufuncs
from onepass.fusion.trace.state import Trace
from onepass.ir.problem import Refusal


def apply(trace: Trace, site: Site, ufunc: np.ufunc, operands: Sequence[Any], out: Any = None) -> Any:
    """The operator that stands for `ufunc`. Those for powers and equality do more than call it."""
    if ufunc is np.power and type(operands[0]) in ARRAY_TYPES:
        base, exponent = operands
        if type(exponent) in ARRAY_TYPES and not exponent.ndim:
            raise Refusal("NumPy may look at the exponent")
        if type(exponent) not in ARRAY_TYPES:
            trace.pin(exponent)
            if type(exponent) is not complex and exponent in (-1, 0, 0.5, 1, 2):
                if (ufunc := power_shortcut(base.dtype, exponent, out is not None)).nin == 1:
                    operands = (base,)
    if ufunc is np.equal or ufunc is np.not_equal:
        kinds = {"i" if type(each) is int else np.result_type(each).kind for each in operands}
        if not (kinds <= set("biufc") or kinds in ({"m"}, {"M"})):
            raise Refusal("the operator has rules of its own for such dtypes")
    return ufuncs.ufunc(trace, site, ufunc, operands, out)
