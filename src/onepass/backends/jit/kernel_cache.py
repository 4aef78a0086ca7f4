"""Machine code by what it was generated from. The least recently used goes first, once no primitive holds it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from onepass.runtime.state import counters

MOST_KERNELS = 1024

_Code = TypeVar("_Code")
_kernels: OrderedDict[Hashable, Any] = OrderedDict()


def kernel(key: Hashable, compile_it: Callable[[], _Code]) -> _Code:
    """The caller holds `locks.building`, as every planner does."""
    if key not in _kernels:
        _kernels[key] = compile_it()
        counters.compiles += 1
        if len(_kernels) > MOST_KERNELS:
            _kernels.popitem(last=False)
    _kernels.move_to_end(key)
    return _kernels[key]  # type: ignore[no-any-return]


def clear() -> None:
    _kernels.clear()
    counters.compiles = 0
