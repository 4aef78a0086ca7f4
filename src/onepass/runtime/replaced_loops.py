"""Notices when another library, such as mkl_umath, has replaced one of the inner loops of NumPy's ufuncs.

Such a loop has bits of its own, which may depend on the length of the call. So no kernel may stand in for it, and it
may not be run in chunks. A library can replace a loop at any time, and so every launch checks those that it relies on.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy._core import umath

from onepass.ir.passes import Fold, LoopCall, passes_of
from onepass.ir.problem import Number, Problem, Refusal
from onepass.support import platform


class _Ufunc(ctypes.Structure):
    """The start of NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.c_size_t),
    )


class Slot(NamedTuple):
    """The address of an item in a ufunc's table of loops, and the address of NumPy's own loop that it holds."""

    address: int
    loop: int

    @property
    def is_intact(self) -> bool:
        return ctypes.c_size_t.from_address(self.address).value == self.loop


def slots(name: str, reads: Number) -> list[Slot]:
    """The loops of NumPy's ufunc of that name, if it has one, for such items. It refuses if one has been replaced."""
    found = [Slot(address, ctypes.c_size_t.from_address(address).value) for address in _addresses(name, reads)]
    if not all(_is_numpys(slot.loop) for slot in found):
        raise Refusal(f"another library has replaced NumPy's loop of {name}")
    return found


def slots_of(problem: Problem) -> list[Slot]:
    """The `slots` of every ufunc that a Problem computes."""
    return [slot for name, reads in dict.fromkeys(_ufuncs(problem)) for slot in slots(name, reads)]


def _ufuncs(problem: Problem) -> Iterable[tuple[str, Number]]:
    for stage in problem.stages:
        for work in passes_of(stage):
            if isinstance(work, LoopCall):
                yield work.loop.name, work.loop.reads
                continue
            yield from ((instruction.opcode, instruction.reads) for instruction in work.formula)
            if isinstance(work, Fold):
                yield work.opcode, work.number


@functools.cache
def _addresses(name: str, reads: Number) -> list[int]:
    ufunc = getattr(umath, name, None)
    if not isinstance(ufunc, np.ufunc):
        return []
    table, word = _Ufunc.from_address(id(ufunc)).functions, ctypes.sizeof(ctypes.c_size_t)
    firsts = [np.dtype(types[0]) for types in ufunc.types]
    # Kernels add complex numbers as pairs of floats.
    kinds = {reads, Number("c", 2 * reads.size)} if reads.kind == "f" else {reads}
    return [table + word * index for index, dtype in enumerate(firsts) if (dtype.kind, dtype.itemsize) in kinds]


@functools.lru_cache(1024)
def _is_numpys(loop: int) -> bool:
    """The type `ndarray` is static data of the library that has the loops."""
    return not loop or platform.library_at(loop) == platform.library_at(id(np.ndarray))
