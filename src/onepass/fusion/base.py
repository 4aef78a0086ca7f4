"""What the decorator has in common with the modules that it imports only on first use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from onepass.support import interrupts, locks

MISS = object()
"""What compiled code returns, having changed nothing, if one of its guards fails."""

CompiledReplay = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes a call's arguments and keywords, and returns its result or `MISS`. A native call has this form too."""

_MOST_HELPERS, _MOST_UNITS = 32, 256


class Owner:
    """Keeps alive the state of the code that it has run. Nothing global does, so that state dies with its module."""

    def __init__(self, fuse_helper: Callable[[Any, bool], FusedBase], exact: bool = True) -> None:
        self.fuse_helper, self._exact = fuse_helper, exact
        self._helpers: dict[object, FusedBase] = {}
        self.units: set[Any] = set()

    def helper(self, function: Callable[..., Any]) -> FusedBase:
        """A function that the code calls, under a `fuse` of its own."""
        if not (found := self._helpers.get(function)):
            if len(self._helpers) >= _MOST_HELPERS:
                self._helpers.clear()
            found = self._helpers[function] = self.fuse_helper(function, self._exact)
        return found

    def keep(self, unit: object) -> None:
        if len(self.units) >= _MOST_UNITS:
            self.units.clear()
        self.units.add(unit)


class FusedBase:
    __wrapped__: Callable[..., Any]
    __call__: Callable[..., Any]
    _exact: bool
    _owner: Owner
    _is_idle = False
    """Set once it has had many calls, each too short to gain. As a helper it is then called undecorated."""


@functools.cache
def module(name: str) -> Any:
    """A module of this package. It is imported on first use, so that code pays only for what it needs."""
    with locks.building, interrupts.in_imports():
        return importlib.import_module(f"onepass.fusion.{name}")
