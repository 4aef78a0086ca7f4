"""A million mixed calls, with ever-new shapes and thousands of kernels: does memory level off?

And large arrays whose sizes keep changing: does the pool need much more memory than NumPy?
"""

import gc
import math
import random
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from tqdm import trange

import onepass as op
from benchmarks.experiments import alone
from benchmarks.lists import ARITHMETIC
from benchmarks.results import Target
from benchmarks.tables import markdown

CALLS = 1_000_000
KERNELS = 2000
CHECKPOINTS = 10
# Left alone, a small call on a new shape goes to NumPy. This share is made to plan and run a kernel.
FORCED_SHARE = 0.2
LARGE_SHARE = 0.002
LONGEST_AXIS, LONGEST_LARGE_AXIS = 24, 100
DTYPES = [np.dtype(code) for code in "bBhHiIlLefd"]
MIB = 1 << 20
SIZES = {
    "growing": range(2 * MIB, 102 * MIB, 2 * MIB),
    "shrinking": range(102 * MIB, 2 * MIB, -2 * MIB),
    "changing": random.Random(0).sample(range(MIB, 100 * MIB), 200),
    "changing, small": random.Random(0).sample(range(MIB // 8, 8 * MIB), 2000),
}
"""Bytes of each result in turn. The one before is alive while the next is made."""


class Workload:
    def __init__(self):
        self.random = random.Random(0)
        self.stores = {dtype: (np.arange(LONGEST_LARGE_AXIS**3) % 99 + 1).astype(dtype) for dtype in DTYPES}
        self.indices = np.zeros(LONGEST_LARGE_AXIS, np.intp)
        self.recipes = list(product((*ARITHMETIC, "where"), DTYPES, DTYPES, ("same", "column", "stepped", "scalar")))
        self.random.shuffle(self.recipes)

    def references(self):
        """Every operand is a view, so one that leaks holds a reference to one of these."""
        return sum(map(sys.getrefcount, [*self.stores.values(), self.indices]))

    def array(self, dtype, shape):
        return self.stores[dtype][: math.prod(shape)].reshape(shape)

    def new_kernel(self):
        name, first, second, layout = self.recipes.pop()
        x, wide = self.array(first, (40, 50)), self.array(second, (40, 100))
        others = {
            "same": wide[:, :50],
            "column": wide[:, :1],
            "stepped": wide[:, ::2],
            "scalar": wide[0, 0, ...],
        }
        arguments = (x > 50, x, others[layout]) if name == "where" else (x, others[layout])
        with op.using(backend="jit"):
            np.testing.assert_array_equal(getattr(op, name)(*arguments), getattr(np, name)(*arguments), strict=True)

    def new_shape(self):
        draw = self.random
        longest = LONGEST_LARGE_AXIS if draw.random() < LARGE_SHARE else LONGEST_AXIS
        shape = [draw.randint(1, longest) for _ in range(3)]
        x, axis = self.array(draw.choice(DTYPES[-2:]), shape), draw.randrange(3)
        with op.using(backend="jit" if draw.random() < FORCED_SHARE else "auto"):
            match draw.randrange(6):
                case 0:
                    op.where(x, x, 0.0)
                case 1:
                    op.take(x, self.indices[: draw.randint(1, longest)], axis)
                case 2:
                    op.array_split(x, 2, axis, copy=True)
                case 3:
                    op.concatenate([x, x], axis)
                case 4:
                    op.add_n([x, x, x])
                case 5:
                    op.add(x, x)


def resident_mib():
    """The pool's idle blocks are left out: they have a cap and an experiment of their own."""
    gc.collect()
    op.pool_clear()
    return psutil.Process().memory_info().rss / 2**20


def resident_and_peak_mib():
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return [int(fields[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM")]


def follow_sizes(name, is_numpy):
    """The peak, and what is still resident a little over a second after the last array has gone."""
    source, maximum = np.ones(1024, np.uint8), (np if is_numpy else op).maximum
    for size in SIZES[name]:
        result = maximum(np.broadcast_to(source, (size // 1024, 1024)), source)
    del result
    time.sleep(1.2)
    left, peak = resident_and_peak_mib()
    return peak, left - resident_mib()


def steady_misses():
    """New blocks that a loop of several sizes still needs after its first turns."""
    x = np.ones(8 * MIB)
    for turn in range(50):
        if turn == 5:
            before = op.pool_info().misses
        op.add(op.take(op.concatenate([x, x]), np.arange(MIB)), op.add(x, x)[:MIB])
    return op.pool_info().misses - before


def pool():
    body, shares, kept = [], [], []
    for name in SIZES:
        (numpy_peak, _), (peak, left) = (alone(follow_sizes, name, is_numpy) for is_numpy in (True, False))
        shares.append(peak / (1.5 * numpy_peak + 64))
        kept.append(left)
        body.append([name, f"{numpy_peak:.0f}", f"{peak:.0f}"])
    targets = [
        Target("Pool: the highest peak, over 1.5x NumPy's plus 64 MiB", max(shares), "≤", 1, "x"),
        Target("Pool: idle memory kept after 1.2 s", max(kept), "≤", 1, " MiB"),
        Target("Pool: new blocks in a steady loop", alone(steady_misses), "≤", 0, ""),
    ]
    return targets, markdown(body, ["sizes", "NumPy's peak, MiB", "onepass's peak, MiB"])


def run():
    pool_targets, peaks = pool()
    workload = Workload()
    references = workload.references()
    body, sizes = [], []
    for done in trange(1, CALLS + 1, unit="call", unit_scale=True, disable=None):
        # The kernels arrive evenly, so that a leak for each of them shows to the very end.
        if done % (CALLS // KERNELS) == 0:
            compiles = op.cache_info().compiles
            while workload.recipes and op.cache_info().compiles == compiles:
                workload.new_kernel()
        workload.new_shape()
        if done % (CALLS // CHECKPOINTS) == 0:
            sizes.append(resident_mib())
            body.append([f"{done:,}", f"{op.cache_info().compiles:,}", f"{sizes[-1]:.1f}"])
    growth = sizes[-1] / sizes[-4] - 1
    targets = [
        Target("Soak: kernels compiled", op.cache_info().compiles, "≥", KERNELS, ""),
        Target("Soak: growth of memory over the last 30% of the calls", 100 * growth, "≤", 2, "%"),
        Target("Soak: leaked references to operands", workload.references() - references, "≤", 0, ""),
    ]
    return targets + pool_targets, markdown(body, ["calls", "kernels compiled", "resident MiB"]) + "\n\n" + peaks
