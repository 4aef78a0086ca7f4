"""Random programs give what the plain function gives, over repeated calls. `make fuzz` runs many more."""

import os
import warnings

import pytest
import random_programs

import onepass as op
from onepass import backends
from onepass.dispatch import policy
from onepass.fusion.function import Fused
from onepass.fusion.replay.compiler import Replay
from onepass.fusion.strategy import Strategy
from onepass.fusion.trace.state import Trace
from onepass.policy import costs

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 2
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))
PARTS = 10
WITH_KERNELS = 6
"""One program in so many. Compiling takes most of their time, so NumPy runs the batches of the others."""
SMALL_THRESHOLDS = {
    "WORTH_PLANNING": 1 << 10,
    "WORTH_OF_A_CALL": 1 << 6,
    "SMALL": 1 << 5,
    "WORTH_OF_A_STEP": 1 << 6,
    "WORTH_OF_A_HELPER": 1 << 8,
    "CALLS_BETWEEN_TRIALS": 2,
    "_PATIENCE": 24,
}
"""With these the default policy takes each of its ways within a few calls on small arrays."""


def counted(monkeypatch, cls, name):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *arguments: calls.append(None) or method(*arguments))
    return calls


def compare(cases, monkeypatch):
    build = backends.build
    op.cache_clear()
    try:
        for place, case in enumerate(cases):
            has_kernels = place % WITH_KERNELS == 0
            monkeypatch.setattr(backends, "build", build if has_kernels else lambda *_: ("numpy", None, "the test's"))
            with warnings.catch_warnings(action="error" if place % 5 == 0 else "ignore"):
                random_programs.compare(SEED * 10**7 + case)
        assert op.cache_info().compiles
    finally:
        op.cache_clear()  # Later tests must not find the refusals.


@pytest.mark.parametrize("part", range(PARTS))
def test_random_programs(part, monkeypatch):
    replays = counted(monkeypatch, Replay, "compiled")
    op.config(backend="jit")
    compare(range(part, CASES, PARTS), monkeypatch)
    assert len(replays) > CASES // PARTS // 4


@pytest.mark.parametrize("part", range(2))
def test_random_programs_under_the_default_policy(part, monkeypatch):
    for name, value in SMALL_THRESHOLDS.items():
        for module in (policy, costs):
            monkeypatch.setattr(module, name, value, raising=False)
    ways = [(Replay, "compiled"), (Trace, "_give_up"), (Trace, "stand_in"), (Fused, "_helper"), (Strategy, "_timed")]
    taken = {name: counted(monkeypatch, cls, name) for cls, name in ways}
    compare(range(CASES + part, CASES + CASES // 4, 2), monkeypatch)
    assert [name for name, calls in taken.items() if not calls] == []
