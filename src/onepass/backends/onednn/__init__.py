"""The oneDNN back end: float32 sums, copies and `where`, wherever that library gives NumPy's bits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onepass import backends
from onepass.backends.jit.planning.hazards import hazards
from onepass.backends.onednn import library
from onepass.ir.problem import Problem, Refusal
from onepass.runtime import loader, replaced_loops
from onepass.support import locks, profiling, settings

if TYPE_CHECKING:
    from onepass.backends.onednn.program import Program

_FORKED = "its OpenMP threads do not survive a fork"


class Primitive:
    """Picks the program for a call: oneDNN fixes the threads as it makes a primitive, and minds where arrays lie."""

    def __init__(self, problem: Problem) -> None:
        self._library, self._problem = library.load(), problem
        if self._library.is_inherited:
            raise Refusal(_FORKED)
        if settings.MAX_ISA and settings.MAX_ISA not in library.ISAS:
            raise Refusal(f"it has no kernels for {settings.MAX_ISA}")
        loader.load()
        self._slots = replaced_loops.slots_of(problem)
        self._scalars = [view for view in problem.operands if not view.shape]
        self._usual = self._program(cautious=False)
        self._cautious: Program | None = None
        self._substitute: backends.Primitive | None = None
        self.size, self.hazards = self._usual.size, hazards(problem)

    def _program(self, cautious: bool) -> Program:
        with locks.building:
            from onepass.backends.onednn.program import Program  # It needs LLVM, which `loader` has vouched for.

            return Program(self._library, self._problem, settings.threads(), cautious)

    def run(self, operands: list[Any]) -> Any:
        if not all(slot.is_intact for slot in self._slots):
            return None
        try:
            arrays = self._as_arrays(operands) if self._scalars else operands
        except (OverflowError, ValueError):
            return None  # A scalar is out of range: NumPy may raise, or wrap.
        try:
            program = self._program_for(arrays)
        except Refusal as refusal:
            return self._run_on_jit(str(refusal), arrays)
        (buffers, status), problem = program.run(arrays), self._problem
        returned = [buffers[buffer] for buffer in problem.returns]
        if problem.form in ("list", "batch"):
            return returned if problem.form == "list" else [*returned, status]
        (result,) = returned
        return result if result.ndim or problem.form == "array" else result[()]

    def _as_arrays(self, operands: list[Any]) -> list[Any]:
        arrays = list(operands)
        for view in self._scalars:
            if type(arrays[view.buffer]) is not np.ndarray:
                arrays[view.buffer] = np.asarray(arrays[view.buffer], view.dtype)
        return arrays

    def _program_for(self, arrays: list[Any]) -> Program:
        if self._library.is_inherited:
            raise Refusal(_FORKED)
        threads, program = settings.threads(), self._usual
        if program.threads != threads:
            program = self._usual = self._program(cautious=False)
        if program.is_particular and not program.suits(arrays):
            kept = self._cautious
            program = self._cautious = kept if kept and kept.threads == threads else self._program(cautious=True)
        return program

    def _run_on_jit(self, reason: str, arrays: list[Any]) -> Any:
        """For a refusal that comes after this primitive has been cached."""
        with locks.building:
            self._substitute = self._substitute or backends.build(self._problem, "jit")[1]
        profiling.note("jit", f"onednn: {reason}")
        return self._substitute and self._substitute.run(arrays)


build = Primitive
