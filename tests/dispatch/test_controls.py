"""Settings, the caches, profiles, and what importing costs."""

import asyncio
import gc
import json
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from judging import assert_same, noise, run_python, running_on

import onepass as op
from onepass.backends.jit import kernel_cache
from onepass.dispatch import cache
from onepass.support import hardware, settings

X = np.arange(1000.0)


@pytest.fixture
def fresh():
    op.config(backend="jit")
    op.add(X, X)
    op.cache_clear()


def test_importing_loads_no_compiler_and_starts_no_thread():
    run_python("""
        import sys, threading, numpy as np, onepass as op
        assert op.add(np.ones(9), 1)[0] == 2
        op.config(threads=2), op.cache_info(), op.cache_clear(), op.pool_info(), op.pool_clear()
        assert not {"llvmlite", "torch"} & sys.modules.keys() and threading.active_count() == 1
        with op.profile() as profile:
            op.add(np.ones(10**6), 1)
        assert profile.events[0].backend == "jit"
    """)


@pytest.mark.parametrize(
    ("name", "value"),
    [("threads", each) for each in (0, -1, 2.0, True, "2", 10**6, np.ones(2, int))]
    + [("backend", "gpu"), ("backend", 1), ("cache_size", -1), ("pool_bytes", 2**64), ("pool_bytes", "1G")],
)
def test_a_bad_setting_is_named_and_changes_nothing(name, value):
    before = op.config()
    with pytest.raises(ValueError, match=f"{name} must be"):
        op.config(**{"threads": 7, "cache_size": 7, name: value})
    if name in ("threads", "backend"):
        with pytest.raises(ValueError, match=f"{name} must be"):
            op.using(**{name: value})
    assert op.config() == before


def test_the_environment():
    printed = run_python("""
        import os, sys
        def imported(**variables):
            os.environ.update(variables)
            for name in [name for name in sys.modules if name.startswith("onepass")]:
                del sys.modules[name]
            try:
                import onepass
                print(*onepass.config()[: len(variables)])
            except ValueError as error:
                print(str(error).split()[0], str(error).split()[-1])
            for name in variables:
                del os.environ[name]
        imported(ONEPASS_THREADS="5", ONEPASS_BACKEND="jit", ONEPASS_CACHE_SIZE="0", ONEPASS_POOL_BYTES=" 99 ")
        imported(OMP_NUM_THREADS="1,4")
        imported(ONEPASS_THREADS="0")
        for name in ("BACKEND", "CACHE_SIZE", "POOL_BYTES", "MAX_ISA"):
            imported(**{f"ONEPASS_{name}": "-1"})
    """)
    bad = [f"ONEPASS_{name} '-1'" for name in ("BACKEND", "CACHE_SIZE", "POOL_BYTES", "MAX_ISA")]
    assert printed.splitlines() == ["5 jit 0 99", "1", "ONEPASS_THREADS 0", *bad]


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/", "cpu.max": "200000 100000", "memory.max": "4096"},
        {"proc/self/cgroup": "0::/a/b", "a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}
        | {"a/memory.max": "max", "a/b/memory.max": "4096"},
        {"proc/self/cgroup": "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1", "memory/memory.limit_in_bytes": "4096"}
        | {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
        {"proc/self/cgroup": "0::/", "cpu.max": "200000 100000", "memory.max": "8192", "memory.high": "4096"},
        {"proc/self/cgroup": "0::/\udcff\x0c", "\udcff\x0c/cpu.max": "200000 100000", "memory.max": "4096"},
    ],
    ids=["v2", "v2 nested", "v1", "a soft limit", "a name that is not text"],
)
def test_a_containers_limits_hold_on_a_large_host(files, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert hardware.cpus(str(tmp_path)) == 64
    for name, text in files.items():
        path = tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
    assert (hardware.cpus(str(tmp_path)), hardware.memory(str(tmp_path))) == (2, 4096)


def _backend_of_a_call():
    with op.profile() as profile:
        op.add(X, X)
    return profile.events[0].backend


def test_using_nests_and_belongs_to_its_thread(fresh):
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        with op.using(backend="numpy"):
            with pytest.raises(KeyError), op.using(threads=5):
                assert (settings.threads(), _backend_of_a_call()) == (5, "numpy")
                raise KeyError
            assert settings.threads() == op.config().threads
            assert other.submit(_backend_of_a_call).result() == "jit"
    assert _backend_of_a_call() == "jit"


def test_using_belongs_to_its_task():
    async def task(backend):
        with op.using(backend=backend):
            await asyncio.sleep(0)
            return _backend_of_a_call()

    async def both():
        return await asyncio.gather(task("numpy"), task("jit"))

    assert asyncio.run(both()) == ["numpy", "jit"]


def test_the_cache_counts(fresh):
    for _ in range(3):
        op.add(X, X.copy())
    assert op.cache_info() == (2, 1, 1, op.config().cache_size, 1)
    op.cache_clear()
    assert op.cache_info() == (0, 0, 0, op.config().cache_size, 0)


def test_a_warm_call_runs_no_python_behind_the_public_function(fresh):
    calls = []
    op.where(X, X, 1.0)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        op.where(X, X, 2.0)
    finally:
        sys.setprofile(None)
    assert calls == ["where"]


def test_new_sizes_and_scalars_compile_nothing(fresh):
    def run(rows, columns):
        x, indices = noise((rows, columns), "i4"), np.arange(rows)[::-1].copy()
        with running_on():
            assert_same(op.add(x, rows), x + rows)
            assert_same(op.where(x[0] > 0, x, columns), np.where(x[0] > 0, x, columns))
            assert_same(op.take(x, indices, 0), x[::-1].copy())
            assert_same(op.concatenate([x] * (2 + rows % 5), 1), np.tile(x, 2 + rows % 5))
            assert_same(op.ascontiguousarray(x.T), x.T.copy())

    run(100, 100)
    compiles = op.cache_info().compiles
    for shape in [(41, 67), (64, 1000), (999, 71), (1024, 1024)]:
        run(*shape)
    assert op.cache_info().compiles == compiles


def test_the_least_recently_used_primitive_goes(fresh):
    op.config(cache_size=3)
    for length in (100, 101, 102, 100, 103):
        op.add(X[:length], 1)
    assert op.cache_info()[:3] == (1, 4, 3)
    for length, misses in [(100, 4), (102, 4), (103, 4), (101, 5)]:
        op.add(X[:length], 1)
        assert op.cache_info().misses == misses
    op.config(cache_size=1)
    assert op.cache_info().size == len(cache.index) == 1


def test_without_a_cache_every_call_plans_but_code_is_kept(fresh):
    op.config(cache_size=0)
    for _ in range(3):
        assert_same(op.add(X, X), X + X)
    assert op.cache_info() == (0, 3, 0, 0, 1)


def test_evicted_code_is_freed(fresh, monkeypatch):
    monkeypatch.setattr(kernel_cache, "MOST_KERNELS", 2)
    op.config(cache_size=1)
    op.add(X, X)
    (first,) = map(weakref.ref, kernel_cache._kernels.values())
    gc.disable()
    try:
        for operator in (op.subtract, op.multiply):
            assert first() is not None
            operator(X, X)
        assert first() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("backend", ["auto", "jit", "numpy"])
def test_no_reference_is_kept_or_lost(backend):
    x, out, indices, number = noise(20_000, "M8[s]"), np.empty(20_000, "M8[s]"), np.arange(20_000), 1e300

    def run():
        op.take(x, indices), op.take(x, indices, out=out), op.split(x, 4, copy=True), op.concatenate([x[:9]] * 300)
        op.add(indices, number), op.add(indices[0], indices[:1]), op.take(x, [1]), op.take(out, indices, out=out)
        for failing in (lambda: op.take(x[:9], indices), lambda: op.multiply(indices + number, number)):
            with np.errstate(all="raise"), pytest.raises((IndexError, FloatingPointError)):
                failing()

    def counts(rounds):
        for _ in range(rounds):
            run()
        gc.collect()
        return list(map(sys.getrefcount, (x, out, indices, number, x.dtype, indices.dtype, settings.overrides.get())))

    with op.using(backend=backend):
        assert counts(600 if backend == "auto" else 3) == counts(20)


def test_a_profile_has_an_event_for_each_call_from_any_thread(fresh):
    with op.profile() as outer:
        op.add(X, X)
        with op.profile() as inner, ThreadPoolExecutor(1) as other:
            other.submit(op.take, X, [1, 2]).result()
        op.add(X.astype(object), 1)
        op.split(X, 2)
        with pytest.raises(ValueError, match="broadcast"):
            op.add(X, X[1:])
    op.add(X, X)
    routes = [(event.op, event.backend, bool(event.reason)) for event in outer.events]
    handed_over = [(name, "numpy", True) for name in ("add", "split", "add")]
    assert routes == [("add", "jit", False), ("take", "jit", False), *handed_over]
    assert inner.events == outer.events[1:2]
    assert [outer.events[index].bytes for index in (0, 3)] == [3 * X.nbytes, 0]
    assert outer.events[0].thread == threading.get_native_id() != inner.events[0].thread
    assert all(event.seconds > 0 for event in outer.events)


def test_the_table_and_the_trace(fresh, tmp_path):
    hostile = type('"}\n</script>', (np.ndarray,), {})
    with op.profile() as profile:
        assert len(profile.table().splitlines()) == 1
        op.add(X, X), op.add(X, X), op.where(X.view(hostile), X, X)
    heading, *rows = profile.table().splitlines()
    assert heading.split() == ["operator", "total", "ms", "average", "ms", "calls", "share", "GB/s"]
    assert {row.split()[0]: row.split()[3] for row in rows} == {"add": "2", "where": "1"}
    assert sum(float(row.split()[4][:-1]) for row in rows) == pytest.approx(100, abs=0.2)
    profile.save_trace(tmp_path / "trace.json")
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(span["name"], span["ph"]) for span in spans] == [("add", "X"), ("add", "X"), ("where", "X")]
    assert spans[0]["ts"] + spans[0]["dur"] <= spans[1]["ts"]
    assert hostile.__name__ in spans[2]["args"]["reason"]
