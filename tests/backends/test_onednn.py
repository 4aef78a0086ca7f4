"""The oneDNN back end, on the real library. Where Intel publishes a wheel, it is a failure if none loads."""

import ctypes
import dataclasses
import functools
import gc
import os
import platform
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import test_differential as differential
from fuzzing import run_cases
from judging import ITEMS, LAYOUTS, assert_same, check, noise, running_on
from numpy.lib.stride_tricks import sliding_window_view

import onepass as op
from onepass.backends.onednn import library

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="Intel publishes no wheel for this platform"
)

on_onednn = functools.partial(check, backend="onednn")
SHAPES = [(1,), (7,), (37, 53), (3, 300, 301)]
LARGE = 1 << 19
FORWARD = [name for name in LAYOUTS if name not in ("reversed", "swapped")]


def floats(shape, seed=0):
    """Random bits, and plenty of the values that arithmetic on floats would spoil."""
    values = noise(shape, "u4", seed)
    special = np.array([0, 1 << 31, 1, 0x7F800000, 0xFF800000, 0x7F800001, 0xFFC12345, 0x01000001], "u4")
    return np.where(values % 3 == 0, special[values % 8], values).view("f4")


def add_n(module, arrays):
    return functools.reduce(np.add, arrays) if module is np else op.add_n(arrays)


def pieces(module, array, cuts, axis):
    if module is np:
        return [piece.copy() for piece in np.array_split(array, cuts, axis)]
    return op.array_split(array, cuts, axis, copy=True)


def run_script(source, **environment):
    prelude = "import os, sys, numpy as np, onepass as op\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def executions(source, **environment):
    """The kind and implementation of each primitive that a script executes, from oneDNN's own log."""
    log = run_script('op.config(backend="onednn")\n' + textwrap.dedent(source), ONEDNN_VERBOSE="1", **environment)
    return [line.partition(",exec,cpu,")[2].split(",")[0] for line in log.splitlines() if ",exec,cpu," in line], log


def test_the_version_is_the_one_that_this_run_is_meant_for():
    assert ".".join(map(str, library.load().version)).startswith(os.environ.get("ONEPASS_TESTED_ONEDNN", "3."))


def random_add(case):
    return dataclasses.replace(differential.ufunc(case), name="add", judge=np.add)


@pytest.mark.parametrize(
    ("make_call", "dtypes", "share"),
    [
        (random_add, ["f4", "f4", "f4", "c8"], 0.1),
        (differential.add_n, ["f4"], 0.1),
        (differential.where, ["f4", "f4", "f4", "i4", "u1", "f8", "i2"], 0.05),
        (differential.join, ITEMS, 0.05),
        (differential.ascontiguousarray, ITEMS, 0.03),
        (differential.split, ITEMS, 0.1),
    ],
)
def test_random_calls(make_call, dtypes, share):
    tally = run_cases(make_call, "onednn", differential.CASES // 8, dtypes, differential.SEED)
    print(dict(tally))
    assert tally["onednn"] > share * tally.total()


def test_onednn_itself_logs_the_primitives():
    kinds, _ = executions("""
        x = np.ones((64, 64), "f4")
        op.add(x, x), op.add_n([x, x, x]), op.split(x, 4, 1, copy=True), op.where(x, x, x)
    """)
    binaries_for_where = 2 if library.load().version >= (3, 7) else 4
    assert kinds == ["binary", "sum", *["reorder"] * 4, *["binary"] * binaries_for_where]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [2, 3, 16, 17, 40])
def test_sums(shape, count):
    terms = [floats(shape, seed) for seed in range(2)]
    terms += [np.random.default_rng(seed).standard_normal(shape, "f4") * 10 ** (seed % 9) for seed in range(count - 2)]
    on_onednn(lambda module: add_n(module, terms), computed=True)
    on_onednn(lambda module: add_n(module, terms[::-1]), computed=True)


@pytest.mark.parametrize("layout", FORWARD)
@pytest.mark.parametrize("other", [(70, 90), (90,), (70, 1), ()])
def test_sums_in_any_layout(layout, other):
    x, y = LAYOUTS[layout](floats((70, 90))), floats(other, 1)
    on_onednn(lambda module: module.add(x, y), computed=True)
    on_onednn(lambda module: module.add(1.5, x), computed=True)
    on_onednn(lambda module: add_n(module, [y, x, x]), computed=True)


def test_scalars_come_back_as_numpy_gives_them():
    on_onednn(lambda module: module.add(np.float32(1), 2))
    on_onednn(lambda module: module.where(True, np.float32(1), np.float32(2)))
    with op.using(backend="onednn"), pytest.raises(OverflowError):
        op.add(np.ones(3, "f4"), 10**400)


@pytest.mark.parametrize(("count", "place"), [(2, 0), (2, 1), (4, 0), (4, 1), (4, 3), (20, 0), (20, 18)])
def test_a_sum_may_replace_any_of_its_terms(count, place):
    terms = [np.random.default_rng(seed).standard_normal(LARGE + 3, "f4") for seed in range(count)]
    for _ in range(2):
        expected = add_n(np, terms)
        with running_on("onednn"):
            assert op.add_n(terms, out=terms[place]) is terms[place]
        assert_same(terms[place], expected)


def test_accumulating_takes_one_primitive_and_no_memory():
    kinds, log = executions("""
        total, x = np.ones((2, 1 << 20), "f4")
        op.add(total, x, out=total), op.add_n([total, x, x], out=total)
        print("blocks", op.pool_info().misses, "total", total.min(), total.max())
    """)
    assert kinds == ["binary", "sum"]
    assert "blocks 0 total 4.0 4.0" in log


def test_out_may_straddle_an_input():
    values = np.arange(LARGE, dtype="f4")
    for _ in range(3):
        expected = values[:-1] + values[1:]
        with running_on("onednn"):
            op.add(values[:-1], values[1:], out=values[1:])
        assert_same(values[1:], expected)


@pytest.mark.parametrize("dtype", ITEMS)
@pytest.mark.parametrize("layout", [*FORWARD, "swapped"])
def test_copies_keep_every_bit(dtype, layout):
    array = LAYOUTS[layout](floats((6, 35, 41)) if dtype == "f4" else noise((6, 35, 41), dtype))
    for axis in range(3):
        on_onednn(lambda module, axis=axis: pieces(module, array, 4, axis))
    on_onednn(lambda module: module.ascontiguousarray(array.transpose(1, 2, 0)))
    if array.dtype.isnative:
        on_onednn(lambda module: module.concatenate([array, array[:, :3]], 1))
        on_onednn(lambda module: module.stack([array, array], -1))


@pytest.mark.parametrize("shape", [(1009, 1013), (1024, 512), (1_000_003, 1)])
def test_large_copies(shape):
    array = floats(shape)
    on_onednn(lambda module: pieces(module, array, [1, 1, 500], 0))
    on_onednn(lambda module: pieces(module, array.T, 3, 1))
    on_onednn(lambda module: module.concatenate([array, np.broadcast_to(array[:1], shape)], 1))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f4", "i4", "u1", "i2", "f8", "c16", "S3"])
@pytest.mark.parametrize("condition", ["?", "f4", "i4", "u4", "i1"])
def test_where_keeps_every_bit(shape, dtype, condition):
    x, y = (floats(shape, seed).view(dtype) if dtype[1] == "4" else noise(shape, dtype, seed) for seed in (1, 2))
    mask = floats(shape).view(condition) if condition[-1] == "4" else (noise(shape, "u1") & 0x82).view(condition)
    on_onednn(lambda module: module.where(mask, x, y))


@pytest.mark.parametrize("shapes", [((700, 1), (700, 400), (400,)), ((2, 1), (LARGE,), ()), ((), (5, 1), (1, 9))])
@pytest.mark.parametrize("condition", ["?", "f4"])
def test_where_broadcasts(shapes, condition):
    mask, x, y = noise(shapes[0], "?").astype(condition), floats(shapes[1], 1), floats(shapes[2], 2)
    on_onednn(lambda module: module.where(mask, x, y))
    on_onednn(lambda module: module.where(mask, -np.inf, x))


@pytest.mark.parametrize("place", range(3))
def test_where_may_replace_any_of_its_operands(place):
    operands = [floats(LARGE + 5, seed) for seed in range(3)]
    with np.errstate(invalid="ignore"):
        expected = np.where(*operands)
    with running_on("onednn"):
        assert_same(op.where(*operands, out=operands[place]), expected)


INTEGERS, FLOATS = np.arange(2**24, 2**24 + 64, dtype="i4"), np.arange(64, dtype="f4")


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda module: module.take(FLOATS, INTEGERS % 64), "no gather"),
        (lambda module: module.take_along_axis(FLOATS, INTEGERS % 64, 0), "no gather"),
        (lambda module: module.add(INTEGERS, INTEGERS), "integer arithmetic"),
        (lambda module: module.add(np.full(9, 200, "u1"), 200), "integer arithmetic"),
        (lambda module: module.add(np.ones(9), 0.1), "not float64"),
        (lambda module: module.multiply(FLOATS, FLOATS), "multiply"),
        (lambda module: module.add(FLOATS[::-1], FLOATS), "negative strides"),
        (lambda module: module.ascontiguousarray(sliding_window_view(FLOATS, 9)), "invalid_arguments"),
        (lambda module: module.where(np.full(64, 1e-300), FLOATS, -FLOATS), "no exact cast from float64"),
        (lambda module: module.ascontiguousarray(INTEGERS, "f4"), "no exact cast from int32"),
        (lambda module: module.ascontiguousarray(np.ones((2,) * 13, "u1").T), "at most 12 axes"),
        (lambda module: pieces(module, np.arange(50_000), np.arange(300).cumsum().tolist(), 0), "more than 256"),
    ],
)
def test_refusals_say_why_and_go_to_the_jit(call, reason):
    with op.using(backend="onednn"), op.profile() as profile:
        for _ in range(2):
            assert_same(call(op), call(np))
    for event in profile.events:
        assert event.backend == "jit"
        assert event.reason.startswith("onednn: ")
        assert reason in event.reason


@pytest.mark.parametrize(
    ("body", "backend"),
    [
        (lambda m, x, y: x + y + x, "onednn"),
        (lambda m, x, y: np.where(m, x, y), "onednn"),
        (lambda m, x, y: (x + y) + (x + x), "jit"),
        (lambda m, x, y: np.where(m, x + y, y), "jit"),
        (lambda m, x, y: np.where(x > y, x, y), "jit"),
        (lambda m, x, y: np.where(m, x, y) + x, "jit"),
        (lambda m, x, y: (x + y, y + y), "jit"),
        (lambda m, x, y: x.astype(bool), "jit"),
        (lambda m, x, y: x + m, "jit"),
    ],
)
def test_fused_functions_run_on_it_only_if_they_match(body, backend):
    x, y = np.random.default_rng(0).standard_normal((2, LARGE), "f4")
    with op.using(backend="onednn"), op.profile() as profile:
        for _ in range(3):
            assert_same(op.fuse(body)(x > 0, x, y), body(x > 0, x, y))
    assert {event.backend for event in profile.events} == {backend}


def test_a_fused_update_in_place_is_left_to_the_jit():
    x, y = np.random.default_rng(0).standard_normal((2, LARGE), "f4")
    expected = x + y + y
    with op.using(backend="onednn"), op.profile() as profile:
        op.fuse(lambda x, y: np.add(x + y, y, out=y))(x, y)
    assert [event.backend for event in profile.events] == ["jit"]
    assert_same(y, expected)


def test_a_reference_kernel_is_refused():
    """The generated reorder has 32-bit offsets. Only the pages that are touched take memory."""
    rows = np.zeros((3, 2**30), "u1")[:, :1]
    rows[...] = [[1], [2], [3]]
    with op.using(backend="onednn"), op.profile() as profile:
        assert_same(op.ascontiguousarray(rows.T), np.ascontiguousarray(rows.T))
    assert "may change bits" in profile.events[0].reason


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize(("first", "second", "error"), [(3e38, 3e38, "overflow"), (np.inf, -np.inf, "invalid value")])
def test_floating_point_errors_from_any_thread(count, place, first, second, error):
    terms = list(np.zeros((count, LARGE), "f4"))
    with op.using(threads=4), running_on("onednn"):
        terms[0][place], terms[-1][place] = first, second
        with pytest.warns(RuntimeWarning, match=f"{error} encountered in add"):
            op.add_n(terms)
        with np.errstate(all="ignore"):
            op.add_n(terms)
        with np.errstate(all="raise"):
            with pytest.raises(FloatingPointError, match=error):
                op.add_n(terms, out=terms[0])
            assert not np.isfinite(terms[0][place])
            terms[-1][place] = 0
            op.add_n(terms)  # An infinity or a NaN that is already there is no error, and old flags are gone.


def test_where_signals_nothing():
    condition = floats(LARGE)
    with np.errstate(all="raise"), running_on("onednn"):
        op.where(condition, condition, condition)
        assert op.add(np.ones(LARGE, "f4"), 1).all()


def test_denormals_survive_threads_that_another_library_set_to_flush():
    """The x86-64 `fenv_t` ends with the SSE control word."""
    environment, tiny = (ctypes.c_uint32 * 8)(), np.arange(1, LARGE, dtype="u4").view("f4")
    libm, parallel = ctypes.CDLL("libm.so.6"), library.load().address("GOMP_parallel")
    on_every_thread = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2)(parallel)
    for call in (lambda module: module.add(tiny, tiny), lambda module: module.where(tiny, tiny, -tiny)):
        libm.fegetenv(environment)
        flushing = type(environment)(*environment[:7], environment[7] | 0x8040)
        on_every_thread(ctypes.cast(libm.fesetenv, ctypes.c_void_p), flushing, 4, 0)
        libm.fesetenv(environment)
        with op.using(threads=4):
            on_onednn(call)


def test_threads_are_obeyed_and_openmp_is_left_as_it_was():
    run_script("""
        import ctypes, threading
        op.config(backend="onednn", threads=1)
        x = np.ones(1 << 21, "f4")
        openmp = ctypes.CDLL("libgomp.so.1")
        openmp.omp_set_num_threads(7)
        foreign = lambda: len(os.listdir("/proc/self/task")) - threading.active_count()
        before = foreign()
        for threads in (1, 3, 5):
            with op.using(threads=threads):
                assert (op.add(x, x) == 2).all() and op.where(x, x, 0.0).all() and op.split(x, 2, copy=True)[1].all()
            assert foreign() - before == threads - 1, (threads, foreign() - before)
        assert openmp.omp_get_max_threads() == 7
    """)


def test_many_python_threads_share_a_primitive_that_is_being_evicted():
    def work(seed):
        x, y = np.random.default_rng(seed).standard_normal((2, 200, 300), "f4")
        mask = x > 0
        with op.using(backend="onednn", threads=1 + seed % 3):
            for turn in range(25):
                assert_same(op.add(x, y), x + y)
                assert_same(op.where(mask, x, y), np.where(mask, x, y))
                assert_same(pieces(op, x, 3, 1), pieces(np, x, 3, 1))
                if turn % 10 == seed:
                    op.cache_clear()

    with running_on("onednn"), ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_a_forked_child_moves_to_the_jit():
    run_script("""
        import signal
        op.config(backend="onednn", threads=2)
        x = np.ones(1 << 20, "f4")
        op.add(x, x), op.add(x, x)
        if (child := os.fork()) == 0:
            signal.alarm(100)
            with op.profile() as profile:
                assert all((op.add(each, each) == 2).all() for each in (x, x, x[1:]))
            assert all(event.backend == "jit" and "fork" in event.reason for event in profile.events)
            op.cache_clear()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        with op.profile() as profile:
            assert (op.add(x, x) == 2).all()
        assert profile.events[0].backend == "onednn"
    """)


@pytest.mark.parametrize(("parent_used_openmp", "backend"), [(False, "onednn"), (True, "jit")])
def test_a_child_that_is_the_first_to_load_onednn(parent_used_openmp, backend):
    run_script(f"""
        import ctypes, signal
        if {parent_used_openmp}:
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        if (child := os.fork()) == 0:
            signal.alarm(100)
            x = np.ones(1 << 20, "f4")
            with op.using(backend="onednn", threads=2), op.profile() as profile:
                assert (op.add(x, x) == 2).all()
            assert profile.events[0].backend == {backend!r}
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_eviction_frees_every_handle(monkeypatch):
    loaded, live = library.load(), Counter()
    create, destroy = loaded.create, loaded.destroy

    def counted_create(*arguments):
        handle = create(*arguments)
        live[handle.value] += 1
        return handle

    def counted_destroy(handles):
        live.subtract(handle.value for _, handle in handles)
        destroy(handles)

    monkeypatch.setattr(loaded, "create", counted_create)
    monkeypatch.setattr(loaded, "destroy", counted_destroy)
    op.cache_clear()
    op.config(cache_size=3)
    counts = []
    gc.disable()  # Handles are freed at once, not at the collector's leisure.
    try:
        with running_on("onednn"):
            for length in range(100, 110):
                x = np.ones((length, 4), "f4")
                op.add(x, x), op.where(x, x, x), op.split(x, 2, 1, copy=True)
                counts.append(live.total())
        assert set(counts) == {counts[0]} != {0}
        op.config(cache_size=0)
        assert live.total() == 0
    finally:
        gc.enable()


def test_results_come_from_the_pool():
    x = np.ones(LARGE, "f4")
    with running_on("onednn"):
        op.add(x, x)
        before = op.pool_info().hits
        result = op.add(x, x)
    assert op.pool_info().hits == before + 1
    assert result.flags.owndata


def test_a_warm_call_is_a_cache_hit():
    op.cache_clear()
    with running_on("onednn"):
        for _ in range(5):
            op.add(FLOATS, FLOATS)
    assert op.cache_info()[:3] == (4, 1, 1)


def test_auto_does_not_load_it():
    run_script("""
        x = np.ones(1 << 20, "f4")
        op.add(x, x)
        assert "libdnnl" not in open("/proc/self/maps").read() and "onepass.backends.onednn" not in sys.modules
    """)


@pytest.mark.parametrize("path", ["/nowhere/libdnnl.so.3", "libm.so.6"])
def test_choosing_it_without_the_library_says_how_to_install_it(path):
    source = """
        for attempt in (op.config, op.using, lambda backend: op.add(np.ones(3, "f4"), 1)):
            try:
                attempt(backend="onednn")
            except ImportError as error:
                print(error)
    """
    messages = run_script(source, ONEPASS_ONEDNN_LIBRARY=path, ONEPASS_BACKEND="onednn").splitlines()
    assert len(messages) == 3
    assert all(path in message and 'pip install "onepass[onednn]"' in message for message in messages)


def test_the_library_may_be_named():
    library.load()
    with open("/proc/self/maps") as maps:
        found = next(line.split(maxsplit=5)[-1].strip() for line in maps if "libdnnl" in line)
    kinds, _ = executions('op.add(np.ones(3, "f4"), np.ones(3, "f4"))', ONEPASS_ONEDNN_LIBRARY=found)
    assert kinds == ["binary"]


def test_the_instruction_set_is_capped():
    source = """
        x = np.array([np.inf, -np.inf, 1] * 7, "f4")
        with np.errstate(all="raise"):
            assert (op.add(x, x) == x + x).all() and (op.where(x > 0, x, -x) > 0).all()
    """
    kinds, log = executions(source, ONEPASS_MAX_ISA="sse4")
    assert kinds
    assert "SSE4.1" in log
    assert not executions(source, ONEPASS_MAX_ISA="sse2")[0]


def test_a_fused_function_overwrites_nothing_through_onednn():
    """Python could handle an interrupt after the write and before it was noted, and the write would be made again."""
    with op.using(backend="onednn"), op.profile() as profile:
        op.fuse(lambda x, y: np.add(x, y, out=x))(*np.ones((2, 2000), "f4"))
    assert [event.backend for event in profile.events] == ["jit"]
