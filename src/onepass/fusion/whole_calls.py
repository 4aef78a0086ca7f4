"""A small function that is called often, as one call of native code."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from numpy import ndarray

from onepass.fusion import compiling
from onepass.fusion.base import MISS, CompiledReplay
from onepass.fusion.loops import Unit
from onepass.support.frames import uncounted


class NativeCall:
    def __init__(self, function: types.FunctionType, unit: Unit, names: tuple[str, ...]) -> None:
        """It serves calls whose keywords are `names`."""
        self._function, self._unit, self._names = function, unit, names
        self.runner = compiling.runner(unit.region, *unit.spaces, unit.resume, names)

    def compile(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        if not self.runner or tuple(keywords) != self._names or self._function.__code__ is not self._unit.code:
            return False
        return bool(self.runner.compile((self._function, *arguments, *keywords.values())))

    @uncounted
    def player(self, ticks: Iterator[int], size: int) -> CompiledReplay:
        """It misses once the ticks are used up, and on an array larger than `size`, so that the strategy sees those."""
        function, names, resume, call = self._function, self._names, self._unit.resume, self.runner.call
        first = (function,)

        def play(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if keywords or names:
                if tuple(keywords) != names:
                    return MISS
                arguments = (*arguments, *keywords.values())
            for each in arguments:
                if type(each) is ndarray and each.size > size:
                    return MISS
            if not next(ticks, 0) or (outcome := call(first + arguments, _decline)) is None:
                return MISS
            return outcome[0] if len(outcome) == 1 else resume(function, outcome)

        return play


def _decline(values: object) -> None:
    pass
