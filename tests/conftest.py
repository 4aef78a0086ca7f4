import os
import random
import shutil
import tempfile
from collections import defaultdict

import pytest

import onepass as op
from onepass.policy.ledger import Ledger
from onepass.support import sources


def pytest_configure(config):
    """Each run has a cache of machine code to itself, which its workers and other processes inherit."""
    # Tests replace kernels' generators, which a look-up by key would skip. test_disk_cache.py tests that.
    sources.fingerprint = lambda *_: None
    if not hasattr(config, "workerinput"):
        folder = os.environ["ONEPASS_CACHE_DIR"] = tempfile.mkdtemp(prefix="onepass-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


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
def _restore_defaults(monkeypatch):
    monkeypatch.setattr(Ledger, "reserve", Ledger.reserve)  # No test may spend another's.
    before = op.config()
    yield
    op.config(**before._asdict())
