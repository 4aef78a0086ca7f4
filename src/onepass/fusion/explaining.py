"""The text that `explain` gives."""

from __future__ import annotations

from onepass.fusion.graph import Layout, Line, Program
from onepass.fusion.journal import Journal, Pass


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
    steps = ", ".join(recipe.name for recipe in program.recipes)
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
