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

X = np.arange(100_000.0)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def _empty_pool():
    op.config(backend="jit")
    gc.collect()
    op.pool_clear()


def test_a_dropped_result_serves_the_next():
    address = op.add(X, 1).ctypes.data
    assert X.nbytes <= op.pool_info().idle_bytes < 1.1 * X.nbytes
    result = op.add(X, 2)
    assert (result.ctypes.data, address % 64) == (address, 0)
    assert op.pool_info() == (0, op.config().pool_bytes, 1, 1)


def test_results_are_plain_arrays_and_numpy_keeps_its_own_allocator():
    result, name = op.add(X, 1), np._core.multiarray.get_handler_name
    assert (type(result), result.base, result.flags.num) == (np.ndarray, None, (X + 1).flags.num)
    assert (name(result), name(result + 1)) == ("onepass", "default_allocator")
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
        from onepass.runtime import threads
        threads._IDLE_SECONDS = 1
        op.config(threads=3)
        op.add(np.ones(10**6), 1)
        assert op.pool_info().idle_bytes
        while op.pool_info().idle_bytes:
            time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - before < 0.1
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
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (48 << 20), -1))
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
