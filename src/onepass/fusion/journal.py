"""What a traced call has come to: its passes, its breaks, and the floating-point errors that it has to report."""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

from onepass.dispatch import cache
from onepass.fusion import errors
from onepass.fusion.graph import Program
from onepass.fusion.tape import Recorder
from onepass.support import profiling

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Pass(NamedTuple):
    program: Program
    backend: str
    reason: str


class Break(NamedTuple):
    what: str
    reason: str


@dataclass(eq=False, slots=True)
class Journal:
    entries: list[Pass | Break] | None = None
    """Kept only for `explain`."""
    recorder: Recorder | None = None
    """Only while a call is being taped."""
    backend: str = ""
    reason: str = ""
    """Of the first pass that a kernel ran; or, if there is none, of whatever was first left to NumPy."""
    work: int = 0
    """The elements of every operation that went into a kernel."""
    steps: int = 0
    """The operations that came to the tracer, whatever became of them."""
    breaks: int = 0
    warned: frozenset[str] = frozenset()
    """The errors that warn, in the state in which the pending operations were recorded."""
    warnings: dict[str, None] = field(default_factory=dict)

    def note_pass(self, program: Program, entry: cache.Entry) -> None:
        if self.backend in ("", "numpy"):
            self.backend, self.reason = entry.backend, entry.reason
        if self.entries is not None:
            self.entries.append(Pass(program, entry.backend, entry.reason))

    def note_break(self, what: str, reason: str) -> None:
        self.breaks += 1
        if not self.backend:
            self.backend, self.reason = "numpy", f"{what}: {reason}"
        if self.entries is not None:
            self.entries.append(Break(what, reason))

    def note_error(self, error: str, program: Program) -> None:
        if message := errors.message(error, program.recipes):
            self.warnings[message] = None

    def spoil_tape(self) -> None:
        """What the body does from here on may depend on the arrays' values."""
        if self.recorder:
            self.recorder.spoil()

    def report(self) -> None:
        """To the profile, and to the caller."""
        if profiling.active:
            profiling.note(self.backend or "numpy", self.reason if self.backend else "it computes nothing")
        for message in self.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=_depth_in_package())


def _depth_in_package() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        depth, frame = depth + 1, frame.f_back
    return depth
