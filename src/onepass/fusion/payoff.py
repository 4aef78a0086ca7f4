"""Whether tracing a function pays, for arguments of about certain sizes. It is measured, not modelled."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onepass.support import profiling

LARGE = 1 << 18
"""A call on so many elements is traced at once. Smaller ones first have to add up to this, to repay a compile."""
SMALL = 1 << 12
"""NumPy is done with fewer elements before a kernel could be launched."""

# Set by the benchmark experiment "fusion".
_SURE_WORK, _SURE_WORK_WITH_BREAKS = 1 << 20, 1 << 23
_SURE_WORK_PER_STEP, _HOPELESS_WORK_PER_STEP, _MANY_STEPS = 1 << 16, 1 << 10, 100
_MARGIN = 0.9
"""A few timings are noisy, so tracing has to win clearly."""
_TRIALS, _CALLS_BETWEEN_TRIALS = 3, 1024
_MOST_SIZES = 256


def verdict(work: int, steps: int, breaks: int) -> bool | None:
    """Whether so many steps, whose kernels did so much work, were worth tracing. None if only timing can tell."""
    if steps >= _MANY_STEPS and work < steps * _HOPELESS_WORK_PER_STEP:
        return False
    least = max(_SURE_WORK_WITH_BREAKS if breaks else _SURE_WORK, steps * _SURE_WORK_PER_STEP)
    return True if work >= least else None


class Payoff:
    """Times a few calls each way, keeps to the quicker one for a long while, and then looks again."""

    __slots__ = ("_plain_times", "_traced_times", "_was_traced", "plain_calls", "traced_calls")

    def __init__(self, largest: int) -> None:
        self.plain_calls = math.inf if largest <= SMALL else LARGE // largest - 1
        """How many of the coming calls are not traced."""
        self.traced_calls = 0
        self._was_traced = False
        self._traced_times: list[float] = []
        self._plain_times: list[float] = []

    def note_large_result(self) -> None:
        """Small arguments can broadcast to a lot of work."""
        if not self._was_traced:
            self.plain_calls = 0

    def run(self, plain: Callable[[], Any], traced: Callable[[], tuple[Any, bool | None]]) -> Any:
        """Call one of the two. `traced` also gives its `verdict`."""
        if self.plain_calls > 0:
            self.plain_calls -= 1
            if type(result := plain()) is np.ndarray and result.size >= LARGE:
                self.note_large_result()
            return result
        if self.traced_calls > 0 or profiling.active:  # A profile should not show the trials.
            self.traced_calls -= 1
            return traced()[0]
        start, traced_times, plain_times = time.perf_counter(), self._traced_times, self._plain_times
        if len(traced_times) < 2 * _TRIALS + 1:  # The first few may compile, be taped, and wake the threads.
            self._was_traced = True
            result, has_paid = traced()
            self._traced_times = [*traced_times, time.perf_counter() - start] if has_paid is None else []
            if has_paid is False:
                self.plain_calls = 16 * _CALLS_BETWEEN_TRIALS
            elif has_paid:
                self.traced_calls = _CALLS_BETWEEN_TRIALS // 16
            return result
        result = plain()
        self._plain_times = plain_times = [*plain_times, time.perf_counter() - start]
        if len(plain_times) >= _TRIALS:
            if _MARGIN * min(plain_times) < min(traced_times):
                self.plain_calls = _CALLS_BETWEEN_TRIALS
            else:
                self.traced_calls = _CALLS_BETWEEN_TRIALS
            self._traced_times, self._plain_times = [], []
        return result


class Payoffs(dict[int, Payoff]):
    """By the bit lengths of the arrays' sizes, at six bits each."""

    def __missing__(self, sizes: int) -> Payoff:
        if len(self) >= _MOST_SIZES:
            self.clear()
        longest = max(sizes >> shift & 63 for shift in range(0, sizes.bit_length() + 1, 6))
        return self.setdefault(sizes, Payoff(1 << longest))

    def of(self, arrays: Iterable[Any]) -> Payoff:
        sizes = 0
        for array in arrays:
            sizes = sizes << 6 | array.size.bit_length()
        return self[sizes]
