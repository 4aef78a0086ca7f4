"""Random loop programs do in native code what they do in CPython. `make fuzz` runs many more."""

import os

import pytest
import random_loops

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 16
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_loops_over_items(part):
    cases = range(part, CASES, PARTS)
    assert sum(random_loops.compare(SEED * 10**7 + case) for case in cases) > 5 * len(cases)
