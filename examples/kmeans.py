"""k-means by Lloyd's algorithm. Under `fuse`, the table of every point's distance to every centre is never stored."""

import argparse

import numpy as np
from comparing import compare

import onepass as op

CLUSTERS, ROUNDS = 8, 5


def kmeans(points, centres):
    for _ in range(ROUNDS):
        labels = ((points[:, None, :] - centres) ** 2).sum(axis=2).argmin(axis=1)
        totals = np.zeros_like(centres)
        np.add.at(totals, labels, points)
        counts = np.bincount(labels, minlength=len(centres))
        centres = totals / np.maximum(counts, 1)[:, None]
    return centres


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000, help="how many, in three dimensions")
    count, fused = parser.parse_args().points, op.fuse(kmeans)
    random = np.random.default_rng(0)
    points = random.choice(random.uniform(-10, 10, (CLUSTERS, 3)), count) + random.normal(size=(count, 3))
    start = points[:CLUSTERS].copy()
    compare(f"{ROUNDS} rounds", "NumPy", lambda: kmeans(points, start), lambda: fused(points, start))


if __name__ == "__main__":
    main()
