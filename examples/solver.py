"""A reaction-diffusion solver on a periodic grid, written as a class. Its fields stay in `self`."""

import argparse

import numpy as np
from comparing import compare

import onepass as op

STEPS = 10


def laplacian(field):
    return np.roll(field, 1, 0) + np.roll(field, -1, 0) + np.roll(field, 1, 1) + np.roll(field, -1, 1) - 4 * field


class GrayScott:
    def __init__(self, side, feed=0.035, kill=0.06):
        self.feed, self.kill = feed, kill
        self.v = np.random.default_rng(0).uniform(0.2, 0.3, (side, side))
        self.u = 1 - 2 * self.v

    def step(self):
        u, v = self.u, self.v
        reaction = u * v * v
        self.u = u + 0.16 * laplacian(u) - reaction + self.feed * (1 - u)
        self.v = v + 0.08 * laplacian(v) + reaction - (self.feed + self.kill) * v


class FusedGrayScott(GrayScott):
    step = op.fuse(GrayScott.step)  # In your own class, write @op.fuse above the method.


def advance(solver):
    for _ in range(STEPS):
        solver.step()
    return solver.u, solver.v


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="of the grid, in cells")
    side = parser.parse_args().side
    plain, fused = GrayScott(side), FusedGrayScott(side)
    compare(f"{STEPS} time steps", "NumPy", lambda: advance(plain), lambda: advance(fused))


if __name__ == "__main__":
    main()
