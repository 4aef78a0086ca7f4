"""Times two ways of running a function, or a loop, against each other."""

from onepass.policy import clock
from onepass.policy.ledger import State

_FEWEST, _MOST = 4, 12
"""Timings each way. Very short calls get more, since they are noisier."""
_SHORT_SECONDS, _LONG_SECONDS = 200e-6, 0.02
"""One timing each way is enough for a long call."""
_CLEAR_RATIO = 2
"""A trial ends early if one way is so many times as quick as the other."""
_MARGINS = {State.TRACED: 0.9, State.REPLAYED: 1.1, State.NATIVE: 1.0}
"""A challenger wins if it takes less than this multiple of the holder's time.

Tracing has to win clearly. A replay may be a little slower, since it is timed while its code is still cold.
"""

FIRST_INTERVAL, _GROWTH = 16, 8
"""The replayed iterations before a loop's first trial, and by how much the interval then grows."""
_FEWEST_ITERATIONS, _MOST_ITERATIONS, _ENOUGH_SECONDS = 3, 15, 2e-3
"""A loop is timed for the fewest iterations if those take enough seconds, and otherwise for the most."""
_NEGLIGIBLE_SHARE = 1 / 8
"""If hooks and building take less of a loop's time, its plain iterations are not timed at all."""
_LOOP_MARGIN = 1.1
"""Plain iterations have to be so many times as quick as replayed ones in order to win."""


class Trial:
    """The challenger and the holder take two calls at a time, and the best time of each counts.

    The first of the two finds the caches full of the other's data, and the threads asleep.
    """

    def __init__(self, challenger: State, holder: State) -> None:
        self.challenger, self.holder = challenger, holder
        self._times: dict[State, list[float]] = {challenger: [], holder: []}
        self._seconds = 0.0

    @property
    def turn(self) -> State:
        # A call has just been traced whenever tracing is tried, so then the plain function goes first.
        first, second = (self.holder, self.challenger)[:: 1 if self.challenger is State.TRACED else -1]
        return first if sum(map(len, self._times.values())) % 4 in (0, 3) else second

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
        if is_clear or is_enough or min(old) * size > _LONG_SECONDS:
            return self.challenger if min(new) < _MARGINS[self.challenger] * min(old) else self.holder
        return None


class LoopTrial:
    """Times some iterations that replay fragments, and then some plain ones.

    Medians are compared, since an occasional iteration may do far more than the others, or far less.
    """

    def __init__(self, building: float) -> None:
        """`building` is what recording and compiling have lately cost, for each iteration."""
        self.turn = State.REPLAYED
        self._building, self._replayed = building, 0.0
        self._times: list[float] = []
        self._total = self._overhead = 0.0
        self._since = clock.running()

    def restart(self) -> None:
        """The loop is entered again."""
        self._since = clock.running()

    def note(self, iterations: int, overhead: float) -> State | None:
        """At a back edge, after so many iterations, of whose time the hooks are reckoned to have taken `overhead`.

        Returns the winner, once there is one.
        """
        since, self._since = self._since, clock.running()
        seconds = self._since - since
        self._times.append((seconds - overhead * (self.turn is State.PLAIN)) / iterations)
        self._total, self._overhead = self._total + seconds, self._overhead + overhead + iterations * self._building
        if len(self._times) < (_FEWEST_ITERATIONS if self._total > _ENOUGH_SECONDS else _MOST_ITERATIONS):
            return None
        median = sorted(self._times)[len(self._times) // 2]
        if self.turn is State.PLAIN:
            return State.PLAIN if median * _LOOP_MARGIN < self._replayed else State.REPLAYED
        if self._overhead < _NEGLIGIBLE_SHARE * self._total:
            return State.REPLAYED
        self.turn, self._replayed, self._times, self._total = State.PLAIN, median + self._building, [], 0.0
        return None


class LoopSchedule:
    """Gives a loop its trials, at ever longer intervals."""

    def __init__(self) -> None:
        self._interval, self._iterations = FIRST_INTERVAL, 0
        self._spent: float | None = None

    def postpone(self) -> None:
        """Fragments are still being recorded and compiled. Only the first trial waits for that to end."""
        if self._spent is None:
            self._iterations = 0

    def note(self, iterations: int, spent: float) -> LoopTrial | None:
        """Count iterations that have replayed fragments. `spent` is the ledger's. Returns a trial if one is due."""
        self._iterations += iterations
        if self._iterations < self._interval:
            return None
        building = 0.0 if self._spent is None else max(spent - self._spent, 0.0) / self._iterations
        self._interval, self._iterations, self._spent = self._interval * _GROWTH, 0, spent
        return LoopTrial(building)
