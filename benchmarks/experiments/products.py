"""Stacks of small matrices against NumPy, and short sums of products under `exact=False` against JAX."""

from functools import partial
from statistics import geometric_mean

import jax
import numpy as np

import onepass as op
from benchmarks import timing
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

ITEMS, SIDES = 500_000, (3, 4, 8, 16, 32)
STACKED = {
    "matmul": lambda a, b: a @ b,
    "matmul by a vector": lambda a, b: a @ b[..., :1],
    "solve": lambda a, b: np.linalg.solve(a, b),
    "inv": lambda a, b: np.linalg.inv(a),
    "det": lambda a, b: np.linalg.det(a),
    "cholesky": lambda a, b: np.linalg.cholesky(a),
}

IMAGE, POINTS = (1080, 1920, 3), 500_000
SHORT_SUMS = {
    "a 3 x 3 product for each pixel, by einsum": (lambda xp, a, b: xp.einsum("ij,...j->...i", b, a), IMAGE, (3, 3)),
    "the same by matmul": (lambda xp, a, b: a @ b.T, IMAGE, (3, 3)),
    "the same by tensordot, clipped": (lambda xp, a, b: xp.clip(xp.tensordot(a, b, 1), 0, 1), IMAGE, (3, 3)),
    "a matrix for each point": (lambda xp, a, b: xp.einsum("nij,nj->ni", a, b), (POINTS, 3, 3), (POINTS, 3)),
    "the dot products of rows": (lambda xp, a, b: xp.einsum("ni,ni->n", a, b), (POINTS, 3), (POINTS, 3)),
}


def compare(theirs, ours):
    theirs, ours = timing.compare(theirs, ours, rounds=5, seconds=0.01)
    return theirs / ours, [microseconds(theirs), microseconds(ours), figure(theirs / ours, "x")]


def stacks(random):
    body, gains = [], {name: [] for name in STACKED}
    for side in SIDES:
        b = random.random((ITEMS // side**2, side, side))
        a = b @ b.mT + np.eye(side)
        for name, function in STACKED.items():
            theirs, ours = partial(function, a, b), partial(op.fuse(function), a, b)
            assert ours().tobytes() == theirs().tobytes()
            gain, cells = compare(theirs, ours)
            gains[name].append(gain)
            body.append([name, "x".join(map(str, a.shape)), *cells])
    targets = [Target(f"Stacks: `{name}` over NumPy", geometric_mean(own), "≥", 1.7) for name, own in gains.items()]
    return targets, markdown(body, ["float64", "shape", "NumPy, µs", "onepass, µs", "gain"])


def short_sums(random):
    body, gains = [], []
    for name, (function, *shapes) in SHORT_SUMS.items():
        arrays = [random.random(shape, np.float32) for shape in shapes]
        jitted = partial(jax.jit(partial(function, jax.numpy)), *map(jax.device_put, arrays))
        ours = partial(op.fuse(function, exact=False), np, *arrays)
        np.testing.assert_allclose(ours(), jitted(), rtol=1e-5)
        gain, cells = compare(lambda jitted=jitted: jitted().block_until_ready(), ours)
        gains.append(gain)
        body.append([name, *cells])
    target = Target("Short sums of products under `exact=False`: over JAX", geometric_mean(gains), "≥", 1.5)
    return [target], markdown(body, ["float32", "JAX, µs", "onepass, µs", "gain"])


def run():
    (first, above), (second, below) = (part(np.random.default_rng(0)) for part in (stacks, short_sums))
    return first + second, f"{above}\n\n{below}"
