"""Random loop programs do in native code what they do in CPython. `make fuzz` runs many more."""

import os

import pytest
import random_loops

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 25
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize(
    "templates",
    [{}, random_loops.ON_ARRAYS, random_loops.ON_VECTORS, random_loops.ON_THE_TEAM],
    ids=["items", "arrays", "vectors", "team"],
)
def test_random_loops(templates, part):
    cases = range(part, CASES, PARTS)
    assert sum(random_loops.compare(SEED * 10**7 + case, **templates) for case in cases) > 5 * len(cases)
