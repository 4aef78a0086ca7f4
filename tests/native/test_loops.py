"""Loops over items, as people write them. Each runs in native code from end to end, unless its test says otherwise."""

import collections
import math
import types

import numpy as np
import pytest
from natively import ByLoops, check

import onepass as op
from onepass.codegen.target import host
from onepass.fusion.native import vectors

rng = np.random.default_rng(0)
X, TABLE = rng.standard_normal(40), rng.standard_normal((7, 9))
SCALE = 1.5
Point = collections.namedtuple("Point", "x y")


def moving_average(x, weight):
    out, level = np.empty_like(x), 0
    for i in range(len(x)):
        level = weight * x[i] + (1 - weight) * level
        out[i] = level
    return out, level, i


def edit_distance(a, b, table):
    for i in range(1, len(a) + 1):
        table[i, 0] = i
        for j in range(1, len(b) + 1):
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
    return table[-1, -1]


def collatz(n):
    longest = 0
    for start in range(1, n):
        steps, value = 0, start
        while value != 1:
            value = 3 * value + 1 if value % 2 else value // 2
            steps += 1
        longest = max(longest, steps)
    return longest


def search(table, limit):
    for i, row in enumerate(table):
        for j, item in zip(range(100), reversed(row), strict=False):  # noqa: B007
            if item < -limit:
                continue
            if item > limit:
                break
        else:
            return i, j, row
    return None


def distance(a, b, power=2):
    total = 0.0
    for k in range(a.shape[0]):
        total += abs(a[k] - b[k]) ** power
    return math.sqrt(total)


def nearest(table):
    found = []
    for i in range(table.shape[0]):
        best, where = np.inf, -1
        for j in range(table.shape[0]):
            if i != j and (d := distance(table[i], table[j])) < best:
                best, where = d, j
        found.append((where, best))
    return found


def mandelbrot(out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            z, c = 0j, complex(i / 3 - 1.5, j / 4 - 1)
            for n in range(30):
                z = z * z + c if n % 2 else z**2 + c
                if abs(z) > 2:
                    break
            out[i, j] = n + z.real


def comprehensions(x):
    rows = []
    for i in range(5):
        rows.append([each * i for each in x if each > 0])
        rows.append(
            [sum(each * each for each in rows[-1]), any(each > 2 for each in x), max(x), [-k for k in range(i)]][0]
        )
    return rows


def neighbours(grid):
    total = 0
    for _ in range(2):
        for i, j in np.ndindex(grid.shape):
            for di, dj in ((0, 1), (1, 0), (-1, -1)):
                total += grid[(i + di) % 7, j + dj - 1]
    return total


def at_the_top(grid):
    total = 0
    for i, j in np.ndindex(grid.shape):
        total += grid[i, j] * i
    return total


def smoothing(x, y, z):
    for t in range(1, len(x)):
        x[t] = 0.5 * x[t - 1] + y[t - 1]
        if t % 3 == 0:
            z[t] = 1
        if t % 7 == 0:
            y[:] = t


def lists(n):
    table = [[0] * n for _ in range(n)]
    stack = [1, 2, 3]
    for i in range(n):
        for j in range(1, n):
            table[i][j] = table[i - 1][j - 1] + (0.5 if (i + j) % 3 else 1)
        stack.append(stack.pop() + stack[0])
        if i in (1, 2) or i not in stack:
            stack.append(i)
    return table, stack


def mathematics(x, out):
    for i, each in enumerate(x):
        out[i, 0] = math.exp(each) + math.log(abs(each)) + math.atan2(each, 2) + math.hypot(each, 1) + math.gamma(3)
        out[i, 1] = np.exp(each) * np.sqrt(abs(each)) + np.tanh(each) + np.maximum(each, 0.5) + np.power(2, each)
        out[i, 2] = round(each) + int(each * 9) + math.floor(each) + np.float32(each) + round(float(each), 2) + np.pi
        out[i, 3] = each**2 + abs(each) ** 0.5 + each // 0.3 + each % 0.7 + divmod(i, 4)[1] + math.isnan(each) * SCALE


def points(n):
    p = Point(0, 1.0)
    for i in range(n):
        p = Point(p.x + i, y=p.y * 0.5)
        a, b = p
        a, b = b, a
    return p, a, b


class Particle:
    mass = 2.0

    def __init__(self):
        self.x, self.v, self.path = 0, 1.0, np.zeros(50)

    @property
    def energy(self):
        return self.mass * self.v**2 / 2

    @staticmethod
    def force(x):
        return -x

    def move(self, dt):
        self.v += dt * self.force(self.x) / self.mass
        self.x += self.v * dt


def orbit(particles):
    for step in range(50):
        for each in particles:
            each.move(0.1)
            each.path[step] = each.energy


@op.fuse
def fused_helper(x):
    return x * 2


def calling(function, x):
    total = 0
    for each in x:
        total += function(each) + fused_helper(*(each,)) + max(each, *(1, 2))
    return total


def scaled_by(factor):
    return lambda each: each * factor


def hashed(data):
    state = np.uint32(5381)
    for byte in data:
        state = (state << 5) ^ (state >> 3) ^ byte
    return state


CASES = [
    (collatz, 30),
    (edit_distance, "kitten on a mat", "sitting \N{EURO SIGN}", np.zeros((16, 10), np.int32)),
    (edit_distance, rng.integers(3, size=9), rng.integers(3, size=11), np.zeros((10, 12))),
    (search, TABLE, 1.0),
    (search, TABLE.T[::-1], 2.5),
    (nearest, TABLE),
    (nearest, TABLE.astype(np.float32)),
    (mandelbrot, np.zeros((7, 9))),
    (comprehensions, X.tolist()),
    (comprehensions, X),
    (neighbours, TABLE),
    (at_the_top, TABLE),
    (smoothing, X, X, X.view(np.int64)),
    (smoothing, X, X.view(np.float32), X[::-1]),
    (lists, 6),
    (mathematics, X, np.zeros((40, 4))),
    (mathematics, X.astype(np.float32), np.zeros((40, 4), ">f8")),
    (points, 9),
    (orbit, [Particle(), Particle()]),
    (calling, scaled_by(3), X),
    (hashed, np.arange(200, dtype=np.uint8)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_a_loop_is_native_throughout(case):
    check(*case)


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i2", "u1", "?", "c16"])
def test_a_variable_changes_its_type(dtype):
    check(moving_average, (X * 9 + 40).astype(dtype)[::2], 0.25, ways=[ByLoops])


def knapsack(weights, best):
    for i in range(1, len(best)):
        for room in range(best.shape[1]):
            best[i][room] = best[i - 1][room]
            if weights[i] <= room:
                other = best[i - 1][room - weights[i]] + 1.5
                best[i][room] = max(best[i][room], other)
    return other


def logarithms(x, out):
    for i in range(len(x)):
        if x[i] > 0:
            chosen = np.log(x[i])
        elif x[i] < -1.2:
            chosen, rare = 0, i
        else:
            continue
        out[i] = chosen
    return chosen, rare


def sums_and_counts(x, limit):
    total, count = 0.0, 0
    for item in x:
        if item > limit:
            total += np.exp(item) / 3
            count += 1
        else:
            total = total - 0.1
    return total, count


def first_above(x, limit):
    for i, item in enumerate(x):
        if item > limit:
            return i, item
    return i, None


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (knapsack, (np.arange(5) * 7, np.zeros((5, 70)))),
        (logarithms, (np.append(X, np.full(24, -0.5)), np.zeros(64, np.float32))),
        (sums_and_counts, (X, 0.2)),
        (sums_and_counts, (X, 9.0)),
        (first_above, (np.arange(90.0), 60)),
    ],
)
def test_branches_on_vectors(function, arguments, monkeypatch):
    written, write = [], vectors._Vectors.write_loop
    monkeypatch.setattr(vectors._Vectors, "write_loop", lambda *given: written.append(write(*given)) or written[-1])
    check(types.FunctionType(function.__code__.replace(), globals()), *arguments)
    assert written or not vectors.has_masked_store(host(), 4)


def test_an_arm_that_is_not_taken_has_no_errors():
    def products(x, n):
        total = 0.0
        for item in x:
            n = n * 5 if n < 2**40 else n - 1
            n = n * n if n < 9 else n
            if item < 1e100:
                total += item * item
        return n, total

    native = check(products, np.array([1.0, 1e200] * 30), 2)
    assert native.runners[0].runs == 3
