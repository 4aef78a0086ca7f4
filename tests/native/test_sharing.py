"""Independent iterations run on the thread team, and nothing but the time shows it."""

import math
import threading

import numpy as np
import pytest
from natively import ByLoops, check, shared_iterations

import onepass as op
from onepass.fusion.native.program import Tier

rng = np.random.default_rng(0)
POINTS, SIGNAL = rng.standard_normal((40, 3)), rng.standard_normal(60)


def distances(points, out):
    for i in range(len(points)):
        for j in range(len(points)):
            apart = points[i] - points[j]
            out[i, j] = math.sqrt(apart @ apart)
    return i, j, apart


def escape_time(c, limit):
    z = 0j
    for count in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return count
    return limit


def escape_times(out):
    for column in range(out.shape[1]):
        for row in range(len(out)):
            out[row, column] = escape_time(complex(column / 20 - 2, row / 4), 30)


def rank_update(c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.5
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]


def diffusion(u, v):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            v[i] = u[i] + (math.sin(u[i - 1]) + u[i + 1]) / 9
        u, v = v, u


def row_by_row(x, out):
    for i in range(-1, 3):
        for j in range(len(x)):
            out[i, j] += math.cos(x[j]) + out[i, j]
        x = out[i].copy()


def middle_axis(x, out, other):
    for i in range(2, len(x)):
        out[:, :, i] *= x[i]
        out[1, 2, i, 0] = out[0, 1, i].sum()
        other[i] = x[i] > 0


def seldom_set(x, out):
    for i, item in enumerate(x):
        if i in (3, 17):
            rare = item
        out[i] += math.cos(item)
    return rare


def until_it_fails(x, out, last):
    try:
        for i in range(len(x)):
            out[i] += math.cos(x[i])
            share = 1 / (i - last)
            out[i] += share
    except ZeroDivisionError:
        return i, share


def past_a_break(steps, out):
    """Its last iterations would never end."""
    for i in range(len(steps)):
        left = steps[i]
        while left:
            left -= 2
            out[i] += 1
        if i == 30:
            break


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (distances, (POINTS, np.zeros((40, 40)))),
        (escape_times, (np.zeros((5, 50), np.uint8),)),
        (rank_update, (np.ones((40, 40)), POINTS)),
        (diffusion, (SIGNAL, SIGNAL.copy())),
        (row_by_row, (SIGNAL, np.ones((3, 60)))),
        (middle_axis, (SIGNAL, rng.random((2, 3, 61, 2)), np.zeros(60, bool))),
        (seldom_set, (SIGNAL, np.ones(60, np.float32))),
        (until_it_fails, (SIGNAL, np.ones(60), 41)),
        (past_a_break, (np.array([4] * 31 + [-1] * 9), np.zeros(40))),
    ],
)
def test_independent_iterations(function, arguments):
    assert shared_iterations(check(function, *arguments, ways=[ByLoops])) > 20


def bands(x, out, first):
    for i in range(len(x)):
        for j in range(first, out.shape[1], 2):
            out[i, j] += math.cos(x[i] + j) > 0


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8", "c16"])
def test_items_that_the_loop_leaves_alone_may_be_written_meanwhile(dtype):
    x, native, is_over = rng.random(50), ByLoops(bands), threading.Event()
    found, expected = np.zeros((2, len(x), 4000), dtype)
    others, counts = found[:, 1::2], []

    def count_in_the_other_columns():
        while not is_over.is_set():
            np.add(others, 1, out=others)  # It runs without the GIL.
            counts.append(1)

    native(x, np.zeros_like(found), 0)
    (thread := threading.Thread(target=count_in_the_other_columns)).start()
    for _ in range(20):
        native(x, found, 0)
    is_over.set()
    thread.join()
    bands(x, expected, 0)
    expected *= 20
    expected[:, 1::2] = np.array(sum(counts)).astype(dtype)
    assert shared_iterations(native) > 400
    assert found.tobytes() == expected.tobytes()


def recurrence(x, out):
    for i in range(1, len(x)):
        out[i] = math.cos(out[i - 1]) + x[i]


def mirrored(x, out):
    for i in range(len(x)):
        for j in range(i):
            out[i, j] = out[j, i] = out[i, j] + x[j]


def with_a_buffer(x, out):
    for i in range(1, len(x)):
        out[0] += math.cos(x[i])
        out[i] = out[0]


def mapped(x, out):
    for i in range(len(out)):
        out[i] += math.cos(x[i])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (recurrence, (SIGNAL, np.ones(60))),
        (mirrored, (SIGNAL, np.ones((60, 60)))),
        (with_a_buffer, (SIGNAL, np.ones(60))),
        (mapped, (SIGNAL[:-1], SIGNAL[1:])),
        (mapped, (SIGNAL, np.ndarray(60, float, np.ones(1), 0, (0,)))),
    ],
)
def test_dependent_iterations(function, arguments):
    assert not shared_iterations(check(function, *arguments, ways=[ByLoops]))


def test_a_program_goes_through_the_tiers(monkeypatch):
    def pair_sums(x, out):
        for i in range(len(x)):
            for j in range(len(x)):
                out[i] += abs(x[i] - x[j])

    monkeypatch.setattr("onepass.codegen.disk_cache.read", lambda recipe: b"")
    monkeypatch.setattr("onepass.fusion.native.program._OPTIMISING_A_LINE", 10**12)
    native, x, tiers = ByLoops(pair_sums), rng.random(300), []
    pair_sums(x, expected := np.zeros(300))
    with op.using(backend="jit", threads=2):
        while Tier.SHARED not in tiers:
            native.function(x, found := np.zeros(300))
            assert found.tobytes() == expected.tobytes()
            tiers.append((latest := native.runners[0].programs[0]).tier)
            latest.due = 0
    assert sorted(set(tiers)) == [*Tier]
