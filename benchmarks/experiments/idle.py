"""After its last call, a process should give its memory back and use no CPU."""

import time

import psutil

import onepass as op
from benchmarks.experiments.calls import bound
from benchmarks.results import Target

GIVE_UP_SECONDS = 30
WATCHED_SECONDS = 2


def resident():
    return psutil.Process().memory_info().rss


def cpu_share():
    start = time.process_time()
    time.sleep(WATCHED_SECONDS)
    return (time.process_time() - start) / WATCHED_SECONDS


def run():
    call = bound("add float32:8192x8192 float32:8192x8192")
    call()
    start, pooled, before = time.perf_counter(), op.pool_info().idle_bytes, resident()
    if not pooled:
        raise AssertionError("the result did not go to the pool")
    while before - resident() < 0.9 * pooled and time.perf_counter() - start < GIVE_UP_SECONDS:
        time.sleep(0.02)
    waited = time.perf_counter() - start
    return [
        Target(f"Idle: time until the pool's {pooled >> 20} MiB are back with the system", waited, "≤", 1.2, " s"),
        Target("Idle: use of a core", 100 * cpu_share(), "≤", 0.1, "%"),
    ], ""
