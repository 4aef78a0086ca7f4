"""What a traced call has come to: its passes, its breaks, and the floating-point errors that it has to report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from onepass import cache
from onepass.fusion import errors
from onepass.fusion.graph import Program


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
        if error in self.warned and (message := errors.message(error, program.recipes)):
            self.warnings[message] = None
