"""The way to the compiler of native loops, which takes LLVM and so is loaded only when something will repay it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from onepass.fusion.base import module
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.runtime import loader


def cost_of_loading() -> float:
    return 0.0 if loader.runtime else costs.LOADING_LLVM


def predicted_cost(instructions: int = 50, array_steps: float = 0) -> float:
    on_arrays = costs.TRANSLATING_AN_ARRAY_STEP * min(array_steps, costs.MOST_ARRAY_STEPS)
    return costs.COMPILING_A_LOOP + costs.TRANSLATING_AN_INSTRUCTION * instructions + on_arrays + cost_of_loading()


def runner(
    region: Any, space: dict[str, Any], builtins: dict[str, Any], resume: Callable[..., Any], names: Sequence[str] = ()
) -> Any:
    """A `Runner`, or None if there can be no generated code."""
    try:
        if sys.is_finalizing():
            return None
        loader.load()
    except (Refusal, MemoryError):
        return None
    return module("native.runner").Runner(region, space, builtins, resume, names)
