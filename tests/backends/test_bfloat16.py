"""bfloat16: the kernels against `ml_dtypes`."""

import ml_dtypes
import numpy as np
import pytest
from judging import assert_same, check, noise, running_on

import onepass as op

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16)
OTHERS = np.random.default_rng(0).permutation(EVERY_VALUE)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def assert_same_numbers(got, expected):
    """Bit for bit, but any NaN will do for another."""
    assert got.dtype.name == expected.dtype.name
    assert_same(got.astype(np.complex128), expected.astype(np.complex128), computed=True)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_arithmetic_on_every_value(name):
    a, b = EVERY_VALUE.view(BFLOAT16), OTHERS.view(BFLOAT16)
    with running_on("jit"):
        for other in (b, 0.1, 3, BFLOAT16.type(0.3), b.astype(np.float32)):
            assert_same_numbers(getattr(op, name)(a, other), getattr(np, name)(a, other))


def test_a_sum_rounds_at_every_step():
    terms = [np.full(100, value, BFLOAT16) for value in (256, 1, 1)]
    with running_on("jit"):
        assert_same(op.add_n(terms), terms[0])


@pytest.mark.parametrize(
    "call",
    [
        lambda library, a: library.where(a[::-1], a, a.T),
        lambda library, a: library.where(a.T, a, -1.5),
        lambda library, a: library.take(a, OTHERS[:99] % 256, 1),
        lambda library, a: library.concatenate([a, a.astype(np.float32)]),
        lambda library, a: library.ascontiguousarray(a.T),
        lambda library, a: library.ascontiguousarray(noise((256, 256), "f4"), a.dtype),
    ],
)
def test_moves_and_casts_keep_the_bits(call):
    check(lambda library: call(library, EVERY_VALUE.view(BFLOAT16).reshape(256, 256)))


@pytest.mark.parametrize("value", [1 + 2**-8 + 2**-30, 2**40 + 2**32 + 1, np.int32(2**30 + 2**22 + 1)])
def test_wide_numbers_round_as_the_installed_release_has_it(value):
    """Rounding to float32 first gives another result for these."""
    wide = np.full(100, value)
    with op.using(backend="jit"):
        assert_same(op.ascontiguousarray(wide, BFLOAT16), wide.astype(BFLOAT16))


def test_a_fused_function_rounds_at_every_step():
    def formula(a, b):
        return np.where(a > b, a * b + a, np.sqrt(abs(b)) - 1)

    a, b = EVERY_VALUE.view(BFLOAT16), OTHERS.view(BFLOAT16)
    with running_on("jit"):
        assert_same_numbers(op.fuse(formula)(a, b), formula(a, b))
