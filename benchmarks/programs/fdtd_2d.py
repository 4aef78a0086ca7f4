"""Light through a slit and a slab of glass, with the package fdtd."""

import fdtd


def main():
    grid = fdtd.Grid((160, 120, 1))
    grid[:10, :, :], grid[-10:, :, :], grid[:, :10, :], grid[:, -10:, :] = (fdtd.PML() for _ in range(4))
    grid[25, 30:90, 0] = fdtd.LineSource(period=24)
    grid[50:53, 10:55, 0], grid[50:53, 65:110, 0] = (fdtd.Object(permittivity=100.0) for _ in range(2))
    grid[80:110, 20:100, 0] = fdtd.Object(permittivity=2.25)
    grid[140, 15:105, 0] = screen = fdtd.LineDetector()
    grid.run(1500, progress_bar=False)
    return grid.E, grid.H, screen.E[-1]
