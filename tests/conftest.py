import random
from collections import defaultdict

import pytest

import onepass as op


def pytest_addoption(parser):
    parser.addoption("--most-cases", type=int, help="run no more than so many of each test's sets of parameters")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Emulators are too slow for every case. The sample is the same on each run."""
    if most := config.getoption("--most-cases"):
        cases = defaultdict(list)
        for item in items:
            cases[item.nodeid.partition("[")[0]].append(item)
        kept = {
            item for name, group in cases.items() for item in random.Random(name).sample(group, min(most, len(group)))
        }
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture(autouse=True)
def _restore_defaults():
    before = op.config()
    yield
    op.config(**before._asdict())
