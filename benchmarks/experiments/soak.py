"""A million mixed calls, with ever-new shapes and thousands of kernels: does memory level off?"""

import gc
import math
import random
import sys
from itertools import product

import numpy as np
import psutil
from tqdm import trange

import onepass as op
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


def run():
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
    return targets, markdown(body, ["calls", "kernels compiled", "resident MiB"])
