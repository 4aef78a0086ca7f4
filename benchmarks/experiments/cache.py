"""MXNet's experiment with its sum primitive: 920 adds, with the primitive cache and without it."""

import os
from statistics import median

import onepass as op
from benchmarks import timing
from benchmarks.experiments import alone
from benchmarks.experiments.calls import checked
from benchmarks.results import Target
from benchmarks.tables import markdown, microseconds

CALLS = 920
ROUNDS = 5
SETTINGS = {
    "`jit`": ("jit", {}),
    "`onednn`": ("onednn", {}),
    "`onednn`, with oneDNN's own cache off": ("onednn", {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}),
}
SMALL_AND_MEDIUM = ("32x32", "128x128", "256x256", "512x512")
LARGE = ("1024x1024", "2048x2048", "4096x4096")
PROFILED = "128x128"
CAPACITIES = (0, op.cache_info().capacity)


def add(shape):
    return checked(f"add float32:{shape} float32:{shape}")


def times(call):
    """Return the time of a call without the cache and with it."""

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
    caption = f"{CALLS} adds of {PROFILED} on `{backend}`, `cache_size={capacity}`"
    return f"{caption}:\n\n```\n{profile.table()}\n```\n"


def measure(backend, environment):
    os.environ.update(environment)
    op.config(backend=backend)
    pairs = {shape: tuple(times(add(shape))) for shape in SMALL_AND_MEDIUM + LARGE}
    return pairs, [profile_table(add(PROFILED), backend, capacity) for capacity in CAPACITIES]


def run():
    targets, tables, columns = [], [], [SMALL_AND_MEDIUM + LARGE]
    for title, (backend, environment) in SETTINGS.items():
        pairs, profiles = alone(measure, backend, environment)
        gains = {shape: without / cached for shape, (without, cached) in pairs.items()}
        columns.append([f"{' → '.join(map(microseconds, pairs[shape]))} ({gains[shape]:.1f}x)" for shape in pairs])
        if not environment:
            least = min(gains[shape] for shape in SMALL_AND_MEDIUM)
            targets.append(Target(f"The cache's least gain on {title}, adds up to 512x512", least, "≥", 1.6))
            tables += profiles
    headers = ["float32 add, µs without → with the cache", *SETTINGS]
    return targets, "\n".join([markdown(list(zip(*columns, strict=True)), headers), *tables])
