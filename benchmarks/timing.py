"""The clocks: every timed call in the benchmarks goes through this module."""

import resource
from itertools import repeat
from statistics import median
from time import perf_counter

# A sample lasts at least this long, so that reading the clock does not count.
SAMPLE_SECONDS = 100e-6
# A call this slow gains nothing from a warm cache or waking threads, and needs no call before it.
SLOW_SECONDS = 0.02
# After another library's turn, it takes a few passes to get the buffers back into the last-level cache.
REFILLING_CALLS = 3
SETTLED_CALLS, MOST_SETTLING_CALLS = 3, 14
PAUSE_SECONDS = 1e-3
# onepass leaves a small call to NumPy until it has repeated often enough to pay for a kernel.
WARM_CALLS = 1500


def timed(call, repeats=1):
    """Return the mean time of some calls, back to back."""
    start = perf_counter()
    for _ in repeat(None, repeats):
        call()
    return (perf_counter() - start) / repeats


def warm(call, seconds=0.05, calls=WARM_CALLS):
    deadline = perf_counter() + seconds
    for _ in range(calls):
        call()
        if perf_counter() > deadline:
            return


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def settle(call):
    """Call until the heap stops growing: glibc needs about ten calls to start reusing aligned results."""
    quiet = []
    for _ in range(MOST_SETTLING_CALLS):
        before, seconds = page_faults(), timed(call)
        quiet = [*quiet, seconds] if page_faults() == before else []
        if len(quiet) == SETTLED_CALLS or sum(quiet) > SLOW_SECONDS:
            return


def hot(call, seconds):
    """Return the median time of a call on the same buffers, back to back."""
    if (first := timed(call)) > SLOW_SECONDS:
        return first
    if first < seconds:
        warm(call, seconds, REFILLING_CALLS)
    deadline = perf_counter() + seconds
    repeats, samples = 1, []
    while not samples or perf_counter() < deadline:
        sample = timed(call, repeats)
        if sample * repeats < SAMPLE_SECONDS:
            repeats *= 2
        else:
            samples.append(sample)
    return median(samples)


def paced(calls, seconds):
    """Return the median time of the next few calls, each after enough other work for threads to go to sleep."""
    if (first := timed(next(calls))) > SLOW_SECONDS:
        return first
    deadline = perf_counter() + seconds
    samples = []
    while not samples or perf_counter() < deadline:
        resume = perf_counter() + PAUSE_SECONDS
        while perf_counter() < resume:
            pass
        samples.append(timed(next(calls)))
    return median(samples)


def each_once(calls):
    """Return the mean time of calls that must not repeat."""
    start = perf_counter()
    for call in calls:
        call()
    return (perf_counter() - start) / len(calls)


def compare(*calls, rounds=9, seconds=0.003):
    """Return each call's median time, hot, over alternating rounds in this process."""
    for call in calls:
        warm(call)
    samples = [[hot(call, seconds) for call in calls] for _ in range(rounds)]
    return [median(column) for column in zip(*samples, strict=True)]
