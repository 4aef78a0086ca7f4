"""Programs that a trace or a replay could get wrong. Most are called with some arguments, and then with others."""

import functools
import operator
import sys
import types
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from random_programs import describe

import onepass as op

SIZE = 2000


def ramp(dtype=float):
    return np.arange(SIZE).astype(dtype)


def box(**attributes):
    return types.SimpleNamespace(**attributes)


def twice(thing):
    return thing, thing


def two_views():
    return (whole := ramp())[:], whole[:]


def windows_after_a_write(x):
    windows = sliding_window_view(x, 3)
    x += 1
    return windows[:, 0] + windows[:, 2]


def write_under_a_read_only_view(x):
    doubled = np.broadcast_to(x, x.shape) * 2
    x += doubled
    return x[ramp(int) + 1]


def copy_into(target, source):
    target[:] = source
    return source * 2


def a_length_that_max_gives_back(x, k):
    length = len(x)
    return x * max(length, k) + x / length


def a_length_that_remainder_gives_back(x, k):
    length = len(x)
    return x * (length % k) + x / length


def small_table_written_by_numpy(x, places):
    table = np.ones((2, 2))
    table @= x[:4].reshape(2, 2)
    marks = np.zeros(9)
    marks.put(places, 1)
    return x * 2, table, marks


def power_at(x):
    before = x + 1
    np.float_power.at(x, [2, 3], 2)
    return before, x + 1


def median_in_place(x):
    before = x + 1
    return before, np.median(x, 0, None, True), x + 1


def store_that_fails(x, thing):
    try:
        thing.value = 1
    except AttributeError:
        return x + 1


def count_then_scale(x, k, state):
    state.calls = True
    return x * k


def write_then_divide(x, k):
    x += 1
    return 1 / k


def add_then_count(x, first, second):
    before = len(second)
    first["new"] = 1
    return x * before + len(second)


def add_then_count_once(x, first, second):
    first["new"] = 1
    return x + len(second)


def store_between_reads(x, thing, fields):
    before = fields["value"]
    thing.value = 7
    return x * before + fields["value"]


def store_twice(x, first, second):
    first.value, second.value = 1, 2
    return x * first.value


def with_its_fields():
    return ramp(), (thing := box(value=1)), vars(thing)


def fraction_or_not(x):
    fraction, _ = np.modf((x * 2).sum())
    return x + 1 if fraction else x


def nested(x):
    result = x * 2
    for _ in range(250):
        result = (result,)
    return result


def resized(x):
    y = x * 2
    y.resize(2 * SIZE)
    return y


class Lazy:
    def __init__(self, is_known):
        self.u = ramp()
        if is_known:
            self.total, self.extra = 1.5, 2.5

    @functools.cached_property
    def total(self):
        return float(self.u.sum())

    def __getattr__(self, name):
        if name != "extra":
            raise AttributeError(name)
        return float(self.u.max())

    def cached(self):
        self.u += 1
        return self.u / self.total

    def missing(self):
        self.u += 1
        return self.u / self.extra


def with_a_shared_key(k):
    return ramp(), {(key := float("2.5")): 1}, k or key


def with_a_nested_list(shared=[]):  # noqa: B006
    """The list of each call is changed afterwards."""
    for earlier in shared:
        earlier[0] = 9
    shared.append([1, 2])
    return ramp(), (shared[-1],)


def floats_as_bytes(offset, count=50_000):
    octets = np.zeros(4 * count + 4, np.uint8)[offset:][: 4 * count]
    octets[:] = np.random.default_rng(1).standard_normal(count, "f4").view(np.uint8)
    return [octets]


CASES = {
    "bytes at an odd address": (
        lambda octets: (octets.view("f4").sum(keepdims=True), octets.view("f4").reshape(2, -1).sum(1)),
        lambda: floats_as_bytes(0),
        lambda: floats_as_bytes(1),
    ),
    "windows of a pending result": (lambda x: sliding_window_view(x * 2, 3).sum(-1), lambda: [ramp()], None),
    "windows after a write": (windows_after_a_write, lambda: [ramp()], None),
    "a read-only view": (write_under_a_read_only_view, lambda: [ramp()], None),
    "a copy onto itself": (copy_into, two_views, lambda: [ramp() + 1, ramp()]),
    "shared memory": (lambda x, y: x + np.may_share_memory(x, y), two_views, lambda: [ramp(), ramp()]),
    "max": (a_length_that_max_gives_back, lambda: [ramp(), 1500], lambda: [ramp(), 3000]),
    "remainder": (a_length_that_remainder_gives_back, lambda: [ramp(), 3000], lambda: [ramp(), 1500]),
    "max of arrays": (
        lambda x, a, b: x * max(a, b),
        lambda: [ramp(), np.array(1.0), np.array(2.0)],
        lambda: [ramp(), np.array(3.0), np.array(2.0)],
    ),
    "a key": (
        lambda x, table, k: [x * key + k for key in table],
        lambda: with_a_shared_key(None),
        lambda: with_a_shared_key(4.5),
    ),
    "enumerate": (
        lambda x, k: [x + place for place, _ in enumerate("ab", start=k)],
        lambda: [ramp(), 5000],
        lambda: [ramp(), 6000],
    ),
    "one of NumPy's functions": (lambda x, f: x + f(SIZE), lambda: [ramp(), np.ones], lambda: [ramp(), np.hanning]),
    "a listed function": (lambda x, f: x + f(x), lambda: [ramp(), np.isscalar], lambda: [ramp(), np.iterable]),
    "an operator": (lambda x, f: f(x, x), lambda: [ramp(), op.add], lambda: [ramp(), op.subtract]),
    "a unit of time": (
        lambda x, step: x + step,
        lambda: [ramp("m8[ms]"), np.timedelta64(1, "s")],
        lambda: [ramp("m8[ms]"), np.timedelta64(1, "us")],
    ),
    "a unit in the data": (
        lambda x, dates: (x + 1, dates.astype("M8") + np.timedelta64(1, "D")),
        lambda: [ramp(), np.full(99, "2020-01-01", "U16")],
        lambda: [ramp(), np.full(99, "2020-01-01T10:30", "U16")],
    ),
    "an item that is None": (
        lambda x, dates: (x + 1, dates.item(0)),
        lambda: [ramp(), np.array(["NaT"], "M8[D]")],
        lambda: [ramp(), np.array(["2020-01-01"], "M8[D]")],
    ),
    "a small table": (small_table_written_by_numpy, lambda: [ramp(), np.array([1])], lambda: [ramp(), np.array([2])]),
    "ufunc.at": (power_at, lambda: [ramp()], None),
    "overwrite_input": (median_in_place, lambda: [ramp()[::-1].copy()], None),
    "a store that fails": (store_that_fails, lambda: [ramp(), object()], None),
    "an integer out of range": (
        count_then_scale,
        lambda: [ramp("i2"), 2000, box()],
        lambda: [ramp("i2"), 200_000, box()],
    ),
    "dicts that become one": (add_then_count, lambda: [ramp(), {}, {}], lambda: [ramp(), *twice({})]),
    "an empty dict": (add_then_count_once, lambda: [ramp(), {}, {}], lambda: [ramp(), *twice({})]),
    "two stores": (store_twice, lambda: [ramp(), box(), box()], lambda: [ramp(), *twice(box())]),
    "an object's dict": (store_between_reads, lambda: [ramp(), box(value=1), {"value": 1}], with_its_fields),
    "a part of a tuple": (fraction_or_not, lambda: [ramp() + 0.0001], lambda: [ramp()]),
    "a cached property": (Lazy.cached, lambda: [Lazy(True)], lambda: [Lazy(False)]),
    "__getattr__": (Lazy.missing, lambda: [Lazy(True)], lambda: [Lazy(False)]),
    "a list in a tuple": (lambda x, rows: np.dot(rows, x[:2] + 1), with_a_nested_list, None),
    "a deferred ValueError": (
        lambda x, which: np.choose(which, [x, x]).sum(),
        lambda: [ramp(), ramp(int)],
        lambda: [ramp(), ramp(int) % 2],
    ),
}


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except Exception as error:
        result = repr(error)
    return describe([result, [each for each in arguments if type(each) is not object]], [])


@pytest.mark.parametrize("name", CASES)
def test_it_does_what_the_plain_function_does(name):
    function, first, second = CASES[name]
    fused = op.fuse(function)
    for make in [first] * 3 + [second or first] * 3 + [first]:
        with op.using(backend="jit"):
            got = outcome(fused, make())
        assert got == outcome(function, make())


@pytest.mark.parametrize("depth", [0, 1])
def test_an_attribute_that_has_become_a_property_is_read_at_its_statement(depth):
    class Model(type("Base", (), {})):
        @op.fuse
        def step(self, x):
            x += 1
            return x * self.scale + self.scale

    model, x, seen = Model(), ramp(), []
    model.scale = 2.0
    with op.using(backend="jit"):
        model.step(x), model.step(x)
        Model.__mro__[depth].scale = property(lambda self: seen.append(x[0]) or 3.0)
        assert (model.step(x)[0], seen) == (12, [3, 3])


@pytest.mark.skipif(sys.gettrace() is not None, reason="a line tracer holds a reference of its own")
def test_an_array_can_be_resized():
    with op.using(backend="jit"):
        assert outcome(op.fuse(resized), [ramp()]) == outcome(resized, [ramp()])


def test_the_time_of_day_is_no_constant():
    fused = op.fuse(lambda x: (x + 1, np.datetime64("now"), np.array(["today"], "M8[D]")))
    assert "time of day" in fused.explain(ramp())


def test_a_warning_that_has_become_an_error_comes_at_its_statement():
    fused, x = op.fuse(write_then_divide), np.zeros(99)
    with op.using(backend="jit"):
        with warnings.catch_warnings(action="ignore"):
            for _ in range(3):
                fused(x, np.float64(1))
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            fused(x, np.float64(0))
    assert x[0] == 4


def test_a_deeply_nested_result():
    fused = op.fuse(nested)
    with op.using(backend="jit"):
        for _ in range(3):
            assert functools.reduce(operator.getitem, [0] * 250, fused(ramp()))[1] == 2


@pytest.mark.parametrize("constant", [lambda: np.float64(1) / 0, lambda: np.log(np.zeros(1))])
def test_arithmetic_on_constants_warns_every_time(constant):
    fused = op.fuse(lambda x: x + constant())
    for _ in range(3):
        with op.using(backend="jit"), pytest.warns(RuntimeWarning, match="divide by zero"):
            fused(ramp())


def test_looking_for_large_arrays_computes_no_cached_property():
    class Grid:
        @functools.cached_property
        def points(self):
            return np.full(9, self.start)

    def function(grid):
        grid.start = 2.0
        return grid.points * 2

    fused, warm, cold = op.fuse(function), Grid(), Grid()
    function(warm)
    for _ in range(3):
        fused(warm)
    cold.start = 1.0
    assert fused(cold)[0] == 4


def test_the_layout_of_a_sum_of_large_arrays():
    def function(x):
        return sum([x.T, x]), sum(each * 2 for each in (x.T, x)), sum(each * 2 for each in (x.astype("f4"), x.T))

    with op.using(backend="jit"):
        assert outcome(op.fuse(function), [np.ones((300, 300))]) == outcome(function, [np.ones((300, 300))])


def test_dtypes_that_differ_only_in_a_parameter():
    scaled, indices = np._core._multiarray_umath._get_sfloat_dtype(), ramp(int)
    fused = op.fuse(lambda x, i: (x[i], i + 1))
    with op.using(backend="jit"):
        for factor in (1.0, 1.0, 1.0, 2.0):
            assert fused(ramp().view(scaled(factor)), indices)[0].dtype == scaled(factor)
