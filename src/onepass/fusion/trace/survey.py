"""Finds the *idle* functions: those that put nothing off, nor call any function that does.

A library's checks of its arguments are like that, and take far longer under the hooks than as foreign code.
"""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any


class Survey:
    def __init__(self, is_idle: dict[int, bool]) -> None:
        """`is_idle` has what earlier calls found, by the `id` of each function's code. `finish` adds to it."""
        self.has_entered = False
        """Whether a function that may yet prove idle has been entered since `note_busy`."""
        self._known, self._found = is_idle, dict[int, bool]()
        self._originals: dict[int, int] = {}
        """The `id` of each function's code, by that of its rewritten copy."""

    def note_entered(self, code: CodeType, rewritten: CodeType) -> None:
        self._originals[id(rewritten)] = id(code)
        if id(code) not in self._known and self._found.setdefault(id(code), True):
            self.has_entered = True

    def note_busy(self) -> None:
        """Every function that is running now gains from being traced."""
        self.has_entered = False
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if (original := self._originals.get(id(frame.f_code), 0)) in self._found:
                self._found[original] = False

    def is_busy(self, code: CodeType) -> bool:
        """Whether the function has been seen to put something off. The code may be its rewritten copy."""
        key = self._originals.get(id(code), id(code))
        return not self._known.get(key, self._found.get(key, True))

    def finish(self) -> None:
        self._known.update(self._found)
