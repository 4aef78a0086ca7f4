"""Reductions, scans and ufunc loops under `fuse`: they run in kernels, feed on nothing in memory, and match NumPy."""

import ast
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from judging import LAYOUTS, assert_same, run_python

import onepass as op

TABLE = np.random.default_rng(0).standard_normal((260, 333))
HOLES = np.where(TABLE > 1.3, np.nan, TABLE)

PLAIN = "sum prod min max any all argmin argmax count_nonzero mean var std average ptp linalg.norm cumsum cumprod"
NAN_FORMS = "nansum nanprod nanmin nanmax nanargmin nanargmax nanmean nanvar nanstd nancumsum"


def same_in_kernels(function, *arguments):
    """On the traced call and on a replayed one. Only a scalar result may end a kernel early."""
    fused, expected = op.fuse(function), function(*arguments)
    with op.using(backend="jit"):
        for _ in range(2):
            assert_same(fused(*arguments), expected, computed=True)
        report = str(fused.explain(*arguments))
    assert "(jit)" in report and "(numpy)" not in report
    assert all("scalar" in line for line in report.splitlines() if "break at" in line), report


@pytest.mark.parametrize("name", [*PLAIN.split(), *NAN_FORMS.split()])
@pytest.mark.parametrize("axis", [0, 1])
def test_numpys_functions_fuse(name, axis):
    function = eval(f"np.{name}")
    same_in_kernels(lambda x: function(x * 1.5, axis=axis), HOLES if "nan" in name else TABLE)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("buffer_size", [1008, 8192])
def test_a_sum_follows_the_layout_and_the_buffer(layout, buffer_size):
    fused, x = op.fuse(lambda x: (x.sum(), x.sum(axis=1), x.sum(dtype="f4"))), LAYOUTS[layout](TABLE)
    with np.errstate(), op.using(backend="jit"):
        for size in (8192, 8192, buffer_size):
            np.setbufsize(size)
            assert_same(fused(x), fused.__wrapped__(x))


@pytest.mark.parametrize("count", [3, 49, 2**24 + 1])
def test_a_float32_mean_is_rounded_as_numpy_rounds_it(count):
    same_in_kernels(
        lambda x: np.divide(y := x * 1, np.intp(count), out=y), (TABLE * 2.0 ** -np.arange(333)).astype("f4")
    )


def test_a_search_of_stored_bools_is_left_to_numpy_which_can_stop_early():
    flags = np.ones(1 << 22, bool)
    with op.using(backend="auto"), op.profile() as profile:
        assert op.fuse(lambda flags: flags.any())(flags)
    assert "jit" not in {event.backend for event in profile.events}
    same_in_kernels(lambda flags: (~flags).any(), flags)


def test_keywords():
    def reduce(x):
        out = np.empty((1, 333))
        np.add.reduce(x, axis=0, out=out, keepdims=True, initial=3)
        return out, x.sum(1, where=x > 0), x.max(0, where=x < 0, initial=-9), np.fmin.accumulate(x, 1)

    same_in_kernels(reduce, TABLE)


@pytest.mark.parametrize(
    "statement", ["x.sum(0)", "x.sum(1)", "x.prod()", "x.cumsum(1)", "np.exp(x).max(1)", "(x * x).sum(where=x < 0)"]
)
def test_errstate_is_heeded(statement):
    fused = op.fuse(eval(f"lambda x: {statement}"))
    with op.using(backend="jit"):
        with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
            fused(np.full((300, 300), 1e308))
        with pytest.warns(RuntimeWarning, match="overflow"):
            fused(np.full((300, 300), 1e308))


@pytest.mark.parametrize(
    "distances",
    [
        lambda x, y: np.linalg.norm(x[:, None, :2] - y[:3, :2], axis=2).argmin(axis=1),
        lambda x, y: np.abs(x[:300, None] - y[:300]).sum(axis=2),
        lambda x, y: np.exp(-((x[:300, None] - y[:300]) ** 2)).sum(axis=2),
    ],
)
def test_distances_take_no_memory_but_their_result(distances):
    fused, x = op.fuse(distances), np.random.default_rng(0).random((100_000, 40))
    with op.using(backend="jit", threads=2):
        for _ in range(2):
            expected = fused(x, x)
        op.pool_clear()
        tracemalloc.start()
        try:
            fused(x, x)
            assert tracemalloc.get_traced_memory()[1] + op.pool_info().idle_bytes < 2 * expected.nbytes + (1 << 20)
        finally:
            tracemalloc.stop()
    assert_same(expected, distances(x, x))


def test_an_inexact_sum_does_not_depend_on_the_threads():
    fused, x = (
        op.fuse(lambda x: (x.sum(), x.sum(0), x.sum(1)), exact=False),
        np.tile(TABLE[:, :7], (999, 1)).astype("f4"),
    )
    results = []
    for threads in (1, 2, 7):
        op.cache_clear()
        with op.using(backend="jit", threads=threads):
            results.append(fused(x))
        assert_same(results[-1], results[0])
    for got, expected in zip(results[0], fused.__wrapped__(x.astype("f8")), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


class _FuseReductions(ast.NodeTransformer):
    """Keeps NumPy's tests of reductions, and makes each call of one in them a fused call."""

    TESTS = re.compile("sum|prod|reduc|accumulate|count_nonzero|_any|_all_|Argm|MinMax|Stats|StdVar")
    CALLS = re.compile("reduce|accumulate|(cum)?(sum|prod)|(arg)?(min|max)|any|all|count_nonzero|mean|var|std")

    def __init__(self):
        self.owner = ""

    def visit_ClassDef(self, node):
        self.owner = node.name
        self.generic_visit(node)
        self.owner = ""
        return node

    def visit_FunctionDef(self, node):
        is_other_test = node.name.startswith("test") and not self.TESTS.search(f"{self.owner}.{node.name}")
        return ast.Pass() if is_other_test else self.generic_visit(node)

    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and self.CALLS.fullmatch(node.func.attr):
            node.func, node.args = ast.parse("__import__('__main__').call", mode="eval").body, [node.func, *node.args]
        return node


def test_numpy_passes_its_own_tests_of_reductions(tmp_path):
    for name in ("multiarray", "numeric", "ufunc", "umath"):
        source = (Path(np.__file__).with_name("_core") / "tests" / f"test_{name}.py").read_text("utf-8")
        (tmp_path / f"test_{name}.py").write_text(ast.unparse(_FuseReductions().visit(ast.parse(source))), "utf-8")
    (tmp_path / "conftest.py").write_text("from numpy.conftest import *")
    printed = run_python(
        """
        import collections, os, sys, warnings, pytest, onepass as op
        warnings.resetwarnings()
        backends, calls = collections.Counter(), collections.Counter()

        def call(function, /, *arguments, **keywords):
            test = os.environ.get("PYTEST_CURRENT_TEST", "").partition("[")[0]
            calls[test] += 1
            if calls[test] > 24:  # Some tests make tens of thousands.
                return function(*arguments, **keywords)
            with op.using(backend="jit"), op.profile() as profile:
                result = op.fuse(lambda: function(*arguments, **keywords))()
            backends.update(event.backend for event in profile.events)
            return result

        options = ["-q", "-m", "not slow", "--assert=plain", "--tb=short", "-W", "ignore::pytest.PytestWarning"]
        status = pytest.main([sys.argv[1], *options, "-k", "not (leak or cleanup or huge)"])
        print(backends["jit"])
        sys.exit(status)
        """,
        tmp_path,
    )
    assert int(printed.splitlines()[-1]) > 400
