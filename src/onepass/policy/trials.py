"""Times two ways of running a function against each other."""

from onepass.policy.ledger import State

_FEWEST, _MOST = 3, 12
"""Timings each way. Very short calls get more, since they are noisier."""
_SHORT_SECONDS, _LONG_SECONDS = 200e-6, 0.02
"""One timing each way is enough for a long call."""
_CLEAR_RATIO = 2
_MARGINS = {State.TRACED: 0.9, State.REPLAYED: 1.1, State.NATIVE: 1.0}
"""Tracing has to win clearly. A replay is timed while its code is still cold."""


class Trial:
    """The challenger and the holder take calls by turns, and the best time of each counts."""

    def __init__(self, challenger: State, holder: State) -> None:
        self.challenger, self.holder = challenger, holder
        self._times: dict[State, list[float]] = {challenger: [], holder: []}
        self._seconds = 0.0

    @property
    def turn(self) -> State:
        ahead = len(self._times[self.challenger]) - len(self._times[self.holder])
        # A call has just been traced whenever tracing is tried, so then the plain function goes first.
        return self.holder if ahead > 0 or (not ahead and self.challenger is State.TRACED) else self.challenger

    def note(self, state: State, seconds: float, size: int) -> State | None:
        """Note a call on arguments of so many items. Returns the winner, once there is one."""
        self._times[state].append(seconds / size)
        self._seconds += seconds
        new, old = self._times[self.challenger], self._times[self.holder]
        if not (count := min(len(new), len(old))):
            return None
        best, worst = sorted([min(new), min(old)])
        is_clear = worst > _CLEAR_RATIO * best and count > 1  # A first call may be cold.
        is_enough = count >= (_MOST if self._seconds < _SHORT_SECONDS else _FEWEST)
        if is_clear or is_enough or worst * size > _LONG_SECONDS:
            return self.challenger if min(new) < _MARGINS[self.challenger] * min(old) else self.holder
        return None
