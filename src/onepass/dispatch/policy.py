"""When planning and compiling a call pay, and when NumPy would be done sooner. Work is counted in elements."""

import time
from collections import defaultdict

WORTH_PLANNING = 1 << 18
"""NumPy takes about as long over this many elements as planning takes. Smaller calls earn a plan by repeating."""
WORTH_OF_A_CALL = 1 << 9
"""What a call to NumPy costs before it touches an element."""
ALWAYS_WORTH_PLANNING = 1 << 24
"""On so many elements a kernel saves more than its plan costs, in a single call."""
PLAN_SECONDS = 300e-6
"""About what planning takes, by the benchmark experiment "cache"."""
REPEATS_FOR_A_PLAN = 16
"""A plan for many lengths takes some Python on each call. Lengths that come more often than this get their own."""

_BURST, _SHARE = 32, 1 / 128
_PIECES_PER_PLAN = 3
"""Planning so many pieces of a join takes as long as planning another call."""


def is_worth_planning(elements: int, repeats: int) -> bool:
    """Whether NumPy's time on `repeats` calls, the present one included, adds up to the time of a plan."""
    return (elements + WORTH_OF_A_CALL) * repeats >= WORTH_PLANNING


def is_worth_a_native_entry(hits: int, misses: int) -> bool:
    """A script that makes a few large calls, each once, has no use for it."""
    return hits > 0 or misses >= _BURST // 2


class Budget:
    """Rations the plans for shapes that may never come again, as in a stream of batches that all differ in length.

    A burst of plans is free. Beyond it they get a share of the time, unless NumPy proves slower than planning.
    """

    def __init__(self) -> None:
        self._plans, self._price, self._asked_at = float(_BURST), 1, time.perf_counter()

    def allows(self, elements: int, repeats: int, pieces: int = 1) -> bool:
        """Whether to plan a call now. If not, let NumPy run it, and then call `note_numpy_done`."""
        if repeats > 1 or elements >= ALWAYS_WORTH_PLANNING:
            return True
        before, self._asked_at = self._asked_at, time.perf_counter()
        self._plans = min(self._plans + (self._asked_at - before) * _SHARE / PLAN_SECONDS, _BURST)
        self._price = min(1 + pieces // _PIECES_PER_PLAN, _BURST)
        if self._plans < self._price:
            return False
        self._plans -= self._price
        return True

    def note_numpy_done(self) -> None:
        """Refill the budget if NumPy took so long that a kernel, at half its time, would have repaid the plan."""
        if time.perf_counter() - self._asked_at > 3 * PLAN_SECONDS * self._price:
            self._plans = _BURST


budgets: dict[str, Budget] = defaultdict(Budget)
"""By operator."""
