"""When another library replaces a ufunc's inner loop, as mkl_umath does, results are that loop's from the next call."""

import ctypes
from contextlib import contextmanager

import numpy as np
import pytest
from judging import assert_same, running_on

import onepass as op
from onepass.runtime import abi

_WORDS = ctypes.POINTER(ctypes.c_ssize_t)
_REPLACE_LOOP_BY_SIGNATURE = 30
X = np.linspace(1, 2, 3000)


@contextmanager
def replaced(ufunc):
    """The float64 loop fills its output with the length of the call."""

    @ctypes.CFUNCTYPE(None, _WORDS, _WORDS, _WORDS, ctypes.c_void_p)
    def loop(pointers, lengths, steps, data):
        for index in range(lengths[0]):
            ctypes.c_double.from_address(pointers[ufunc.nin] + index * steps[ufunc.nin]).value = lengths[0]

    table = ctypes.cast(abi.capsule_pointer(np._core._multiarray_umath._UFUNC_API, None), _WORDS)
    replace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
        table[_REPLACE_LOOP_BY_SIGNATURE]
    )
    signature, original = (ctypes.c_int * 3)(*[X.dtype.num] * 3), ctypes.c_void_p()
    assert replace(ufunc, loop, signature, ctypes.byref(original)) == 0
    try:
        yield
    finally:
        replace(ufunc, original, signature, ctypes.byref(ctypes.c_void_p()))
        op.cache_clear()


def fused(function):
    return op.fuse(function), function


CASES = {
    "an operator": (np.multiply, lambda x: op.multiply(x, x), lambda x: x * x),
    "generated code": (np.sqrt, *fused(lambda x: np.sqrt(x * 2 + 1) * 3)),
    "an inner loop": (np.tanh, *fused(lambda x: np.tanh(x * 2 + 1) * 3)),
    "a reduction": (np.add, *fused(lambda x: (x * 2).sum())),
    "in place": (np.subtract, *fused(lambda x: np.subtract(y := x * 2, x, out=y))),
}


@pytest.mark.parametrize("backend", ["jit", "auto"])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_results_follow_the_replacement(name, is_warm, backend):
    ufunc, ours, plain = CASES[name]
    op.cache_clear()
    before = plain(X)
    with op.using(backend=backend):
        for _ in range(200 * is_warm):
            assert_same(ours(X), before)
        with replaced(ufunc):
            expected = plain(X)
            assert not np.array_equal(expected, before)
            for _ in range(3):
                assert_same(ours(X), expected)
    with running_on("jit"):
        assert_same(ours(X), before)


def test_other_ufuncs_and_dtypes_keep_their_kernels():
    with replaced(np.multiply), running_on("jit"):
        assert_same(op.add(X, X), X + X)
        assert_same(op.multiply(narrow := X.astype("f4"), narrow), narrow * narrow)
