"""Leaving native code: for an error, a signal, another thread, or code that it has no form for."""

import gc
import os
import signal
import sys
import threading
import time
import tracemalloc
import types

import numpy as np
import pytest
from natively import AsAWhole, ByLoops, check

WAYS = [ByLoops, AsAWhole]


def ran(native):
    return sum(runner.iterations for runner in native.runners)


def draw(state, n):
    state[0] += 1
    return state[0] % n


def test_an_error_in_a_helper_comes_after_its_store():
    def drawing(state, counts):
        total = 0
        for n in counts:
            total += 1 + draw(state, n)
        return total

    check(drawing, [5], [3, 2, 1, 0, 4])


def test_a_handler_sees_the_variables_and_the_writes():
    def filling(out):
        try:
            for i in range(100):
                half = i / 2
                out[i] = half
        except IndexError:
            return sorted(locals().items())

    check(filling, np.zeros(37), ways=[ByLoops])


def test_integers_grow_and_scalars_warn():
    def doubling(first, second):
        for _ in range(70):
            first, second = first * 2, second * 3
        return first, second

    check(doubling, 1, np.int32(1), obstacles=1)


def test_a_rare_foreign_call_costs_only_its_iteration():
    def logging(log):
        for i in range(1000):
            if i % 400 == 0:
                log.extend([i])

    assert ran(check(logging, [], obstacles=1, ways=[ByLoops])) > 3 * 990


def test_an_iterator_with_a_name_is_left_to_the_frame():
    def pairs(items):
        total = 0
        for first in (rest := iter(items)):
            for k in range(3):
                total += first * k
            next(rest)
        return total

    check(pairs, list(range(10)), ways=[ByLoops])


def test_a_nan_keeps_its_identity():
    def missing(x):
        found = []
        for each in x:
            value = np.nan if each < 0 else each
            found.append(value)
        return [each is np.nan for each in found], value is np.nan

    check(missing, [1.0, -1.0, 2.0, -2.0], obstacles=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(type(model), "rate", 0.5),
        lambda model: setattr(model, "rate", np.float32(3)),
        lambda model: setattr(type(model).scaled, "__code__", (lambda self, x: x + self.rate).__code__),
        lambda model: setattr(model, "scaled", abs),
        lambda model: setattr(type(model), "scaled", property(lambda self: float)),
        lambda model: setattr(type(model), "__getattribute__", lambda self, name: float),
    ],
)
def test_what_it_has_read_is_guarded(change):
    class Model:
        rate = 2

        def scaled(self, x):
            return x * self.rate

    def total(model):
        found = 0
        for i in range(5):
            found += model.scaled(i)
        return found

    total.__code__ = total.__code__.replace()  # A copy has programs of its own.
    native, model = ByLoops(total), Model()
    assert native(model) == total(model) and ran(native)
    change(model)
    assert repr(native(model)) == repr(total(model))


def test_a_generator_sees_the_loops_stores():
    def doubling(x):
        for _ in range(2):
            for i, each in ((i, x[i - 1]) for i in range(5)):
                x[i] = 2 * each

    check(doubling, np.arange(5.0), obstacles=1)


def test_a_store_in_an_instances_dict_is_seen_in_its_attribute():
    def counting(box):
        fields = vars(box)
        for each in "nnnmn":
            fields[each] = box.n + 1

    check(counting, types.SimpleNamespace(n=0), ways=[ByLoops])


def spin(control, counts):
    turns = 0
    try:
        while not control.stop:
            for _ in range(control.inner):
                turns += 1
                counts[0] += 1
    except KeyboardInterrupt:
        return "interrupted", turns
    return "stopped", turns


def test_another_thread_gets_to_set_a_flag():
    control, counts, native = types.SimpleNamespace(stop=True, inner=3), np.zeros(1, int), ByLoops(spin)
    control.stop = False

    def stop():
        while not ran(native):
            time.sleep(0.01)
        control.stop = True

    (thread := threading.Thread(target=stop)).start()
    assert native(control, counts) == ("stopped", counts[0])
    thread.join()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no timer signal")
@pytest.mark.parametrize("inner", [3, 2**62])
def test_an_interrupt_finds_the_variables_as_they_were(inner):
    control, counts, native = types.SimpleNamespace(stop=False, inner=inner), np.zeros(1, int), ByLoops(spin)

    def interrupt(number, frame):
        if counts[0] > 10**7:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        assert native(control, counts) == ("interrupted", counts[0])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert ran(native)


def long_sum(x, n):
    total = 0.0
    for i in range(n):
        total += x[i % len(x)]
    return total


def test_a_helper_that_was_paused_goes_on_in_native_code():
    def outer(x, n):
        for _ in range(1):
            total = long_sum(x, n)
        return total

    for function in (long_sum, outer):
        ByLoops(function)(np.ones(7), 9)
    assert ByLoops(outer)(np.ones(7), 2 * 10**8) == 2e8
    assert ran(ByLoops(long_sum)) > 10**6


def test_a_flag_that_another_thread_sets_is_not_written_over():
    def waiting(x, started):
        stop, count = False, 0

        def ask():
            nonlocal stop
            while not started[0]:
                time.sleep(0.001)
            stop = True

        threading.Thread(target=ask).start()
        while not stop:
            count += 1
            started[0] = count > 1000
            np.sort(x)  # It lets go of the GIL.
            if count > 500_000:
                stop = True
        return count

    native = ByLoops(waiting)
    assert native(np.random.default_rng(0).random(2000), np.zeros(1, bool)) <= 500_000 and ran(native)


def churn(x, box, log):
    for i in range(300):
        y = np.sort(x[: i % 7 + 1] * 2)
        box.latest, log[0] = y, [i * 0.5, (y[1:], i)]
        if i % 100 == 0:
            os.getpid()
    return y


@pytest.mark.parametrize("way", WAYS)
def test_nothing_leaks(way):
    x, box, native = np.arange(9.0), types.SimpleNamespace(latest=None), way(churn)
    shared = x, x.dtype, np.ndarray, churn
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(3):
            for _ in range(20):
                native(x, box, [None])
            gc.collect()
            sizes.append((tracemalloc.get_traced_memory()[0], [*map(sys.getrefcount, shared)]))
    finally:
        tracemalloc.stop()
    assert sizes[2][0] - sizes[1][0] < 4000 and sizes[2][1] == sizes[1][1]
    assert ran(native) and gc.isenabled()


def test_an_array_that_is_still_held_is_never_used_again():
    def rotating(x):
        a = b = c = d = e = x
        for i in range(20):
            a, b, c, d, e = x + i, a[1:], b, c, d
            dead = e
        return a, b, c, d, dead

    check(rotating, np.arange(9.0))
