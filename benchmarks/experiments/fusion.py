"""What `op.fuse` costs: first calls, peak memory, compiles, and overhead at every size."""

import tracemalloc
from functools import partial

import numpy as np

import onepass as op
from benchmarks import timing
from benchmarks.cases import Case, arrays_in
from benchmarks.experiments.calls import bound, bound_numpy, check
from benchmarks.lists import LISTS
from benchmarks.results import Target
from benchmarks.tables import figure, markdown

SIZES = (1, 100, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 4_000_000)
SMALL = 1000
ALLOWANCE_SECONDS = 2e-6


def single(x, y, scale):
    return x + y


def chain(x, y, scale):
    return np.where(x > y, x * scale, y - x) + 1


def one_break(x, y, scale):
    shifted = x * scale + y
    return (shifted - shifted.mean()) * scale


def only_breaks(x, y, scale):
    return np.cumsum(np.log(x) + np.sin(y)) * scale


FUNCTIONS = (single, chain, one_break, only_breaks)


def vectors(size):
    return Case.parse(f"vectors float32:{size} float32:{size}").values()


def peak_share(call):
    """Give the most memory that a call holds at once, as a multiple of its results."""
    tracemalloc.start()
    results = arrays_in(call())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / sum(result.nbytes for result in results)


def pipeline_costs():
    op.fuse(lambda x, y: x * y - y)(*vectors(SIZES[-1]))  # This loads LLVM.
    body, delays, peaks = [], [], []
    for text in LISTS["D"] + LISTS["D-more"]:
        name, call = text.split()[0], bound(text)
        op.pool_clear()
        first, warm = timing.timed(call), timing.hot(call, 0.02)
        peak = peak_share(call)
        check(bound(text)(), text)
        delays.append(first - warm)
        peaks += [peak]
        body.append([name, *map(figure, (first * 1e3, warm * 1e3, peak, peak_share(bound_numpy(text))))])
    targets = [
        Target("D: the slowest first call, beyond its warm time", max(delays) * 1e3, "≤", 100, " ms"),
        Target("D: the highest peak memory over the results, without breaks", max(peaks), "≤", 1.1),
    ]
    return targets, markdown(body, ["pipeline", "first call, ms", "warm, ms", "peak memory / results", "NumPy's"])


def recompiles():
    fused = op.fuse(chain)
    fused(*vectors(1_000_000), 0.5)
    before = op.cache_info().compiles
    for size, scale in ((1_000_000, 0.25), (1_234_567, 0.5), (777_777, 3.0), (2_000_003, -1.5)):
        fused(*vectors(size), scale)
    return Target("Fusion: compiles for new sizes and scalars", op.cache_info().compiles - before, "≤", 0, "")


def plain_and_fused(function, size):
    plain, fused = (partial(each, *vectors(size), 0.5) for each in (function, op.fuse(function)))
    np.testing.assert_array_equal(fused(), plain(), strict=True)
    return timing.compare(plain, fused)


def overheads():
    times = {size: [plain_and_fused(function, size) for function in FUNCTIONS] for size in SIZES}
    small = max(fused - plain for size in SIZES if size <= SMALL for plain, fused in times[size])
    beyond = max((fused - ALLOWANCE_SECONDS) / plain for pairs in times.values() for plain, fused in pairs)
    targets = [
        Target(
            f"Fusion: the most time over the plain function, up to {SMALL:,} elements",
            small * 1e6,
            "≤",
            2,
            " µs",
        ),
        Target("Fusion: the worst time at any size, less 2 µs, over the plain function's", beyond, "≤", 1.1),
    ]
    body = [
        [f"{size:,}", *(f"{figure(plain * 1e6)} → {figure(fused * 1e6)}" for plain, fused in pairs)]
        for size, pairs in times.items()
    ]
    return targets, markdown(body, ["µs, plain → fused", *(function.__name__ for function in FUNCTIONS)])


def run():
    costs, cost_table = pipeline_costs()
    compiles = recompiles()
    overhead, overhead_table = overheads()
    return [*costs, compiles, *overhead], f"{cost_table}\n{overhead_table}"
