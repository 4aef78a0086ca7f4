"""Times two ways of running a function, or a loop, against each other."""

from typing import NamedTuple

from onepass.policy import clock, costs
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
"""The traced iterations before a loop's first trial, and by how much the interval then grows."""
_FEWEST_ITERATIONS, _MOST_ITERATIONS, _ENOUGH_SECONDS = 3, 15, 2e-3
"""A loop is timed for the fewest iterations if those take enough seconds, and otherwise for the most."""
_NEGLIGIBLE_SHARE, _CLEARLY_QUICK = 1 / 8, 0.5e-9
"""Plain iterations are not timed if hooks and building take less of the time, and an element takes fewer seconds."""
_LOOP_MARGIN = 1.1
"""Plain iterations have to be so many times as quick as traced ones in order to win."""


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


class Progress(NamedTuple):
    """What a trace has done in some iterations of a loop."""

    steps: int = 0
    plays: int = 0
    """Of fragments."""
    work: int = 0

    @property
    def overhead(self) -> float:
        """The seconds that the hooks are reckoned to have taken."""
        return self.steps * costs.TRACING_A_STEP + self.plays * costs.PLAYING_A_FRAGMENT


class LoopTrial:
    """Times some iterations in the trace, where they may replay fragments, and then some plain ones.

    Medians are compared, since an occasional iteration may do far more than the others, or far less.
    """

    def __init__(self, building: float) -> None:
        """`building` is what recording, planning and compiling have lately cost, for each iteration."""
        self.turn = State.TRACED
        self._building, self._traced = building, 0.0
        self._times: list[float] = []
        self._total = self._overhead = 0.0
        self._work, self._since = 0, clock.running()

    def restart(self) -> None:
        """The loop is entered again."""
        self._since = clock.running()

    def note_traced(self, iterations: int, progress: Progress) -> bool:
        """At a back edge, after so many iterations. Returns whether they have won without a plain one being timed."""
        self._overhead += progress.overhead + iterations * self._building
        self._work += progress.work
        if (median := self._median(iterations)) is None:
            return False
        if self._overhead < _NEGLIGIBLE_SHARE * self._total and self._total < self._work * _CLEARLY_QUICK:
            return True
        self.turn, self._traced, self._times, self._total = State.PLAIN, median + self._building, [], 0.0
        return False

    def note_plain(self, overhead: float) -> float | None:
        """After an iteration in which the idle hooks have taken `overhead`.

        Once that is known, returns how many times as long a traced iteration takes.
        """
        plain = self._median(1, overhead)
        if plain is None and self._total > _ENOUGH_SECONDS and min(self._times) > _CLEAR_RATIO * self._traced:
            plain = min(self._times)
        return None if plain is None else self._traced / max(plain, 1e-9)

    def _median(self, iterations: int, overhead: float = 0.0) -> float | None:
        """Note the time since the last look. Returns that of a typical iteration, once enough have been timed."""
        since, self._since = self._since, clock.running()
        self._total += (seconds := self._since - since)
        self._times.append((seconds - overhead) / iterations)
        is_enough = len(self._times) >= (_FEWEST_ITERATIONS if self._total > _ENOUGH_SECONDS else _MOST_ITERATIONS)
        return sorted(self._times)[len(self._times) // 2] if is_enough else None


class LoopSchedule:
    """Gives a loop its trials, at ever longer intervals."""

    def __init__(self) -> None:
        self._interval, self._iterations, self._patience = FIRST_INTERVAL, 0, FIRST_INTERVAL
        self._spent: float | None = None
        """What the ledger had spent at the end of the latest trial."""
        self._has_lost = False

    def postpones(self, has_played: bool) -> bool:
        """Fragments are still being recorded and compiled. Once some play, a trial waits only so long for the rest."""
        if is_postponed := self._patience > 0 or not has_played:
            self._iterations, self._patience = 0, self._patience - has_played
        return is_postponed

    def note(self, iterations: int, spent: float) -> LoopTrial | None:
        """Count iterations in the trace. `spent` is the ledger's. Returns a trial if one is due."""
        self._iterations += iterations
        if self._iterations < (FIRST_INTERVAL if self._has_lost else self._interval):
            return None
        return LoopTrial(0.0 if self._spent is None else max(spent - self._spent, 0.0) / self._iterations)

    def goes_plain(self, slowness: float, spent: float) -> bool:
        """At the end of a trial, in which traced iterations have taken so many times as long as plain ones.

        A loop cannot come back into the trace, so a narrow loss has to be confirmed by another trial.
        """
        is_confirmed, self._has_lost = self._has_lost or slowness > _CLEAR_RATIO, slowness > _LOOP_MARGIN
        self._iterations, self._spent = 0, spent
        if not self._has_lost:
            self._interval *= _GROWTH
        return self._has_lost and is_confirmed
