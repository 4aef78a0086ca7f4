"""Replay where lengths vary: those of the arguments, and those that a mask gives."""

import random
import re
import warnings

import numpy as np
import pytest
from judging import assert_same, running_on
from random_passes import CASES, SEED
from random_programs import describe

import onepass as op
from onepass.dispatch import policy
from onepass.policy import costs
from onepass.runtime import loader

WIDTH = 40
GAIN, GRID = np.linspace(1, 2, WIDTH), np.random.default_rng(0).random((48, WIDTH))

# Each "E" stands for an array expression.
BY_ROWS = [
    *(
        "(E + E)",
        "(E * 2.5)",
        "(E * GAIN)",
        "np.where(E > 0.5, E, 0)",
        "np.exp(E % 2)",
        "E.astype('f4')",
        "(abs(E) ** 1.5)",
    ),
    *("(E - E.mean(axis=-1, keepdims=True))", "(E / E.std(1)[:, None])", "(E + v[:, None])", "np.cumsum(E, 1)"),
    *("(E + GRID[i])", "(E * E.shape[-1])", "E[:, ::-1]", "(E - np.max(E, axis=1)[..., None])", "np.clip(E, 0, 1)"),
    *("np.asarray(E)", "(E * (GAIN + 1))", "(E + E.argmin(1)[:, None])", "E.take(i0, 1)"),
]
BY_LENGTH = [
    *(
        "(E * len(E))",
        "(E + GRID[v.shape])",
        "(E + E.size)",
        "(E * E.shape[0])",
        "(E * E.shape[-2])",
        "(E * sum(E.shape))",
        "(E + E.nbytes)",
    ),
    *("(E - E.mean(0))", "np.cumsum(E, 0)", "E[::-1]", "np.roll(E, 1, 0)", "(E + E[0])", "(E + E[-1:])", "E[i % 32]"),
    *("(E + np.zeros((48, 1)))", "(E + np.arange(48)[:, None])", "(E + GRID)", "E[:48]", "E[..., :48, :]", "(E + v)"),
    *("E.reshape(48, -1)", "E.reshape(-1, WIDTH)", "(E if x.shape == (48, WIDTH) else -E)", "(E * np.size(v))"),
    *("(E + v[..., :48][:, None])", "(E * [n for n in v.shape][0])", "(E + (v[:, None] * v).sum(1, keepdims=True))"),
    *("(E + np.broadcast(v, v).size)", "(E + len([0 for _ in v]))", "(E + np.cumsum(v)[:, None])", "E.T.T", "E[:, i0]"),
    *("(E + np.ones_like(v)[:, None])", "(E * np.shape(v)[0])", "(E + np.take(v, i % 32)[:, None])", "(E + E.sum())"),
]
READS_ITS_LENGTH = [
    *("(x * x + 1) / len(x)", "x * (x.shape[0] - 1) + y", "x + 1 if len(x) > 2 else y", "(x * y, x.shape)"),
    *(
        "np.mean((x - y) ** 2)",
        "(x * y).sum()",
        "(x - x.mean(0)) / x.std(0)",
        "x - x.astype('f4').mean(0)",
        "v * 2 - (v * v).max()",
    ),
    *("x[2:] + x[:-2] - 2 * x[1:-1]", "np.diff(x * y, axis=0)", "(t := x + y, t[1:, 1:] * t[:-1, :-1])"),
    *("np.zeros_like(x) + y", "np.sum((v[1:] - v[:-1]) ** 2) / len(v[3:])"),
]
TRIMMED = [
    *("(x[1:] + x[:-1])[:, 0].mean() * y", "x[1:] * y[:-1] + GRID[i[1:]]", "np.cumsum(x[1:] + 1, 0)", "x[1:] + y[2:]"),
    *("(x + 1)[3:-2] * len(y[1:])", "(x * 2)[-9:] + 1", "(x + 1)[9:] + y[:-9]", "(x + y, np.arange(len(x)))"),
    *("(x - x.sum(0)).__iadd__(y)", "np.zeros(len(x)) + v", "(x * 2)[: len(x) - 1] + 1", "np.gradient(v * 2)"),
]


def arguments(length, seed=0):
    numbers = np.random.default_rng(seed)
    x, y = numbers.random((2, length, WIDTH))
    return x, y, numbers.random(length), numbers.integers(0, len(GRID), length), numbers.integers(0, 32, WIDTH)


def function_of(text):
    return eval(f"lambda x, y, v, i, i0: {text}")


def outcome(function, *given):
    try:
        return describe([function(*given), given], [])
    except (IndexError, ValueError, FloatingPointError, RuntimeWarning) as error:
        return repr(error)


@pytest.fixture(autouse=True)
def _small_calls_are_worth_it(monkeypatch):
    monkeypatch.setattr(costs, "WORTH_OF_ANY_LENGTH", 1)


def compare(text, lengths):
    fused = op.fuse(plain := function_of(text))
    for length in lengths:
        assert outcome(fused, *arguments(length)) == outcome(plain, *arguments(length)), (text, length)


@pytest.mark.parametrize("text", BY_ROWS)
def test_a_call_that_works_by_rows_is_traced_once(text, traces):
    with running_on("jit"):
        compare(text.replace("E", "(x + y)"), [50, 77, 33, 1000, 1023])
    assert len(traces) == 1


@pytest.mark.parametrize("text", BY_LENGTH)
def test_a_call_that_depends_on_its_length(text, traces):
    compare(text.replace("E", "x") + " + y", [48, 64, 40, 33])


@pytest.mark.parametrize("text", READS_ITS_LENGTH)
def test_a_length_that_is_only_an_operand_is_traced_twice_at_most(text, traces):
    with running_on("jit"):
        compare(text, [1300, 1500, 1333, 2100, 1025, 40])
    assert len(traces) <= 2


def expression(choose, depth):
    if not depth:
        return choose.choice("xy")
    first, *rest = choose.choice(BY_ROWS * 8 + BY_LENGTH).split("E")
    return first + "".join(expression(choose, depth - 1) + part for part in rest)


def test_random_expressions(traces):
    for seed in range(SEED, SEED + CASES // 2):
        choose = random.Random(seed)
        with warnings.catch_warnings(action="ignore"):
            compare(f"{expression(choose, 2)} * 2", choose.sample([40, 48, 48, 64, 70, 900], 4))


def test_random_expressions_on_many_rows(traces):
    for seed in range(SEED, SEED + CASES // 8):
        choose = random.Random(seed)
        text = re.sub(r"\bx\b", choose.choice(["x", expression(choose, 1)]), choose.choice(READS_ITS_LENGTH + TRIMMED))
        with warnings.catch_warnings(action="ignore"):
            compare(text, choose.sample([1100, 1100, 1101, 1102, 1300, 2049, 40], 5))


def test_errors_and_warnings_at_another_length(traces):
    fused = op.fuse(function := lambda x, i: GRID[i] / x)
    with warnings.catch_warnings(action="always"):
        for length in (64, 99):
            fused(np.ones((length, 1)), np.zeros(length, int))
    x, i = np.arange(70.0).reshape(-1, 1), np.arange(70) % 49
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        assert np.isinf(fused(x, i // 2)[0]).all()
    assert (len(traces), len(caught), caught[0].filename) == (1, 1, __file__)
    assert outcome(fused, x + 1, i) == outcome(function, x + 1, i)
    assert outcome(fused, x[1:], i // 2) == outcome(function, x[1:], i // 2)


@pytest.mark.parametrize("text", ["GRID.astype('>f8')[i] * 2", "(i[:, None] + i0) + i.astype('q')[:, None]"])
def test_lengths_on_both_sides_of_numpys_reuse_of_temporaries(text, traces):
    fused = op.fuse(plain := function_of(text))
    for length in (1000, 600, 1001):
        assert_same(fused(*arguments(length)), plain(*arguments(length)))


def test_the_first_rows_of_a_fortran_array(traces):
    def function(x):
        return np.asarray(x, order="F"), x[:, 0] * 2

    fused, x = op.fuse(function), np.ones((64, 3), order="F")
    for length in (64, 40):
        assert outcome(fused, x[:length]) == outcome(function, x[:length])


def test_a_shape_that_is_returned(traces):
    compare("(x + y, x.shape)", [48, 64])


def test_a_frequent_length_gets_a_replay_of_its_own(traces):
    compare("x * 2 + y", [48, *[99] * 2 * policy.REPEATS_FOR_A_PLAN, 77])
    assert len(traces) == 2


def test_new_lengths_are_not_planned():
    fused, x = op.fuse(lambda x: 2 * x + 1), np.arange(1_000_000.0)
    with op.profile() as profile:
        for length in range(300_000, 1_000_000, 7001):
            assert_same(fused(x[:length]), 2 * x[:length] + 1)
    assert {event.backend for event in profile.events} == {"jit"}
    before = op.cache_info().misses
    assert all(len(fused(x[:length])) == length for length in range(300_001, 1_000_000, 7001))
    assert op.cache_info().misses == before


# Writes in place

warnings_do_not_raise = pytest.mark.filterwarnings("default::RuntimeWarning")
"""A write that could raise is replayed only at its own length."""

IN_PLACE_BY_ROWS = [
    *(
        "x *= 2.5; x += y",
        "x += 1; return x * y",
        "w = x + y; x[:] = w * w; y -= w; return w",
        "x[...] = 0",
        "x[:] = GAIN",
    ),
    *("x -= x.mean(1, keepdims=True)", "x += x[:, ::-1]", "v *= v; x += v[:, None]", "np.exp(x, out=x)", "i += 1"),
    *("w = x * 2; x[:] = y; y[:] = w", "np.add(x, y, out=y); return y", "x *= np.ones(WIDTH); return x"),
]
IN_PLACE_BY_LENGTH = [
    *(
        "x[1:] += x[:-1]",
        "i0 += 1; return x + y",
        "x += 1; x[0] = 0",
        "x += GRID[i + 1]",
        "x[i0] = 0",
        "x[i % 32] += 1",
    ),
    *("x += x[i % 32]", "w = np.ones(WIDTH); w += GAIN; x += w", "x -= x.mean(0)", "x[:, 0] += v", "x[x > 0.5] *= 2"),
    *("w = x * 2; w[i0] = 0; return w", "v[:] = np.arange(48)", "w = np.zeros_like(x); w += x * x; return w"),
    *("return np.empty_like(x.T).T.strides, np.ones_like(x, order='F'), x + y", "x += 1; y[:] = np.cumsum(x, 0)"),
]


def compare_in_place(source, lengths):
    exec(f"def function(x, y, v, i, i0): {source}", space := dict(globals()))
    fused = op.fuse(plain := space["function"])
    for length in lengths:
        given, expected = arguments(length), arguments(length)
        assert outcome(fused, *given) == outcome(plain, *expected), length
        assert_same(given, expected)


@warnings_do_not_raise
@pytest.mark.parametrize("source", IN_PLACE_BY_ROWS)
def test_writes_by_rows_are_traced_once(source, traces):
    with running_on("jit"):
        compare_in_place(source, [50, 77, 33, 64, 1000, 1023])
    assert len(traces) == 1


@warnings_do_not_raise
@pytest.mark.parametrize("source", IN_PLACE_BY_LENGTH)
def test_other_writes_at_new_lengths(source, traces):
    compare_in_place(source, [48, 64, 41, 33, 1001])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_writes(traces):
    for seed in range(SEED, SEED + CASES // 8):
        choose = random.Random(seed)
        writes = [f"{choose.choice(['x +=', 'y *=', 'x[:] =', 'y[:] ='])} {expression(choose, 1)}" for _ in range(2)]
        compare_in_place("; ".join(writes), choose.sample([40, 48, 64, 71, 99, 901], 3))


def update(x, y):
    x /= y
    x += y


@warnings_do_not_raise
def test_arrays_that_overlap_only_beyond_their_first_rows(traces):
    fused = op.fuse(update)
    for length, start in [(50, 100), (61, 100), (77, 60), (91, 100), (35, 0)]:
        given, expected = np.arange(1.0, 200), np.arange(1.0, 200)
        fused(given[start:][:length], given[:length])
        update(expected[start:][:length], expected[:length])
        assert_same(given, expected)
    assert len(traces) == 3


def test_errors_and_warnings_of_a_write_at_another_length(traces):
    fused = op.fuse(update)
    with warnings.catch_warnings(action="always"):
        for length in (64, 99):
            fused(np.ones(length), np.ones(length))
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        fused(np.ones(71), np.arange(71.0))
    assert (len(traces), len(caught)) == (1, 1)
    with np.errstate(divide="raise"):
        fused(np.ones(64), np.ones(64))
        with pytest.raises(FloatingPointError):
            fused(x := np.ones(71), y := np.arange(71.0)[::-1].copy())
    assert_same(x, np.append(1 / y[:-1], np.inf))


@warnings_do_not_raise
def test_an_interrupt_between_blocks_leaves_no_row_out(traces, monkeypatch):
    fused, runtime, launches = op.fuse(update), loader.load(), []
    fused(np.ones(64), np.ones(64))
    launch = runtime.launch

    def interrupted(*arguments):
        launches.append(None)
        if len(launches) == 2:
            raise KeyboardInterrupt
        return launch(*arguments)

    monkeypatch.setattr(runtime, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fused(x := np.ones(107), np.full(107, 2.0))
    assert (x == 2.5).all()


@warnings_do_not_raise
def test_autograd_hears_of_a_write_to_a_tensor_at_another_length(traces):
    torch, fused = pytest.importorskip("torch"), op.fuse(update)
    for length in (64, 99, 71):
        fused(x := torch.ones(length), torch.ones(length))
        assert x._version > 0


# Masks

WITHOUT_A_COUNT = [
    "y[m] = x[m] + y[m]",
    "x[m] *= 2",
    "x[x > 0] = 1 / x[x > 0]",
    "y[(x > 0) & (y < 1)] = np.log(x[(x > 0) & (y < 1)])",
    "x[x > 0] **= 1.5",
    "y[m] = np.exp(-x[m] ** 2) * np.where(y[m] > 0, 1, x[m])",
    "z[m] = z[m] ** 2 + z[m]; y[m] = abs(z[m])",
    "x.T[m.T] = y.T[m.T] - 1",
    "y[m] = np.clip(x[m], 0, 1).astype('f4')",
]
WITH_A_COUNT = [
    *("return x[m]", "return len(x[m]) + y", "return x[m].size * y", "return x[m].shape, y + 1", "y[m] = x[m].mean()"),
    *("return np.zeros_like(x[m]), y + 1", "y[m] = x[m][::-1]", "w = x[m]; w[7]; y += 1", "y[m] = x[x > 0]"),
    *("return np.size(x[m]) + y", "w = x[m]; return [y + 1 for _ in w[:3]]", "y[m] = x[m] + y[y > 0]", "y[m] = x[0]"),
    *("w = x[x > 0]; x -= 1; y[x > 0] = w", "p = x > 0; w = y[p]; p[0] ^= True; y[x > 0] = w + y[p]"),
    *("w = x[x > 0]; y[x > 1] = w", "w = x + 1; u = w[w > 1]; w *= -1; y[w > 1] = u", "z[m] *= z[m] + 1"),
    *(
        "y[m] = np.arctanh(x[m] % 1)",
        "y[m] = 2 ** x[m]",
        "z.view('S16')[m]",
        "u = y.astype('f4')[m]; np.exp(x[m], out=u); y[m] = u; return u",
        "u = y[m]; np.exp(x.astype('f4')[m], out=u); return u",
        "return x[m[:, 0]].astype('f4', order='F') + 1",
    ),
]


def compare_masked(source):
    exec(f"def function(x, y, z, m): {source}", space := {"np": np})
    fused = op.fuse(plain := space["function"])

    def given(seed, chosen):
        numbers = np.random.default_rng(seed)
        x, y = numbers.uniform(-1, 2, (2, 30, WIDTH))
        return x, y, x + 1j * y, numbers.permutation(x.size).reshape(x.shape) < chosen

    for seed, chosen in enumerate([600, 500, 0, 1, WIDTH, 1200]):
        assert outcome(fused, *given(seed, chosen)) == outcome(plain, *given(seed, chosen))


@pytest.mark.parametrize("source", WITHOUT_A_COUNT)
def test_a_mask_that_is_only_a_predicate_is_replayed(source, traces):
    with running_on("jit"):
        compare_masked(source)
    assert len(traces) == 1


@pytest.mark.parametrize("source", WITH_A_COUNT)
def test_a_mask_whose_count_matters(source, traces):
    compare_masked(source)


def test_masks_that_coincide_only_at_first(traces):
    def function(x, first, second):
        x[first] = x[second] + 1

    fused, mask = op.fuse(function), np.arange(200) % 2 == 0
    for masks in [(mask[:], mask[:]), (mask[:], mask[:]), (mask, ~mask)]:
        assert outcome(fused, np.arange(200.0), *masks) == outcome(function, np.arange(200.0), *masks)
