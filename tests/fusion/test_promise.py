"""A fused function is the plain function, whatever Python it is written in."""

import contextlib
import cProfile
import dataclasses
import hashlib
import logging
import os
import signal
import sys
import traceback
import tracemalloc
import types
import warnings
import zlib

import numpy as np
import pytest
from judging import assert_same, run_python, running_on

import onepass as op
from onepass.fusion import strategy

SIZE = 1 << 16
TABLE, COUNT = np.ones(SIZE), 0
log = logging.getLogger(__name__)


def same(function, make, computed=False):
    """On the traced call, and on those that may be replayed."""
    fused = op.fuse(function)
    for _ in range(3):
        expected = function(*(plain := make()))
        with op.using(backend="jit"):
            got = fused(*(given := make()))
        assert_same(got, expected, computed)
        for pair in zip(given, plain, strict=True):
            assert_same(*pair, computed) if isinstance(pair[0], np.ndarray) else None


def reset_table():
    TABLE[...] = 1
    return [TABLE]


class Base:
    def bump(self):
        TABLE[...] += 1


class Derived(Base):
    def __eq__(self, other):
        self.bump()

    def __iter__(self):
        self.bump()
        yield 1
        self.bump()

    def __hash__(self):
        return self.bump() or 1

    def __bool__(self):
        return self.bump() or True

    def __getattr__(self, name):
        self.bump()

    def __index__(self):
        return self.bump() or 1

    def __format__(self, spec):
        return self.bump() or ""

    def __enter__(self):
        self.bump()

    def __exit__(self, *exception):
        self.bump()

    @property
    def inherited(self):
        super().bump()


def matched(thing):
    match thing:
        case Derived(missing=None):
            return 1


def managed(thing):
    with thing:
        return 1


HIDDEN_CALLS = {
    "comparison": lambda thing: thing == 1,
    "search": lambda thing: 1 in [thing],
    "unpacking": lambda thing: [*thing],
    "loop": lambda thing: [TABLE[:99] * 1 for _ in thing],
    "zip": lambda thing: [TABLE[:99] * 1 for _ in zip(thing, "ab", strict=False)],
    "hash": lambda thing: len({thing: 1}),
    "set": lambda thing: len({thing}),
    "truth": lambda thing: 1 if thing else 2,
    "any": lambda thing: any(each for each in [thing]),
    "attribute": lambda thing: thing.missing,
    "hasattr": lambda thing: hasattr(thing, "missing"),
    "index": lambda thing: TABLE[thing:].size,
    "format": lambda thing: len(f"{thing}"),
    "super": lambda thing: thing.inherited,
    "match": matched,
    "with": managed,
    "ufunc": lambda thing: np.frompyfunc(lambda item: thing.bump(), 1, 1)(1),
    "key": lambda thing: max([1], key=lambda item: thing.bump()),
    "array of objects": lambda thing: (np.fromiter([thing], object) == 1).size,
}


@pytest.mark.parametrize("name", HIDDEN_CALLS)
def test_code_that_runs_without_a_call(name):
    def function(x):
        before = x * 2
        x += 10
        return HIDDEN_CALLS[name](Derived.INSTANCE), before, x * 1

    Derived.INSTANCE = Derived()
    same(function, reset_table)


def test_logging_changes_nothing():
    def function(u):
        log.debug("step")
        old = u.copy()
        TABLE[...] += 1
        return u - old

    same(function, reset_table)


def test_identities_and_types():
    def function(me, bodies, by_id):
        total = me * 0
        for body in bodies:
            if body is not me:
                total = total + body
        return total, id(me) in by_id, type(total) is np.ndarray, np.asarray(me) is me, zlib.crc32(total * 2)

    def make():
        bodies = [np.full(SIZE, each) for each in (1.0, 2.0, 3.0)]
        return bodies[0], bodies, {id(bodies[0])}

    same(function, make)


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


def test_what_escapes_is_filled_when_foreign_code_sees_it():
    def function(x, box, shared):
        global COUNT
        box.value, COUNT = x * 2, COUNT + 1
        digest = hashlib.md5(box.value).hexdigest()
        shared.append(x * 3)
        later = (x * each for each in (4, 5))
        return digest, Frozen(x * 6).value, list(map(np.copy, shared)), list(later), (lambda: x * 7)()

    same(function, lambda: (np.ones(SIZE), types.SimpleNamespace(), []))


def test_a_closure_outlives_the_call_as_plain_code():
    with op.using(backend="jit"):
        later, generator = op.fuse(lambda x: (lambda: x * 2, (x + each for each in (1, 2))))(np.ones(99))
    assert_same([later(), *generator], [np.full(99, each) for each in (2.0, 2.0, 3.0)])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file be overwritten")
def test_a_file_is_read_before_it_is_overwritten(tmp_path):
    def rescale(x):
        y = x * 2
        with open(tmp_path / "a.npy", "wb") as file:
            np.save(file, y)

    np.save(tmp_path / "a.npy", np.ones(SIZE))
    with running_on("jit"):
        op.fuse(rescale)(np.load(tmp_path / "a.npy", mmap_mode="r"))
    assert (np.load(tmp_path / "a.npy") == 2).all()


def row_from_column(x):
    x[5] = x[:, 9]


def test_numpys_quirks():
    random = np.random.default_rng(0)
    a, b = random.random((2, 40_000)) + 1j * random.random((2, 40_000))
    x, y = random.random((2, 300, 300), np.float32)
    same(row_from_column, lambda: [x.copy()])
    same(lambda x, low: np.clip(x, low, 255), lambda: (np.ones(SIZE, "u1"), np.full(SIZE, 300.0)))
    # It reuses a temporary, but not an array that has a name.
    same(lambda a, b: a * np.conj(b), lambda: (a, b))
    same(lambda x, y: (x.T * 2 + y, y + x.T * 2, y - x.T * 2, (x.T * 2 + y).sum(axis=0)), lambda: (x, y))
    same(lambda x, y: ((t := x.T * 2) + y, t), lambda: (x, y))
    same(lambda x, y: (np.sort(x.T) + y, x.astype(">f4") * 2), lambda: (x, y))


# Errors


def test_a_byte_swapped_temporary_keeps_its_order():
    def function(x):
        return -x.copy(), +x.copy(), abs(x.copy()), x.copy() ** 2, x.copy() ** 0.5, -x, x**2

    same(function, lambda: [np.ones(SIZE, ">f8")])


def test_a_gather_of_columns_is_not_reused_as_a_temporary():
    same(lambda x, i: x + x[:, i], lambda: [np.ones((256, 256)), np.arange(256)])


def test_list_asks_for_the_length():
    class Sized:
        def __len__(self):
            TABLE[...] += 1
            return 0

        def __iter__(self):
            return iter(())

    same(lambda x: (x * 2, list(Sized()), x * 3), reset_table)


def test_a_deferred_error_comes_before_later_writes_and_handlers():
    def guarded(x):
        try:
            return x.tolist()
        except IndexError:
            return None

    def function(x, indices, box):
        x += 1
        x[indices]
        box.value = 1
        x += 1
        guarded(x)

    x, box = np.zeros(99), types.SimpleNamespace(value=0)
    with op.using(backend="jit"), pytest.raises(IndexError, match="index 99 is out of bounds") as caught:
        op.fuse(function)(x, np.arange(100), box)
    assert (x[0], box.value) == (1, 0)
    assert "x[indices]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_warnings_that_are_errors():
    def step(w, g):
        try:
            w -= g / g
        except RuntimeWarning:
            return "skipped"

    def unused(w, g):
        with warnings.catch_warnings(action="error"), contextlib.suppress(RuntimeWarning):
            1 / g
            w += 1

    for function in (step, unused):
        same(function, lambda: (np.ones(SIZE), np.zeros(SIZE)))


def test_a_warning_and_a_traceback_show_the_users_line():
    def function(x):
        y = x + 1
        y = y / 0
        return y.reshape(7)

    with op.using(backend="jit"), pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        with pytest.raises(ValueError, match="cannot reshape") as raised:
            op.fuse(function)(np.ones(99))
    first = function.__code__.co_firstlineno
    assert (caught[0].filename, caught[0].lineno) == (__file__, first + 2)
    assert traceback.extract_tb(raised.tb)[-1][:3] == (__file__, first + 3, "function")


class Complaining:
    def __init__(self, x):
        complain(x)

    @property
    def value(self):
        complain(None)


def complain(x):
    for level in (2, 3, 4):
        warnings.warn(str(level), stacklevel=level)
        log.warning("complaint", stacklevel=level)


@pytest.mark.parametrize("backend", ["auto", "jit", "numpy"])
@pytest.mark.parametrize("size", [4, SIZE * 8])
def test_stacklevel_counts_only_the_users_frames(size, backend, caplog):
    def function(x):
        complain(x + 1)
        sum(complain(each) or each for each in [x])
        return Complaining(x * 2).value

    def places(call):
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            (lambda: call(np.ones(size)))()
        return [(each.filename, each.lineno) for each in (*caught, *caplog.records) if "promise" in each.filename]

    expected, fused = places(function), op.fuse(function)
    with op.using(backend=backend):
        assert len(expected) == 24
        assert [places(fused), places(fused)] == [expected] * 2
        with op.profile():
            assert places(fused) == expected


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an alarm")
def test_an_interrupt_neither_loses_a_write_nor_repeats_one():
    run_python("""
        import signal, sys, types, numpy as np, onepass as op
        sys.unraisablehook = lambda event: None
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        @op.fuse
        def run(x, state, turns):
            for _ in range(turns):
                x += 1
                state.steps += 1
        x, state = np.zeros(1 << 17), types.SimpleNamespace(steps=0)
        for turn in range(120):
            op.config(backend=("jit", "auto")[turn % 2])
            x[...] = state.steps = 0
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0002 * (1 + turn % 60), 2)  # A finaliser may swallow the first.
                turn % 7 or op.cache_clear()
                for _ in range(10**6):
                    run(x, state, (5, 10**6)[turn % 3 == 0])
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert x.min() == x.max() and x[0] - state.steps in (0, 1), (turn, x[0], state.steps)
    """)


# Memory and time


def mixture(x, weights):
    total = 0
    for each in weights:
        total = total + x @ each
    return total


def series(x, weights):
    total = x * 0
    for power in range(3, 20):
        total = total + 0.5 * np.sort(x + power)
    return total


@pytest.mark.parametrize("function", [mixture, series])
def test_accumulating_takes_no_more_memory(function):
    x, weights, peaks = np.ones((1 << 16, 8)), np.ones((20, 8, 8)), []
    op.fuse(function)(x, weights)
    for call in (function, *[op.fuse(function)] * 3):
        tracemalloc.start()
        call(x, weights)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # On Windows NumPy reuses no temporary, so a kernel with two results needs a new array for each.
    assert max(peaks) <= 1.25 * peaks[0] + x.nbytes * (sys.platform == "win32")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(
    "body",
    [
        "total += np.roll(np.cumsum(x + step, 1), step, 0)",
        "total = total + np.cumsum(x * step, 0)",
        "total = np.cumsum(total, step % 2)",
        "total = np.roll(np.cumsum(total, 0), 3); total *= 0.5",
    ],
)
def test_the_temporaries_of_kernels_take_no_more_memory(body):
    """They lie in a workspace, which `tracemalloc` does not see."""
    run_python(f"""
        import pathlib, re, numpy as np, onepass as op
        def function(x):
            total = x + 1
            for step in range(8):
                {body}
            return total
        def peak(call):
            def status(name):
                return int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
            op.pool_clear()
            pathlib.Path("/proc/self/clear_refs").write_text("5")
            before, result = status("VmRSS"), call(x)
            return status("VmHWM") - before, result
        x = np.random.default_rng(0).random((2100, 2100))
        op.fuse(function)(x)
        (plain, expected), (fused, got) = peak(function), peak(op.fuse(function))
        assert np.array_equal(got, expected) and fused < 1.25 * plain, (fused, plain)
    """)


def test_very_many_arguments():
    parts = [np.ones(99) for _ in range(3000)]
    with running_on("jit"):
        assert_same(op.fuse(lambda parts: [each * 2 for each in parts])(parts), [each * 2 for each in parts])


# Where it runs


def test_under_a_profiler_and_a_line_tracer():
    def function(x):
        y = x * 2
        return y + 1

    lines = []

    def tracer(frame, event, argument):
        if frame.f_code.co_qualname == function.__qualname__:
            lines.append(frame.f_lineno - function.__code__.co_firstlineno)
        return tracer

    with running_on("jit"), cProfile.Profile():
        before = sys.gettrace()
        sys.settrace(tracer)
        try:
            result = op.fuse(function)(np.ones(99))
        finally:
            sys.settrace(before)
    assert (result == 3).all()
    assert set(lines) == {0, 1, 2}


def test_an_unknown_python_runs_the_plain_function_after_one_warning(monkeypatch):
    monkeypatch.setattr(strategy, "CHECKED_VERSIONS", ())
    strategy._is_known_python.cache_clear()
    try:
        with (
            op.using(backend="jit"),
            op.profile() as profile,
            pytest.warns(RuntimeWarning, match="cannot trace") as caught,
        ):
            assert [op.fuse(np.negative)(np.ones(99))[0] for _ in range(2)] == [-1, -1]
    finally:
        strategy._is_known_python.cache_clear()
    assert (len(caught), profile.events[0].backend) == (1, "numpy")


def test_a_function_without_source_and_one_of_numpys():
    assert (
        run_python("""
        import sys, numpy as np, onepass as op
        assert "bytecode" not in sys.modules
        with op.profile() as profile:
            op.fuse(lambda x: x * 2 + 1)(np.ones(1 << 20))
            op.fuse(np.roll)(np.ones(1 << 20), 1)
        print(*[event.backend for event in profile.events])
    """)
        == "jit jit"
    )


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the filters belong to the context from 3.14 on")
def test_filters_that_belong_to_the_context():
    source = "import test_promise; test_promise.test_warnings_that_are_errors()"
    run_python(source, PYTHON_CONTEXT_AWARE_WARNINGS="1", PATH=os.environ["PATH"])
