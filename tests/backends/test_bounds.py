"""No access outside an array: against protected pages, under racing indices, and beyond 32-bit offsets."""

import contextlib
import mmap
import threading

import numpy as np
import pytest
from fuzzing import Case, bind, run_cases
from guarding import guarded
from judging import LAYOUTS, assert_same, noise, running_on
from test_differential import CASES, MAKERS, SEED

import onepass as op
from onepass.support import hardware


def _run_between_guards(make_call, family, number, backend):
    case = Case(family, number)
    call, arena = make_call(case), case.arena()
    with op.using(backend=backend), op.profile() as profile:
        for at_end in (False, True):
            things = [list(call.arguments), list(call.keywords.values())]
            arguments, values = bind(things, arena, lambda array, at_end=at_end: guarded(array, at_end))
            with contextlib.suppress(TypeError, ValueError, IndexError, OverflowError, AttributeError):
                getattr(op, call.name)(*arguments, **dict(zip(call.keywords, values, strict=True)))
    return profile.events[0].backend


@pytest.mark.parametrize("make_call", MAKERS)
def test_random_calls_stay_inside_their_operands(make_call):
    tally = run_cases(make_call, "jit", CASES // len(MAKERS), first_seed=SEED, run=_run_between_guards)
    assert tally["jit"] > tally.total() / 10


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("layout", ["c", "fortran", "reversed", "every_other"])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_every_tail_stays_inside(dtype, layout, at_end):
    def placed(array):
        return guarded(LAYOUTS[layout](array), at_end)

    shapes = [(n,) for n in range(1, 140)] + [(n, 3) for n in range(128, 162)] + [(n, 83 - n) for n in range(17, 66, 3)]
    for shape in shapes:
        x, y, mask = placed(noise(shape, dtype, 1)), placed(noise(shape, dtype, 2)), placed(noise(shape, "?"))
        indices, out = placed(np.arange(shape[0], dtype="i4")[::-1]), guarded(np.zeros(shape, dtype), at_end)
        with running_on():
            assert_same(op.where(mask, x, y, out=out), np.where(mask, x, y).copy())
            assert_same(op.take(x, indices, 0, out=out), x[::-1].copy())
            assert_same(op.maximum(out, out, out=out), x[::-1].copy())


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i8"])
@pytest.mark.parametrize("item", ["u1", "f4"])
def test_tables_that_fit_in_registers(item, dtype, at_end):
    indices = guarded(np.random.default_rng(0).integers(-300, 300, 70_001).astype(dtype), at_end)
    for entries in (1, 15, 16, 17, 128, 129, 255, 256, 257):
        table = guarded(noise(entries, item), at_end)
        with running_on():
            assert_same(op.take(table, indices, mode="clip"), np.take(table, indices, mode="clip"))
            assert_same(op.take(table[::-1], indices, mode="wrap"), table[::-1][indices.astype(int) % entries])


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_channels_are_picked_and_interleaved_in_bounds(dtype, at_end):
    for channels, picks in [
        (2, [1, 0]),
        (3, [2, 1, 0]),
        (3, [0, 1, 2, -1]),
        (4, [2, 0, 1]),
        (16, [15, 0]),
        (5, [4] * 7),
    ]:
        pixels = guarded(noise((1003, channels), dtype), at_end)
        planes = [guarded(pixels[:, pick].copy(), at_end) for pick in picks]
        expected, out = np.stack(planes, 1), guarded(np.zeros((1003, len(picks)), dtype), at_end)
        with running_on():
            assert_same(op.take(pixels, picks, 1, out), expected)
            out[...] = 0
            assert_same(op.stack(planes, 1, out), expected)


@pytest.mark.parametrize("backend", ["jit", "numpy"])
@pytest.mark.parametrize("shape", [(1024,), (1024, 3), (1024, 64)], ids=str)
def test_indices_that_another_thread_is_rewriting(shape, backend):
    table, indices = guarded(np.full(shape, 7, "f4"), True), np.zeros(20_000, int)
    wild, out = np.zeros_like(indices), np.full((len(indices), *shape[1:]), 7, "f4")
    wild[-5000::1000] = [1024, -1025, 2**40, -(2**63), 2**63 - 1]
    calls = [
        lambda: op.take(table, indices, 0),
        lambda: op.take(table, indices, 0, out),
        lambda: op.take(table, indices, 0, mode="wrap"),
        lambda: op.take(table, indices, 0, mode="clip"),
        lambda: op.take(table, indices, 0, mode="fill", fill_value=7),
        lambda: op.take_along_axis(table, indices.reshape(-1, *[1] * (len(shape) - 1)), 0),
    ]
    done = threading.Event()

    def rewrite():
        while not done.is_set():
            indices[:] = wild
            indices[:] = 1023

    rewriter = threading.Thread(target=rewrite)
    rewriter.start()
    try:
        with op.using(backend=backend), op.profile() as profile:
            for call in calls * 20:
                with contextlib.suppress(IndexError):
                    assert (call() == 7).all()
    finally:
        done.set()
        rewriter.join()
    assert backend in {event.backend for event in profile.events}


def test_offsets_beyond_32_bits():
    """Only the pages that are touched take memory."""
    memory = np.frombuffer(mmap.mmap(-1, 9 << 30, access=mmap.ACCESS_COPY), np.uint8)
    rows = np.ndarray((3, 100), "f4", memory, strides=((4 << 30) + 64, 4))
    rows[...] = plain = np.arange(300, dtype="f4").reshape(3, 100)
    far = np.array([8, 4, 0]) << 30 | [128, 64, 0]
    with running_on():
        assert_same(op.add(rows, rows[::-1]), plain + plain[::-1])
        assert_same(op.ascontiguousarray(rows.T), plain.T.copy())
        for dtype in ("i1", "i4", "i8"):  # A narrow index times a stride is not narrow.
            assert_same(op.take(rows, np.array([2, -2] * 20, dtype), 0), plain[[2, 1] * 20])
            assert_same(op.take(rows[:, 1], np.array([2, -2] * 20, dtype)), plain[[2, 1] * 20, 1])
        assert_same(op.take(memory.view("f4"), np.tile(far // 4, 20)), np.tile(plain[::-1, 0], 20))
        for mode in ("raise", "wrap"):
            indices = np.tile(far + 2 - memory.size, 20)
            assert_same(op.take(memory, indices, mode=mode), memory[indices])
        op.concatenate([plain[2:], plain[:2]], out=rows)
        assert_same(op.split(rows, 3, copy=True), [plain[2:], plain[:1], plain[1:2]])


@pytest.mark.skipif(hardware.memory() < 12 << 30, reason="needs an array of 4 GiB")
def test_more_than_2_to_the_32_elements():
    width, height = 65_537, 65_539
    row, column = noise(width, "u1", 1), noise((height, 1), "u1", 2)
    sample = np.r_[0, 32_766:32_770, 65_533:height]  # Round both 2**31 and 2**32.
    with running_on():
        large = op.add(row, column)
        assert_same(large[sample], row + column[sample])
        flat = large.reshape(-1)
        op.add(flat, 1, out=flat)
        assert_same(large[sample], row + column[sample] + 1)
        assert_same(op.take(large, sample, 0), large[sample])
        op.where(column > 99, row, 0, out=large)
        assert_same(large[sample], np.where(column[sample] > 99, row, 0))
        op.concatenate([np.broadcast_to(np.uint8(1), flat.size - width), row], out=flat)
        assert_same(large[-1], row)
        assert (large[sample[:-1]] == 1).all()
        op.take(
            column[:9, 0], np.broadcast_to(np.arange(height, dtype="i4")[:, None], large.shape), None, large, "wrap"
        )
        assert_same(large[sample, -1], column[sample % 9, 0])
