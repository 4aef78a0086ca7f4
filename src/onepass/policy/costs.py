"""What tracing, planning and compiling are predicted to cost. Work is counted in elements."""

from onepass.dispatch.policy import ALWAYS_WORTH_PLANNING, WORTH_OF_A_CALL, WORTH_PLANNING
from onepass.policy.repeats import Repeats

# Set by the benchmark experiment "fusion".
SMALL = 1 << 12
"""On fewer elements, NumPy runs an operation in less time than the tracer takes to record it."""
WORTH_OF_A_STEP = 1 << 15
"""The elements that NumPy gets through while the tracer handles one operation or call."""
WORTH_OF_ANY_LENGTH = WORTH_PLANNING // 2
"""A replay for any length makes several launches from Python, which less work does not repay."""

# In seconds, set by the first calls of the benchmarks' lists G, N and P.
ALLOWANCE = 0.06
"""What a function may spend before it has taken any time: enough to compile about a hundred statements."""
TRACING_A_STEP, RECORDING_A_STEP = 15e-6, 50e-6
"""Recording includes writing the step into a replay."""
PLAYING_A_FRAGMENT = 10e-6
PLANNING_A_STATEMENT, COMPILING_A_STATEMENT = 0.1e-3, 0.6e-3
COMPILING_A_LOOP, TRANSLATING_AN_INSTRUCTION = 0.015, 0.1e-3
"""When the machine code is found in the cache on disk. Otherwise a loop takes about five times as long."""
TRANSLATING_AN_ARRAY_STEP, MOST_ARRAY_STEPS = 3e-3, 64
"""An operation on arrays becomes several loops. Beyond so many in an iteration, the same ones are being repeated."""
LOADING_LLVM = 0.025

batches = Repeats(1 << 14)
"""How often each small batch has come without a plan."""
planned = Repeats(1 << 12)
"""The batches that have been planned, and the sequences of operations that have been compiled."""


def is_large(work: int, statements: int) -> bool:
    """Large operations run in kernels from the first call, whatever the ledger says."""
    return work >= statements * WORTH_PLANNING


def is_worth_tracing(work: int, steps: int, plans: int) -> bool | None:
    """Whether so much work repays so many steps and new plans on every call. None if only timing can tell."""
    if work < max(steps, 8) * SMALL:
        return False
    return True if work >= max(steps, 16) * 16 * WORTH_OF_A_STEP + plans * 4 * ALWAYS_WORTH_PLANNING else None


def is_worth_replaying(work: int, statements: int, launches: int, batches: int, calls: int) -> bool:
    """Whether so many calls repay the planning of so many different batches.

    The guards, and each launch after the first, cost about two calls to NumPy.
    """
    saved = work + (statements - 2 * launches) * WORTH_OF_A_CALL
    return (statements > 2 * launches or work >= SMALL * launches) and saved * calls >= batches * WORTH_PLANNING
