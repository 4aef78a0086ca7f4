"""The words that `explain` and `report` share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from onepass.arrays.sites import Site
from onepass.fusion.trace.journal import IS_A_SCALAR

_ADVICE = {
    "vectorize": "write the formula on whole arrays",
    "apply_along_axis": "use the axis keyword of the reduction",
    "calling a vectorize": "write the formula on whole arrays",
    "einsum": "a product followed by sum(axis=...) fuses",
    "print": "print after the arithmetic, not in the middle of it",
    "getitem": "slices and whole arrays fuse",
    "setitem": "slices and whole arrays fuse",
    "bool": "np.where chooses without a branch",
}
"""Spellings that would fuse, by what the break is at."""
_ADVICE_ON_CUTS = {
    "keeps changing": "keep what changes apart from the heavy arithmetic",
    "branches on an array's values": "keep the test apart from the heavy arithmetic",
}
_ABOUT_SIZE = "too small to gain", " is empty", "share of the time", "its loop is"
"""Parts of the reasons for which the tracer itself chooses not to fuse or replay something."""


class Text(str):
    """A notebook or a prompt shows it as it is, without quotes."""

    @classmethod
    def of(cls, lines: Iterable[str]) -> Text:
        """The user's names may hold characters that a terminal would obey."""
        shown = ("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines)
        return cls("\n".join(shown))

    def __repr__(self) -> str:
        return str(self)


def break_at(what: str, reason: str) -> str:
    if reason == IS_A_SCALAR:
        return f"break at a reduction: {IS_A_SCALAR}, which is computed at once (keepdims=True would put it off)"
    return f"break at {what}: {reason}" + (f" ({_ADVICE[what]})" if what in _ADVICE else "")


def not_replayed(obstacle: str) -> str:
    """Why a call or a statement cannot be replayed, with what to do about it. A path is cut down to the file's name."""
    text = re.sub(r" \([^()]*[/\\]([^/\\]*:\d+)\)$", r" (\1)", obstacle)
    return text + "".join(f" ({advice})" for part, advice in _ADVICE_ON_CUTS.items() if part in obstacle)


def is_about_size(reason: str) -> bool:
    return any(part in reason for part in _ABOUT_SIZE)


def place(site: Site) -> str:
    file = re.sub(r"<ipython-input-(\d+)-\w+>", r"In[\1]", os.path.basename(site.file))
    return f"{file}:{site.line}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    """To three digits, and never with an exponent."""
    if abs(seconds) < 0.9995:
        return f"{round(seconds * 1e3, 3):.3g} ms"
    return f"{seconds:.3g} s" if abs(seconds) < 100 else f"{seconds:.0f} s"
