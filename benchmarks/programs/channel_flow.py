"""Flow round a block in a channel, by a projection method on a small grid, until it has all but settled."""

import numpy as np


def main(rows=42, columns=62, viscosity=0.05, force=1.0, dt=0.002):
    h = 1 / (rows - 2)
    u, v, p = (np.zeros((rows, columns)) for _ in range(3))
    change, steps = 1.0, 0
    while change > 6e-4:
        before = u.copy()
        for new, old, push in ((u, before, force), (v, v.copy(), 0.0)):
            centre = old[1:-1, 1:-1]
            carried = before[1:-1, 1:-1] * (old[1:-1, 2:] - old[1:-1, :-2])
            carried += v[1:-1, 1:-1] * (old[2:, 1:-1] - old[:-2, 1:-1])
            spread = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - 4 * centre
            new[1:-1, 1:-1] = centre + dt * (viscosity * spread / h**2 - carried / (2 * h) + push)

        source = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) * h / (2 * dt)
        for _ in range(100):
            p[1:-1, 1:-1] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - source) / 4
            p[0], p[-1] = p[1], p[-2]
            p[:, 0], p[:, -1] = p[:, -2], p[:, 1]
        u[1:-1, 1:-1] -= dt * (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        v[1:-1, 1:-1] -= dt * (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
        for field in (u, v):
            field[16:26, 20:28] = 0
            field[:, 0], field[:, -1] = field[:, -2], field[:, 1]

        change = np.abs(u - before).sum() / np.abs(u).sum()
        steps += 1
    return u, v, p, steps
