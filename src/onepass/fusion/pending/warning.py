"""Turns the status of a kernel into NumPy's warnings."""

import warnings
from collections.abc import Sequence

from onepass.arrays.errors import KINDS
from onepass.arrays.sites import Site, caller
from onepass.graph.op import Op, Pointwise

_DIVISIONS = ("divide", "floor_divide", "remainder", "fmod", "reciprocal", "log")


def warn(status: int, suspects: Sequence[tuple[Op, Site]]) -> None:
    """One warning for each kind of error in a kernel. It names each op that may be the cause, the likeliest first."""
    for bit, (kind, words) in enumerate(KINDS.items()):
        if status >> bit & 1:
            causes = [(op, site) for op, site in suspects if kind != "divide" or _may_divide_by_zero(op)]
            if causes := sorted(causes, key=lambda each: -each[0].cost):
                names = " or ".join(dict.fromkeys(op.name for op, _ in causes))
                caller(causes[0][1])(warnings.warn, f"{words} encountered in {names}", RuntimeWarning)


def _may_divide_by_zero(op: Op) -> bool:
    """Any of NumPy's own loops may. So does the logarithm of zero."""
    return not isinstance(op, Pointwise) or op.name in _DIVISIONS
