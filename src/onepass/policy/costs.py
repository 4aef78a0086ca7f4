"""When tracing and replaying a fused function pay. Work is counted in elements."""

from collections import Counter
from collections.abc import Hashable

from onepass.dispatch.policy import ALWAYS_WORTH_PLANNING, WORTH_OF_A_CALL, WORTH_PLANNING, is_worth_planning


class Repeats(Counter[Hashable]):
    """How often each small batch of a fused function has come."""

    _MOST = 4096

    def is_worth_planning(self, key: Hashable, elements: int) -> bool:
        if is_worth_planning(elements, 1):
            return True
        if len(self) >= self._MOST:
            self.clear()
        self[key] += 1
        return is_worth_planning(elements, self[key])


repeats = Repeats()

# Set by the benchmark experiment "fusion".
SMALL = 1 << 12
"""NumPy is done with fewer elements before an operation could be recorded."""
WORTH_OF_A_STEP = 1 << 15
"""What it costs to trace an operation, or a call that is left to NumPy."""
WORTH_OF_A_HELPER = SMALL << 7
"""What a long helper is taken to gain, each time that it is replayed from a traced caller."""
WORTH_OF_ANY_LENGTH = WORTH_PLANNING // 2
"""A replay for any length makes several launches from Python, which less work does not repay."""
CALLS_BETWEEN_TRIALS = 1 << 12
_PATIENCE, _PATIENCE_FOR_PLANS = 1 << 10, 12
"""Steps that are traced, and plans that are made again, before a loop is judged."""


def is_worth_tracing(work: int, steps: int, plans: int) -> bool | None:
    """Whether so much work repays so many steps and new plans on every call. None if only timing can tell."""
    if work < max(steps, 8) * SMALL:
        return False
    return True if work >= max(steps, 16) * 16 * WORTH_OF_A_STEP + plans * 4 * ALWAYS_WORTH_PLANNING else None


class Trials:
    """Times calls plain and traced by turns, keeps to the quicker way for a while, and then looks again."""

    _COUNT, _MARGIN = 3, 0.9
    """A few timings are noisy, so tracing has to win clearly."""
    _LONG_SECONDS, _SHORT_SECONDS, _CLEAR_RATIO = 0.02, 0.0005, 2
    """One timing each way is enough for a long call. Any but a short one ends its trials on a ratio so clear."""
    _WARM_UPS = 2
    """So many calls may compile or record without counting against tracing."""
    _STEP_SECONDS = 10e-6
    """The least that tracing a step takes. If a plain call takes less for each step, tracing loses without a trial."""

    def __init__(self) -> None:
        self._plain: list[float] = []
        self._traced: list[float] = []
        """Both in seconds for each item of the arguments."""
        self._steps = self._traced_calls = 0
        self._rest, self._warm_ups = CALLS_BETWEEN_TRIALS // 16, self._WARM_UPS

    @property
    def wants_plain(self) -> bool:
        return self._steps > 0 and self._traced_calls <= 0 and len(self._plain) <= len(self._traced)

    def note_plain(self, seconds: float, size: int) -> int:
        """Note a call on arguments of so many items. Gives how many of the next ones should run plain."""
        self._plain.append(seconds / size)
        return self._decide(on_tracing=False) if seconds < self._steps * self._STEP_SECONDS else 0

    def note_traced(self, seconds: float, size: int, steps: int, is_warm_up: bool) -> int:
        """The same, for a call that took so many steps to trace."""
        self._steps, self._traced_calls = max(steps, 1), self._traced_calls - 1
        if len(self._plain) <= len(self._traced):
            return 0
        if is_warm_up and self._warm_ups:
            self._warm_ups -= 1
            return 0
        self._traced.append(seconds / size)
        traced, plain = min(self._traced), min(self._plain)
        is_clear_win = len(self._plain) > 1 and plain > self._CLEAR_RATIO * traced  # The first call may be cold.
        is_clear = seconds > self._SHORT_SECONDS and (is_clear_win or traced > self._CLEAR_RATIO * plain)
        if is_clear or max(seconds, plain * size) > self._LONG_SECONDS or len(self._traced) >= self._COUNT:
            return self._decide(on_tracing=traced < self._MARGIN * plain)
        return 0

    def _decide(self, on_tracing: bool) -> int:
        self._plain, self._traced, self._warm_ups = [], [], self._WARM_UPS
        self._rest = min(4 * self._rest, CALLS_BETWEEN_TRIALS)
        self._traced_calls = self._rest * on_tracing
        return self._rest - self._traced_calls


class Novelty:
    """Notices that a function's arguments have other shapes on every call, so that no plan would be used again."""

    _STREAK, _REPEATS, _MOST = 1, 4, 256

    def __init__(self) -> None:
        self.work_per_item = 0.0
        """In the latest traced call that was worth a plan, for each item of its arguments."""
        self._counts, self._streak = Counter[Hashable](), 0
        self._latest: Hashable = None

    def forbids_planning(self, shapes: Hashable, size: int) -> bool:
        """Note a call that no replay has served, on arguments of so many items."""
        self._streak, self._latest = 0 if shapes == self._latest else self._streak + 1, shapes
        if len(self._counts) >= self._MOST:
            self._counts.clear()
        self._counts[shapes] += 1
        is_rare = self._streak > self._STREAK and self._counts[shapes] < self._REPEATS
        return is_rare and WORTH_PLANNING <= self.work_per_item * size < ALWAYS_WORTH_PLANNING


def repeats_to_repay(elements: int) -> int:
    """After how many calls `is_worth_planning` holds."""
    return -(-WORTH_PLANNING // (elements + WORTH_OF_A_CALL))


def is_worth_replaying(work: int, statements: int, launches: int, batches: int, calls: int) -> bool:
    """Whether so many calls repay the planning of so many different batches.

    The guards, and each launch after the first, cost about two calls to NumPy.
    """
    saved = work + (statements - 2 * launches) * WORTH_OF_A_CALL
    return (statements > 2 * launches or work >= SMALL * launches) and saved * calls >= batches * WORTH_PLANNING


def is_worth_replanning(work: int, plans: int) -> bool:
    """Whether to go on tracing a loop whose statements have needed so many further plans, for new shapes."""
    return plans < _PATIENCE_FOR_PLANS or work >= plans * ALWAYS_WORTH_PLANNING // 2


def is_hopeless(work: int, statements: int, steps: int, backend: str, may_be_replayed: bool) -> bool:
    """Whether to stop tracing a loop. A replay gains on far smaller statements, but not on steps left to NumPy."""
    if steps + statements < _PATIENCE:
        return False
    if may_be_replayed or backend != "auto":
        is_too_fine = backend == "auto" and statements > 4 * _PATIENCE + work // (WORTH_OF_A_CALL // 2)
        return work < (steps + statements) * SMALL and (steps > _PATIENCE + 2 * statements or is_too_fine)
    return work < (steps + statements) * WORTH_OF_A_STEP // 2
