"""A dipole above a substrate, with the package fdtd."""

import fdtd


def main():
    grid = fdtd.Grid((72, 72, 48))
    grid[:8, :, :], grid[-8:, :, :], grid[:, :8, :], grid[:, -8:, :] = (fdtd.PML() for _ in range(4))
    grid[:, :, :8], grid[:, :, -8:] = fdtd.PML(), fdtd.PML()
    grid[12:60, 12:60, 10:20] = fdtd.Object(permittivity=4.2)
    grid[36, 36, 26] = fdtd.PointSource(period=18)
    grid.run(50, progress_bar=False)
    return grid.E, grid.H
