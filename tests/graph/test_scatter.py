"""Scatter against NumPy, on several threads and with every array next to a protected page."""

import threading

import numpy as np
import pytest
from guarding import guarded
from judging import LAYOUTS, assert_same, noise
from lowered import compiled, run

import onepass as op
from onepass.backends.jit.kernels import skipping
from onepass.graph.scatter import Combine, Subscript, scatter
from onepass.graph.sources import Source
from onepass.ir.problem import Table

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _three_owners(monkeypatch):
    monkeypatch.setattr("onepass.graph.scatter.cache_sizes", lambda: (64, 128, 256))
    op.config(threads=3)


def lowering(ufunc, first=0, mode="raise"):
    """For a subscript whose arrays index consecutive axes from `first` on."""

    def lower(target, values, *rest):
        *indices, temporary = rest
        last, picked = first + len(indices), np.broadcast_shapes(*[each.shape for each in indices])
        tables = tuple(map(Table, target.shape[first:last], target.strides[first:last]))
        shape, start = (
            target.shape[:first] + picked + target.shape[last:],
            target.splice(first, len(indices), len(picked)),
        )
        combine = ufunc and Combine(ufunc.__name__, ufunc.resolve_dtypes((target.dtype, values.dtype, None))[0])
        subscript = Subscript(shape, start, tables, len(target.shape) - last, mode)
        return scatter(subscript, [Source(each) for each in indices], Source(values), combine, temporary)

    return lower


def check(ufunc, target, values, *indices, first=0):
    expected, key = target.copy(), (*[slice(None)] * first, *indices)
    (ufunc.at if ufunc else np.ndarray.__setitem__)(expected, key, values)
    for at_end in (False, True):
        placed = [guarded(each, at_end) for each in (target, values, *indices)]
        assert run(lowering(ufunc, first), *placed)
        assert_same(placed[0].copy(), expected)


def numbers(shape, dtype):
    return RANDOM.normal(size=shape).astype(dtype) if np.dtype(dtype).kind in "fc" else noise(shape, dtype, 3)


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "f8", "c8", "c16", "S3"])
@pytest.mark.parametrize(("extent", "count"), [(1, 5), (10, 77), (1000, 200_001)])
def test_the_last_store_wins(extent, count, dtype):
    check(None, noise(extent, dtype), noise(count, dtype, 1), RANDOM.integers(-extent, extent, count))


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(np.add, each) for each in ["?", "u1", "i4", "i8", "f2", "f4", "f8", "c16"]]
    + [(np.maximum, "i2"), (np.minimum, "u8"), (np.minimum, "f4"), (np.subtract, "i4"), (np.multiply, "i8")]
    + [(np.bitwise_and, "i1"), (np.bitwise_and, "u4"), (np.bitwise_xor, "u2")],
)
@pytest.mark.parametrize("count", [77, 200_001])
def test_updates_are_combined_in_order(ufunc, dtype, count):
    indices = RANDOM.integers(-20, 20, count), RANDOM.integers(0, 50, count).astype("u1")
    check(ufunc, numbers((20, 50), dtype), numbers(count, dtype), *indices)


@pytest.mark.parametrize(("stored", "given"), [("f4", "f8"), ("u1", "i8"), (">i4", "i2"), (">f8", "i4")])
@pytest.mark.parametrize("ufunc", [None, np.add, np.maximum])
def test_casts(ufunc, stored, given):
    check(ufunc, numbers(300, stored), numbers(100_000, given), RANDOM.integers(0, 300, 100_000).astype(">i2"))


@pytest.mark.parametrize("ufunc", [None, np.add])
@pytest.mark.parametrize("layout", ["c", "fortran", "reversed", "padded_rows"])
@pytest.mark.parametrize("row", [(3,), (64,), (5, 21)])
def test_rows(row, layout, ufunc):
    target = LAYOUTS[layout](numbers((99, *row), "f4"))
    check(ufunc, target, numbers((3001, 2, *row), "f4"), RANDOM.integers(-99, 99, (3001, 2)))


@pytest.mark.parametrize("dtype", ["i4", "f8"])
@pytest.mark.parametrize("layout", ["reversed", "every_other", "fortran"])
def test_indices_that_broadcast(layout, dtype):
    indices = RANDOM.integers(0, 30, (401, 1)), RANDOM.integers(0, 40, 307)
    check(np.add, LAYOUTS[layout](numbers((30, 40), dtype)), numbers((), dtype), *indices)


def test_an_update_is_not_tried_on_another_threads_item():
    check(np.add, np.zeros(12_000, "f4"), np.full((4, 3000), 3e38, "f4").T, np.arange(12_000).reshape(3000, 4))


@pytest.mark.parametrize("row", [(), (3,), (64,)])
def test_a_thread_lists_its_own_updates_rather_than_branch_on_each(row, monkeypatch):
    listed, list_rows = [], skipping._list_rows
    monkeypatch.setattr(skipping, "_list_rows", lambda *given: listed.append(None) or list_rows(*given))
    op.cache_clear()
    check(np.add, numbers((999, *row), "f4"), numbers((5000, *row), "f4"), RANDOM.integers(0, 999, 5000))
    assert listed


def test_a_later_axis():
    check(np.add, numbers((70, 50, 2), "f4"), numbers((70, 999, 1), "f4"), RANDOM.integers(0, 50, 999), first=1)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_along_an_axis(axis):
    target, values = noise((40, 50, 60), "f4"), noise((40, 50, 60), "f4", 1)
    expected, indices = target.copy(), RANDOM.integers(-40, 40, values.shape)
    np.put_along_axis(expected, indices, values, axis)

    def lower(target, indices, values, temporary):
        tables = (Table(target.shape[axis], target.strides[axis]),)
        subscript = Subscript(indices.shape, target.splice(axis, 1, 1), tables)
        return scatter(subscript, [Source(indices)], Source(values), None, temporary)

    assert run(lower, target, indices, values)
    assert_same(target, expected)


@pytest.mark.parametrize(("bad", "mode"), [(100, "raise"), (-101, "raise"), (2**32, "raise"), (-1, "strict")])
@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_a_bad_index_leaves_the_target_untouched(dtype, bad, mode):
    target, indices = np.zeros(100, dtype), RANDOM.integers(0, 100, 200_000)
    indices[-1] = bad
    assert not run(lowering(np.add, mode=mode), target, np.ones((), dtype), indices)
    assert not target.any()


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_an_index_that_another_thread_rewrites_leads_nowhere(dtype):
    operands = guarded(np.zeros(512, dtype), True), np.ones((), dtype), np.zeros(200_000, "i8")
    call, done = compiled(lowering(np.add), *operands), threading.Event()

    def rewrite():
        while not done.is_set():
            for index in (512, 511, 1 << 40, 0, 0, 0):
                operands[2][-30_000:] = index

    (writer := threading.Thread(target=rewrite)).start()
    try:
        succeeded = sum(call(*operands) for _ in range(40))
    finally:
        done.set()
        writer.join()
    assert operands[0].sum() == succeeded * 200_000
