"""NumPy's functions under `op.`."""

import inspect
import pickle
import re

import numpy as np
import pytest
from judging import assert_same, running_on
from manual import ROOT

import onepass as op
from onepass import functions

NAMES = [name for name in vars(functions) if not name.startswith("_")]
X = np.random.default_rng(0).uniform(0.5, 1.5, (40, 50))
ARGUMENTS = {
    **dict.fromkeys(("power", "arctan2"), (X, X + 1)),
    **dict.fromkeys(("roll", "pad", "repeat", "tile"), (X, 2)),
    "clip": (X, 0.75, 1.25),
    "nonzero": (X > 1,),
    "compress": (X.ravel() > 1, X.ravel()),
    "bincount": ((X.ravel() * 99).astype(int),),
    "searchsorted": (np.linspace(0, 2, 99), X),
}


@pytest.mark.parametrize("name", NAMES)
def test_each_runs_a_kernel_and_is_numpys(name):
    ours, numpys, arguments = getattr(op, name), getattr(np, name), ARGUMENTS.get(name, (X,))
    with running_on("jit"):
        for _ in range(3):
            assert_same(ours(*arguments), numpys(*arguments))
    assert (ours.__name__, ours.__doc__) == (numpys.__name__, numpys.__doc__)
    assert pickle.loads(pickle.dumps(ours)).__wrapped__ is numpys
    assert re.search(rf"`{name}`", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))


def test_keywords_lists_and_signatures():
    assert_same(op.mean(X, axis=0, keepdims=True), X.mean(axis=0, keepdims=True))
    assert op.sum([1, 2]) == 3
    assert inspect.signature(op.roll) == inspect.signature(np.roll)


def test_a_star_import_hides_no_builtin():
    exec("from onepass import *", space := {})
    assert "where" in space and space.keys().isdisjoint({"sum", "min", "max"})
