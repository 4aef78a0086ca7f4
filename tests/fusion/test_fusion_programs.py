"""Random programs give what the plain function gives, over repeated calls. `make fuzz` runs many more."""

import itertools
import os
import random
import warnings

import pytest
import random_programs

import onepass as op
from onepass import backends
from onepass.dispatch import policy
from onepass.fusion import loops, strategy
from onepass.fusion.base import Owner
from onepass.fusion.replay.compiler import Replay
from onepass.fusion.trace.journal import Journal
from onepass.policy import clock, costs, limits

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 2
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))
PARTS = 10
WITH_KERNELS = 6
"""One program in so many. Compiling takes most of their time, so NumPy runs the batches of the others."""
SMALL_THRESHOLDS = [
    (policy, {"WORTH_PLANNING": 1 << 10, "WORTH_OF_A_CALL": 1 << 6}),
    (costs, {"SMALL": 1 << 5, "WORTH_OF_A_STEP": 1 << 6, "WORTH_PLANNING": 1 << 10}),
    (limits, {"EVIDENCE": 2, "PATIENCE": 4}),
    (strategy, {"_SHORT_CALL": 0.03, "_GROWTH": 64, "_LONGEST_REST": 1}),
    (loops, {"_LEAST_RUNS": 2}),
]
"""With these, and a clock that jumps, the default policy takes each of its ways within a few calls on small arrays."""


def counted(monkeypatch, cls, name):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *arguments: calls.append(None) or method(*arguments))
    return calls


def compare(cases, monkeypatch, calls=7, writer=random_programs.Writer):
    build = backends.build
    op.cache_clear()
    try:
        for place, case in enumerate(cases):
            has_kernels = place % WITH_KERNELS == 0
            monkeypatch.setattr(backends, "build", build if has_kernels else lambda *_: ("numpy", None, "the test's"))
            with warnings.catch_warnings(action="error" if place % 5 == 0 else "ignore"):
                random_programs.compare(SEED * 10**7 + case, calls, writer)
        assert op.cache_info().compiles
    finally:
        op.cache_clear()  # Later tests must not find the refusals.


@pytest.mark.parametrize("part", range(PARTS))
def test_random_programs(part, monkeypatch):
    replays = counted(monkeypatch, Replay, "compiled")
    op.config(backend="jit")
    compare(range(part, CASES, PARTS), monkeypatch)
    assert len(replays) > CASES // PARTS // 4


@pytest.mark.parametrize("part", range(PARTS))
def test_random_loops_are_replayed_in_fragments(part, monkeypatch):
    plays = counted(monkeypatch, Journal, "note_fragment")
    op.config(backend="jit")
    compare(range(part, CASES // 2, PARTS), monkeypatch, 4, random_programs.LoopWriter)
    assert len(plays) > 2 * CASES // PARTS


def changes_of_state(monkeypatch, cls):
    changes = set()

    def store(self, name, value):
        if name == "state" and vars(self).get(name, value) is not value:
            changes.add(f"{self.state.value} to {value.value}")
        vars(self)[name] = value

    monkeypatch.setattr(cls, "__setattr__", store)
    return changes


@pytest.fixture
def restless_policy(monkeypatch):
    for module, values in SMALL_THRESHOLDS:
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    draw = random.Random(SEED)
    monkeypatch.setattr(clock, "now", itertools.accumulate(iter(lambda: 10 ** draw.uniform(-5, -1), 0)).__next__)
    monkeypatch.setattr(clock, "_building", 0.0)


@pytest.mark.usefixtures("restless_policy")
def test_random_loops_under_the_default_policy(monkeypatch):
    plays = counted(monkeypatch, Journal, "note_fragment")
    monkeypatch.setattr(limits, "LEAST_FOR_FRAGMENTS", 8)
    monkeypatch.setattr(limits, "MOST_UNROLLED_STEPS", 8)
    monkeypatch.setattr(limits, "MOST_UNROLLED_ITERATIONS", 4)
    compare(range(CASES, CASES + CASES // 8), monkeypatch, 4, random_programs.LoopWriter)
    assert len(plays) > CASES // 8


@pytest.mark.usefixtures("restless_policy")
def test_random_programs_enter_and_leave_every_state(monkeypatch):
    of_functions, of_loops = changes_of_state(monkeypatch, strategy.Strategy), changes_of_state(monkeypatch, loops.Loop)
    helpers = counted(monkeypatch, Owner, "helper")
    compare(range(CASES, CASES + CASES // 4), monkeypatch, calls=16)
    assert helpers
    assert of_loops == {"plain to native", "native to plain"}
    left, entered = zip(*[each.split(" to ") for each in of_functions], strict=True)
    assert set(left) == set(entered) == {"plain", "traced", "replayed", "native"}, of_functions
