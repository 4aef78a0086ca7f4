"""With a busy process on every core, our threads must not make a call much slower than one thread would."""

import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

import onepass as op
from benchmarks import timing
from benchmarks.experiments.calls import checked
from benchmarks.machine import CORES
from benchmarks.results import Target
from benchmarks.tables import figure, markdown, microseconds

CASES = [
    *(f"add float32:{shape} float32:{shape}" for shape in ("256x256", "1024x1024", "4096x4096")),
    "where bool:512x512 float32:512x512 float32:512x512",
    "take float32:2048x2048 int32:1024:below=2048 axis=1",
    "split float32:1024x1024 4 axis=1",
]
SPIN = "import os; os.sched_setaffinity(0, [{}])\nwhile True: pass"
ROUNDS = 5
# Each sample is a mean over many of the scheduler's time slices, so that it includes the stalls.
SAMPLE_SECONDS = 0.15


def times(call):
    """Return the mean time of a call on one thread, and on all."""
    repeats = max(1, round(SAMPLE_SECONDS / 2 / timing.compare(call, rounds=3)[0]))

    def on(threads):
        with op.using(threads=threads):
            return timing.timed(call, repeats)

    return map(median, zip(*[(on(1), on(CORES)) for _ in range(ROUNDS)], strict=True))


def run():
    calls = [checked(text) for text in CASES]
    with ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN.format(core)]))
            stack.callback(spinner.kill)
        pairs = [tuple(times(call)) for call in calls]
    worst = max(many / one for one, many in pairs)
    body = [
        [f"`{text}`", microseconds(one), microseconds(many), figure(many / one, "x")]
        for text, (one, many) in zip(CASES, pairs, strict=True)
    ]
    target = Target("With every core busy: the worst time on all threads, over that on one", worst, "≤", 1.5)
    return [target], markdown(body, ["µs, under load", "one thread", "all threads", "ratio"])
