"""The words that `explain` and `report` share."""

from __future__ import annotations

from collections.abc import Iterable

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
"""Spellings that would fuse."""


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
    )
