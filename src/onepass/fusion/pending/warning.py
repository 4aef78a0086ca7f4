"""Turns the status of a kernel into NumPy's warnings."""

import warnings
from collections.abc import Sequence

from onepass.arrays.errors import KINDS
from onepass.arrays.sites import Site, caller
from onepass.graph.op import Op, Pointwise

_DIVISIONS = ("divide", "floor_divide", "remainder", "fmod", "reciprocal")


def warn(status: int, suspects: Sequence[tuple[Op, Site]]) -> None:
    """One warning for each kind of error in a kernel. It names each op that may be the cause, the likeliest first."""
    for bit, words in enumerate(KINDS.values()):
        if status >> bit & 1:
            causes = [each for each in suspects if bit or each[0].name in _DIVISIONS or _is_library_function(each[0])]
            if causes := sorted(causes, key=lambda each: -each[0].cost):
                names = " or ".join(dict.fromkeys(op.name for op, _ in causes))
                caller(causes[0][1])(warnings.warn, f"{words} encountered in {names}", RuntimeWarning)


def _is_library_function(op: Op) -> bool:
    return not isinstance(op, Pointwise) or op.name == "log"
