"""`onepass.mx`: MXNet's defaults, on kernels. `make test-mxnet` compares it with MXNet itself."""

import pickle
import subprocess
import sys

import numpy
import pytest
from judging import assert_same, noise, running_on

import onepass as op
import onepass.mx.numpy as np
from onepass import mx
from onepass.mx import nd

V = np.array([10, 20, 30, 40])


def assert_holds(array, values, dtype="float32"):
    assert type(array) is np.ndarray
    assert_same(array.asnumpy(), numpy.array(values, dtype, order="C"))


def test_only_those_who_ask_import_it():
    source = "import sys, onepass; assert 'onepass.mx' not in sys.modules; from onepass import mx; mx.np.zeros(1)"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert mx.np is np


@pytest.mark.parametrize("backend", ["jit", "auto"])
def test_the_original_benchmark_loops_run_on_kernels(backend):
    shape = (1024, 1024)
    a, b = (mx.np.random.uniform(-1, 1, shape).astype(mx.np.float32) for _ in range(2))
    condition = mx.np.round(mx.np.random.uniform(0, 1, shape))
    indices = mx.np.random.uniform(0, 1023, 512).astype(mx.np.int32)
    mx.nd.waitall()
    x, y = a.asnumpy(), b.asnumpy()
    with running_on("jit"), op.using(backend=backend):
        for _ in range(2):
            out = np.where(condition, a, b)
            out.wait_to_read()
            assert_holds(out, numpy.where(condition.asnumpy(), x, y))
            assert_holds(np.take(a, indices, axis=1), x.take(indices.asnumpy(), 1))
            assert_holds(nd.elemwise_add(a, b), x + y)
            assert_holds(nd.add_n(a, b, a), x + y + x)
            pieces = np.array_split(a, axis=1, indices_or_sections=3)
            for piece, expected in zip(pieces, numpy.array_split(x, 3, 1), strict=True):
                piece.wait_to_read()
                assert_holds(piece, expected)


def test_arrays_are_float32_by_default():
    for make in (np.array, nd.array):
        assert_holds(make(numpy.arange(3)), [0, 1, 2])
        assert_holds(make(make([1], dtype=np.int64)), [1], "int64")
        assert not numpy.shares_memory(make(V), V)
    assert_holds(np.zeros(2), [0, 0])
    assert_holds(np.ones((1, 1), np.uint8), [[1]], "uint8")
    assert_holds(np.round(np.array([0.5, 1.5])), [0, 2])
    assert_holds(pickle.loads(pickle.dumps(V)), V)
    assert not numpy.shares_memory(V.asnumpy(), V)


def test_uniform_stays_below_high_and_can_be_seeded():
    assert np.random.uniform(2**24, 2**24 + 2, 100).max() == 2**24
    assert np.random.uniform().shape == ()
    np.random.seed(1)
    first = np.random.uniform(-1, 1, (50, 2))
    np.random.seed(1)
    assert_holds(np.random.uniform(low=-1, high=1, size=(50, 2)), first)
    assert -1 <= first.min() < 0 < first.max() < 1


def test_where():
    mask = np.array([1, 0])
    assert_holds(np.where(condition=mask, x=np.array([2, np.nan]), y=np.array([np.inf, -0.0])), [2, -0.0])
    assert_holds(np.where(mask, np.array([1, 1], np.int32), 2.7), [1, 2], "int32")
    assert_holds(np.where(mask, -1, np.ones(2, np.uint8)), [255, 1], "uint8")
    assert_holds(np.where(mask, 1, 2), [1, 2])
    assert_holds(np.where(mask)[0], [0], "int64")
    assert_holds(nd.where(mask, np.ones((2, 2)), np.zeros((2, 2))), [[1, 1], [0, 0]])


@pytest.mark.parametrize("backend", ["jit", "numpy"])
@pytest.mark.parametrize(
    ("indices", "dtype", "mode", "expected"),
    [
        ([1.9, 0.2, 3], "f4", "raise", [20, 10, 40]),
        (2, "u1", "raise", 30),
        ([], "f4", "raise", []),
        ([-1, 7.5, -np.inf, np.inf, 1e30], "f4", "clip", [10, 40, 10, 40, 40]),
        ([2**64 - 1], "u8", "clip", [40]),
        ([-1.5, 5, 2.0**100], "f4", "wrap", [40, 20, 10]),
        ([-1, 9], "i4", "wrap", [40, 20]),
    ],
)
def test_take(backend, indices, dtype, mode, expected):
    with op.using(backend=backend):
        assert_holds(np.take(V, np.array(indices, dtype), None, mode), expected)


@pytest.mark.parametrize(
    ("index", "dtype"), [(-1, "i4"), (4, "i8"), (-0.5, "f4"), (3.5, "f4"), (np.nan, "f4"), (2**64 - 1, "u8")]
)
def test_take_rejects_what_lies_outside_before_truncating(index, dtype):
    out = np.zeros(2)
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 4"):
        np.take(V, np.array([0, index], dtype), out=out)
    assert not out.any()


def test_the_older_operators_have_their_own_defaults():
    table = nd.array([[1, 2], [3, 4]])
    assert_holds(nd.take(table, nd.array([9])), [[3, 4]])
    assert_holds(nd.split(table, 2)[1], [[2], [4]])
    assert_holds(nd.split(table, num_outputs=2, axis=0, squeeze_axis=True)[1], [3, 4])
    assert_holds(nd.split(table, 1), table)
    assert_holds(nd.ElementWiseSum(*map(nd.array, ([2**24], [1], [1]))), [2**24])


@pytest.mark.parametrize("name", ["split", "array_split", "hsplit", "vsplit", "dsplit"])
@pytest.mark.parametrize("cuts", [2, [1, 3], numpy.array([2])])
def test_splits_copy(name, cuts):
    array = np.array(noise((4, 4, 4), "i4"), np.int32)
    with running_on("jit"):
        pieces = getattr(np, name)(array, cuts)
    for piece, expected in zip(pieces, getattr(numpy, name)(array.asnumpy(), cuts), strict=True):
        assert_holds(piece, expected, "int32")
        assert not numpy.shares_memory(piece, array)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda out: nd.elemwise_add(out, V, out=out), [11, 21, 31, 41]),
        (lambda out: nd.add_n(V, out, V, out=out), [21, 41, 61, 81]),
        (lambda out: nd.where(V > 20, V, out, out=out), [1, 1, 30, 40]),
        (lambda out: np.take(V, out, 0, "raise", out), [20] * 4),
    ],
)
def test_out_is_written_and_returned(call, expected):
    out = np.ones(4)
    with running_on("jit"):
        assert call(out) is out
    assert_holds(out, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nd.elemwise_add(V, V[:1]), ValueError, r"\(4,\) and \(1,\)"),
        (lambda: nd.elemwise_add(V, V.astype(np.int32)), TypeError, "float32 and int32"),
        (lambda: nd.elemwise_add(V, V, out=np.zeros((2, 4))), ValueError, "one shape"),
        (lambda: nd.add_n(V, V, V[:1]), ValueError, "one shape"),
        (nd.add_n, ValueError, "at least one"),
        (lambda: nd.where(V[:2], V, V), ValueError, "condition of shape"),
        (lambda: nd.split(V, 3, 0), ValueError, "equal division"),
        (lambda: nd.split(V, 2, 0, True), ValueError, "squeeze"),
        (lambda: nd.take(V, np.array([np.nan])), IndexError, "nan"),
        (lambda: np.take(V, ["1"]), TypeError, "integers or floats"),
        (lambda: np.where(V, V), ValueError, "both or neither"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda module, x: module.add(x.asnumpy(), x),
        lambda module, x: module.multiply(x[0, 0, ...], 2),
        lambda module, x: module.where(x, x, x),
        lambda module, x: module.take(x, [1, 0], 1),
        lambda module, x: module.take(x.asnumpy(), x.astype(int), 1),
        lambda module, x: module.take(x, 1),
        lambda module, x: module.take_along_axis(x, x.astype(int), 1),
        lambda module, x: module.concatenate([x, x]),
        lambda module, x: module.stack([x, x]),
        lambda module, x: module.ascontiguousarray(x.T),
    ],
)
def test_onepass_itself_takes_mx_arrays_as_numpy_does(call):
    x = np.array([[1, 0], [0, 1]])
    with running_on("jit"):
        for _ in range(3):
            assert_same(call(op, x), call(numpy, x))
