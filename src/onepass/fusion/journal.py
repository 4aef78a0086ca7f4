"""What a traced call has come to: its passes, its breaks, and the floating-point errors that it has to report."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onepass import cache
from onepass.fusion.graph import Layout, Line, Program, Recipe
from onepass.kernels.operations import OPERATIONS

_SETTINGS = {"divide by zero": "divide", "overflow": "over", "underflow": "under", "invalid value": "invalid"}
"""From NumPy's words for an error to its name in `np.errstate`."""
_DIVISIONS = ("divide", "floor_divide", "remainder")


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
    modes: Mapping[str, Any] = field(default_factory=dict)
    """The error state in which the pending operations were recorded."""
    warnings: dict[str, None] = field(default_factory=dict)

    def note_pass(self, program: Program, entry: cache.Entry) -> None:
        if self.backend in ("", "numpy"):
            self.backend, self.reason = entry.backend, entry.reason
        if self.entries is not None:
            self.entries.append(Pass(program, entry.backend, entry.reason))

    def note_break(self, what: str, reason: str) -> None:
        if not self.backend:
            self.backend, self.reason = "numpy", f"{what}: {reason}"
        if self.entries is not None:
            self.entries.append(Break(what, reason))

    def collecting_errors(self, program: Program) -> contextlib.AbstractContextManager[None]:
        """A warning may be turned into an exception, so none is given while arrays are half accounted for."""

        def note(error: str, flags: int) -> None:
            if self.modes[_SETTINGS[error]] == "warn" and (names := _suspects(program, error)):
                self.warnings[f"{error} encountered in {' or '.join(names)}"] = None

        return np.errstate(all="call", call=note)


def _recipes(program: Program) -> list[Recipe]:
    return [line.recipe for line in program.lines if isinstance(line, Line)]


def _suspects(program: Program, error: str) -> list[str]:
    """The operations that may have raised an error, the likeliest first."""
    names = []
    for recipe in sorted(_recipes(program), key=lambda recipe: -recipe.cost):
        is_inexact = recipe.kind == "ufunc" and OPERATIONS[recipe.name].signals and recipe.reads[0].kind not in "biu"
        if recipe.name in _DIVISIONS or (error != "divide by zero" and is_inexact):
            names.append(recipe.name)
        elif error != "divide by zero" and recipe.kind == "copy":
            names.append("cast")
    return list(dict.fromkeys(names))


def explanation(name: str, journal: Journal, remark: str) -> str:
    entries = journal.entries or []
    passes = [entry for entry in entries if isinstance(entry, Pass)]
    kernels = sum(each.backend != "numpy" and not each.program.checked for each in passes)
    counts = (_count(kernels, "kernel"), _count(len(entries) - len(passes), "break"))
    moved = sum(sum(_traffic(each.program)) for each in passes)
    lines = [f"{name}: {', '.join(counts)}, {moved:,} bytes moved by kernels"]
    lines += [
        f"  {_described(entry)}" if isinstance(entry, Pass) else f"  break at {entry.what}: {entry.reason}"
        for entry in entries
    ]
    return "\n".join([*lines, remark] if remark else lines)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _described(done: Pass) -> str:
    program, (read, written) = done.program, _traffic(done.program)
    backend = f"{done.backend}: {done.reason}" if done.reason else done.backend
    if program.checked:
        return f"index check ({backend}): reads {read:,} bytes"
    outputs = [_array(program.layout(place)) for place in program.results]
    outputs += [f"{_array(program.layout(place))} in place" for place in program.stores]
    steps = ", ".join(recipe.name for recipe in _recipes(program))
    title = "pass" if done.backend == "numpy" else "kernel"
    return f"{title} ({backend}): {steps} -> {', '.join(outputs)}; reads {read:,} bytes, writes {written:,}"


def _array(layout: Layout) -> str:
    return f"{layout.dtype}{list(layout.shape)}"


def _traffic(program: Program) -> tuple[int, int]:
    """The bytes read and written. No more of a table is read than is gathered from it."""
    used = {program.checked[0]: program.layout(program.checked[0]).size} if program.checked else {}
    for line in program.lines:
        if isinstance(line, Line):
            for place in line.arguments:
                used[place] = min(max(used.get(place, 0), line.recipe.layout.size), program.layout(place).size)
    arrays = [(place, line) for place, line in enumerate(program.lines) if isinstance(line, Layout) and line.shape]
    outputs = map(program.layout, program.results + program.stores)
    read = sum(used[place] * line.dtype.itemsize for place, line in arrays)
    return read, sum(layout.size * layout.dtype.itemsize for layout in outputs)
