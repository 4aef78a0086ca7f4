"""Fused functions that call other libraries, or are sent elsewhere by them."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from judging import assert_same, running_on
from scipy import fft, linalg, ndimage, signal, sparse, special, stats
from test_fusion import agree, operands

import onepass as op

CALLS = {
    "fft": lambda t: fft.rfft(t).real,
    "linalg": lambda t: linalg.solve(t[:9, :9], t[:9, 9]),
    "signal": lambda t: signal.convolve(t[0], t[1], "same"),
    "sparse": lambda t: sparse.csr_array(t) @ t.T,
    "stats": lambda t: stats.zscore(t) + stats.norm.pdf(t),
    "series": lambda t: pd.Series(t[0]).rolling(3).mean().to_numpy(),
    "series arithmetic": lambda t: (pd.Series(np.ones(t.shape[1])) + t[0]).to_numpy(),
    "data frame": lambda t: pd.DataFrame({"a": t[0], "b": t[1] > 9}).groupby("b").a.sum().to_numpy(),
    "data frame of a matrix": lambda t: pd.DataFrame(t).cumsum().to_numpy(),
    "xarray": lambda t: xr.DataArray(t, dims=("y", "x")).mean("x").values,
    "from_dlpack": lambda t: torch.from_dlpack(t).sum(0).numpy(),
}


@pytest.mark.parametrize("name", CALLS)
def test_other_libraries_take_a_stand_in(name):
    agree(lambda x, y, i: CALLS[name](x + y) * 2 + 1)


def test_fusion_resumes_after_scipy():
    def function(x, y, i):
        return (special.erf(ndimage.uniform_filter(x * y + 1, 3) / y) + y) * 2

    agree(function)
    assert op.fuse(function).explain(*operands()).splitlines()[-2].startswith("  kernel (jit): add, multiply")


def test_a_function_of_a_script_pickles_by_name_and_by_value():
    script = """if True:
        import pickle, sys, cloudpickle, onepass as op
        @op.fuse
        def power(x, times=3):
            return x * power(x, times - 1) if times else 1
        assert pickle.loads(pickle.dumps(power)) is power
        sys.stdout.buffer.write(cloudpickle.dumps(power))
    """
    power = pickle.loads(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)
    with running_on("jit"):
        assert_same(power(np.arange(9)), np.arange(9) ** 3)
    assert power.__qualname__ == "power"


@pytest.mark.parametrize("size", [9, 30_000])
def test_every_write_to_a_tensor_is_counted_and_nothing_else(size):
    op.add(np.ones(1 << 19), 1)  # Later calls take a short cut, once there is generated code.
    reads = op.fuse(lambda x, y: (x * 2 + y, x, y[1:]))
    writes = op.fuse(lambda x, y: np.add(x, y, x))
    may_write = op.fuse(lambda x, y, really: np.add(x, y, x) if really else x + y)
    x, y = torch.ones(size), torch.ones(size)
    for _ in range(12):
        total, same, view = reads(x, y)
        may_write(x, y, 0)
        assert (total.tolist(), same is x, view.data_ptr()) == ([3] * size, True, y[1:].data_ptr())
    assert (x._version, y._version) == (0, 0)
    for _ in range(12):
        assert writes(x, y) is may_write(x, y, 1) is x
    assert (x._version, y._version, x[0]) == (24, 0, 25)
    with pytest.raises(RuntimeError, match="requires grad"):
        reads(x.requires_grad_(), y)


def through_the_array(x, y):
    np.asarray(x)[...] += np.asarray(y)


def through_the_iterator(x, y):
    x.flat[0] += 1


def by_keyword(x, y):
    if x.ndim:
        np.copyto(src=np.asarray(y) + x.max(), dst=x)


@pytest.mark.parametrize("size", [9, 30_000])
@pytest.mark.parametrize("function", [through_the_array, through_the_iterator, by_keyword])
def test_a_write_that_the_tracer_does_not_make_is_counted(function, size):
    op.add(np.ones(1 << 19), 1)
    fused, x, y = op.fuse(function), torch.ones(size), torch.ones(size)
    for count in range(1, 5):
        fused(x, y)
        assert (x[0], x._version, y._version) == (1 + count, count, 0)


def test_a_tensor_that_comes_twice_is_one_array():
    op.add(np.ones(1 << 19), 1)
    fused, x = op.fuse(lambda x, y: x + 1 if x is y else x + 2), torch.zeros(3)
    assert [fused(x, x)[0] for _ in range(4)] == [1] * 4
