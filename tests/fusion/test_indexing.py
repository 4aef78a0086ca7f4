"""Masks, scatter, gathers and searches under `fuse`: NumPy's results and errors, from the kernels that are meant."""

import json
import os
import random
import types
from pathlib import Path

import fused_indexing
import numpy as np
import pytest
from guarding import guarded
from judging import LAYOUTS, assert_same, noise, run_python

import onepass as op
from onepass.backends.jit import kernel_cache

SHAPE = (150, 70)
CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 70


def world(seed=0):
    numbers = np.random.default_rng(seed)
    x, y, z = numbers.uniform(-4, 4, (3, *SHAPE))
    arrays = {
        "x": x,
        "y": y,
        "z": z.astype("f4"),
        "k": numbers.integers(0, 50, SHAPE),
        "image": noise((*SHAPE, 3), "u1", seed),
        "c": x + 1j * y,
        "t": numbers.integers(0, 99, SHAPE).astype("M8[s]"),
        "m": numbers.random(SHAPE) < 0.5,
        "rows": numbers.random(SHAPE[0]) < 0.5,
        "i": numbers.integers(-150, 150, 999),
        "j": numbers.integers(-70, 70, 999).astype("i4"),
        "v": numbers.normal(size=999),
        "edges": np.sort(numbers.normal(size=40)),
    }
    return {name: guarded(np.array(each), True) if name in "ijv" else each.copy() for name, each in arrays.items()}


def function_of(source):
    *statements, last = source.split("; ")
    body = "".join(f"\n    {each}" for each in (*statements, last))
    space = {"np": np, "__name__": "indexing"}
    exec(f"def function({', '.join(world())}):{body}", space)
    return space["function"]


def outcome(function, arrays):
    try:
        return function(**arrays)
    except (IndexError, ValueError, TypeError, ArithmeticError) as error:
        return np.str_(f"{type(error).__name__}: {error}")


def agree(source):
    """Gives the profile of the first call, and the result. Later calls have other data, and may be replays."""
    plain, first = function_of(source), None
    fused = op.fuse(plain)
    for seed in range(3):
        expected, given = world(seed), world(seed)
        with op.using(backend="jit"), op.profile() as profile:
            got = outcome(fused, given)
        assert_same(got, outcome(plain, expected), computed=True)
        assert_same([*given.values()], [*expected.values()], computed=True)
        first = first or types.SimpleNamespace(events=profile.events, result=got)
    return first


def test_a_replay_makes_masked_updates_of_a_new_array_in_one_pass(opcodes):
    def corrected(k):
        w = k.astype("f4")
        w[w < 10] *= 2
        w[w > 30] -= 30
        return w

    fused, k = op.fuse(corrected), world()["k"]
    with op.using(backend="jit"):
        for _ in range(3):
            assert_same(fused(k), corrected(k))
    assert {"cast", "multiply", "subtract"} <= opcodes[-1] and "masked_store" not in opcodes[-1]


@pytest.fixture
def opcodes(monkeypatch):
    """Those of each kernel that the test's plans use. Machine code is kept from test to test."""
    found, kernels = [], kernel_cache.kernels

    def noting(keys):
        found.extend({each.opcode for each in key[0]} if isinstance(key, tuple) else set() for key in keys)
        return kernels(keys)

    monkeypatch.setattr(kernel_cache, "kernels", noting)
    monkeypatch.setattr(kernel_cache, "clear", lambda: None)
    op.cache_clear()
    return found


ON_KERNELS = {
    "masked_store": [
        "x[m] = 0",
        "x[x > 1] = np.nan",
        "x[m] *= 2",
        "z[m] = x[m] + y[m]",
        "p = y > 0; x[p] = np.sqrt(y[p]) / y[p]",
        "x[m] = np.where(y[m] > 0, y[m], -z[m]).astype('f4')",
        "p = k > 0; k[p] = 100 // k[p]",
        "w = x[m]; x[:] = 0; y[m] = w * 2",
        "image[m] = 255",
        "image[m] = image[0, 0] + 1",
        "image[m] //= 3",
        "x[rows] += y[rows]",
        "x[rows, 3:9] = 1",
        "c[m] = c[m] + c[m]",
        "x.T[m.T] = y.T[m.T] - 1",
        "np.copyto(x, y * 2, where=m)",
        "np.copyto(z, 7, where=m[0])",
        "np.putmask(x, m, y)",
        "return np.divide(x, k, out=z, where=k > 0)",
        "return np.log(y, out=x, where=y > 0)",
        "t[m] = t[0, :1].copy()",
    ],
    "compress": [
        "return x[m]",
        "return (x * y + 1)[x > y]",
        "return x[m] * 2 + y[m], z[m]",
        "return x.T[m.T], c[m], t[m]",
        "return image[m], x[rows], image[rows, ::2]",
        "w = x[m]; w += 1; w[0] = 5; y[m] = w * 2; return w",
        "w = x[m]; m[::2] = False; return w + 1, x[m]",
        "w = x[m]; x[m] = 0; return w, w - y[m]",
        "return x[m].sum(), k[m].max(), np.exp(x[m])",
        "return np.nonzero(m)",
        "return np.where(k), np.flatnonzero(x > 1)",
        "return x[:, m[0]], image[:, m[0], 1], x[rows, 3]",
        "return np.compress(rows, x, 0), x.compress(m.ravel())",
        "return x[(t >= np.datetime64(20, 's')) & (t != np.datetime64(70, 's'))]",
    ],
    "expand": [
        "x[m] = np.arange(np.count_nonzero(m))",
        "z[m] = x[m][::-1]",
        "image[m] = image[m][::-1]",
        "c[rows] = x[rows][:, :1]",
    ],
    "repeat": ["return np.repeat(v, abs(j))", "return np.repeat(x, k[0] % 3, 1)", "return c[0].repeat(k[1])"],
    "gather": [
        "return x[i, j]",
        "return image[i, j] * 2, image[i, :, j % 3], image[..., j % 3][i, j]",
        "return x[np.ix_(i[:90], j[:80])]",
        "return x[i[:, None], None, j[:9]], image[3, j, None, j % 3]",
        "return c[i, j], t[i, j]",
        "return np.take(x, j[j[j[j]]], 1)",
        "return np.searchsorted(edges, x), edges.searchsorted(z.T * 2, side='right')",
        "return np.digitize(x, edges), np.digitize(x, edges[::-1], right=True)",
    ],
    "scatter": [
        "x[i, j] = v",
        "z[i] = y[j] * 2",
        "x[:, j] = v",
        "x[i, j] += v",
        "image[i, :, j % 3] = 7",
        "c[i, j] = v",
        "x[:, m[0]] = 3",
        "np.add.at(x, (i, j), v * 2)",
        "np.add.at(z, (i, j), 0.1)",
        "np.add.at(x, i, y[j])",
        "np.add.at(image[0, :, 0], k, 1)",
        "np.maximum.at(k, (slice(None), j), i)",
        "np.subtract.at(x, m, 1)",
        "np.multiply.at(k, i, -3)",
        "np.add.at(k[0], np.broadcast_to(j[:1], 999), i); np.add.at(k[1], np.zeros(999, int), 1)",
        "np.add.at(x, (np.zeros(999, int), np.broadcast_to(j[:1], 999)), v)",
        "w = np.zeros(150); np.add.at(w, i, v); return w + 1",
        "np.put_along_axis(x, k, y, 1)",
        "np.put_along_axis(x, k[:9], 0, 0)",
        "return np.bincount(k.ravel()), np.bincount(k.ravel(), x.ravel(), minlength=70)",
        "return np.bincount(image.ravel(), minlength=256), np.bincount(abs(j), v.astype('f4') * 2, 3)",
    ],
    "select": [
        "w = x * 2; w[w < 0] = 0; w[m] += 1; return w",
        "return np.choose(k % 3, [x, z, 1.5]), k.choose([x, y], mode='wrap'), np.choose(k - 9, x[:5], mode='clip')",
    ],
    "load": [
        "return np.repeat(x, 3), image.repeat(2, 1), np.tile(x, (2, 3))",
        "return t - t[::-1], t + (t - t[0])",
        "return t > np.datetime64(1, 'm'), t - np.timedelta64(7, '3ms'), t == np.datetime64('NaT', 'D')",
    ],
}


@pytest.mark.parametrize(("opcode", "source"), [(key, each) for key, sources in ON_KERNELS.items() for each in sources])
def test_a_spelling_runs_on_its_kernel(opcode, source, opcodes):
    first = agree(source)
    assert not isinstance(first.result, str)
    assert [event.reason for event in first.events if event.backend != "jit"] == []
    assert any(opcode in each for each in opcodes)


@pytest.mark.parametrize("source", ["z[m] = x[m] + y[m]", "x[m] *= 2", "image[m] += 1"])
def test_no_packed_array_is_made(source, opcodes):
    agree(source)
    assert not any({"compress", "expand"} & each for each in opcodes)


@pytest.mark.parametrize(
    ("source", "together"),
    [
        ("return (x * y)[m]", {"multiply", "compress"}),
        ("np.add.at(x, i, y[j] * 2)", {"multiply", "scatter"}),
        ("x[m] = y[m] * z[m]", {"multiply", "masked_store"}),
    ],
)
def test_values_are_computed_where_they_are_moved(source, together, opcodes):
    with np.errstate(all="ignore"):
        agree(source)
    assert all(together <= each for each in opcodes if "multiply" in each and "load" in each and "position" not in each)
    assert any(together <= each for each in opcodes)


def test_a_new_number_of_chosen_elements_needs_no_new_plan():
    fused, x = op.fuse(lambda x, limit: x[x < limit] * 2), np.arange(50_000.0)
    with op.using(backend="jit"):
        fused(x, 20_000.5)
        before = op.cache_info().misses
        assert [len(fused(x, limit + 0.5)) for limit in range(20_001, 20_005)] == [*range(20_002, 20_006)]
    assert op.cache_info().misses == before


@pytest.mark.parametrize(
    "source",
    [
        "y[0] = 1; x[i, j + 5] = v; y[1] = 2",
        "y[0] = 1; w = x[i * 2, j]; y[1] = 2",
        "y += 1; np.add.at(x, i + 9, 1); y += 1",
        "np.add.at(k, i, k[i * 2])",
        "np.put_along_axis(x, k * 2, 0, 1)",
        "x[m] = v",
        "x[m] = x",
        "x[m[1:]] = 0",
        "return x[m[:, 1:]]",
        "return x[i, j[1:]]",
        "x[m] = x[i * 2, j][:1]",
        "x[m] = y[k * 9, 0][m]",
        "y += 1; return np.bincount(j)",
        "y += 1; w = np.repeat(v, j); y += 1",
        "y += 1; w = np.choose(k, [x, y]); y += 1",
        "with np.errstate(all='raise'): x[m] = (y / k)[m]",
        "with np.errstate(all='raise'): p = k > 0;x[p] = (y / k)[p]",
        "with np.errstate(all='raise'): x[m] = y[m] / k[m]",
    ],
)
def test_an_error_is_numpys_and_comes_at_its_statement(source):
    assert isinstance(agree(source).result, str)


@pytest.mark.parametrize(
    "source",
    [
        "y += 1; return np.searchsorted(v[:40], x)",
        "edges[-1] = np.nan; return np.searchsorted(edges, x)",
        "x[m & ~m] = y[m & ~m]; return x[m & ~m], np.nonzero(m & ~m)",
        "m[m[::-1]] = False",
        "w = x.ravel(); p = m.ravel(); w[p] = w[: np.count_nonzero(p)]",
        "w = k.ravel(); w[w] = np.arange(w.size)",
        "np.add.at(v, abs(i), v)",
        "x[i[::-1], j[::-1]] = v[::-1]",
        "x[k.T, k.T] = y.T",
        "return np.asfortranarray(image)[rows]",
        "return np.bincount(k[0] * 0, [np.inf, -np.inf] * 35), np.bincount(k[0] * 0, np.tile([np.inf, -np.inf], 35))",
    ],
)
def test_what_is_irregular_is_still_right(source):
    assert not isinstance(agree(source).result, str)


@pytest.mark.parametrize("last", ["return t > np.datetime64(5, 'ns')", "t += t - t[1]"])
def test_a_time_that_overflows_does_what_it_does_in_numpy(last):
    agree(f"t[0] = np.datetime64(2**62 + 99, 's'); y += 1; {last}")


def random_key(draw, shape):
    """Indices for some of the first and last axes, of any kinds."""
    numbers = np.random.default_rng(draw.randrange(99))
    common, items = draw.choice([(40,), (6, 7), (3, 1, 5)]), []
    for extent in shape:
        own = tuple(draw.choice([each, each, 1]) for each in common[draw.randrange(len(common)) :])
        indices = numbers.integers(-extent, extent, own).astype(draw.choice(["i8", "i8", "i2"]))
        indices = LAYOUTS[draw.choice(["c", "c", "fortran", "reversed"])](indices)
        items.append(draw.choice([indices] * 5 + [slice(None), slice(None, None, -2), 0, numbers.random(extent) < 0.8]))
    start = draw.randrange(len(items) + 1)
    items[start : start + draw.randrange(2)] = draw.choice([[...], [...], [..., None]])
    return tuple(items)


@pytest.mark.parametrize("seed", range(4))
def test_random_subscripts(seed):
    def get(array, key):
        return array[key]

    def put(array, key, values):
        array[key] = values

    def add(array, key, values):
        np.add.at(array, key, values)

    draw, on_kernels = random.Random(seed), 0
    for _ in range(CASES):
        shape = [draw.choice([1, 4, 5, 9]) for _ in range(draw.randint(1, 4))]
        layout = LAYOUTS[draw.choice(["c", "fortran", "reversed", "every_other"])]
        data, key = noise(shape, "i4"), random_key(draw, shape)
        try:
            values = LAYOUTS[draw.choice(["c", "fortran", "reversed"])](np.atleast_1d(noise(data[key].shape, "i4", 1)))
        except IndexError:
            continue
        for function, rest in ((get, ()), (put, (values,)), (add, (values,))) if data[key].ndim else ():
            got, expected = layout(data.copy()), layout(data.copy())
            with op.using(backend="jit"), op.profile() as profile:
                result = op.fuse(function)(got, key, *rest)
            assert_same([result, got], [function(expected, key, *rest), expected])
            on_kernels += profile.events[-1].backend == "jit"
    assert on_kernels > CASES


STATEMENTS = [
    *("return (x + y)[m]", "return np.nonzero(m)", "x[m] = 3", "x[m] += x[m] * y[m]", "x[m] = y[m][::-1]"),
    *(
        "return x[i]",
        "x[i] = v",
        "np.add.at(x, i, v)",
        "np.maximum.at(x, i, y[i])",
        "return np.bincount(abs(i).ravel())",
    ),
]


def random_operands(seed):
    """In any layout, next to a protected page; and all but `x` may be broadcast."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = draw.choice([(9,), (20_011,), (7001, 3), (3, 9001), (300, 70), (2, 5000, 3), (300, 1), (200, 5, 4)])
    dtype, picks = draw.choice(["u1", "i2", "f4", "f8", "c16"]), draw.choice([(1,), (50,), (70, 4)])

    def placed(array, may_repeat=True):
        array = guarded(draw.choice([*LAYOUTS.values()])(array), draw.random() < 0.5)
        part = tuple(slice(1 if may_repeat and draw.random() < 0.15 else None) for _ in array.shape)
        return np.broadcast_to(array[part], array.shape) if may_repeat else array

    x, y, v = ((numbers.random(each) * 50).astype(dtype) for each in (shape, shape, picks + shape[1:]))
    m = numbers.random(shape[: draw.randint(1, len(shape))]) < draw.choice([0.003, 0.05, 0.5, 1])
    return placed(x, may_repeat=False), *map(placed, (y, m, numbers.integers(-shape[0], shape[0], picks), v))


@pytest.mark.parametrize("statement", STATEMENTS)
def test_random_layouts(statement):
    space = {"np": np, "__name__": "indexing"}
    exec(f"def function(x, y, m, i, v): {statement}", space)
    op.config(backend="jit", threads=3)
    for case in range(CASES // 3):
        expected, given = (random_operands(case * len(STATEMENTS) + STATEMENTS.index(statement)) for _ in range(2))
        assert_same([op.fuse(space["function"])(*given), given[0]], [space["function"](*expected), expected[0]])


def test_numpy_passes_its_own_tests_of_indexing_on_our_kernels(tmp_path):
    for name, wanted in (("indexing", "["), ("ufunc", ".at(")):
        source = Path(np.__file__).with_name("_core") / "tests" / f"test_{name}.py"
        (tmp_path / source.name).write_text(fused_indexing.rewritten(source.read_text("utf-8"), wanted), "utf-8")
    (tmp_path / "conftest.py").write_text("from numpy.conftest import *")
    printed = run_python(
        """
        import json, sys, warnings, pytest, fused_indexing
        warnings.resetwarnings()
        options = ["-q", "-m", "not slow", "--assert=plain", "--tb=short", "-W", "ignore::pytest.PytestWarning"]
        status = pytest.main([sys.argv[1], *options, "-k", sys.argv[2]])
        print(json.dumps(fused_indexing.kernel_calls))
        sys.exit(status)
        """,
        tmp_path,
        # Left out: two that would need thousands of kernels, one that counts a dtype's references, and most dtypes.
        "not (test_multidim or test_1d or small_regressions or (at_inner_loops and not (add-d or maximum-i)))",
    )
    calls = json.loads(printed.splitlines()[-1])
    assert min(calls["get"], calls["put"], calls["at"]) >= 15
