"""Loops that compute on slices and small arrays, and loops that draw random numbers."""

import collections
import random

import numpy as np
import pytest
from natively import AsAWhole, ByLoops, check

rng = np.random.default_rng(0)
X, SQUARE = rng.standard_normal(300), rng.standard_normal((21, 21)) + 9 * np.eye(21)


def spread_so_far(x):
    spread = np.empty(len(x))
    for i in range(len(x)):
        spread[i] = ((x[: i + 1] - x[i]) ** 2).mean() + np.std(x[i:]) + x[i:].max() + np.argmin(x[::-1][i:])
    return spread


def factorise(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= np.dot(a[i, :i], a[:i, j]) + np.dot(np.flip(a[0, :i]), a[1, :i]) * 1e-3


def oscillate(y):
    path = []
    for _ in range(40):
        y = y + 0.01 * np.array([y[1], -np.sin(y[0])])
        path.append(y)
    return path, y


def attract(positions):
    velocities = np.zeros_like(positions)
    for _ in range(5):
        for i in range(len(positions)):
            apart = positions - positions[i]
            distances = np.sqrt(np.sum(apart * apart, axis=1)) + 0.1
            velocities[i] += (apart / distances[:, None] ** 3).sum(axis=0)
        positions += 0.01 * velocities
    return velocities


def kalman(measurements):
    state, doubt, move, seen = np.zeros(2), np.eye(2), np.array([[1, 0.1], [0, 1]]), np.array([[1.0, 0]])
    for each in measurements[:30]:
        state, doubt = move @ state, move @ doubt @ move.T + 0.01 * np.eye(2)
        gain = doubt @ seen.T @ np.linalg.inv(seen @ doubt @ seen.T + 1)
        state, doubt = state + gain @ (each - seen @ state), (np.eye(2) - gain @ seen) @ doubt
    return state, doubt


def decode(table):
    scores, back = table[0], np.zeros(table.shape, np.uint16)
    for t in range(1, len(table)):
        moves = scores + table.T
        for j in range(len(table)):
            back[t, j] = np.argmax(moves[j])
        scores = np.exp(-abs(moves.max(axis=1) / 20))
    return scores, back, moves


def by_label(x):
    labels, means = (x * 2).astype(int), []
    for label in range(-2, 3):
        chosen = x[labels == label]
        means.append((chosen.mean(), np.count_nonzero(chosen > 1), np.searchsorted(np.sort(chosen), 0.1, side="right")))
        x[labels == label] = x[labels[:1] + 5].sum()
    return means


def long_sums(x):
    total = 0
    for i in range(3):
        total += x[i:].sum() + (x[:: i + 1] * 3).sum() + x[::-1].mean()
    return total


def count_words(words):
    counts, seen = {0: 0}, set()
    for each in words:
        counts[each % 7] = counts.get(each % 7, 0) + 1
        if (each, 1) not in seen:
            seen.add((each, 1))
    return counts, len(seen)


CASES = [
    (spread_so_far, X),
    (spread_so_far, X.astype(np.float32)),
    (factorise, SQUARE),
    (factorise, np.asfortranarray(SQUARE, np.float32)),
    (oscillate, np.array([1.0, 0.0])),
    (attract, SQUARE[:, :3].copy()),
    (decode, SQUARE),
    (by_label, X),
    (long_sums, rng.standard_normal(40_000)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_a_loop_is_native_throughout(case):
    check(*case)


def test_products_of_small_matrices():
    check(kalman, X, ways=[ByLoops])


def test_dicts_and_sets():
    check(count_words, list(range(0, 90, 4)) * 2, ways=[ByLoops])


def search(graph, visits):
    queue, depths = collections.deque([0]), {0: 0}
    while queue:
        node = queue.popleft()
        visits[node % 2] += 1
        for other in graph[node]:
            if other not in depths:
                depths[other] = depths[node] + 1
                queue.append(other)
    return depths


def test_a_search_of_a_graph():
    check(search, {node: [node * 3 % 50, (node + 1) % 50] for node in range(50)}, collections.Counter(), ways=[ByLoops])


def drawing(cls, bits, integers):
    drawn, generator = [], cls(bits(3))
    for i in range(1, 40):
        drawn.append((generator.random(), generator.normal(1, i), generator.uniform(-i, 2), generator.exponential(i)))
        drawn.append((integers(generator, i), integers(generator, 2**40 * i), generator.standard_normal(3)))
    return drawn, generator.random()


def generators_integers(generator, high):
    return generator.integers(-2, high), generator.integers(high, size=2)


def legacy_integers(generator, high):
    return generator.randint(-2, high), generator.randint(high, size=2), generator.rand(), generator.randn(2, 2)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_draws_are_the_generators_own(bits):
    check(drawing, np.random.Generator, bits, generators_integers, ways=[ByLoops])


@pytest.mark.skipif(np.dtype("l").itemsize < 8, reason="its integers have 32 bits")
def test_draws_of_the_legacy_generator():
    check(drawing, np.random.RandomState, np.random.MT19937, legacy_integers, ways=[ByLoops])


def test_draws_from_the_modules():
    def walk():
        random.seed(1)
        np.random.seed(2)
        steps = []
        for _ in range(50):
            steps.append((random.random(), random.uniform(1, 2), random.gauss(0, 1), random.choice((1, 5, 7))))
            steps.append((random.randrange(5), np.random.choice([-1, 1]), np.random.choice(4), np.random.poisson(2)))
            steps.append((np.random.rand(), np.random.randint(0, 9), np.random.normal()))
        return steps, random.getstate(), np.random.get_state()

    check(walk, ways=[ByLoops])


def test_the_module_random_makes_new_words_when_they_run_out():
    def bits():
        generator, found = random.Random(3), []
        for i in range(1000):
            found.append((generator.getrandbits(i % 64), generator.random()))
        return found, generator.getstate()

    assert check(bits, ways=[ByLoops]).runners[0].iterations > 990


def searches(row):
    found = []
    for start in range(0, len(row), 7):
        for rest in (row[start:], row[start::2]):
            found.append((rest.argmax(), rest.argmin(), rest.max(), (rest > 8).any(), rest.all()))
            found.append((np.count_nonzero(rest), (rest > 3).sum(), rest.sum(), rest[rest > 7].sum()))
    return found


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1", "?"])
def test_searches_of_long_rows(dtype):
    row = np.random.default_rng(0).integers(0, 10, 200).astype(dtype)
    row[[40, 130]] = np.nan if row.dtype.kind == "f" else 0
    with np.errstate(all="ignore"):
        check(searches, row, ways=[AsAWhole])


def test_the_sign_of_an_extreme_zero():
    def extremes(table):
        found = []
        for row in table:
            found.append((row.min(), (-row).max()))
        return found

    check(extremes, np.random.default_rng(0).choice([0.0, -0.0, 1.0, 1.0], (30, 19)))
