"""Under `fuse`, pandas' and xarray's objects give what their libraries give, and kernels do the work."""

import copy
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from judging import assert_same
from labels import assert_same_labelled, sharing
from pandas.core.computation import expressions

import onepass as op

ROWS = 150
TIMES = pd.date_range("2020-01-01", periods=ROWS, freq="h", tz="UTC", name="time")
INDEXES = {
    "range": pd.RangeIndex(ROWS),
    "times": TIMES,
    "strings": pd.Index([f"row {row % 70}" for row in range(ROWS)]),
    "levels": pd.MultiIndex.from_product([list("abc"), range(ROWS // 3)], names=["letter", None]),
}


def numbers(shape, dtype="f8", seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind != "f":
        return generator.integers(0 if dtype in ("?", "u1") else -4, 2 if dtype == "?" else 5, shape).astype(dtype)
    values = generator.normal(size=shape) * 2
    special = generator.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
    return np.where(generator.random(shape) < 0.1, special, values).astype(dtype)


def series(dtype="f8", seed=0, index=TIMES, name="x"):
    return pd.Series(numbers(ROWS, dtype, seed), index, name=name)


def frame(dtype="f8", seed=0, index=TIMES, order="F"):
    return pd.DataFrame(numbers((ROWS, 3), dtype, seed).copy(order), index, list("abc"), copy=False)


def grid(dtype="f8", seed=0, dims=("time", "place"), name="x"):
    coords = {"time": np.arange(ROWS), "place": ("place", list("abc"), {"long_name": "Place"})}
    shape = [{"time": ROWS, "place": 3}[dim] for dim in dims]
    labelled = xr.DataArray(numbers(shape, dtype, seed), {dim: coords[dim] for dim in dims}, dims, name)
    return labelled.assign_coords(height=2.0)


def outcome(function, arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments)
        except Exception as error:
            return repr(error), None
    return result, {(each.category, str(each.message).partition(" encountered")[0]) for each in caught}


def compare(function, *arguments, unused_may_warn=False, zeros=False):
    """Returns the kernels and the breaks. The fused call is first, so that no freed block holds the right values."""
    with op.using(backend="jit"), op.profile() as profile:
        got, warned = outcome(op.fuse(function), arguments)
    expected, to_warn = outcome(function, arguments)
    assert_same_labelled(got, expected, zeros)
    assert sharing(got, arguments) == sharing(expected, arguments)
    assert warned == to_warn or (unused_may_warn and warned <= to_warn)
    parts = [part for event in profile.events for part in event.parts]
    kernels = [part.name for part in parts if part.kind == "kernel" and profile.events[0].backend == "jit"]
    return kernels, [part for part in parts if part.kind == "break"]


MAKERS = {"series": series, "frame": frame, "grid": grid}
ONE_KERNEL = {
    "arithmetic": lambda a, b: (a * b + 1) / (a - 0.5) ** 2 - 2 * b,
    "comparisons": lambda a, b: ((a > b) | (b == 0)) & ~(1 <= a),  # noqa: SIM300 - the reflected one is under test.
    "arrays with no axes": lambda a, b, half=np.array(0.5): a * half - b / half,  # noqa: B008
    "signs": lambda a, b: abs(-a) + (+b),
    "ufuncs": lambda a, b: np.maximum(np.floor(a), np.abs(b)),
    "ufuncs that are operators": lambda a, b: np.less(np.negative(a), b),
    "NumPy's where": lambda a, b: np.where(a > b, a * 2, 0),
    "its own values": lambda a, b: (a + b).values.T > 0,
}
if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # Before that, reshaping an array that is not in C order is a break.
    ONE_KERNEL["its own values, reshaped"] = lambda a, b: (a + b).values.reshape(a.shape) > 0


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.parametrize("kind", MAKERS)
def test_a_chain_is_one_kernel(kind, name):
    kernels, breaks = compare(ONE_KERNEL[name], MAKERS[kind](), MAKERS[kind](seed=1))
    assert (len(kernels), breaks) == (1, [])


CHOICES = {
    "where": lambda a, b: a.where(b > 0),
    "where with a number": lambda a, b: a.where(b > 0, 2),
    "where with another": lambda a, b: a.where(cond=b > 0, other=b),
    "where that replaces nothing": lambda a, b: a.where((b > 0) | ~(b > 0), 0),
    "clip": lambda a, b: a.clip(0, 1),
    "clip on one side": lambda a, b: a.clip(None, 0),
    "clip with its bounds reversed": lambda a, b: a.clip(1, -1),
    "clip that replaces nothing": lambda a, b: np.isfinite(a).values & (a.clip(-9, 9).clip(-10, 10) > 0).values,
}


@pytest.mark.parametrize("name", CHOICES)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize("kind", MAKERS)
def test_where_and_clip(kind, dtype, name):
    kernels, _ = compare(CHOICES[name], MAKERS[kind](dtype), MAKERS[kind](dtype, seed=1), zeros=kind == "grid")
    assert kernels
    if "nothing" not in name and (kind, dtype, name) != ("frame", "i4", "where"):
        assert any(word in kernel for kernel in kernels for word in ("where", "clip", "minimum"))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_clip_that_changes_nothing_shares_what_the_library_shares(kind):
    compare(lambda a: a.clip(-100, 100), MAKERS[kind]("i8"))


@pytest.mark.parametrize("kind", ["series", "frame"])
def test_pandas_methods_for_arithmetic_and_missing_values(kind):
    a, b = MAKERS[kind](), MAKERS[kind](seed=1)
    kernels, breaks = compare(lambda a, b: a.mul(b).add(1).div(b.pow(2)).sub(a).isna() & b.notna(), a, b)
    assert (len(kernels), breaks) == (1, [])
    assert "where" in compare(lambda a, b: (a / b).fillna(0) * 2, a, b)[0][-1]
    compare(lambda a: a.fillna(1), a.fillna(0))


def test_columns_are_read_in_the_kernel_and_assigned_after_it():
    def extend(table):
        table = table.copy()
        table["power"] = table["a"] * table.b + table["count"]
        table["a"] = (table.power - table.a) / 2
        return table

    kernels, _ = compare(extend, frame().assign(count=numbers(ROWS, "i4"), label="text"))
    assert kernels == ["multiply, add", "subtract, divide"]


def test_variables_of_a_dataset_broadcast_by_name():
    dataset = xr.Dataset({"u": grid(), "v": grid(seed=1, dims=("place", "time")), "w": grid(dims=("place",))})
    kernels, breaks = compare(lambda d: xr.where(d.u > 0, d["w"] * d.u, d.v - d.w), dataset)
    assert (len(kernels), breaks) == (1, [])


@pytest.mark.parametrize("keep_attrs", ["default", True, False])
@pytest.mark.parametrize("symbol", ["+", "/", "**", "<", "=="])
def test_variables_of_a_dataset_are_not_aligned_again(symbol, keep_attrs, monkeypatch):
    dataset = xr.Dataset({"u": grid().assign_attrs(units="m", tags=["x"]), "v": grid(seed=1).assign_attrs(units="s")})
    dataset.place.encoding["dtype"] = "S1"
    u, v = dataset.u, dataset.v
    relabelled = v.assign_coords(place=v.place.assign_attrs(long_name="Site"))
    function = eval(f"lambda a, b: a {symbol} b")
    with xr.set_options(keep_attrs=keep_attrs):
        for other in (u, v, v.rename(None), relabelled, v.assign_coords(height=3.0), v.T):
            assert compare(function, u, other)[0]
    monkeypatch.setattr(xr.core.dataarray, "align", None)
    with op.using(backend="jit"):
        assert op.fuse(lambda a, b: function(a * 2 + b, b))(u, v).place.encoding == {"dtype": "S1"}


def test_a_packages_function_is_entered_for_a_series():
    space = {"__name__": "weather"}
    exec(compile("def chill(a, b): return 13 + 0.6 * a - 11 * b", "site-packages/weather.py", "exec"), space)
    chill = space["chill"]
    assert compare(lambda a, b: chill(a, b) * 2, series(), series(seed=1))[0] == [
        "multiply, add, multiply, subtract, multiply"
    ]


class Subclass(pd.Series):
    def __mul__(self, other):
        return "its own"


LEFT_TO_THE_LIBRARY = {
    "another order": (series(), series()[::-1]),
    "other rows": (series(), series()[5:]),
    "another name of the index": (series(), series(index=TIMES.rename("other"))),
    "another zone": (series(), series(index=TIMES.tz_convert("Asia/Tokyo"))),
    "nullable": (series("i8").astype("Int64"), series()),
    "objects": (series().astype(object), series()),
    "a subclass": (Subclass(series()), series()),
    "no duplicates allowed": (series().set_flags(allows_duplicate_labels=False), series()),
    "mixed columns": (frame().astype({"a": "f4"}), frame()),
    "other columns": (frame(), frame()[["c", "a", "b"]]),
    "a frame and a row": (frame(), frame().iloc[0]),
    "a grid in another order": (grid(), grid()[::-1]),
    "a grid with other rows": (grid(), grid()[5:]),
    "a lazy grid": (grid(), grid().copy(data=np.ma.masked_all((ROWS, 3)).astype(object))),
    "two libraries": (grid(dims=("time",)), series()),
}


@pytest.mark.parametrize("name", LEFT_TO_THE_LIBRARY)
def test_what_is_in_doubt_stays_with_its_library(name):
    kernels, breaks = compare(lambda a, b: a * b, *LEFT_TO_THE_LIBRARY[name])
    assert breaks and not kernels


@pytest.mark.parametrize("product", [lambda a: a @ a, lambda a: np.matmul(a, a)])
def test_a_product_of_frames_is_aligned(product):
    assert not compare(product, pd.DataFrame(numbers((3, 3), "i8"), list("abc"), list("cab")))[0]


@pytest.mark.parametrize("kind", MAKERS)
def test_the_library_finds_finished_values(kind):
    def function(a, b):
        total = a + b
        doubled = total * 2
        total += 1
        return doubled.sum(), (doubled - total)[::-1] * a, repr(total / 3)

    assert compare(function, MAKERS[kind](), MAKERS[kind](seed=1))[0]


@pytest.mark.parametrize("kind", MAKERS)
def test_operators_are_silent_and_ufuncs_raise_from_their_statement(kind):
    def function(a):
        with np.errstate(all="raise"):
            quotient = a / 0.0
            try:
                return np.log(quotient)
            except FloatingPointError:
                return quotient

    assert compare(function, MAKERS[kind]())[0]


def test_a_write_to_the_memory_of_a_series_is_seen_in_order():
    def function(values, labelled):
        before = labelled * 2
        values += 1
        return before, labelled * 2

    results = []
    for each in (op.fuse(function), function):
        values = numbers(ROWS)
        with op.using(backend="jit"):
            results.append(each(values, pd.Series(values, copy=False)))
    assert_same_labelled(*results)


def test_a_result_can_be_changed_without_touching_its_operands():
    a = series()
    a.attrs = {"units": ["m"]}
    original = copy.deepcopy(a)
    with op.using(backend="jit"):
        for _ in range(2):
            result = op.fuse(lambda a: a * 1)(a)
            assert result.attrs == {"units": ["m"]}
            result.iloc[:] = 7
            result.attrs["units"].append("s")
    assert_same_labelled(a, original)


def test_small_frames_run_no_kernel():
    fused, a = op.fuse(lambda a: a * 2 + 1), series()
    with op.profile() as profile:
        assert_same(fused(a).values, (a * 2 + 1).values)
    assert [event.backend for event in profile.events] == ["numpy"]


UNARY = (
    *("-{}", "+{}", "~{}", "abs({})", "np.exp({})", "np.sqrt({})", "np.isnan({})", "np.sign({})", "np.negative({})"),
    *("{}.clip(-1, 2)", "{}.clip(0.5)", "{}.clip(0.1, 0.3)", "np.clip({}, 0, 3)", "{}.abs()", "{} ** 2", "{} ** 0.5"),
    *("{}.fillna(0)", "{}.fillna(0.1)", "{}.isna()", "{}.notna()"),
)
BINARY = (
    *(f"{{}} {symbol} {{}}" for symbol in "+ - * / + - * / // % ** < <= == != > & | ^ <<".split()),  # noqa: SIM905
    *(f"np.{name}({{}}, {{}})" for name in ("add", "divide", "power", "maximum", "hypot", "less", "logical_and")),
    *(f"{{}}.{name}({{}})" for name in ("add", "sub", "mul", "div", "pow", "fillna")),
    *("a.where({} > 0, {})", "b.where({} < {})", "a.mask({} > 1, {})", "np.where(a > 0, {}, {})"),
)
SCALARS = (
    *("2", "0", "-3", "300", "0.1", "-0.0", "np.nan", "np.inf", "True", "2**40", "1j"),
    *("np.float32(0.3)", "np.float64(0.1)", "np.int8(2)", "np.int64(7)", "np.True_", "np.array(2.5)", "np.array(3)"),
)


def expression(generator, depth):
    if not depth:
        return generator.choice("abc")
    if generator.random() < 0.3:
        return generator.choice(UNARY).format(f"({expression(generator, depth - 1)})")
    other = generator.choice(SCALARS) if generator.random() < 0.4 else expression(generator, generator.randrange(depth))
    operands = [f"({expression(generator, depth - 1)})", f"({other})"]
    return generator.choice(BINARY).format(*generator.sample(operands, 2))


def operand(generator, kind, index, order):
    dtype, seed = generator.choice(["f8", "f8", "f8", "f4", "i8", "i4", "u1", "?"]), generator.randrange(100)
    name, index = generator.choice(["x", "x", "y", None, 1, ("x", 1)]), generator.choice([index, index, index.copy()])
    if kind == "grid":
        made = grid(dtype, seed, generator.choice([("time", "place"), ("place", "time"), ("time",)]), name)
    else:
        made = series(dtype, seed, index, name) if kind == "series" else frame(dtype, seed, index, order)
    made.attrs = generator.choice([{}, {}, {"units": "m"}, {"units": "s", "range": [0, 1]}])
    return made


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", MAKERS)
def test_random_expressions(kind, seed, monkeypatch, request):
    monkeypatch.setattr(expressions, "_MIN_ELEMENTS", 10 if seed % 3 == 2 else 10**6)  # For numexpr, if installed.
    if pd.__version__.startswith("2."):
        request.addfinalizer(lambda: pd.reset_option("mode.copy_on_write"))
        pd.set_option("mode.copy_on_write", seed % 2 == 1)
    generator, with_kernels = random.Random(f"{kind} {seed}"), 0
    for _ in range(40):
        index, order = generator.choice([*INDEXES.values()]), generator.choice("CF")
        a, b, c = (operand(generator, kind, index, order) for _ in range(3))
        source = expression(generator, generator.randint(1, 3))
        arguments = a, b, c.values if generator.random() < 0.15 else c
        print(source, *(each.values.dtype for each in (a, b, c)))
        zeros = "maximum" in source  # NumPy leaves their signs open.
        kernels, _ = compare(eval(f"lambda a, b, c: {source}"), *arguments, unused_may_warn=True, zeros=zeros)
        with_kernels += bool(kernels)
    assert with_kernels >= 8
