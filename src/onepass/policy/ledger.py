"""The state of a function or a loop, and the account of its time."""

import contextlib
import enum
import math
from collections.abc import Iterator

from onepass.policy import clock

_HOPEFUL_SHARE, _DOUBTFUL_SHARE = 1 / 2, 1 / 32
"""How much of the code's own time may go on an attempt that usually pays, and on one that has failed before."""
LIKELY_REPEATS = 32
"""Code that has run twice is expected to go on for this multiple of the time that it has taken so far."""
_RESERVE, _RESERVE_SHARE = 0.4, 1 / 8
"""What the whole process may lose when that proves wrong: so many seconds, and a share of its fused code's time."""


class State(enum.Enum):
    PLAIN = "plain"
    TRACED = "traced"
    REPLAYED = "replayed"
    NATIVE = "native"


class Ledger:
    """Bounds tracing, planning and compiling together. All its figures are seconds."""

    reserve = _RESERVE
    """For the whole process. It is lent to code that keeps being called, which is then compiled sooner."""

    def __init__(self, allowance: float = 0.0) -> None:
        self.allowance = allowance
        """What hopeful attempts may cost before the code has taken any time. Loans from the reserve add to it."""
        self.taken = self.saved = self.spent = 0.0
        """Running the code; gained over the plain function; and used on tracing, planning and compiling."""
        self.pledged = 0.0
        """What counts as spent here, though it went on the loop around this one."""
        self.is_repeated = False
        """Whether the code has been called more than once, and so may borrow from the reserve."""

    def allows(self, cost: float, is_hopeful: bool = True, ahead: float = 0.0) -> bool:
        """Whether `cost` may be spent now. If that takes a loan from the reserve, this call makes the loan.

        `ahead` is time that the code is expected to take, or has taken but not yet been credited with.
        """
        seconds, total = self.taken + ahead, self.spent + self.pledged + cost
        if self.allowance == math.inf:
            return True
        if not is_hopeful:
            return total <= _DOUBTFUL_SHARE * (seconds + self.saved)
        if (shortfall := total - self.allowance - _HOPEFUL_SHARE * seconds - self.saved) <= 0:
            return True
        if is_lent := self.is_repeated and cost <= LIKELY_REPEATS * seconds and shortfall <= Ledger.reserve:
            Ledger.reserve -= shortfall
            self.allowance += shortfall
        return is_lent

    def credit(self, seconds: float, plain_seconds: float) -> None:
        """The code has run for `seconds`, where the plain function would have taken `plain_seconds`."""
        saved = max(plain_seconds - seconds, 0.0)
        self.taken += seconds
        self.saved += saved
        Ledger.reserve += saved + _RESERVE_SHARE * seconds

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        started = clock.running()
        try:
            yield
        finally:
            self.spend(clock.running() - started)

    def spend(self, seconds: float) -> None:
        self.spent += seconds
        clock.leave_out(seconds)
