"""Machine code by what it was generated from. The least recently used goes first, once no primitive holds it."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from onepass.runtime.state import counters

if TYPE_CHECKING:
    from onepass.backends.jit.planning.grids import KernelKey
    from onepass.codegen.function import Module
    from onepass.codegen.llvm import Linked

MOST_KERNELS = 1024

_kernels: OrderedDict[KernelKey, Kernel] = OrderedDict()


class Kernel:
    def __init__(self, code: Linked) -> None:
        self._code, self.address = code, code.address("kernel")


def kernels(keys: Iterable[KernelKey]) -> list[Kernel]:
    """Those that are new are compiled together. The caller holds `locks.building`, as every planner does."""
    from onepass.codegen import engine

    keys = list(keys)
    new = list(dict.fromkeys(key for key in keys if key not in _kernels))
    loaded = engine.load([engine.Source(key, functools.partial(_generate, key)) for key in new])
    _kernels.update(zip(new, map(Kernel, loaded), strict=True))
    counters.compiles += len(new)
    for key in keys:
        _kernels.move_to_end(key)
    found = [_kernels[key] for key in keys]
    while len(_kernels) > MOST_KERNELS:
        _kernels.popitem(last=False)
    return found


def _generate(key: KernelKey) -> Module:
    """The generators are imported only here, since a run whose kernels are all on disk needs none."""
    from onepass.backends.jit.planning.folds import FoldSchedule
    from onepass.codegen.target import host

    if not isinstance(key, tuple):
        from onepass.backends.jit.kernels import loop_calls

        return loop_calls.generate(key)
    formula, schedule = key
    if isinstance(schedule, FoldSchedule):
        from onepass.backends.jit.kernels import folds

        return folds.generate(formula, schedule, host())
    from onepass.backends.jit.kernels import tile

    return tile.generate(formula, schedule, host())


def clear() -> None:
    _kernels.clear()
    counters.compiles = 0
