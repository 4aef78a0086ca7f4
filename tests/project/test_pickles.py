"""Pickles that release 0.1.0 wrote still open, and work. `pickled.py` says what they hold."""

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


def stored(name, group):
    return {key: data for (each, key), data in pickle.loads((FOLDER / name).read_bytes()).items() if each == group}


def assert_fused_and_right(function):
    with running_on("jit"):
        assert_same(function(X), 3 * X + 1)


def test_the_operators_and_controls():
    pickles = stored("names.pickle", "public")
    del pickles["show_config"]  # It has moved, and no stored object has a reason to hold it.
    assert len(pickles) == 26
    for name, data in pickles.items():
        assert pickle.loads(data) is getattr(op, name)


def test_mx_arrays():
    pickles = stored("names.pickle", "mx")
    assert_same(pickle.loads(pickles["np"]), mx.np.array([[1, 2], [3, 4]]))
    assert_same(pickle.loads(pickles["nd"]), mx.nd.array([1, 2], dtype="int32"))


@pytest.mark.parametrize("name", pickled.functions(pickled))
def test_a_modules_fused_functions_by_name(name):
    function = pickle.loads(stored("names.pickle", "module")[name])
    assert_fused_and_right(function)
    assert (function is pickled.affine) == (name == "function")


def test_a_scripts_fused_functions_by_name():
    loading = """
from test_pickles import assert_fused_and_right, stored

loaded = {name: pickle.loads(data) for name, data in stored("names.pickle", "script").items()}
for function in loaded.values():
    assert_fused_and_right(function)
print(len(loaded), loaded["function"] is affine)
"""
    assert run_python(Path(pickled.__file__).read_text() + loading) == "4 True"


@pytest.mark.skipif(not (FOLDER / pickled.CODE_FILE).exists(), reason="none was written by this version of Python")
@pytest.mark.parametrize("name", [*pickled.functions(pickled), "closure"])
def test_fused_functions_by_value(name):
    assert_fused_and_right(pickle.loads(stored(pickled.CODE_FILE, "script")[name]))
