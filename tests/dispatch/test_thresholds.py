"""Sizes on both sides of every point where a call changes its way of running."""

import functools
import itertools
import types

import numpy as np
import pytest
from judging import assert_same, check, noise, running_on

import onepass as op
from onepass.backends.jit.planning import tiles
from onepass.dispatch import policy
from onepass.support import hardware

SIZES = ["u1", "f2", "f4", "f8"]


def _check_operators(x, y, mask):
    indices = np.arange(len(x))[::-1].copy()
    check(lambda library: library.add(x, y), computed=True)
    check(lambda library: library.where(mask, x, y))
    check(lambda library: library.take(x, indices, 0))
    check(lambda library: library.concatenate([x, y], -1))
    total = x.copy()
    with running_on(), np.errstate(all="ignore"):
        assert_same(op.add(total, y, out=total), np.add(x, y, order="C"), computed=True)
        assert_same(op.array_split(x, 3, copy=True), [piece.copy() for piece in np.array_split(x, 3)])


def _check_shapes(shapes, dtype, arrange=lambda array: array):
    most = max(int(np.prod(shape)) for shape in shapes) + 64
    sources = noise(most, dtype, 1), noise(most, dtype, 2), noise(most, "?")
    for number, shape in enumerate(shapes):
        x, y, mask = (each[number % 61 :][: np.prod(shape)].reshape(shape) for each in sources)
        _check_operators(arrange(x), y, mask)


def _around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


@pytest.mark.parametrize("dtype", SIZES)
def test_every_length_up_to_two_vectors_and_where_stores_get_aligned(dtype):
    lanes = 64 // np.dtype(dtype).itemsize
    _check_shapes([*range(1, 2 * lanes + 2), *_around(4 * lanes, 8 * lanes, 9 * lanes)], dtype)


@pytest.mark.parametrize("dtype", SIZES)
def test_rows_that_are_just_short_or_just_many(dtype):
    _check_shapes([(rows, width) for rows in _around(128, 192) for width in (3, 16, 17)], dtype)


@pytest.mark.parametrize("dtype", SIZES)
def test_transposed_tiles_with_every_kind_of_edge(dtype):
    extents = [3, *_around(16, 64), 33, 700]
    _check_shapes([(rows, columns) for rows in extents for columns in extents[1::2]], dtype, np.asfortranarray)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_where_the_pool_and_more_threads_come_in(threads):
    """Those thresholds lie between 16 KiB and 2 MiB of traffic; no step here is wide enough to skip a range."""
    with op.using(threads=threads):
        _check_shapes([*_around(4096, 16_384), *np.geomspace(2000, 300_000, 22).astype(int)], "f4")


@pytest.mark.parametrize("share", [0.1, 0.55, 0.6, 1.1])
@pytest.mark.parametrize(("dtype", "width"), [("f4", None), ("u1", 3), ("f4", 255), ("f8", 129)])
def test_where_stores_begin_to_stream(dtype, width, share):
    items = int(share * min(hardware.cache_sizes()[-1], 64 << 20)) // np.dtype(dtype).itemsize + 1
    x = np.resize(noise(100_003, dtype), (items // width, width) if width else items)
    mask, padded = np.resize(noise(1009, "?"), x.shape[-1]), np.zeros(x.size + 2, dtype)
    expected = np.where(mask, x, 1)
    with running_on():
        assert_same(op.where(mask, x, 1), expected)
        assert_same(op.where(mask, x, 1, out=padded[1:-1].reshape(x.shape)), expected)
    assert padded[0] == padded[-1] == 0


@pytest.mark.parametrize("width", [*_around(8192), 100_003])
def test_where_rows_are_left_to_memmove(width, monkeypatch):
    monkeypatch.setattr(tiles, "cache_sizes", lambda: (512, 1024, 1 << 30))
    op.cache_clear()
    x, padded = noise((40, 2 * width), "f2"), np.zeros((40, 2 * width + 2), "f2")
    halves = np.split(x, 2, 1)
    with running_on():
        assert_same(op.split(x, 2, 1, copy=True), [half.copy() for half in halves])
        op.concatenate(halves[::-1], 1, out=padded[:, 1:-1])
    assert_same(padded, np.pad(np.roll(x, width, 1), [(0, 0), (1, 1)]))
    op.cache_clear()


@pytest.mark.parametrize("count", [*_around(16, 31), 46, 130])
@pytest.mark.parametrize("length", [5, 1024, 1031, 40_001])
def test_sums_that_take_another_pass(length, count):
    arrays = list(np.random.default_rng(0).normal(size=(count, length)).astype("f4"))
    expected = functools.reduce(np.add, arrays)
    with running_on():
        for _ in range(2):
            assert_same(op.add_n(arrays), expected)
        assert_same(op.add_n(arrays, out=arrays[0]), expected)


@pytest.mark.parametrize("count", [*_around(32, 63), 3000])
def test_more_pieces_than_fit_on_the_stack(count):
    pieces = [noise((2, 1 + index % 7), "i2", index) for index in range(count)]
    check(lambda library: library.concatenate(pieces, 1))
    joined = np.concatenate(pieces, 1)
    with running_on():
        assert_same(op.split(joined, np.cumsum([piece.shape[1] for piece in pieces])[:-1], 1, copy=True), pieces)


def test_a_call_that_earns_its_kernel_by_repeating_keeps_its_answer():
    x, y = noise((29, 173), "f4", 1), noise((173, 29), "f4", 2).T
    with op.using(backend="jit"):
        op.where(x, x, x)
    with op.using(backend="auto"), op.profile() as profile:
        for _ in range(policy.WORTH_PLANNING // x.size + 2):
            assert_same(op.where(x, x, y), np.where(x, x, y))
    assert (profile.events[0].backend, profile.events[-1].backend) == ("numpy", "jit")


@pytest.mark.parametrize(("numpy_seconds", "planned"), [(0, 32), (1, 39)])
def test_ever_new_shapes_go_to_numpy_unless_that_is_slower_than_planning(numpy_seconds, planned, monkeypatch):
    x, clock = noise(1 << 19, "u1"), itertools.count(0, numpy_seconds * 1e-3)
    op.add(x, x)
    op.cache_clear()
    monkeypatch.setattr(policy, "time", types.SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(policy, "_SHARE", 0)
    lengths = range(planned * 10_000, planned * 10_000 + 40)
    with op.using(backend="auto"), op.profile() as profile:
        for length in [*lengths, lengths[-1]]:
            assert_same(op.add(x[None, :length], 1), x[None, :length] + 1)
    backends = [event.backend for event in profile.events]
    assert (backends[:-1].count("jit"), backends[-1]) == (planned, "jit")
