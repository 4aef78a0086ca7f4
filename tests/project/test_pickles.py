"""Pickles that earlier releases wrote still open, and work. `pickled.py` says what they hold."""

import pickle
from pathlib import Path

import numpy as np
import pickled
import pytest
from judging import assert_same, run_python, running_on

import onepass as op
from onepass import mx

FOLDER = Path(__file__).parent / "pickles"
X = np.arange(100.0)


@pytest.fixture(params=["a99319e", "6510145"])
def release(request):
    return request.param


def stored(release, name, group):
    pickles = pickle.loads((FOLDER / release / name).read_bytes())
    return {key: data for (each, key), data in pickles.items() if each == group}


def assert_fused_and_right(function):
    with running_on("jit"):
        assert_same(function(X), 3 * X + 1)


def test_the_operators_and_controls(release):
    pickles = stored(release, "names.pickle", "public")
    if release == "a99319e":
        del pickles["show_config"]  # It has moved, and no stored object has a reason to hold it.
    assert len(pickles) >= 26
    for name, data in pickles.items():
        assert pickle.loads(data) is getattr(op, name)


def test_what_the_first_release_did_not_have():
    loaded = {name: pickle.loads(data) for name, data in stored("6510145", "names.pickle", "later").items()}
    assert_fused_and_right(loaded["inexact"])
    assert not loaded["inexact"]._exact
    assert_same([loaded["sum"](X), loaded["exp"](X), loaded["a ufunc's method"](X)], [X.sum(), np.exp(X), X.sum()])
    for name, now in pickled.later_things(pickled).items():
        assert type(loaded[name]) is type(now)


def test_mx_arrays(release):
    pickles = stored(release, "names.pickle", "mx")
    assert_same(pickle.loads(pickles["np"]), mx.np.array([[1, 2], [3, 4]]))
    assert_same(pickle.loads(pickles["nd"]), mx.nd.array([1, 2], dtype="int32"))


@pytest.mark.parametrize("name", pickled.functions(pickled))
def test_a_modules_fused_functions_by_name(release, name):
    function = pickle.loads(stored(release, "names.pickle", "module")[name])
    assert_fused_and_right(function)
    assert (function is pickled.affine) == (name == "function")


def test_a_scripts_fused_functions_by_name(release):
    loading = f"""
from test_pickles import assert_fused_and_right, stored

loaded = {{name: pickle.loads(data) for name, data in stored({release!r}, "names.pickle", "script").items()}}
for function in loaded.values():
    assert_fused_and_right(function)
print(len(loaded), loaded["function"] is affine)
"""
    assert run_python(Path(pickled.__file__).read_text() + loading) == "4 True"


@pytest.mark.parametrize("name", [*pickled.functions(pickled), "closure"])
def test_fused_functions_by_value(release, name):
    if not (FOLDER / release / pickled.CODE_FILE).exists():
        pytest.skip("none was written by this version of Python")
    assert_fused_and_right(pickle.loads(stored(release, pickled.CODE_FILE, "script")[name]))
