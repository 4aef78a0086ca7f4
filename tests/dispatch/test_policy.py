"""The rules for when planning and tracing pay, on made-up times and sizes."""

import itertools

import pytest

from onepass.dispatch import policy
from onepass.policy.ledger import Ledger, State
from onepass.policy.repeats import ShapeChurn
from onepass.policy.trials import Trial


def decision(traced, plain):
    """How many calls are timed, and which way wins."""
    trial = Trial(State.TRACED, State.PLAIN)
    for count in itertools.count(1):
        if winner := trial.note(trial.turn, next(traced if trial.turn is State.TRACED else plain), 1):
            return count, winner.value
    return None


@pytest.mark.parametrize(
    ("traced", "plain", "expected"),
    [
        *((0.03, 0.005, (4, "plain")), (0.1, 0.1, (2, "plain")), (0.005, 0.005, (8, "plain"))),
        *((0.001, 0.005, (4, "traced")), (2e-6, 3e-6, (24, "traced"))),
    ],
)
def test_a_trial_stops_as_soon_as_the_difference_is_clear(traced, plain, expected):
    assert decision(itertools.repeat(traced), itertools.repeat(plain)) == expected


def test_a_cold_plain_call_does_not_decide_for_tracing():
    assert decision(itertools.repeat(0.0015), iter([0.005, 0.001, 0.001, 0.001])) == (8, "plain")


def test_a_ledger_is_refilled_by_time_taken_ahead_and_saved():
    ledger = Ledger(allowance=1)
    assert (ledger.allows(1), ledger.allows(2), ledger.allows(0.1, is_hopeful=False)) == (True, False, False)
    ledger.spent = 1
    assert (ledger.allows(1), ledger.allows(1, ahead=2), ledger.allows(1, False, ahead=2)) == (False, True, False)
    ledger.saved = 1
    assert ledger.allows(1)


def test_shapes_that_keep_changing_are_planned_only_if_they_repeat_or_are_huge():
    churn, size = ShapeChurn(), policy.WORTH_PLANNING
    churn.work_per_item = 2
    assert [churn.forbids_planning(shape, size) for shape in "abccd"] == [False, True, True, False, False]
    assert [churn.forbids_planning(shape, size) for shape in "xyxyxyxy"] == [True] * 6 + [False] * 2
    assert not churn.forbids_planning("huge", policy.ALWAYS_WORTH_PLANNING)


def test_a_plan_for_many_arrays_uses_up_the_budget(monkeypatch):
    monkeypatch.setattr(policy.time, "perf_counter", lambda: 0.0)
    few, many = policy.Budget(), policy.Budget()
    assert [(few.allows(1000, 1, 2), many.allows(1000, 1, 64)) for _ in range(2)] == [(True, True), (True, False)]
