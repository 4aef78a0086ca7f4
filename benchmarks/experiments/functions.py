"""Each of NumPy's functions that `op.` has under `fuse`, on a small array and on a large one."""

from functools import partial

import numpy as np

import onepass as op
from benchmarks import timing
from benchmarks.results import Target
from benchmarks.tables import markdown
from onepass import functions

NAMES = [name for name in vars(functions) if not name.startswith("_")]
SHAPES = {"small": (10, 10), "large": (2000, 1000)}


def arguments(name, shape):
    random = np.random.default_rng(0)
    x = random.uniform(0.99, 1.01, shape)
    special = {
        **dict.fromkeys(("count_nonzero", "nonzero"), (x > 1.009,)),
        **dict.fromkeys(("power", "arctan2"), (x, x[::-1].copy())),
        "clip": (x, 1.0, 1.005),
        "roll": (x, 3, 1),
        "pad": (x, 2),
        "repeat": (x, 2, 1),
        "tile": (x, (2, 1)),
        "compress": (x.ravel() > 1, x.ravel()),
        "bincount": (random.integers(0, 256, x.size),),
        "searchsorted": (np.linspace(0.99, 1.01, 256), x),
        **dict.fromkeys(("cumsum", "cumprod"), (x, 1)),
    }
    return special.get(name, (x,))


def run():
    body, gains, excesses = [], [], []
    for name in NAMES:
        calls = (
            [partial(getattr(each, name), *arguments(name, shape)) for each in (np, op)] for shape in SHAPES.values()
        )
        (plain, fused), (large_plain, large_fused) = (timing.compare(*pair, rounds=3) for pair in calls)
        gains.append(large_plain / large_fused)
        excesses.append(fused - plain)
        body.append([f"`{name}`", f"{plain * 1e6:.1f} → {fused * 1e6:.1f}", f"{gains[-1]:.2f}x"])
    targets = [
        Target("Functions under `op.`: the least gain on 2 million items", min(gains), ">", 1),
        Target("The same: the gain by geometric mean", float(np.exp(np.log(gains).mean())), "≥", 2),
        Target("The same: the most time over NumPy's on 100 items", max(excesses) * 1e6, "≤", 2, " µs"),
    ]
    return targets, markdown(body, ["function", "100 items, µs, NumPy → onepass", "gain on 2 million"])
