"""The state of a function or a loop, and the account of its time."""

import contextlib
import enum
from collections.abc import Iterator

from onepass.policy import clock

_HOPEFUL_SHARE, _DOUBTFUL_SHARE = 1 / 2, 1 / 32
"""How much of the code's own time may go on an attempt that usually pays, and on one that has failed before."""


class State(enum.Enum):
    PLAIN = "plain"
    TRACED = "traced"
    REPLAYED = "replayed"
    NATIVE = "native"


class Ledger:
    """Bounds tracing, planning and compiling together. All its figures are seconds."""

    def __init__(self, allowance: float = 0.0) -> None:
        self.allowance = allowance
        """What hopeful attempts may cost before the code has taken any time."""
        self.taken = self.saved = self.spent = 0.0

    def allows(self, cost: float, is_hopeful: bool = True, ahead: float = 0.0) -> bool:
        """`ahead` is time that the code is expected to take, or has taken but not yet been credited with."""
        time = self.taken + ahead
        credit = self.allowance + _HOPEFUL_SHARE * time + self.saved
        return self.spent + cost <= (credit if is_hopeful else _DOUBTFUL_SHARE * (time + self.saved))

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


bets = Ledger(0.1)
"""For the whole process: compiles that were made because code which has been called twice is likely to be called often.

Another is made only while they have cost at most 0.1 s more than native loops have saved, which bounds the loss.
"""
