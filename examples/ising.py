"""A Metropolis simulation of a magnet: a loop over items that draws random numbers. Numba is timed if it is there."""

import argparse
import importlib.util
import math
import time

import numpy as np
from comparing import compare, seconds

import onepass as op


def sweep(spins, beta, rng):
    side = len(spins)
    for _ in range(side * side):
        i, j = rng.integers(0, side), rng.integers(0, side)
        around = spins[i - 1, j] + spins[(i + 1) % side, j] + spins[i, j - 1] + spins[i, (j + 1) % side]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or rng.random() < math.exp(-beta * cost):
            spins[i, j] = -spins[i, j]
    return spins


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=300, help="of the lattice")
    side = parser.parse_args().side

    def running(function):
        return lambda: function(np.ones((side, side), int), 0.42, np.random.default_rng(0))

    compare("a sweep", "Python", running(sweep), running(op.fuse(sweep)))
    if importlib.util.find_spec("numba"):
        import numba

        started, compiled = time.perf_counter(), running(numba.njit(sweep))
        compiled()
        first = time.perf_counter() - started
        print(f"a sweep: Numba {seconds(compiled) * 1e3:.2f} ms, after a first call of {first:.1f} s")


if __name__ == "__main__":
    main()
