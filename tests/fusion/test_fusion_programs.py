"""Random programs give what the plain function gives, over repeated calls. `make fuzz` runs many more."""

import os
import warnings

import pytest
import random_programs

import onepass as op
from onepass import backends
from onepass.fusion.replay.compiler import Replay

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 2
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))
PARTS = 10
WITH_KERNELS = 6
"""One program in so many. Compiling takes most of their time, so NumPy runs the batches of the others."""


@pytest.mark.parametrize("part", range(PARTS))
def test_random_programs(part, monkeypatch):
    build, compiled, replays = backends.build, Replay.compiled, []
    monkeypatch.setattr(Replay, "compiled", lambda replay: replays.append(None) or compiled(replay))
    op.config(backend="jit")
    for case in range(part, CASES, PARTS):
        op.cache_clear() if case == part else None
        has_kernels = case // PARTS % WITH_KERNELS == 0
        monkeypatch.setattr(backends, "build", build if has_kernels else lambda *_: ("numpy", None, "the test's"))
        with warnings.catch_warnings(action="error" if case // PARTS % 5 == 0 else "ignore"):
            random_programs.compare(SEED * 10**7 + case)
    assert op.cache_info().compiles
    assert len(replays) > CASES // PARTS // 4
    op.cache_clear()  # Later tests must not find the refusals.
