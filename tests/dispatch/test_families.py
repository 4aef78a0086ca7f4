"""Calls whose lengths keep changing share one plan, and still give NumPy's result."""

import numpy as np
import pytest
from guarding import guarded
from judging import assert_same, noise

import onepass as op
from onepass.dispatch import policy

TABLE, IMAGES = noise((5000, 24), "i4"), noise((5000, 7, 3), "u1")
INDICES = np.random.default_rng(0).integers(-5000, 5000, 5000)

CALLS = {
    "take rows": lambda lib, part, _: lib.take(TABLE, part(INDICES), 0),
    "take items": lambda lib, part, _: lib.take(INDICES, part(INDICES)),
    "take columns": lambda lib, part, _: lib.take(part(TABLE), INDICES[:9] % 24, 1),
    "add a row": lambda lib, part, _: lib.add(part(TABLE), TABLE[0]),
    "add a reversed array": lambda lib, part, _: lib.add(part(INDICES), part(INDICES)[::-1]),
    "add to short rows": lambda lib, part, _: lib.add(part(IMAGES), IMAGES[0, 0]),
    "where": lambda lib, part, _: lib.where(part(TABLE[:, :1] > 0), part(TABLE), 7),
    "stack": lambda lib, part, _: lib.stack([part(INDICES), part(INDICES + 1)], 1),
    "concatenate": lambda lib, part, other: lib.concatenate([part(TABLE), TABLE[:40], other(TABLE), part(TABLE)]),
}
UNSTRETCHABLE = {
    "outer sum": lambda lib, part, _: lib.add(part(IMAGES[:, 0, :1]), part(IMAGES[:, 0, 0])),
    "stack rows": lambda lib, part, _: lib.stack([part(INDICES), part(INDICES)]),
    "take from a changing table": lambda lib, part, _: lib.take(part(TABLE), INDICES % 2 - 1, 0),
}


@pytest.fixture(autouse=True)
def _plan_everything(monkeypatch):
    op.add(large := np.ones(policy.WORTH_PLANNING), large), op.add(large, large), op.add(large, large)
    op.cache_clear()
    monkeypatch.setattr(policy, "WORTH_PLANNING", 0)
    with op.profile():  # While one is recording, the native entry leaves small calls to Python too.
        yield


def _run(call, lengths):
    for first, second in zip(lengths, reversed(lengths), strict=True):
        parts = [lambda array, length=length: guarded(array[:length], at_end=True) for length in (first, second)]
        assert_same(call(op, *parts), call(np, *parts))


@pytest.mark.parametrize("name", CALLS)
def test_new_lengths_need_no_new_plan(name):
    _run(CALLS[name], range(3000, 3008))
    misses = op.cache_info().misses
    with op.profile() as profile:
        _run(CALLS[name], [4096, 2049, 4095, 2, 3, 64, 65, 129, 1000, 4097, 5000, 777])
    assert {event.backend for event in profile.events} == {"jit"}
    assert op.cache_info().misses == misses


@pytest.mark.parametrize("name", UNSTRETCHABLE)
def test_what_is_not_linear_in_the_length_is_planned_anew(name):
    _run(UNSTRETCHABLE[name], [*range(600, 608), 1, 1024, 513])


def test_lengths_that_stop_matching_and_bad_indices_raise_numpys_errors():
    for length in range(3000, 3008):
        op.add(TABLE[:length], TABLE[:length]), op.take(TABLE, INDICES[:length], 0)
    with pytest.raises(ValueError, match="broadcast"):
        op.add(TABLE[:3100], TABLE[:3101])
    with pytest.raises(IndexError, match="5000 is out of bounds"):
        op.take(TABLE, np.r_[INDICES[:3100], 5000], 0)


def test_joins_of_many_changing_pieces_are_left_to_numpy_after_a_few_plans(monkeypatch):
    monkeypatch.setattr(policy, "_SHARE", 0)
    monkeypatch.setattr(policy, "PLAN_SECONDS", 1e3)
    for lengths in np.random.default_rng(0).integers(2, 99, (270, 45)):
        pieces = [TABLE[:length] for length in lengths]
        with op.profile() as profile:
            assert_same(op.concatenate(pieces), np.concatenate(pieces))
    assert profile.events[0].backend == "numpy"
    assert op.cache_info().misses <= 2
