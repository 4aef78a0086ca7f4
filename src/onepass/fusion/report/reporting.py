"""`report`: the calls that have happened, as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from onepass.fusion.report.obstacles import obstacles
from onepass.fusion.report.usage import LEAST_SHARE, Family, Usage, families
from onepass.fusion.report.wording import Text, duration, place

_MOST_ROWS, _MOST_PARTS, _MOST_OBSTACLES, _MOST_PROMOTIONS = 12, 4, 6, 3
_WIDTH = 120
_HEADINGS = "", "state", "runs", "time", "overhead", "saved"
_UNKNOWN = "?"

Row = tuple[str, ...]


def report(functions: Sequence[Any]) -> Text:
    found = [each for each in families(functions) if each.function.states]
    if not found:
        return Text("No fused function has been called.")
    found.sort(key=lambda family: -_weight(family.function))
    rows = [row for family in found for row in _rows(family)]
    lines = _table([_HEADINGS, *rows[:_MOST_ROWS]])
    if len(rows) > _MOST_ROWS:
        lines.append(f"and {len(rows) - _MOST_ROWS} more")
    if any(row[-1] == _UNKNOWN for row in rows[:_MOST_ROWS]):
        lines.append(f"{_UNKNOWN} stands for what has not been timed. `explain` times a call both ways.")

    if ranked := sorted({each for family in found for each in obstacles(family)}, reverse=True):
        lines += ["", "In the way, by the time that each has taken:"]
    for seconds, site, text, details in ranked[:_MOST_OBSTACLES]:
        figure = f"{duration(seconds):>9}  "
        where = f"{place(site)} in {site.function}" if site.file else site.function
        indent = " " * len(figure)
        lines += textwrap.wrap(f"{where}: {text}", _WIDTH, initial_indent=figure, subsequent_indent=indent)
        for detail in details:
            lines += textwrap.wrap(detail, _WIDTH, initial_indent=f"{indent}  ", subsequent_indent=f"{indent}    ")
    if promotions := {
        site for family in found for each in (family.function, *family.helpers) for site in each.promotions
    }:
        places = ", ".join(map(place, sorted(promotions)[:_MOST_PROMOTIONS]))
        lines += ["", f"A float32 array is promoted to float64, which doubles the bytes to move, at {places}."]
    return Text.of(lines)


def _weight(usage: Usage) -> float:
    return (usage.running or 0.0) + usage.overhead + max(usage.saved or 0.0, 0.0)


def _rows(family: Family) -> Iterator[Row]:
    yield _row(family.function.site.function, family.function)
    parts: list[tuple[str, Usage]] = [(each.site.function, each) for each in family.helpers]
    parts += [(f"loop at {place(each.site)}", each) for each in family.loops]
    least = LEAST_SHARE * (family.function.running or 0.0)
    for name, usage in sorted(parts, key=lambda part: -_weight(part[1]))[:_MOST_PARTS]:
        if _weight(usage) > least:
            yield _row(f"  {name}", usage)


def _row(name: str, usage: Usage) -> Row:
    more = "" if usage.is_counted else "+"
    runs = f"{usage.runs:,}{more}" if usage.runs else ""
    time = _UNKNOWN if usage.running is None else duration(usage.running + usage.overhead) + more
    saved = _UNKNOWN if usage.saved is None else _figure(usage.saved - usage.overhead)
    return name, usage.state, runs, time, _figure(usage.overhead), saved


def _figure(seconds: float) -> str:
    return duration(seconds) if seconds else ""


def _table(rows: Sequence[Row]) -> list[str]:
    """The first two columns are words, and the rest figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<<" + ">" * (len(widths) - 2)
    return ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows]
