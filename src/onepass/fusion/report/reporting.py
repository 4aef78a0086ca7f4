"""`report`: the states and ledgers of the calls that have happened, as text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onepass.fusion.loops import Loop
from onepass.fusion.report.wording import Text, break_at, count, duration
from onepass.policy.ledger import Ledger, State

_MOST_ROWS, _MOST_OBSTACLES, _MOST_PROMOTIONS = 12, 8, 3
_LEAST_SECONDS = 1e-4
"""What has taken less is left out, unless it is native or a function that the user has fused."""
_EXIT_SECONDS = 2e-6
"""What it costs to leave native code and come back."""
_HEADINGS = "", "state", "calls", "time", "saved", "compiling"


class _Row(NamedTuple):
    name: str
    state: str
    calls: str
    ledger: Ledger

    def cells(self) -> tuple[str, ...]:
        times = self.ledger.taken, self.ledger.saved, self.ledger.spent
        return self.name, self.state, self.calls, *(duration(each) if 0 < each < 1e9 else "-" for each in times)


class _Obstacle(NamedTuple):
    seconds: float
    text: str


def report(functions: Sequence[Any]) -> Text:
    """The fused functions, with their helpers and the loops of both."""
    own, functions = set(functions), _with_helpers(functions)
    units = {unit for each in functions for unit in list(each._owner.units)}
    loops = [loop for unit in units for loop in vars(unit).get("loops", {}).values()]
    rows = [
        row for each in functions for row in _rows_of(each) if _is_shown(row, each in own and each._converts_tensors)
    ]
    rows += [row for each in loops if not each.reason and _is_shown(row := _row_of(each), False)]
    if not rows:
        return Text("No fused function has been called.")
    rows.sort(key=lambda row: (-row.ledger.taken - row.ledger.saved, row.name))
    lines = _table([_HEADINGS, *(row.cells() for row in rows[:_MOST_ROWS])])
    lines += [f"and {len(rows) - _MOST_ROWS} more"] * (len(rows) > _MOST_ROWS)

    found = [
        *(each for loop in loops for each in _exits(loop)),
        *(each for f in functions for each in _breaks(f, loops)),
    ]
    if ranked := sorted({each for each in found if each.seconds >= _LEAST_SECONDS}, reverse=True)[:_MOST_OBSTACLES]:
        lines += ["", "In the way, by the time that each has cost (estimated):"]
        lines += [f"{duration(each.seconds):>10}  {each.text}" for each in ranked]
    promotions = {
        site for each in functions for history in list(each._histories.values()) for site in history.promotions
    }
    if promotions:
        places = ", ".join(_place(site.file, site.line) for site in sorted(promotions)[:_MOST_PROMOTIONS])
        lines += ["", f"A float32 array is promoted to float64, which doubles the bytes to move, at {places}."]
    return Text.of(lines)


def _with_helpers(functions: Sequence[Any]) -> list[Any]:
    found = list(functions)
    for each in found:
        owners = [each._owner, *list(each._owner.units)]
        helpers = {helper for owner in owners for helper in list(owner._helpers.values())}
        found += helpers.difference(found)
    return found


def _histories_of(function: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each history, with the strategies that share it."""
    for history in list(function._histories.values()):
        yield history, [each for each in list(function._strategies.values()) if each.ledger is history.ledger]


def _rows_of(function: Any) -> Iterator[_Row]:
    """One for each back end that it has run under."""
    for history, strategies in _histories_of(function):
        counts = [each.calls for each in strategies]
        calls = f"{sum(calls for calls, _ in counts):,}" + "+" * (not all(is_all for _, is_all in counts))
        states = ", ".join(state.value for state in State if any(each.state is state for each in strategies))
        yield _Row(function.__qualname__, states, calls, history.ledger)


def _row_of(loop: Loop) -> _Row:
    loop.settle()
    return _Row(f"loop at {_place(loop.file, loop.line)}", loop.state.value, "", loop.ledger)


def _is_shown(row: _Row, is_fused_by_user: bool) -> bool:
    return is_fused_by_user or row.state == State.NATIVE.value or row.ledger.taken >= _LEAST_SECONDS


def _exits(loop: Loop) -> Iterator[_Obstacle]:
    for obstacle, times in loop.obstacles.items() if loop.state is State.NATIVE else ():
        text = f"{_place(obstacle.file, obstacle.line)}: {count(times, 'exit')} from native code: {obstacle.reason}"
        yield _Obstacle(times * _EXIT_SECONDS, text)


def _why_plain(loop: Loop) -> str:
    worst = [f" (most at {_place(each.file, each.line)}: {each.reason})" for each, _ in loop.obstacles.most_common(1)]
    return f"the loop is plain: {loop.reason}{''.join(worst)}"


def _breaks(function: Any, loops: Sequence[Loop]) -> Iterator[_Obstacle]:
    """Each is taken to cost in every call what it did in the latest trace."""
    for history, strategies in _histories_of(function):
        calls = sum(each.calls[0] for each in strategies if each.state is not State.NATIVE)
        for (site, what, reason), seconds in history.breaks.items():
            around = [each for each in loops if (each.runner or each.reason) and each.covers(site.file, site.line)]
            if not any(loop.state is State.NATIVE or loop.line != site.line for loop in around):
                words = _why_plain(around[0]) if around else break_at(what, reason)
                text = f"{_place(site.file, site.line)} in {function.__qualname__}: {words}"
                yield _Obstacle(min(seconds * calls, history.ledger.taken or seconds), text)
        for each in strategies:
            if each.state is State.TRACED and each.obstacle and each.calls[0] > 1:
                yield _Obstacle(history.ledger.spent, f"{function.__qualname__} cannot be replayed: {each.obstacle}")


def _place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first two columns are words, and the rest figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justify = [str.ljust] * 2 + [str.rjust] * (len(widths) - 2)
    return ["  ".join(map(lambda fit, cell, width: fit(cell, width), justify, row, widths)).rstrip() for row in rows]
