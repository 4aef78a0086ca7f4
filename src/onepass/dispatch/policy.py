"""Rations the planning of shapes that may never come again, as in a stream of batches that all differ in length."""

import time

PLAN_SECONDS = 300e-6
"""About what planning takes, by the benchmark experiment "cache"."""
ALWAYS_WORTH_PLANNING = 1 << 24
"""On so many elements a kernel saves more than that in a single call."""
_BURST, _SHARE = 32, 1 / 16


class Allowance:
    """A burst of plans is free. Beyond it they get a share of the time, unless NumPy proves to be slower still."""

    def __init__(self) -> None:
        self._plans, self._asked_at = float(_BURST), time.perf_counter()

    def take(self) -> bool:
        before, self._asked_at = self._asked_at, time.perf_counter()
        self._plans = min(self._plans + (self._asked_at - before) * _SHARE / PLAN_SECONDS, _BURST)
        if self._plans < 1:
            return False
        self._plans -= 1
        return True

    def note_numpy_done(self) -> None:
        """With the call that `take` has just turned down. A kernel might have halved its time."""
        if time.perf_counter() - self._asked_at > 3 * PLAN_SECONDS:
            self._plans = _BURST
