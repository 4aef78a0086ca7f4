"""Every row of the kernels' table against NumPy's ufunc: its bits, and its floating-point errors."""

import itertools
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from judging import FLOATS, INTEGERS, assert_same, noise, running_on
from test_targets import FOREIGN, compile_for

import onepass as op
from onepass.backends.jit.kernels import tile
from onepass.ir.builder import number
from onepass.ir.opcodes import MIXED, OPCODES, serves

UFUNCS = {name: getattr(np._core.umath, name) for name in OPCODES if hasattr(np._core.umath, name)}
EXTREMES = {"maximum", "minimum", "fmax", "fmin"}
KEEP_NANS = {"positive", "negative", "absolute", "copysign"}


def test_every_row_is_covered():
    others = {name for name in OPCODES if name.endswith(MIXED) or name.startswith(("fast_", "libm_"))}
    assert set(OPCODES) - set(UFUNCS) == {"byteswap", "clip_to_bounds", "fma", *others}


def corners(dtype):
    if dtype == "?":
        return np.array([0, 1, 2, 128], np.uint8).view(bool)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        near = (0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1, -1, -2, -7)
        ends = (limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1)
        return np.array(sorted({each for each in near + ends if each >= limits.min}), dtype)
    limits = np.finfo(dtype)
    whole = 2.0**limits.nmant
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, whole - 0.5, whole + 1, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([*sizes, np.inf, *(-each for each in sizes), -0.0, -np.inf, np.nan], dtype)


def random_values(dtype, seed):
    """Random bits, then numbers close enough to each other for a quotient to have a remainder."""
    scale = 10.0 ** np.random.default_rng(seed).uniform(-1, 2 if dtype in ("i1", "u1") else 4, 1500)
    near = np.random.default_rng(seed + 9).uniform(0 if dtype[0] == "u" else -1, 1, 1500) * scale
    return np.concatenate([noise(1500, dtype, seed), near.astype(dtype)])


def served(ufunc):
    for dtype in ["?", *INTEGERS, *FLOATS]:
        try:
            resolved = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))
        except TypeError:
            continue
        if resolved[0] == dtype and serves(ufunc.__name__, number(resolved[0])):
            yield dtype


def errors(function, *arguments):
    with np.errstate(all="warn"), warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments)
    return {str(each.message).partition(" encountered")[0] for each in caught}


ROWS = [(name, dtype) for name, ufunc in UFUNCS.items() for dtype in served(ufunc)]


@pytest.mark.parametrize(("name", "dtype"), ROWS)
def test_bits(name, dtype):
    ufunc = UFUNCS[name]
    grid = np.meshgrid(*[corners(dtype)] * ufunc.nin)
    operands = [np.concatenate([each.ravel(), random_values(dtype, seed)]) for seed, each in enumerate(grid)]
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
        with running_on("jit"):
            got = op.fuse(ufunc)(*operands)
        if name in EXTREMES and dtype in FLOATS:  # Either zero is right.
            got, expected = got + 0, expected + 0
    if dtype == "?" and name in ("floor", "ceil", "trunc", "clip"):  # NumPy passes a true byte through as it is.
        expected = expected.view(np.uint8) != 0 if expected.dtype == bool else expected
    assert_same(got, expected, computed=name not in KEEP_NANS)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bounds", ["0, 3", "-3, -0.0", "x[0, 0], -x[0, 0]", "-x, 3", "0, x + 3", "-3, -x[0]"])
def test_clip_gives_numpys_zero(bounds, dtype):
    x, function = np.resize(np.array([0.0, -0.0], dtype), (9, 50)), eval(f"lambda x: np.clip(x, {bounds})")
    with running_on("jit"):
        got = op.fuse(function)(x)
    assert_same(got, function(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["negative", "absolute", "copysign", "remainder", "fmod", "rint"])
def test_choosing_between_a_result_and_its_own_operand(name, dtype):
    """AVX-512 does both in one masked instruction."""
    ufunc, x, y = UFUNCS[name], *np.random.default_rng(0).uniform(-9, 9, (2, 203)).astype(dtype)
    with running_on("jit"):
        for function in (
            lambda x, y: np.where(y > 1, x, ufunc(*(x, y)[: ufunc.nin])),
            lambda x, y: np.where(x > 1, ufunc(*(x, y)[: ufunc.nin]), y),
        ):
            assert_same(op.fuse(function)(x, y), function(x, y))


@pytest.mark.parametrize(("name", "dtype"), [row for row in ROWS if row[1] in FLOATS or OPCODES[row[0]].signals])
def test_floating_point_errors(name, dtype):
    ufunc = UFUNCS[name]
    fused, values, wrong = op.fuse(ufunc), corners(dtype), []
    if not OPCODES[name].signals:
        # The flags are read only after a kernel that can raise some.
        fused, ones = op.fuse(lambda one, *operands: (one + one, ufunc(*operands))), np.ones(3**3, "f4")
        operands = [np.resize(each, (each.size, 27)) for each in np.meshgrid(*[values] * ufunc.nin)]
        with running_on("jit"):
            assert errors(fused, np.resize(ones, operands[0].shape), *operands) == set()
        return
    with running_on("jit"):
        for items in itertools.product(values, repeat=ufunc.nin):
            operands = [np.full(64, item) for item in items]
            if (got := errors(fused, *operands)) != (expected := errors(ufunc, *operands)):
                wrong.append((items, got, expected))
    assert not wrong


@pytest.mark.parametrize("name", [name.removesuffix(MIXED) for name in OPCODES if name.endswith(MIXED)])
def test_int64_and_uint64_compare_exactly(name):
    ufunc = UFUNCS[name]
    signed, unsigned = (
        each.ravel() for each in np.meshgrid(corners("i8"), np.append(corners("u8"), np.uint64(2**63 - 1)))
    )

    def both_ways(signed, unsigned):
        return ufunc(signed, unsigned), ufunc(unsigned, signed), ufunc(signed.astype("i1"), unsigned)

    with running_on("jit"):
        assert_same(op.fuse(both_ways)(signed, unsigned), both_ways(signed, unsigned))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("width", [3, 7])
def test_short_rows_raise_nothing_in_lanes_that_they_do_not_fill(dtype, width):
    def function(x, wide):
        return np.sqrt(x - 1) / x + np.floor(x * 2) // x + wide, x * np.inf, (wide * 2).astype(dtype) == x

    padded = np.full((300, width + 3), np.nan, dtype)
    padded[:, :width] = wide = np.random.default_rng(0).uniform(1, 2, (300, width))
    with running_on("jit"):
        assert errors(op.fuse(function), padded[:, :width], wide) == set()


def test_a_single_float16_raises_nothing_in_the_rest_of_its_register():
    def function(x, column):
        chosen = np.select([x > 2, column < 1], [column, 300], True)
        return x * chosen, chosen

    x = np.random.default_rng(0).uniform(-6, 9, (140, 130)).astype("f2")
    with running_on("jit"):
        assert errors(op.fuse(function), x, x[::-1, :1]) == set()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifting_by_a_scalar(dtype):
    fused, x = op.fuse(lambda x, count: (x << count, x >> count, x[:, :3] >> count)), noise((200, 77), dtype)
    with running_on("jit"):
        for count in corners(dtype):
            assert_same(fused(x, count), fused.__wrapped__(x, count))


@pytest.mark.parametrize(("dtype", "number"), [("u1", -1), ("u1", 300), (">i2", -(2**70)), ("u8", 2**64)])
def test_comparing_with_an_integer_beyond_the_range(dtype, number):
    tests = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]

    def function(x):
        return [test(*pair) for test in tests for pair in ((x, number), (number, x))]

    x = noise((6, 4, 3), dtype)
    if np.lib.NumpyVersion(np.__version__) < "2.2.2":  # NumPy itself may crash on a byte-swapped or transposed array.
        x = x.astype(x.dtype.newbyteorder("="))
    with op.using(backend="jit"):
        assert_same(op.fuse(function)(x), function(x))


@pytest.mark.parametrize("source", ["?", *INTEGERS, *FLOATS])
def test_casts(source):
    values = np.concatenate([corners(source), random_values(source, 0)])
    in_range = values[(values >= 0) & (values < 127)] if source in FLOATS else values

    def casts(values, in_range):
        return [values.astype(dtype) for dtype in ["?", *FLOATS]], [in_range.astype(dtype) for dtype in INTEGERS]

    with np.errstate(all="ignore"), running_on("jit"):
        assert_same(op.fuse(casts)(values, in_range), casts(values, in_range), computed=True)


@pytest.mark.parametrize("name", FOREIGN)
def test_every_row_compiles_for_other_processors(name, monkeypatch):
    generate, compiled = tile.generate, []

    def generate_twice(formula, schedule, host):
        compile_for(FOREIGN[name], generate(formula, schedule, FOREIGN[name]))
        compiled.extend(instruction.opcode for instruction in formula)
        return generate(formula, schedule, host)

    def every_row(x, y):
        return [ufunc(*(x, y, y)[: ufunc.nin]) for ufunc in UFUNCS.values() if x.dtype.str[1:] in served(ufunc)]

    monkeypatch.setattr(tile, "generate", generate_twice)
    op.cache_clear()
    with running_on("jit"):
        for dtype in ("i2", "u8", "f2", "f8"):
            op.fuse(every_row)(np.ones(99, dtype), np.ones(99, dtype))
    assert set(compiled) >= set(UFUNCS) - {"isnat", "fabs"}


@pytest.mark.skipif("ONEPASS_MAX_ISA" in os.environ, reason="it is this test that has set the variable")
def test_the_rows_that_need_help_on_the_oldest_processors():
    rows = "short_rows or floor or ceil or trunc or rint or remainder or (f2 and (sqrt or square or less))"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", __file__, "-k", rows]
    done = subprocess.run(command, env=os.environ | {"ONEPASS_MAX_ISA": "sse2"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
