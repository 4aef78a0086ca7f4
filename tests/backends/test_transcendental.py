"""The vector math functions of `exact=False`: their accuracy, special values and floating-point flags.

`ONEPASS_FLOAT32_STRIDE=1` checks every float32, which takes a few minutes.
"""

import math
import os
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from judging import assert_same, run_python

import onepass as op
from onepass.backends.jit.kernels import coefficients
from onepass.codegen.target import host
from onepass.dispatch import cache
from onepass.ir.builder import Expression
from onepass.ir.opcodes import INEXACT
from onepass.ir.problem import Problem, View

STRIDE = int(os.environ.get("ONEPASS_FLOAT32_STRIDE", 1021))
SAMPLES = int(os.environ.get("ONEPASS_FLOAT64_SAMPLES", 600))
CHUNK = 1 << 16
MOST_ULP = 2
NAMES = list(INEXACT)
KERNELS = [(name, np.dtype(char).type) for name, (chars, _) in INEXACT.items() for char in chars]
TURNING_POINTS = {
    "exp": [0, math.log(2) / 2, 86.6, 87.3, 88.7, 103, 707.7, 708.4, 709.7, 744],
    "log": [0.5**0.5, 1, 2**0.5, 2, 8**0.5, 2e-308],
    "tanh": [0.125, 0.25, coefficients.TANH_SPLIT, 1.25 * math.log(2), 9, 19],
    "erf": [0.48, coefficients.ERF_SPLIT, 3.9, 5.9],
    "arcsin": [0.25, 0.48, 0.5, 0.52, 0.84, 1],
    **dict.fromkeys(("sin", "cos"), (0.5, 0.78, 1.05, 2.62, 1e3, 1e6, 2**20)),
}


def run(opcode, *arrays):
    """One opcode's kernel on vectors of one dtype and length."""
    views = [View(buffer, each.dtype, each.shape, each.strides) for buffer, each in enumerate(arrays)]
    result = View.dense(len(views), arrays[0].dtype, arrays[0].shape)

    def plan():
        expression = Expression(result.shape)
        expression.store(result, expression.apply(opcode, *map(expression.load, views)))
        return Problem(opcode, tuple(views), (result,), ((expression.region(),),), (result.buffer,))

    with op.using(backend="jit"):
        entry = cache.primitive((opcode, *views), plan)
    assert entry.backend == "jit", entry.reason
    return entry.primitive.run(list(arrays))


def reference(name, x):
    """NumPy's function, or for `erf` the C library's."""
    return np.vectorize(math.erf, [x.dtype])(x) if name == "erf" else getattr(np, name)(x)


@pytest.mark.parametrize("name", NAMES)
def test_float64_against_mpmath(name):
    random = np.random.default_rng(0)
    nearby = random.choice(TURNING_POINTS[name], SAMPLES) * (1 + random.normal(size=SAMPLES) / 20)
    any_size = random.integers(1, 0x7FF << 52, SAMPLES).view(np.float64)
    x = np.concatenate([nearby, any_size, random.uniform(0, 7, SAMPLES), 5e-324 * random.integers(1, 1 << 52, 20)])
    if name in ("sin", "cos"):
        multiples = random.integers(0, 10 ** random.integers(1, 7, SAMPLES)) * (np.pi / 2)
        x = np.concatenate([x, -x, multiples, multiples * (1 + 2.0 ** random.uniform(-35, -20, SAMPLES))])
    elif name == "arcsin":
        x = np.where(x > 1, 1 / np.maximum(x, 1), x) * random.choice([-1, 1], len(x))
    elif name != "log":
        x = np.minimum(x * random.choice([-1, 1], len(x)), 709.78).clip(-800)
    with np.errstate(under="ignore"), mpmath.workprec(90):
        worst = 0
        for item, got in zip(x.tolist(), run(f"fast_{name}", x).tolist(), strict=True):
            true = getattr(mpmath, name.replace("arc", "a"))(item)
            last_place = max(mpmath.ldexp(1, mpmath.frexp(true)[1] - 53), 5e-324)
            worst = max(worst, float(abs(got - true) / last_place))
    print(f"{worst:.3f} ULP")
    assert worst < MOST_ULP


@pytest.mark.parametrize("name", [name for name, dtype in KERNELS if dtype is np.float32])
@pytest.mark.parametrize("eighth", range(8))
def test_float32_against_float64(eighth, name):
    worst, stop = 0, eighth + 1 << 29
    with np.errstate(all="ignore"):
        for start in range(eighth << 29, stop, CHUNK * STRIDE):
            x = np.arange(start, min(start + CHUNK * STRIDE, stop), STRIDE, np.uint32).view(np.float32)
            got, true = run(f"fast_{name}", x), run(f"fast_{name}", x.astype(np.float64))
            rounded = true.astype(np.float32)
            assert np.array_equal(np.isnan(got), np.isnan(rounded))
            assert np.array_equal(np.isinf(got), np.isinf(rounded))
            binade = (true.view(np.uint64) & 0x7FF << 52).view(np.float64)
            errors = abs(got - true) / np.maximum(binade, 2.0**-126)
            worst = max(worst, errors.max(initial=0, where=np.isfinite(rounded)) * 2**23)
    print(f"{worst:.3f} ULP")
    assert worst < MOST_ULP


def flags_of(call):
    raised = set()
    with np.errstate(all="call", call=lambda kind, flags: raised.add(kind)):
        return call(), raised


@pytest.mark.parametrize(("name", "dtype"), KERNELS)
def test_special_values_and_their_flags(name, dtype):
    """Each lies among ordinary numbers, whose results must not depend on the branch that it causes."""
    largest = np.finfo(dtype).max
    expected_flags = {
        "exp": {1000: "overflow", largest: "overflow", -1000: "underflow", -largest: "underflow"},
        "log": {0: "divide by zero"} | dict.fromkeys((-1000, -largest, -np.inf), "invalid value"),
        "arcsin": dict.fromkeys((-1000, -largest, -np.inf, 1000, largest, np.inf), "invalid value"),
        **dict.fromkeys(("sin", "cos"), dict.fromkeys((np.inf, -np.inf), "invalid value")),
    }.get(name, {})
    ordinary = np.linspace(0.01, 1 if name == "arcsin" else 5, 37, dtype=dtype)
    usual = run(f"fast_{name}", ordinary)
    huge = () if name == "log" else (1000, largest)
    for place, special in enumerate([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, -1000, -largest, *huge]):
        x, expected = ordinary.copy(), usual.copy()
        x[place * 4] = special
        with np.errstate(all="ignore"):
            expected[place * 4] = reference(name, x)[place * 4]
        got, flags = flags_of(lambda x=x: run(f"fast_{name}", x))
        if name in ("sin", "cos") and np.isfinite(special) and special:  # No special value, so the last bit may differ.
            np.testing.assert_array_max_ulp(got[place * 4], expected[place * 4], MOST_ULP)
            expected[place * 4] = got[place * 4]
        assert_same(got, expected, computed=True)
        assert flags == {expected_flags.get(special)} - {None}, special


@pytest.mark.parametrize(("name", "dtype"), KERNELS)
def test_a_normal_result_raises_no_flag(name, dtype):
    x = np.geomspace(2 * float(np.finfo(dtype).tiny), 1 if name == "arcsin" else 80, 5000).astype(dtype)
    _, flags = flags_of(lambda: run(f"fast_{name}", x if name == "log" else np.concatenate([x, -x])))
    # Without FMA, the products of a tiny argument are rounded by themselves.
    assert flags <= (set() if host().has_fma else {"underflow"})


@pytest.mark.parametrize(("name", "dtype"), KERNELS)
def test_the_bits_do_not_depend_on_the_length(name, dtype):
    x = np.linspace(0.1, 1 if name == "arcsin" else 9, 70, dtype=dtype)
    whole = run(f"fast_{name}", x)
    for length in (1, 3, 5, 17):
        assert_same(run(f"fast_{name}", x[:length]), whole[:length])


def test_the_coefficients_are_the_scripts():
    with mpmath.workdps(15):  # The script sets its own precision.
        lines = list(runpy.run_path(Path(__file__).parents[2] / "scripts" / "coefficients.py")["source"]())
    assert Path(coefficients.__file__).read_text() == "\n".join(lines) + "\n"


def test_without_fma_and_compiled_for_other_cpus():
    source = """
        import sys, pytest, test_targets
        test_targets.imitate(sys.argv[1])
        options = ["-q", "-x", "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestWarning"]
        sys.exit(pytest.main([*options, sys.argv[2], "-k", sys.argv[3]]))
    """
    run_python(source, "aarch64", __file__, "against or special", ONEPASS_MAX_ISA="sse2")
    run_python(source, "avx512", __file__, "special and float32")
