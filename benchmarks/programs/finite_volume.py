"""A blast wave in a periodic box: Euler's equations by finite volumes, with a time step that follows the flow."""

import numpy as np

GAMMA = 1.4


def primitive(mass, x_momentum, y_momentum, energy):
    u, v = x_momentum / mass, y_momentum / mass
    return mass, u, v, (GAMMA - 1) * (energy - 0.5 * mass * (u**2 + v**2))


def slopes(field, axis):
    ahead, behind = np.roll(field, -1, axis) - field, field - np.roll(field, 1, axis)
    return np.where(ahead * behind > 0, np.sign(ahead) * np.minimum(np.abs(ahead), np.abs(behind)), 0.0)


def faces(field, slope, axis):
    return field + slope / 2, np.roll(field - slope / 2, -1, axis)


def flux(left, right):
    """Each side is the density, the normal and tangential velocities, and the pressure."""
    sides = []
    for density, normal, tangential, pressure in (left, right):
        energy = pressure / (GAMMA - 1) + 0.5 * density * (normal**2 + tangential**2)
        state = density, density * normal, density * tangential, energy
        carried = state[1], state[1] * normal + pressure, state[2] * normal, (energy + pressure) * normal
        sides.append((state, carried, np.abs(normal) + np.sqrt(GAMMA * pressure / density)))
    (left_state, left_flux, left_speed), (right_state, right_flux, right_speed) = sides
    speed = np.maximum(left_speed, right_speed)
    return [0.5 * (left_flux[k] + right_flux[k] - speed * (right_state[k] - left_state[k])) for k in range(4)]


def divergence(across, down):
    return across - np.roll(across, 1, 0) + down - np.roll(down, 1, 1)


def main(cells=160, end=0.1):
    dx = 1 / cells
    x, y = np.meshgrid(*[np.linspace(dx / 2, 1 - dx / 2, cells)] * 2, indexing="ij")
    pressure = np.where((x - 0.5) ** 2 + (y - 0.4) ** 2 < 0.01, 5.0, 0.5)
    state = [np.ones_like(x), np.zeros_like(x), np.zeros_like(x), pressure / (GAMMA - 1)]

    time, steps = 0.0, 0
    while time < end:
        density, u, v, pressure = primitive(*state)
        dt = min(0.2 * dx / np.max(np.sqrt(GAMMA * pressure / density) + np.sqrt(u**2 + v**2)), end - time)
        fluxes = []
        for axis, fields in enumerate([(density, u, v, pressure), (density, v, u, pressure)]):
            left, right = zip(*[faces(field, slopes(field, axis), axis) for field in fields], strict=True)
            fluxes.append(flux(left, right))
        across, down = fluxes
        down[1], down[2] = down[2], down[1]
        for k in range(4):
            state[k] -= dt / dx * divergence(across[k], down[k])
        time += dt
        steps += 1
    return state, steps
