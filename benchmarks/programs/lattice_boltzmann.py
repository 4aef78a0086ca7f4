"""Flow past a plate, by the lattice Boltzmann method on nine velocities."""

import numpy as np


def main(width=360, height=120, steps=250, tau=0.62):
    ex = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
    ey = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    weights = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36
    opposite = [0, 3, 4, 1, 2, 7, 8, 5, 6]

    y, x = np.mgrid[:height, :width]
    plate = (abs(x - width // 5) < 3) & (abs(y - height // 2) < height // 6)
    np.random.seed(7)
    f = weights * (1 + 0.3 * ex + 0.01 * np.random.randn(height, width, 9))

    speeds = []
    for step in range(steps):
        for k, (dx, dy) in enumerate(zip(ex, ey, strict=True)):
            f[:, :, k] = np.roll(f[:, :, k], (dy, dx), axis=(0, 1))
        reflected = f[plate, :][:, opposite]

        density = f.sum(axis=2)
        u = (f * ex).sum(axis=2) / density
        v = (f * ey).sum(axis=2) / density
        equilibrium = np.zeros_like(f)
        for k, weight in enumerate(weights):
            along = ex[k] * u + ey[k] * v
            equilibrium[:, :, k] = weight * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2 + v**2))
        f -= (f - equilibrium) / tau
        f[plate, :] = reflected

        if step % 50 == 0:
            speeds.append(np.hypot(u, v).max())
    return f, speeds
