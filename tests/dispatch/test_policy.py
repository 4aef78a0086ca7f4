"""The rules for when planning and tracing pay, on made-up times and sizes."""

import pytest

from onepass.dispatch import policy
from onepass.policy import costs


def calls_to_decide(traced, plain):
    """How many calls are timed, and whether the next ones run plain."""
    trials = costs.Trials()
    for count in range(1, 9):
        if trials.note_plain(plain, 1) if trials.wants_plain else trials.note_traced(traced, 1, 10, False):
            return count, True
    return None, False


@pytest.mark.parametrize(
    ("traced", "plain", "decision"),
    [
        *((0.03, 0.005, (3, True)), (0.1, 0.1, (3, True)), (0.005, 0.005, (7, True))),
        *((0.001, 0.005, (None, False)), (0.001, 0.00005, (2, True))),
    ],
)
def test_trials_stop_as_soon_as_the_difference_is_clear(traced, plain, decision):
    assert calls_to_decide(traced, plain) == decision


def test_a_cold_plain_call_does_not_decide_for_tracing():
    trials, plain_times = costs.Trials(), iter([0.005, 0.001, 0.001])
    rests = [
        trials.note_plain(next(plain_times), 1) if trials.wants_plain else trials.note_traced(0.0015, 1, 10, False)
        for _ in range(7)
    ]
    assert [rest > 0 for rest in rests] == [False] * 6 + [True]


def test_shapes_that_keep_changing_are_planned_only_if_they_repeat_or_are_huge():
    novelty, size = costs.Novelty(), policy.WORTH_PLANNING
    novelty.work_per_item = 2
    assert [novelty.forbids_planning(shape, size) for shape in "abccd"] == [False, True, True, False, False]
    assert [novelty.forbids_planning(shape, size) for shape in "xyxyxyxy"] == [True] * 6 + [False] * 2
    assert not novelty.forbids_planning("huge", policy.ALWAYS_WORTH_PLANNING)


def test_a_plan_for_many_arrays_uses_up_the_budget(monkeypatch):
    monkeypatch.setattr(policy.time, "perf_counter", lambda: 0.0)
    few, many = policy.Budget(), policy.Budget()
    assert [(few.allows(1000, 1, 2), many.allows(1000, 1, 64)) for _ in range(2)] == [(True, True), (True, False)]
