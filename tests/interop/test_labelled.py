"""pandas and xarray objects get what NumPy's function gives for them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from judging import assert_same, running_on

import onepass as op

SERIES = pd.Series([1.0, 2.0, 3.0, 4.0], list("abcd"), name="left")
FRAME = pd.DataFrame(np.arange(8.0).reshape(4, 2), list("abcd"), ["x", "y"])
GRID = xr.DataArray(np.arange(8.0).reshape(4, 2), {"row": list("abcd"), "column": [10, 20]}, name="grid")
PAIRS = {"series": (SERIES, SERIES[::-1]), "frame": (FRAME, FRAME.iloc[::-1, ::-1]), "grid": (GRID, GRID.T)}
CALLS = {
    **{
        name: lambda library, a, b, name=name: getattr(library, name)(a, b)
        for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    },
    "add to an array": lambda library, a, b: library.add(np.ones(a.shape), a),
    "add to a list": lambda library, a, b: library.add(np.ones(a.shape).tolist(), a),
    "add with keywords": lambda library, a, b: library.add(a, 1, dtype=np.float32),
    "where": lambda library, a, b: library.where(a > 2, a, 0),
    "take": lambda library, a, b: library.take(a, [2, 0]),
    "take on an axis": lambda library, a, b: library.take(a, np.array([2, 0]), axis=0),
    "take clipped": lambda library, a, b: library.take(a, [9, 0], 0, mode="clip"),
    "take by labelled indices": lambda library, a, b: library.take(np.arange(9.0), a.astype(int)),
    "take_along_axis": lambda library, a, b: library.take_along_axis(a, np.zeros(a.shape, int), 0),
    "split": lambda library, a, b: library.split(a, 2),
    "array_split": lambda library, a, b: library.array_split(a, 3),
    "concatenate": lambda library, a, b: library.concatenate([a, a]),
    "stack": lambda library, a, b: library.stack([a, a], axis=1),
    "ascontiguousarray": lambda library, a, b: library.ascontiguousarray(b),
}


def assert_identical(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, xr.DataArray):
        xr.testing.assert_identical(got, expected)
    elif isinstance(expected, pd.Series | pd.DataFrame):
        pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(expected), check_exact=True)
    else:
        assert_same(got, expected)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_numpys_result_or_numpys_error(call, pair):
    try:
        expected = call(np, *pair)
    except Exception as error:
        with pytest.raises(type(error)), op.using(backend="jit"):
            call(op, *pair)
    else:
        with op.using(backend="jit"):
            assert_identical(call(op, *pair), expected)
            with op.profile():  # Then it is Python that dispatches.
                assert_identical(call(op, *pair), expected)


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_sums_and_fused_functions_align_labels(pair):
    a, b = pair
    with op.using(backend="jit"):
        assert_identical(op.add_n([a, b, a]), a + b + a)
        assert_identical(op.add_n([a]), a)
        assert_identical(op.fuse(lambda a, b: a * 2 - b)(a, b), a * 2 - b)


@pytest.mark.parametrize("function", [op.subtract, op.fuse(lambda a, b: a - b)])
def test_kernels_run_under_apply_ufunc(function):
    other = GRID.T[:, ::-1] * 3
    with running_on("jit"):
        assert_identical(xr.apply_ufunc(function, GRID, other, join="inner"), GRID - other)
    with running_on("jit"):
        lazy = xr.apply_ufunc(function, GRID.chunk(2), GRID * 3, dask="parallelized", output_dtypes=[float])
        assert_identical(lazy.compute(scheduler="synchronous"), GRID - GRID * 3)
