"""Floating-point errors. A warning can be turned into an exception, so all are held back until the call ends."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from onepass.fusion.graph import Recipe
from onepass.ir.opcodes import OPCODES

_Result = TypeVar("_Result")

_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_DIVISIONS = ("fmod", "reciprocal", "divide", "floor_divide", "remainder")

state: Callable[[], object] = _extobj_contextvar.get
"""An object that is replaced whenever `np.errstate` changes. `np.geterr` takes too long to ask at each operation."""


class Modes(NamedTuple):
    warned: frozenset[str]
    is_strict: bool
    """Some error does more than warn."""


@functools.lru_cache(16)
def modes(present_state: object) -> Modes:
    chosen: dict[str, Any] = dict(np.geterr())
    warned = frozenset(_WORDS[name] for name, mode in chosen.items() if mode == "warn")
    return Modes(warned, not {"ignore", "warn"}.issuperset(chosen.values()))


_thread = threading.local()
with np.errstate(all="call", call=lambda error, flags: _thread.raised.append(error)):
    _COLLECTING = state()


def collect(function: Callable[..., _Result], *arguments: Any) -> tuple[_Result, list[str]]:
    """A function's result, and NumPy's words for the errors that it raised."""
    raised: list[str] = []
    _thread.raised, token = raised, _extobj_contextvar.set(_COLLECTING)
    try:
        return function(*arguments), raised
    finally:
        _extobj_contextvar.reset(token)


def message(error: str, recipes: Iterable[Recipe]) -> str:
    """NumPy's warning, with every operation that may have caused it, the likeliest first. Empty if none can have."""
    names = []
    for recipe in sorted(recipes, key=lambda recipe: -recipe.cost):
        is_inexact = recipe.kind == "ufunc" and OPCODES[recipe.name].signals and recipe.reads[0].kind not in "biu"
        if recipe.name in _DIVISIONS or (error != _WORDS["divide"] and (is_inexact or recipe.kind == "copy")):
            names.append("cast" if recipe.kind == "copy" else recipe.name)
    return f"{error} encountered in {' or '.join(dict.fromkeys(names))}" if names else ""
