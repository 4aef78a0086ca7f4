"""MXNet's experiment with its sum primitive: 920 adds, with the primitive cache and without it."""

from statistics import median

import onepass as op
from benchmarks import timing
from benchmarks.experiments.calls import checked
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

CALLS = 920
ROUNDS = 5
BACKENDS = ("jit", "onednn")
SMALL_AND_MEDIUM = ("32x32", "128x128", "256x256", "512x512")
LARGE = ("1024x1024", "2048x2048", "4096x4096")
PROFILED = "128x128"
CAPACITIES = (0, op.cache_info().capacity)


def add(shape):
    return checked(f"add float32:{shape} float32:{shape}")


def times(call):
    """Give the time of a call without the cache and with it."""

    def at(capacity):
        op.config(cache_size=capacity)
        return timing.hot(call, 0.005)

    return map(median, zip(*[[at(capacity) for capacity in CAPACITIES] for _ in range(ROUNDS)], strict=True))


def profile_table(call, backend, capacity):
    op.config(cache_size=capacity)
    with op.profile() as profile:
        timing.timed(call, CALLS)
    if {event.backend for event in profile.events} != {backend}:
        raise AssertionError(f"the adds did not run on the {backend} back end")
    return f"{CALLS} adds of {PROFILED} on `{backend}`, `cache_size={capacity}`:\n\n```\n{profile.table()}\n```\n"


def run():
    targets, profiles = [], []
    body = {shape: [shape] for shape in SMALL_AND_MEDIUM + LARGE}
    for backend in BACKENDS:
        op.config(backend=backend)
        gains = {}
        for shape, cells in body.items():
            without, cached = times(add(shape))
            gains[shape] = without / cached
            cells += [microseconds(without), microseconds(cached), figure(gains[shape], "x")]
        least = min(gains[shape] for shape in SMALL_AND_MEDIUM)
        targets.append(Target(f"The cache's least gain on `{backend}`, adds up to 512x512", least, "≥", 1.6))
        profiles += [profile_table(add(PROFILED), backend, capacity) for capacity in CAPACITIES]
    headers = [
        f"{backend}, {title}" for backend in BACKENDS for title in ("no cache, µs", "cache, µs", "gain")
    ]
    return targets, "\n".join([markdown(list(body.values()), ["float32 add", *headers]), *profiles])
