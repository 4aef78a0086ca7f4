"""What `op.fuse` costs: finding arrays, replay, tracing, functions that gain nothing, first calls and memory."""

import ctypes
import re
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

import onepass as op
from benchmarks import timing
from benchmarks.cases import Case, arrays_in
from benchmarks.experiments.calls import bound, bound_numpy, check
from benchmarks.lists import LISTS
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

LARGE = 1_000_000
SMALL, GAINING_SIZES = 64, (1000, 10_000, 100_000)
TRACED_OPERATIONS = 60
SCRATCH_BYTES = 4 << 20
"""An allowance for the threads' scratch, their stacks and the rounding of a result to huge pages."""

global_x = global_y = np.empty(0)


def vectors(size):
    return Case.parse(f"vectors float32:{size} float32:{size}").values()


def plain_and_fused(function, *arguments):
    plain, fused = (partial(each, *arguments) for each in (function, op.fuse(function)))
    np.testing.assert_array_equal(fused(), plain(), strict=True)
    return timing.compare(plain, fused)


def arrow(times):
    return " → ".join(map(microseconds, times))


# The same chain of three operations, which comes by its operands in different ways.


def on_arguments(x, y):
    return (x * 0.5 + y) * x


def on_globals():
    return (global_x * 0.5 + global_y) * global_x


def on_a_dict(state):
    return (state["x"] * 0.5 + state["y"]) * state["x"]


def after_asarray(x, y):
    x, y = np.asarray(x), np.asarray(y)
    return (x * 0.5 + y) * x


def with_a_float(x, y, scale):
    return (x * scale + y) * x


class Model:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def on_self(self):
        return (self.x * 0.5 + self.y) * self.x

    fused = op.fuse(on_self)


def chains(size):
    """Return each spelling's plain and fused time."""
    global global_x, global_y
    global_x, global_y = x, y = vectors(size)
    model, scales, fused = Model(x, y), count(0.5), op.fuse(with_a_float)
    calls = {
        name: (partial(function, *arguments), partial(op.fuse(function), *arguments))
        for name, (function, *arguments) in {
            "arguments": (on_arguments, x, y),
            "globals": (on_globals,),
            "a dict": (on_a_dict, {"x": x, "y": y}),
            "`np.asarray`": (after_asarray, x, y),
        }.items()
    }
    calls["`self`"] = lambda: model.on_self(), lambda: model.fused()
    for plain, call in calls.values():
        np.testing.assert_array_equal(call(), plain(), strict=True)
    calls["a changing float"] = lambda: with_a_float(x, y, next(scales)), lambda: fused(x, y, next(scales))
    times = iter(timing.compare(*(call for pair in calls.values() for call in pair)))
    return {name: (next(times), next(times)) for name in calls}


def chain_costs():
    times = {f"{size:,}": chains(size) for size in (SMALL, *GAINING_SIZES, LARGE)}
    small, *gaining, large = times.values()
    with op.using(backend="jit"):
        times[f'{SMALL}, `backend="jit"`'] = forced = chains(SMALL)
    slowest = max(fused for _, fused in large.values()) / large["arguments"][1]
    excess = max(fused - plain for each in (small, forced) for plain, fused in each.values())
    gain = min(plain / fused for each in gaining for plain, fused in each.values())
    targets = [
        Target("Fusion: the slowest way to find arrays, over the time on arguments", slowest, "≤", 1.1),
        Target(f"Fusion: the most time over the plain chain, on {SMALL} items", excess * 1e6, "≤", 1, " µs"),
        Target(f"Fusion: the least gain of the chain, from {GAINING_SIZES[0]:,} items", gain, ">", 1),
    ]
    body = [[size, *map(arrow, row.values())] for size, row in times.items()]
    return targets, markdown(body, ["items; µs, plain → fused", *small])


def never_replayed(x, y):
    time.time()  # A foreign call has to happen every time.
    for _ in range(TRACED_OPERATIONS // 2):
        x = x * 0.5 + y
    return x


def tracing_cost():
    with op.using(backend="jit"):
        _, fused = plain_and_fused(never_replayed, *vectors(SMALL))
    each = fused / TRACED_OPERATIONS * 1e6
    return [Target("Fusion: a call that is traced every time, for each operation", each, "≤", 3, " µs")], ""


# Functions that have nothing to gain.


def no_arrays(x, y):
    return len(x) + len(y)


def matrix_product(x, y):
    return x.reshape(-1, 10).T @ y.reshape(-1, 10)


def sort(x, y):
    return np.sort(x)[np.argsort(y)[0]]


def item_by_item(x, y):
    total = 0.0
    for i in range(len(x) // 10):
        total += x[i] * y[i]
    return total


def fruitless_costs():
    body, warm_shares, first_shares = [], [], []
    for function in (no_arrays, matrix_product, sort, item_by_item):
        for size in (100, 10_000, LARGE // 4):
            arguments = vectors(size)
            first = timing.timed(partial(op.fuse(function), *arguments))
            plain, fused = plain_and_fused(function, *arguments)
            warm_shares.append((fused - 1e-6) / plain)
            first_shares += [] if function is item_by_item else [first - 3 * plain]
            body.append([f"{function.__name__}, {size:,} items", arrow((plain, fused)), figure(first * 1e3)])
    targets = [
        Target("Fusion that gains nothing: the time, less 1 µs, over the plain time", max(warm_shares), "≤", 1.05),
        Target("The same: the first call, beyond three plain ones", max(first_shares) * 1e3, "≤", 50, " ms"),
    ]
    return targets, markdown(body, ["nothing to gain", "µs, plain → fused", "first call, ms"])


def peak_bytes(call):
    """Return how far a call raises the resident memory. An array that is never written does not count."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    op.pool_clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def accumulate(x, y):
    total = np.zeros_like(x)
    for step in range(50):
        total += np.sort(y[:10]).sum() * x * step
    return total


def accumulate_fresh(x, y):
    total, random = np.zeros_like(x), np.random.default_rng(0)
    for _ in range(20):
        total = total + random.random(len(x), x.dtype) * y
    return total


def pipeline_costs():
    body, delays, shares, spare = [], {}, [], []
    for name in ("D", "D-more", "E-reduce"):
        for text in LISTS[name]:
            call = bound(text)
            first, second, warm = timing.timed(call), timing.timed(call), timing.hot(call, 0.02)
            peak, plain_peak = peak_bytes(call), peak_bytes(bound_numpy(text))
            check(result := bound(text)(), text)
            delays.setdefault(name[0], []).append(first - warm)
            shares.append((peak - SCRATCH_BYTES) / max(plain_peak, SCRATCH_BYTES))
            if text.startswith(("nearest_centre", "l1_distances")):
                spare.append(peak - sum(each.nbytes for each in arrays_in(result)))
            figures = first * 1e3, second * 1e3, warm * 1e3, peak / 2**20, plain_peak / 2**20
            body.append([text.split()[0], *map(figure, figures)])
    for function in (accumulate, accumulate_fresh):
        plain, fused = (partial(each, *vectors(4 * LARGE)) for each in (function, op.fuse(function)))
        np.testing.assert_array_equal(fused(), plain(), strict=True)
        peak, plain_peak = peak_bytes(fused), peak_bytes(plain)
        shares.append((peak - SCRATCH_BYTES) / plain_peak)
        body.append([function.__name__, "", "", "", figure(peak / 2**20), figure(plain_peak / 2**20)])
    targets = [
        Target("D: the slowest first call, beyond its warm time", max(delays["D"]) * 1e3, "≤", 100, " ms"),
        Target("E-reduce: the slowest first call, beyond its warm time", max(delays["E"]) * 1e3, "≤", 150, " ms"),
        Target("Fusion: the highest peak memory, less scratch, over the plain function's", max(shares), "≤", 1.25),
        Target("Distances: memory beyond the result", max(spare) / 2**20, "≤", SCRATCH_BYTES >> 20, " MiB"),
    ]
    return targets, markdown(body, ["pipeline", "first call, ms", "second", "warm", "peak MiB", "NumPy's"])


def recompiles():
    def run_all(rows, width, scale):
        op.fuse(with_a_float)(*vectors(rows * width), scale)
        bound(f"layer_norm float32:{rows}x{width} float32:{width} float32:{width}")()
        bound(f"softmax float32:{rows}x{width}:normal axis=1")()

    run_all(1000, 1000, 0.5)
    before = op.cache_info().compiles
    for sizes in ((1000, 1000, 0.25), (1234, 777, 0.5), (777, 1313, 3.0), (2003, 512, -1.5)):
        run_all(*sizes)
    return [Target("Fusion: compiles for new sizes and scalars", op.cache_info().compiles - before, "≤", 0, "")], ""


def run():
    op.fuse(lambda x, y: x * y - y)(*vectors(LARGE))  # This loads LLVM and the tracer.
    parts = [part() for part in (pipeline_costs, recompiles, chain_costs, tracing_cost, fruitless_costs)]
    return [target for targets, _ in parts for target in targets], "\n".join(table for _, table in parts if table)
