"""What a floating-point error does at present, by `np.errstate` and the warning filters."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

KINDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
"""In the order of NumPy's status bits, with the words of its warnings."""

state = _extobj_contextvar.get
"""Returns an object that is replaced whenever `np.errstate` changes. `np.geterr` is too slow for each operation."""
_filters: Callable[[], Sequence[Any]] = vars(warnings).get("_get_filters", lambda: warnings.filters)
"""From Python 3.14 the filters may belong to the context."""


@dataclass(frozen=True, eq=False)
class Modes:
    """What each kind of floating-point error does. Equal modes are one object."""

    actions: dict[str, Any]
    """As `np.errstate` takes them."""
    buffer_size: int
    warned: int
    """The status bits that become a warning."""
    raised: int
    """The status bits that become an exception, perhaps by way of a warning."""
    calls_back: bool
    """Whether some error runs foreign code."""


@functools.lru_cache(256)
def _modes(actions: tuple[str, ...], buffer_size: int, warnings_raise: bool) -> Modes:
    warned, raised = (sum(1 << bit for bit, each in enumerate(actions) if each == way) for way in ("warn", "raise"))
    calls_back = not {"ignore", "warn", "raise"}.issuperset(actions)
    by_kind = dict(zip(KINDS, actions, strict=True))
    return Modes(by_kind, buffer_size, warned, raised | warned * warnings_raise, calls_back)


def unmerged(modes: Modes) -> Modes:
    """The same modes, but with each warning handled like an error: NumPy runs the batch again, and warns by itself."""
    return _modes(tuple(modes.actions.values()), modes.buffer_size, True)


def destination() -> object:
    """Where warnings go at present: the list of `catch_warnings(record=True)`, or the function that shows them."""
    space = vars(warnings)
    if "_get_context" in space and (log := space["_get_context"]().log) is not None:
        return log
    show = warnings.showwarning
    return getattr(space["_showwarnmsg_impl"], "__self__", show) if show is space["_showwarning_orig"] else show


_latest: list[tuple[object, list[Any], Modes] | None] = [None]
"""The state and the filters that `current` last saw, and their modes."""


def current() -> Modes:
    now, filters = state(), _filters()
    if (latest := _latest[0]) and latest[0] is now and latest[1] == filters:
        return latest[2]
    actions: dict[str, Any] = dict(np.geterr())
    modes = _modes(tuple([actions[kind] for kind in KINDS]), np.getbufsize(), _warnings_raise(filters))
    _latest[0] = now, list(filters), modes
    return modes


def _warnings_raise(filters: Sequence[Any]) -> bool:
    """Whether a `RuntimeWarning` may be an error. A filter for only some of them counts if it makes them errors."""
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category) and (action == "error" or not (message or module or line)):
            return bool(action == "error")
    return bool(warnings.defaultaction == "error")  # type: ignore[attr-defined]
