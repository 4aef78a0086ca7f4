"""What the examples share: check that two ways give the same bits, and time them."""

import statistics
import timeit

import numpy as np


def seconds(call):
    """Give the median time of a call, once any compiling is over."""
    call()
    repeats = max(1, round(0.02 / timeit.timeit(call, number=1)))
    return statistics.median(timeit.repeat(call, number=repeats, repeat=7)) / repeats


def compare(task, rival, theirs, ours):
    """Print the speed-up of the call `ours` over `theirs`, or exit if their results differ."""
    expected, result = np.asarray(theirs()), np.asarray(ours())
    if (result.dtype, result.shape, result.tobytes()) != (expected.dtype, expected.shape, expected.tobytes()):
        raise SystemExit(f"{task}: the result differs from that of {rival}")
    before, after = seconds(theirs), seconds(ours)
    print(f"{task}: {rival} {before * 1e3:.2f} ms, onepass {after * 1e3:.2f} ms, {before / after:.1f}x, same bits")
