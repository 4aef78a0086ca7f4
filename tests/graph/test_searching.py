"""The binary search against NumPy's, with the table next to a protected page."""

import numpy as np
import pytest
from guarding import guarded
from judging import assert_same
from lowered import run

from onepass.graph.searching import search, searchsorted
from onepass.graph.sources import Source
from onepass.ir.builder import Expression

RANDOM = np.random.default_rng(0)


def searched(table, keys, side):
    def lower(table, keys, places, temporary):
        expression = Expression(keys.shape)
        key = expression.cast(expression.load(keys), np.result_type(table.dtype, keys.dtype))
        expression.store(places, search(expression, table, key, side))
        return [(expression.region(),)]

    places = np.zeros(keys.shape, np.intp)
    assert run(lower, table, keys, places)
    return places


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("extent", [1, 2, 16, 17, 33, 100, 1025])
def test_every_place_is_found(extent, side):
    table = np.sort(RANDOM.integers(0, extent, extent)).astype("f4")
    keys = np.array([*np.arange(-1, extent + 1, 0.5), np.nan, np.inf, -np.inf, -0.0] * 9)
    for at_end in (False, True):
        assert_same(searched(guarded(table, at_end), keys, side), table.searchsorted(keys, side))


@pytest.mark.parametrize("dtype", ["u1", "i8", "M8[s]"])
def test_other_dtypes_in_a_strided_table(dtype):
    table, keys = np.arange(200)[::-1].astype(dtype)[::-3], np.array([*range(256), -(2**63)]).astype(dtype)
    assert_same(searched(table, keys, "left"), table.searchsorted(keys))


def test_a_table_out_of_order_is_not_left():
    table = guarded(RANDOM.normal(size=77), True)
    assert set(searched(table, RANDOM.normal(size=999), "left")) <= set(range(78))


@pytest.mark.parametrize(("last", "passes"), [(99, True), (98, True), (97, False), (np.nan, False)])
def test_the_order_is_checked(last, passes):
    def lower(table, keys, places, temporary):
        return searchsorted(table, keys, "left").lower(places, (table, Source(keys)), temporary)

    assert run(lower, np.array([*range(99), last], "f8"), np.zeros(99), np.zeros(99, np.intp)) == passes
