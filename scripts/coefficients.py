"""Derives the polynomials of the vector math functions, by the Remez exchange algorithm.

python scripts/coefficients.py > src/onepass/backends/jit/kernels/coefficients.py
"""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np
from mpmath import mp

mp.dps = 45
GRID_POINTS = 400
MOST_EXCHANGES = 20

TANH_SPLIT, ERF_SPLIT = 0.5625, 1.0
"""Where each function changes from one formula to another."""
TANH_LIMIT, ERF_LIMIT = {32: 10.0, 64: 20.0}, {32: 4.0, 64: 6.0}
"""From here on each function rounds to 1."""
REDUCED = 1.001 * mp.ln2 / 2
"""The most that is left of a number after taking away a multiple of ln 2, if that multiple was found with rounding."""
OCTANT = 1.001 * mp.pi / 4
"""The same, for a multiple of pi / 2."""


class Fit(NamedTuple):
    meaning: str
    function: Callable
    weight: Callable
    """What turns an error of the polynomial into a relative error of the final result."""
    interval: Callable
    """Its ends, for floats of so many bits."""
    terms: dict


def over_root(function):
    """Make a function of `s` into one of `s**2`."""
    return lambda square: function(mp.sqrt(square))


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r**2 P(r), for |r| <= ln(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        lambda bits: (-REDUCED, REDUCED),
        {32: 5, 64: 10},
    ),
    "LOG": Fit(
        "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2), where that ratio is within sqrt(2) of 1",
        over_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        over_root(lambda s: s**3 / (2 * mp.atanh(s))),
        lambda bits: (0, (3 - 2 * mp.sqrt(2)) ** 2),
        {32: 3, 64: 7},
    ),
    "TANH": Fit(
        "tanh(r) = r + r**3 P(r**2), for |r| <= TANH_SPLIT",
        over_root(lambda r: (mp.tanh(r) - r) / r**3),
        over_root(lambda r: r**3 / mp.tanh(r)),
        lambda bits: (0, TANH_SPLIT**2),
        {32: 4, 64: 11},
    ),
    "ERF": Fit(
        "erf(x) = x + x P(x**2), for |x| <= ERF_SPLIT",
        over_root(lambda x: mp.erf(x) / x - 1),
        over_root(lambda x: x / mp.erf(x)),
        lambda bits: (0, ERF_SPLIT**2),
        {32: 7, 64: 12},
    ),
    "ERFC_EXPONENT": Fit(
        "1 - erf(ERF_SPLIT + t) = 2**P(t), up to ERF_LIMIT",
        lambda t: mp.log(mp.erfc(ERF_SPLIT + t), 2),
        lambda t: mp.ln2 * mp.erfc(ERF_SPLIT + t) / mp.erf(ERF_SPLIT + t),
        lambda bits: (0, ERF_LIMIT[bits] - ERF_SPLIT),
        {32: 6, 64: 17},
    ),
    "ERFC_POWER": Fit(
        "2**r = 1 + r P(r), for |r| <= 1 / 2, as nearly as 1 - erf needs it",
        lambda r: mp.expm1(r * mp.ln2) / r,
        lambda r: abs(r) / 2**r * mp.erfc(ERF_SPLIT) / mp.erf(ERF_SPLIT),
        lambda bits: (-0.5, 0.5),
        {32: 5, 64: 11},
    ),
    "SIN": Fit(
        "sin(r) = r + r**3 P(r**2), for |r| <= pi / 4",
        over_root(lambda r: (mp.sin(r) - r) / r**3),
        over_root(lambda r: r**3 / mp.sin(r)),
        lambda bits: (0, OCTANT**2),
        {64: 6},
    ),
    "COS": Fit(
        "cos(r) = 1 - r**2 / 2 + r**4 P(r**2), for |r| <= pi / 4",
        over_root(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
        over_root(lambda r: r**4 / mp.cos(r)),
        lambda bits: (0, OCTANT**2),
        {64: 6},
    ),
    "ARCSIN": Fit(
        "arcsin(s) = s + s**3 P(s**2), for |s| <= 1 / 2",
        over_root(lambda s: (mp.asin(s) - s) / s**3),
        over_root(lambda s: s**3 / mp.asin(s)),
        lambda bits: (0, 0.25),
        {32: 5, 64: 12},
    ),
}


def polynomial(coefficients, x):
    """By Horner's rule, lowest power first. Releases of mpmath differ in the order that `polyval` takes."""
    total = 0
    for coefficient in coefficients[::-1]:
        total = coefficient + x * total
    return total


def minimax(fit, bits):
    """Give the coefficients, lowest first, that make the largest weighted error least; and that error."""
    (low, high), terms = fit.interval(bits), fit.terms[bits]
    grid = [low + (high - low) * (1 - mp.cospi((i + 0.5) / GRID_POINTS)) / 2 for i in range(GRID_POINTS)]
    values, weights = [fit.function(x) for x in grid], [fit.weight(x) for x in grid]
    reference = [(4 * i + 1) * GRID_POINTS // (4 * terms + 4) for i in range(terms + 1)]
    for _ in range(MOST_EXCHANGES):
        # Make the error alternate in sign, with equal size, at the reference points.
        rows = [[grid[i] ** k for k in range(terms)] + [(-1) ** n / weights[i]] for n, i in enumerate(reference)]
        *coefficients, _ = mp.lu_solve(rows, [values[i] for i in reference])
        errors = [(polynomial(coefficients, x) - values[i]) * weights[i] for i, x in enumerate(grid)]
        # Then move those points to the error's peaks.
        runs = groupby(range(GRID_POINTS), lambda i, errors=errors: errors[i] > 0)
        peaks = [max(run, key=lambda i, errors=errors: abs(errors[i])) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == reference:
            return coefficients, max(map(abs, errors))
        reference = peaks
    raise ArithmeticError(f"no convergence for {fit.meaning}")


def source():
    yield '"""Written by scripts/coefficients.py. Tables are keyed by the bits of a float; degree 0 is first."""\n'
    for name in ("TANH_SPLIT", "ERF_SPLIT", "TANH_LIMIT", "ERF_LIMIT"):
        yield f"{name} = {globals()[name]}"
    for name, fit in FITS.items():
        yield f"\n# {fit.meaning}.\n{name} = {{"
        for bits in fit.terms:
            kind = {32: np.float32, 64: np.float64}[bits]
            coefficients, error = minimax(fit, bits)
            yield f"    {bits}: (  # Before rounding, its relative error is at most {float(error):.1e}."
            yield from (f"        {float(kind(float(each)))!r}," for each in coefficients)
            yield "    ),"
        yield "}"


if __name__ == "__main__":
    print(*source(), sep="\n")
