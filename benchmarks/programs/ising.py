"""The Ising model's energy and magnetisation at several temperatures, by Metropolis sweeps."""

import numpy as np


def sweep(lattice, temperature):
    size = len(lattice)
    for _ in range(size * size):
        row, column = np.random.randint(size), np.random.randint(size)
        field = lattice[row - 1, column] + lattice[(row + 1) % size, column]
        field += lattice[row, column - 1] + lattice[row, (column + 1) % size]
        rise = 2 * lattice[row, column] * field
        if rise < 0 or np.random.rand() < np.exp(-rise / temperature):
            lattice[row, column] *= -1


def energy(lattice):
    total = 0
    for row in range(len(lattice)):
        for column in range(len(lattice)):
            total -= lattice[row, column] * (lattice[row - 1, column] + lattice[row, column - 1])
    return total


def main(size=16, sweeps=80):
    np.random.seed(11)
    curves = []
    for temperature in np.linspace(1.6, 3.2, 8):
        lattice = np.random.choice([-1, 1], (size, size))
        for _ in range(sweeps):
            sweep(lattice, temperature)
        samples = []
        for _ in range(sweeps):
            sweep(lattice, temperature)
            samples.append((energy(lattice), abs(lattice.sum())))
        curves.append(np.mean(samples, axis=0) / size**2)
    return curves
