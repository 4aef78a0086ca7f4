"""Pooled results are arrays like any other, and the pool keeps to its caps."""

import copy
import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from judging import assert_same, run_python

import onepass as op
from onepass.runtime import loader, state

X = np.arange(100_000.0)
MIB = 1 << 20
handler_name = np._core.multiarray.get_handler_name
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def _empty_pool():
    op.config(backend="jit")
    gc.collect()
    op.pool_clear()
    state.pool.peak_bytes = 0


def test_a_dropped_result_serves_the_next():
    address = op.add(X, 1).ctypes.data
    assert X.nbytes <= op.pool_info().idle_bytes < 1.1 * X.nbytes
    result = op.add(X, 2)
    assert (result.ctypes.data, address % 64) == (address, 0)
    assert op.pool_info() == (0, op.config().pool_bytes, 1, 1)


def test_results_are_plain_arrays_and_numpy_keeps_its_own_allocator():
    result = op.add(X, 1)
    assert (type(result), result.base, result.flags.num) == (np.ndarray, None, (X + 1).flags.num)
    assert (handler_name(result), handler_name(result + 1)) == ("onepass", "default_allocator")
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        assert_same(pickle.loads(pickle.dumps(result, protocol)), X + 1)
    assert_same(copy.deepcopy(result), X + 1)
    result.__setstate__(X[::2].astype(">f8").__reduce__()[2])
    assert np.array_equal(result, X[::2])


@pytest.mark.parametrize("length", [0, 3, 99_999, 100_001, 1_000_000])
def test_resizing(length):
    result, expected = op.add(X, 1), X + 1
    for size in (length, 300_000):
        result.resize(size, refcheck=False)
        expected.resize(size, refcheck=False)
        assert_same(result, expected)


@pytest.mark.parametrize("keep", [lambda array: array[5:9], memoryview, lambda array: np.from_dlpack(array)])
def test_no_block_is_reused_while_a_view_lives(keep):
    view = keep(op.add(X, 1))
    before = np.array(view)
    op.cache_clear()
    op.pool_clear()
    others = [op.add(X, -1) for _ in range(3)]
    assert not any(np.shares_memory(view, other) for other in others)
    assert_same(np.array(view), before)


def test_each_piece_of_a_split_is_freed_by_itself():
    first, second = op.split(X, 2, copy=True)
    del first
    assert X.nbytes / 2 <= op.pool_info().idle_bytes < X.nbytes
    assert_same(second, X[50_000:])


def test_idle_memory_keeps_under_the_cap():
    op.config(pool_bytes=2 << 20)
    results = [op.add(X[:length], 1) for length in range(10_000, 100_000, 1777)]
    while results:
        results.pop()
        assert 0 < op.pool_info().idle_bytes <= 2 << 20
    for cap in (200_000, 0):
        op.config(pool_bytes=cap)
        assert op.pool_info().idle_bytes <= cap
        op.add(X, 1)
        assert op.pool_info().idle_bytes <= cap


def test_tracemalloc_sees_results_come_and_go():
    op.add(X, 1)
    tracemalloc.start()
    try:
        op.add(X, 1)
        now, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert now < X.nbytes <= peak


def test_idle_blocks_expire_and_then_all_threads_sleep():
    run_python("""
        import time, numpy as np, onepass as op
        op.config(threads=3)
        x = np.ones(10**6)
        op.add(x, 1)
        kept = op.add(x[:900_000], 1)  # It takes the same block, and leaves the end of it spare.
        assert op.pool_info().hits == 1 and op.pool_info().idle_bytes
        op.add(x, 1)
        while op.pool_info().idle_bytes:
            time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.1 and (kept == 2).all()
    """)


@linux
def test_memory_levels_off_over_thousands_of_shapes():
    run_python("""
        import mmap, pathlib, numpy as np, onepass as op
        op.config(backend="jit", cache_size=50, pool_bytes=4 << 20)
        x, resident = np.ones(200_000, "f4"), []
        for length in range(20_000, 200_000, 30):
            op.add(x[:length], 1)
            resident.append(int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
        assert resident[-1] - resident[1000] < 4 << 20 and op.cache_info().size == 50
    """)


@linux
def test_the_pool_gives_back_what_it_holds_before_memory_runs_out():
    run_python("""
        import mmap, pathlib, resource, numpy as np, onepass as op
        op.config(backend="jit", threads=1, pool_bytes=1 << 30)
        def result(mebibytes):
            return op.add(np.broadcast_to(np.uint8(1), mebibytes << 20), 1)
        result(64)
        mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (48 << 20), resource.RLIM_INFINITY))
        assert result(96)[-1] == 2
        for size in (500, 1 << 30):
            try:
                result(size)
            except MemoryError:
                assert op.pool_info().idle_bytes == 0
            else:
                raise AssertionError
        assert result(1)[-1] == 2
    """)


def _result(size):
    return op.add(np.broadcast_to(np.uint8(1), size), 1)


def _warm_bytes():
    return state.pool.committed_bytes + op.pool_info().idle_bytes


@pytest.mark.parametrize(
    "sizes",
    [range(1, 40), range(40, 0, -1), np.random.default_rng(0).integers(1, 40, 100)],
    ids=["growing", "shrinking", "changing"],
)
def test_the_pool_is_bounded_by_what_the_program_needs(sizes):
    before = _warm_bytes()
    for size in sizes:
        assert _result(size * MIB)[-1] == 2
        assert _warm_bytes() - before <= 1.25 * (before + 40 * MIB) + 2 * MIB


def test_changing_sizes_come_to_reuse_their_blocks():
    sizes = np.random.default_rng(0).integers(MIB, 8 * MIB, 300)
    for size in sizes:
        _result(size)
    assert op.pool_info().misses < 30


def test_a_steady_loop_of_several_sizes_maps_nothing():
    def turn():
        first, second = _result(20 * MIB), _result(9 * MIB)
        del first
        return second, _result(14 * MIB), _result(MIB)

    for _ in range(3):
        turn()
    misses = op.pool_info().misses
    for _ in range(5):
        turn()
    assert op.pool_info().misses == misses


@linux
def test_under_a_limit_on_addresses_numpy_still_finds_room():
    run_python("""
        import mmap, pathlib, resource, numpy as np, onepass as op
        op.config(backend="jit", threads=1)
        def result(mebibytes):
            return op.add(np.broadcast_to(np.uint8(1), mebibytes << 20), 1)
        result(1)
        mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (300 << 20), resource.RLIM_INFINITY))
        result(200)
        np.empty(200 << 20, np.uint8)
    """)


def test_arrays_that_are_never_filled_leave_the_warm_blocks_alone():
    runtime, address = loader.load(), op.add(X, 1).ctypes.data
    before = op.pool_info()
    for size in range(100 * MIB, 1000 * MIB, 100 * MIB):
        pending = runtime.unfilled(np.empty, size, np.uint8)
        assert pending.flags.owndata and handler_name(pending) == "onepass"
    del pending
    assert op.pool_info() == before
    assert op.add(X, 1).ctypes.data == address


def test_a_cold_block_is_reused_and_is_warm_once_committed():
    runtime = loader.load()
    address = runtime.unfilled(np.empty_like, X).ctypes.data
    assert op.pool_info().idle_bytes == 0
    for _ in range(3):
        array = runtime.unfilled(np.empty_like, X)
        for each in (array, array, array[1:], X, runtime.unfilled(np.empty, 3)):
            runtime.commit(each)
        assert array.ctypes.data == address
        del array
    assert op.pool_info()[2:] == (2, 1)
    assert op.pool_info().idle_bytes >= X.nbytes


def test_numpy_uses_the_pool_within_a_pooled_call():
    def body(x, scale):
        return np.sqrt(x) * scale, np.arange(5) + 1, np.zeros_like(x) + 0, np.zeros(len(x))

    pooled = loader.load().pooled
    pooled(body, X, scale=2)
    before = op.pool_info()
    assert_same(pooled(body, X, scale=2), body(X, 2))
    assert op.pool_info().misses == before.misses and op.pool_info().hits > before.hits
    with pytest.raises(ZeroDivisionError):
        pooled(lambda: 1 / 0)
    with pytest.raises(MemoryError):
        pooled(np.empty, 1 << 60, np.uint8)
    assert handler_name() == "default_allocator"


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_arrays_that_numpy_grows_as_it_reads_them(dtype):
    pooled, values = loader.load().pooled, np.arange(30_000).astype(dtype)
    assert_same(pooled(np.fromstring, " ".join(map(str, range(30_000))), dtype, sep=" "), values)
    assert_same(pooled(np.fromiter, iter(range(30_000)), dtype), values)


def test_blocks_never_overlap_whatever_the_order_of_events():
    runtime, random, live, before = loader.load(), np.random.default_rng(0), {}, state.pool.live_bytes
    for turn in range(3000):
        place, size = random.integers(12), int(2 ** random.uniform(14, 22))
        if place in live:
            array, mark = live.pop(place)
            assert (array[::4001] == mark).all() and array[-1] == mark
            if turn % 5 == 0:
                array.resize(size, refcheck=False)
                assert array[0] == mark
            del array
        elif turn % 97 == 0:
            op.pool_clear()
        else:
            allocate = (runtime.pooled, runtime.unfilled)[turn % 2]
            live[place] = allocate(np.empty, size, np.uint8), turn % 251
            runtime.commit(live[place][0])
            live[place][0][::4001] = live[place][0][-1] = turn % 251
    live.clear()
    op.pool_clear()
    assert (state.pool.live_bytes, op.pool_info().idle_bytes) == (before, 0)
