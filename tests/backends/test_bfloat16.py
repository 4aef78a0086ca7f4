"""bfloat16: the kernels against `ml_dtypes`, and the dtype that stands in for it against float32."""

import ml_dtypes
import numpy as np
import pytest
from judging import assert_same, check, noise, running_on

import onepass as op
from onepass.runtime import bfloat16_dtype

THEIRS = np.dtype(ml_dtypes.bfloat16)
EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16)
OTHERS = np.random.default_rng(0).permutation(EVERY_VALUE)
UFUNCS = [
    ufunc
    for name, ufunc in sorted(vars(np).items())
    if isinstance(ufunc, np.ufunc) and name == ufunc.__name__ and not ufunc.signature
    if {"f->f", "f->?", "ff->f", "ff->?"} & set(ufunc.types)
]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def ours():
    return bfloat16_dtype.registered()


def assert_same_numbers(got, expected):
    """Bit for bit, but any NaN will do for another."""
    assert got.dtype.name == expected.dtype.name
    assert_same(got.astype(np.complex128), expected.astype(np.complex128), computed=True)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_arithmetic_on_every_value(name):
    a, b = EVERY_VALUE.view(THEIRS), OTHERS.view(THEIRS)
    with running_on("jit"):
        for other in (b, 0.1, 3, THEIRS.type(0.3), b.astype(np.float32)):
            assert_same_numbers(getattr(op, name)(a, other), getattr(np, name)(a, other))


def test_a_sum_rounds_at_every_step():
    terms = [np.full(100, value, THEIRS) for value in (256, 1, 1)]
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
    check(lambda library: call(library, EVERY_VALUE.view(THEIRS).reshape(256, 256)))


@pytest.mark.parametrize("value", [1 + 2**-8 + 2**-30, 2**40 + 2**32 + 1, np.int32(2**30 + 2**22 + 1)])
def test_wide_numbers_round_as_the_installed_release_has_it(value):
    """Rounding to float32 first gives another result for these."""
    wide = np.full(100, value)
    with op.using(backend="jit"):
        assert_same(op.ascontiguousarray(wide, THEIRS), wide.astype(THEIRS))


def test_a_fused_function_rounds_at_every_step():
    def formula(a, b):
        return np.where(a > b, a * b + a, np.sqrt(abs(b)) - 1)

    a, b = EVERY_VALUE.view(THEIRS), OTHERS.view(THEIRS)
    with running_on("jit"):
        assert_same_numbers(op.fuse(formula)(a, b), formula(a, b))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_our_dtype_computes_in_float32_and_rounds(ufunc, ours):
    # What `fmax` makes of a signalling NaN depends on the strides, in some releases.
    quiet = [np.where(np.isnan(each.view(THEIRS)), each | 0x40, each) for each in (EVERY_VALUE, OTHERS)]
    operands = (quiet[0], quiet[1][::-1])[: ufunc.nin]
    expected = ufunc(*(each.view(THEIRS).astype(np.float32) for each in operands))
    result = ufunc(*(each.view(ours) for each in operands))
    assert_same_numbers(result, expected if expected.dtype == bool else expected.astype(THEIRS))


@pytest.mark.parametrize("other", "?bBhHiIlLefdFD")
def test_our_dtype_casts_and_promotes(other, ours):
    values = np.linspace(0, 120, 999).astype(other)
    narrow = values.astype(ours)
    assert_same_numbers(narrow, values.real.astype(np.float32).astype(THEIRS))
    assert_same(narrow.astype(other), narrow.astype(np.float32).astype(other))
    common = ours if other in "?bB" else np.result_type(np.float32, other)
    assert (narrow + values).dtype == np.where(True, values, narrow).dtype == common


def test_our_dtype_stays_narrow_beside_python_numbers(ours):
    a = np.ones(3, ours)
    assert {each.dtype for each in (a * 0.5, 2 - a, np.where(True, a, 0.5), a[0] + 1.5, np.clip(a, 0, 0.5))} == {ours}
    assert np.add(a, 0.5, dtype=np.float32).dtype == np.float32


def test_our_dtype_reduces_and_sorts(ours):
    values = np.random.default_rng(0).normal(size=1000).astype(np.float32)
    for call in (np.sum, np.cumsum, np.max, np.sort, np.argmax, np.argmin, np.count_nonzero):
        assert_same_numbers(np.asarray(call(values.astype(ours))), np.asarray(call(values.astype(THEIRS))))
    with pytest.raises(TypeError, match="real number"):
        np.array(["one"], object).astype(ours)
