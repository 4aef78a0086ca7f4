"""numexpr, on what its strings can say: no gathers, no narrow types, one result at a time."""

import numexpr
import numpy as np

from benchmarks.libraries import Library, look_up

# A literal in a string is a double, and would widen float32 arrays.
single = np.float32


def evaluate(text, out=None, **names):
    return numexpr.evaluate(text, names, {}, out=out)


def where(c, x, y, out=None):
    return evaluate("where(c, x, y)" if c.dtype == bool else "where(c != 0, x, y)", out, c=c, x=x, y=y)


def add(x, y, out=None):
    return evaluate("x + y", out, x=x, y=y)


def attention_mask(scores, causal, real):
    names = {"s": scores, "c": causal, "r": real[:, None, None, :], "k": single(0.125), "low": single("-inf")}
    return evaluate("where(c & r, s * k, low)", **names)


def vegetation(red, infrared, clouds):
    names = {"r": red.astype(single), "i": infrared.astype(single), "c": clouds, "gap": single("nan")}
    return evaluate("where(c, gap, (i - r) / (i + r))", **names)


def residuals(a, b, c, d):
    return evaluate("a + b + c + d", a=a, b=b, c=c, d=d)


def diffusion(grid):
    names = {"n": grid[:-2, 1:-1], "s": grid[2:, 1:-1], "w": grid[1:-1, :-2], "e": grid[1:-1, 2:]}
    return evaluate("c + k * (n + s + w + e - 4 * c)", c=grid[1:-1, 1:-1], k=single(0.1), **names)


def wind(east, north):
    speed = evaluate("sqrt(e * e + n * n)", e=east, n=north)
    return speed, evaluate("e / s", e=east, s=speed), evaluate("n / s", n=north, s=speed)


def tariff(usage):
    return evaluate("where(u < 20, u * 0.1, where(u < 60, u * 0.2 - 2, u * 0.4 - 14))", u=usage)


def momentum(weights, velocity, gradient):
    evaluate("v * k + g", velocity, v=velocity, k=single(0.9), g=gradient)
    return evaluate("w - k * v", weights, w=weights, k=single(0.01), v=velocity), velocity


def gelu(x):
    names = {"half": single(0.5), "a": single(0.7978845608028654), "b": single(0.044715)}
    return evaluate("half * x * (1 + tanh(a * (x + b * x**3)))", x=x, **names)


def haversine(a, b, c, d):
    text = "12742 * arcsin(sqrt(sin((c - a) / 2)**2 + cos(a) * cos(c) * sin((d - b) / 2)**2))"
    return evaluate(text, a=a, b=b, c=c, d=d)


TABLE = {
    **{each.__name__: each for each in (where, add, attention_mask, vegetation, residuals, diffusion, wind)},
    **{each.__name__: each for each in (tariff, momentum, gelu, haversine)},
    "row_sums": lambda table: evaluate("sum(t, axis=1)", t=table),
    "squared_error": lambda x, y: evaluate("sum((x - y)**2)", x=x, y=y) / len(x),
    "silu": lambda x: evaluate("x / (1 + exp(-x))", x=x),
    "outer_exp_sum": lambda x, y: evaluate("exp(x * y)", x=x[:, None], y=y).sum(),
    "masked_add": lambda a, b, c, mask: evaluate("where(m, a + b, c)", c, a=a, b=b, c=c, m=mask),
    "power_spectrum": lambda z: evaluate("x**2 + y**2", x=z.real, y=z.imag),
}


def spell(case):
    widened = any(operand.dtype in (np.uint8, np.float16) for operand in case.operands)
    return None if widened else look_up(TABLE, case)


def strings():
    return Library(numexpr.__version__, spell, writes_out=("where", "add"))
