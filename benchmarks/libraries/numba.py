"""Numba: `prange` loops for the cases that are elementwise over one shape, and for the memory limit."""

import numba
import numpy as np
from numba import prange

from benchmarks.libraries import Library, look_up, numba_loops
from benchmarks.pipelines import PIPELINES

parallel = numba.njit(parallel=True, error_model="numpy", cache=True)
single = np.float32


@parallel
def where(condition, x, y, out=None):
    result = np.empty_like(x) if out is None else out
    for i in prange(x.size):
        # Loading both first lets the choice compile to a blend rather than a branch.
        chosen, other = x[i], y[i]
        result[i] = chosen if condition[i] else other
    return result


@parallel
def add(x, y, out=None):
    result = np.empty_like(x) if out is None else out
    for i in prange(x.size):
        result[i] = x[i] + y[i]
    return result


@parallel
def vegetation(red, infrared, clouds):
    result = np.empty(red.size, single)
    for i in prange(red.size):
        low, high = single(red[i]), single(infrared[i])
        index = (high - low) / (high + low)
        result[i] = single(np.nan) if clouds[i] else index
    return result


@parallel
def residuals(a, b, c, d):
    result = np.empty_like(a)
    for i in prange(a.size):
        result[i] = a[i] + b[i] + c[i] + d[i]
    return result


@parallel
def wind(east, north):
    speed, x, y = np.empty_like(east), np.empty_like(east), np.empty_like(east)
    for i in prange(east.size):
        length = np.sqrt(east[i] * east[i] + north[i] * north[i])
        speed[i], x[i], y[i] = length, east[i] / length, north[i] / length
    return speed, x, y


@parallel
def tariff(usage):
    result = np.empty_like(usage)
    for i in prange(usage.size):
        used = usage[i]
        result[i] = used * 0.1 if used < 20 else used * 0.2 - 2 if used < 60 else used * 0.4 - 14
    return result


@parallel
def momentum(weights, velocity, gradient):
    for i in prange(weights.size):
        velocity[i] = velocity[i] * single(0.9) + gradient[i]
        weights[i] -= single(0.01) * velocity[i]
    return weights, velocity


TABLE = {each.__name__: each for each in (where, add, vegetation, residuals, wind, tariff, momentum)}
SHAPED = {name: loop for name, loop in vars(numba_loops).items() if name in PIPELINES}


def loops():
    def spell(case):
        is_flat = case.uniform and case.operands[-1].dtype != np.float16
        return look_up(TABLE | SHAPED if is_flat else SHAPED, case)

    def convert(case, operand, stored):
        return operand.view(stored) if case.name in SHAPED else stored.ravel()

    return Library(numba.__version__, spell, convert, writes_out=("where", "add"))


@parallel
def stream(target, a, b=None, c=None, d=None):
    for i in prange(target.size):
        word = a[i]
        if b is not None:
            word ^= b[i]
        if c is not None:
            word ^= c[i]
        if d is not None:
            word ^= d[i]
        target[i] = word
    return target[:1]


def streaming():
    return Library(f"Numba {numba.__version__}", lambda case: stream)
