"""Fused functions that call other libraries, or are sent elsewhere by them."""

import hashlib
import pickle
import subprocess
import sys

import coverage
import cv2
import numba
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from judging import assert_same, running_on
from PIL import Image, ImageFilter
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
    "opencv": lambda t: cv2.blur(t, (3, 3)),
    "numba": lambda t: reversed_rows(t),
    "pillow": lambda t: np.asarray(Image.fromarray((t > t.mean()).astype(np.uint8) * 9).filter(ImageFilter.BLUR)),
    "hashlib": lambda t: t * hashlib.sha256(t).digest()[0],
}
WRITES = {
    "opencv": lambda t: cv2.circle(t, (9, 9), 5, 0, -1),
    "opencv into dst": lambda t: cv2.flip(t * 2, 0, dst=t),
    "numba": lambda t: clear_diagonal(t),
    "shuffle": lambda t: np.random.default_rng(0).shuffle(t),
    "scipy": lambda t: ndimage.uniform_filter(t + 1, 3, output=t),
    "torch": lambda t: torch.from_numpy(t).neg_(),
}


@numba.njit
def reversed_rows(table):
    return table[::-1]


@numba.njit
def clear_diagonal(table):
    for i in range(min(table.shape)):
        table[i, i] = 0


@pytest.mark.parametrize("name", CALLS)
def test_other_libraries_read_a_pending_array(name):
    agree(lambda x, y, i: CALLS[name](x + y) * 2 + 1)


@pytest.mark.parametrize("name", WRITES)
def test_other_libraries_write_between_pending_reads(name):
    def function(x, y, i):
        total = x + y
        before = total * 2
        WRITES[name](total)
        x += before
        WRITES[name](x)
        return before, total - x

    agree(function)


def test_a_pandas_column_fuses():
    frame = pd.DataFrame({"price": np.arange(99.0), "count": np.arange(99)})

    def revenue():
        return frame["price"].to_numpy() * frame["count"].to_numpy() * 1.2

    fused = op.fuse(revenue)
    with running_on("jit"):
        for price in range(4):
            frame.loc[5, "price"] = price
            assert_same(fused(), revenue())


def test_coverage_sees_the_lines_that_ran():
    def function(x):
        y = x * 2
        if x.ndim > 1:
            y = y.T
        return y + 1

    measured = coverage.Coverage(data_file=None, include=[__file__], config_file=False)
    with running_on("jit"), measured.collect():
        assert_same(op.fuse(function)(np.ones(9)), np.full(9, 3.0))
    offsets = {line - function.__code__.co_firstlineno for line in measured.get_data().lines(__file__)}
    assert offsets & {1, 2, 3, 4} == {1, 2, 4}


def test_fusion_resumes_after_scipy():
    def function(x, y, i):
        return (special.erf(ndimage.uniform_filter(x * y + 1, 3) / y) + y) * 2

    agree(function)
    before, _, after = op.fuse(function).explain(*operands()).rpartition("break")
    assert "kernel" in before.partition("\n")[2] and "erf" in after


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
    fused, x, y = op.fuse(function), torch.ones(size), torch.ones(size)
    for count in range(1, 5):
        fused(x, y)
        assert (x[0], x._version, y._version) == (1 + count, count, 0)


def test_a_tensor_that_comes_twice_is_one_array():
    fused, x = op.fuse(lambda x, y: x + 1 if x is y else x + 2), torch.zeros(3)
    assert [fused(x, x)[0] for _ in range(4)] == [1] * 4


AMBIGUOUS = {
    "std": lambda t: t.std(),
    "max": lambda t: (t * 2).max(1)[0],
    "transpose": lambda t: t[1:].transpose(0, 1) * 2,
}


@pytest.mark.parametrize("name", AMBIGUOUS)
@pytest.mark.parametrize("rows", [2, 100_000])
@pytest.mark.parametrize("backend", ["auto", "numpy"])
def test_a_method_with_two_meanings_is_refused_with_numpys_spelling(name, rows, backend):
    fused, tensor = op.fuse(AMBIGUOUS[name]), torch.ones(rows, 3)
    with op.using(backend=backend):
        for _ in range(4):
            fused(tensor.numpy())
            with pytest.raises(TypeError, match=rf"x\.{name}\(\) means one thing in torch.*np\."):
                fused(tensor)


@pytest.mark.parametrize("body", [lambda t: t.sum(dim=0), lambda t: (t + 1).clamp(0, 1), lambda t: torch.relu(t)])
def test_torchs_own_spelling_fails_with_the_reason(body):
    with pytest.raises((TypeError, AttributeError), match="body sees arrays"):
        op.fuse(body)(torch.ones(3))


def test_numpys_spelling_of_those_methods_works():
    def function(t):
        return np.std(t), t.max(axis=1), t.max(), np.asarray(t).std(), t.transpose(1, 0)

    tensor = torch.rand(5, 3)
    for got, expected in zip(op.fuse(function)(tensor), function(tensor.numpy()), strict=True):
        assert np.array_equal(got.numpy(), expected)


@pytest.mark.parametrize("alias", [torch.Tensor.detach, lambda p: p.data, lambda p: p.detach().numpy()])
def test_a_parameter_changes_under_its_alias(alias):
    parameter = torch.nn.Parameter(torch.ones(99))

    @op.fuse
    def change(weights):
        old = weights * 1
        with torch.no_grad():
            parameter.add_(1)
        return weights - old

    with running_on("jit"):
        assert [float(change(alias(parameter))[0]) for _ in range(4)] == [1] * 4


def test_a_fused_write_to_an_inference_tensor_gets_torchs_error():
    fused = op.fuse(lambda x: np.add(x, 1, out=x))
    with torch.inference_mode(), running_on("jit"):
        tensor = torch.zeros(9)
        for _ in range(4):
            fused(tensor)
    with op.using(backend="jit"), pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        fused(tensor)
    assert tensor[0] == 4
