"""All that the policy tells the tracer about one call."""

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from onepass.dispatch.policy import ALWAYS_WORTH_PLANNING, REPEATS_FOR_A_PLAN, WORTH_OF_A_CALL, is_worth_planning
from onepass.policy import clock, costs
from onepass.policy.ledger import LIKELY_REPEATS, Ledger

EVIDENCE = 128
"""So many steps of a loop are traced before it is judged."""
PATIENCE = 1 << 10
"""So many steps with no array operation may go into a recording."""
_PATIENCE_FOR_PLANS = 12
"""How often a loop's statements may be planned again on new shapes before the loop is judged."""
WORTH_OF_A_STATEMENT = 1 << 11
"""What a replayed statement spares besides its elements: the call of NumPy, and the views for it."""
LEAST_FOR_FRAGMENTS = 1 << 10
"""The elements of an average step. Loops over smaller arrays are left to native code."""
MOST_UNROLLED_ITERATIONS, MOST_UNROLLED_STEPS = 16, 256
_MOST_RECORDED_STEPS = 1 << 12
"""A loop whose iterations differ is recorded whole up to here, since its kernels may then span iterations."""
_SPECULATIVE_REWRITING = 0.02
"""The seconds that may go on rewriting before a call has shown any work that could gain."""
_AN_ELEMENT = 1e-9
"""The seconds that NumPy takes for one element."""
_MOST_FOR_NATIVE_CODE = 1 << 13
"""The elements of an average step. Over more, calling NumPy is a small part of the time."""
_ON_ITEMS = "it works on single items"


class Counts(NamedTuple):
    """What a traced call, or one of its loops, has done."""

    steps: int = 0
    """Statements, iterations, and calls that were left to NumPy or Python."""
    statements: int = 0
    work: int = 0
    work_in_numpy: int = 0
    replans: int = 0
    items: int = 0
    """Reads and writes of single items."""
    opaque_calls: int = 0
    """Calls at which native code would have to exit too."""

    @property
    def elements(self) -> int:
        """Those of all its array operations, whether they were put off or left to NumPy."""
        return self.work + self.work_in_numpy

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(*map(operator.sub, self, earlier))


class Replayable(Protocol):
    """What the policy needs to know of a `Fragment`."""

    statements: int
    work: int

    @property
    def cost(self) -> float: ...


def has_array_work(counts: Counts) -> bool:
    return counts.statements > 0 or counts.work_in_numpy >= LEAST_FOR_FRAGMENTS


def suits_fragments(counts: Counts) -> bool:
    return counts.elements >= max(counts.steps, 1) * LEAST_FOR_FRAGMENTS


def has_small_statements(counts: Counts) -> bool:
    """Whether tracing takes about as long as the statements themselves."""
    return suits_fragments(counts) and 0 < counts.work < counts.statements * costs.WORTH_OF_A_STEP


def suits_native_code(counts: Counts, iterations: int) -> bool:
    has_small_arrays = counts.elements < counts.steps * _MOST_FOR_NATIVE_CODE
    return has_small_arrays and counts.opaque_calls < iterations


def is_too_long_to_unroll(steps: float, iterations: float) -> bool:
    return steps > MOST_UNROLLED_STEPS and iterations > MOST_UNROLLED_ITERATIONS


def is_too_long_to_record(steps: float, iterations: float, is_uniform: bool) -> bool:
    """For a recording of the whole call. A loop whose length is not known has infinite `iterations`."""
    return steps > _MOST_RECORDED_STEPS or (is_uniform and is_too_long_to_unroll(steps, iterations))


class Plannable(Hashable, Protocol):
    """What the policy needs to know of a `Batch`."""

    @property
    def work(self) -> int: ...
    @property
    def names(self) -> tuple[str, ...]: ...


def _is_free_to_plan(batch: Plannable) -> bool:
    """Whether the ledger is not asked: the batch is large, or has a plan already."""
    return costs.is_large(batch.work, len(batch.names)) or batch in costs.planned


def cost_of_planning(batch: Plannable) -> float:
    if _is_free_to_plan(batch):
        return 0.0
    each = costs.PLANNING_A_STATEMENT if batch.names in costs.planned else costs.COMPILING_A_STATEMENT
    return len(batch.names) * each


def note_planned(batch: Plannable) -> None:
    costs.planned.note(batch)
    costs.planned.note(batch.names)


@dataclass(eq=False)
class Findings:
    """What the traces of a function have found out about its parts. Each recording starts afresh."""

    untraced: set[Hashable] = field(default_factory=set)
    """The loops and recursive functions that do not gain from tracing."""
    is_idle: dict[int, bool] = field(default_factory=dict)
    """By the `id` of each function's code: whether it, and all that it calls, has never put anything off."""


@dataclass(eq=False)
class Limits:
    defers: bool = True
    """Whether any operation may be put off."""
    is_thrifty: bool = False
    """Whether work that is too small to gain from a kernel is left to NumPy."""
    ledger: Ledger = field(default_factory=lambda: Ledger(math.inf))
    findings: Findings = field(default_factory=Findings)
    """The trace adds to them."""
    is_hopeful: bool = True
    """Whether a replay may come of the call. If not, only batches of fairly large operations are likely to pay."""
    has_large_arguments: bool = False
    wants_fragments: bool = False
    """Whether fragments may pay outside loops too. The trace sets it when a loop keeps tracing small statements."""
    wanted: float = 0.0
    """Set if the ledger has refused something: about how many seconds a call would need in order to do it all."""
    _started: float = field(default_factory=lambda: clock.running())

    @property
    def is_timed(self) -> bool:
        """Whether the clock may choose how a loop runs."""
        return self.is_thrifty and self.ledger.allowance < math.inf

    def _allows(self, cost: float, is_hopeful: bool = True) -> bool:
        return self.ledger.allows(cost, is_hopeful, clock.running() - self._started)

    def allows_planning(self, batch: Plannable, is_provisional: bool, replanning: float) -> bool:
        """A batch `is_provisional` if a replay is likely to take its place, with other batches.

        If its statements keep coming on other shapes, `replanning` is the seconds that a plan for them takes.
        """
        if not self.is_thrifty or batch in costs.planned:
            return True
        if replanning and self.is_timed and costs.batches.note(batch) * batch.work * _AN_ELEMENT < 2 * replanning:
            return False
        if _is_free_to_plan(batch):
            return True
        if is_provisional:
            return False
        if not is_worth_planning(work := batch.work, repeats := costs.batches.note(batch)):
            return False
        is_frequent = repeats >= REPEATS_FOR_A_PLAN
        is_hopeful = self.is_hopeful or is_frequent or work >= len(batch.names) * costs.WORTH_OF_A_STEP
        if is_allowed := self._allows(cost := cost_of_planning(batch), is_hopeful):
            note_planned(batch)
        elif is_hopeful:
            self.wanted += cost
        return is_allowed

    def wants_fragment(self, fragment: Replayable) -> bool:
        least = fragment.statements * LEAST_FOR_FRAGMENTS if self.is_thrifty else 0
        return fragment.statements > 0 and fragment.work >= least

    def allows_fragment(self, fragment: Replayable, ahead: int, visits: int) -> bool:
        """Whether to compile a fragment that is known to run `ahead` more times.

        `visits` counts its runs so far if there may be more than `ahead` to come, and is 0 otherwise.
        """
        plain = (fragment.work + fragment.statements * WORTH_OF_A_STATEMENT) * _AN_ELEMENT
        traced = plain + fragment.statements * costs.TRACING_A_STEP
        seconds = clock.running() - self._started + max(ahead * plain, visits * LIKELY_REPEATS * traced)
        is_allowed = not self.is_thrifty or self.ledger.allows(fragment.cost, True, seconds)
        if not (is_allowed or visits):
            self.wanted = max(self.wanted, fragment.cost)
        return is_allowed

    def allows_rewriting(self, call: Counts, is_recording: bool) -> bool:
        """Whether to enter one more function that has never been traced."""
        if call.work >= call.steps * costs.SMALL or not self.is_timed:
            return True
        may_go_native = call.items > 0 and not call.opaque_calls
        if not (is_recording or may_go_native or self.has_large_arguments or suits_fragments(call)):
            return self.ledger.spent <= _SPECULATIVE_REWRITING or self._allows(0.0, is_hopeful=False)
        if not (is_allowed := self._allows(0.0)):
            self.wanted = max(self.wanted, self.ledger.spent)
        return is_allowed

    def objection(self, loop: Counts, further: float, call: Counts, is_recording: bool) -> str:
        """Why a loop should be traced no longer, or "". `further` is its iterations to come, over those so far."""
        steps, statements, work = (each * (1 + further) for each in (loop.steps, loop.statements, loop.work))
        call_steps = call.steps + loop.steps * further
        # A replay gains on far smaller statements than tracing does, but not on steps that are left to NumPy.
        is_mostly_python = steps > PATIENCE + 3 * statements and loop.work < loop.steps * costs.SMALL
        if not self.is_thrifty:
            is_over_items = loop.items > 1 and not loop.statements
            return _ON_ITEMS if is_over_items or (is_mostly_python and loop.steps >= EVIDENCE) else ""
        if loop.replans >= _PATIENCE_FOR_PLANS and loop.work < loop.replans * ALWAYS_WORTH_PLANNING // 2:
            if not (is_recording and self._allows_recording(loop.replans * further * costs.COMPILING_A_STATEMENT)):
                return "its arrays have other shapes in every iteration"
        if loop.steps < EVIDENCE or loop.work >= loop.steps * costs.WORTH_OF_A_STEP:
            return ""
        if call.work >= call_steps * costs.WORTH_OF_A_STEP:  # The rest of the call makes up for it.
            return ""
        if is_mostly_python:
            return _ON_ITEMS
        is_too_fine = statements > 4 * PATIENCE + work / (WORTH_OF_A_CALL // 2)
        if is_recording and not is_too_fine and self._allows_recording(call_steps * costs.RECORDING_A_STEP):
            return ""
        return "its arrays are too small to trace"

    def _allows_recording(self, cost: float) -> bool:
        if not (is_allowed := self._allows(cost)):
            self.wanted = max(self.wanted, 2 * cost)
        return is_allowed
