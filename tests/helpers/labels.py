"""Compares everything that a user could see of two objects of pandas' or xarray's."""

import numpy as np
import pandas as pd
import xarray as xr
from judging import assert_same

LABELLED = (pd.Series, pd.DataFrame, xr.DataArray)


def assert_same_labelled(got, expected, zeros=False):
    assert type(got) is type(expected), (got, expected)
    if type(expected) is tuple:
        for pair in zip(got, expected, strict=True):
            assert_same_labelled(*pair, zeros)
        return
    if type(expected) is str:
        assert got == expected
        return
    if isinstance(expected, xr.DataArray):
        xr.testing.assert_identical(got, expected)
        assert (list(got.coords), got.encoding) == (list(expected.coords), expected.encoding)
    elif isinstance(expected, LABELLED):
        assert_equal = pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal
        assert_equal(got, expected, check_exact=True, check_index_type=True)
        assert got.attrs == expected.attrs
    if not np.asarray(expected).dtype.hasobject:
        assert_same(np.asarray(got), np.asarray(expected), computed=True, zeros=zeros)
        assert np.asarray(got).flags.writeable == np.asarray(expected).flags.writeable


def _parts(thing):
    """The objects that a change made through another labelled object could reach."""
    if isinstance(thing, xr.DataArray):
        return [thing.attrs, *thing.attrs.values(), *thing.coords.variables.values()]
    return [thing.attrs, *thing.attrs.values(), *thing.axes] if isinstance(thing, LABELLED) else []


def sharing(result, operands):
    """What a result has in common with each operand: memory, labels and attributes."""
    if not isinstance(result, (*LABELLED, np.ndarray)):
        return None
    return [
        (
            isinstance(operand, (*LABELLED, np.ndarray)) and np.shares_memory(np.asarray(result), np.asarray(operand)),
            [any(part is other for other in _parts(operand)) for part in _parts(result)],
        )
        for operand in operands
    ]
