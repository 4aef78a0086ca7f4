"""The runtime inside real programs: threads, forks, signals, exits and hostile systems."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from judging import assert_same, run_python

import onepass as op

X = np.arange(200_000, dtype="f4")
INDICES = np.arange(len(X))[::-1].copy()
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def work(length=200_000):
    """A few threaded calls, checked."""
    x = X[:length]
    assert_same(op.add(x, x), x + x)
    assert_same(op.where(x > 9, x, 0), np.where(x > 9, x, 0))
    assert_same(op.take(x, INDICES[-length:]), x[::-1].copy())
    assert_same(op.array_split(x, 3, copy=True), np.array_split(x, 3))
    return sum(thread.name.startswith("onepass") for thread in threading.enumerate())


def test_racing_callers_compile_each_kernel_once():
    op.config(backend="jit", threads=3)
    op.cache_clear()
    work()
    alone, barrier = op.cache_info(), threading.Barrier(8)
    op.cache_clear()
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: (barrier.wait(), work()), range(8)))
    assert (op.cache_info().compiles, op.cache_info().misses) == (alone.compiles, alone.misses)


def test_callers_get_right_answers_while_others_meddle():
    def meddle(turn):
        op.config(threads=1 + turn % 5, cache_size=turn % 3 * 4, pool_bytes=turn % 4 << 20)
        op.config(backend=("jit", "auto", "jit", "numpy")[turn % 4])
        with op.profile():
            op.pool_clear()
        if turn % 16 == 0:
            op.cache_clear()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as callers, op.profile() as profile:
            jobs = [(work, 70 + turn % 7 * 33_000) if turn % 3 else (meddle, turn) for turn in range(900)]
            list(callers.map(lambda job: job[0](job[1]), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert sum(event.backend == "jit" for event in profile.events) > 300


def test_each_thread_has_its_own_error_state():
    def overflow(policy):
        with np.errstate(over=policy), op.using(backend="jit", threads=3):
            try:
                op.multiply(X, np.float32(3e38))
            except FloatingPointError:
                return "raise"
        return "ignore"

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(overflow, ["raise", "ignore"] * 50)) == ["raise", "ignore"] * 50


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two of Linux's CPUs")
def test_a_worker_keeps_off_the_cpu_that_its_caller_moves_to():
    run_python("""
        import ctypes, os, threading
        from test_runtime import X, op
        op.config(backend="jit", threads=2)
        cpu_now, cpus = ctypes.CDLL(None).sched_getcpu, os.sched_getaffinity(0)
        op.add(X, X)
        (worker,) = [thread.native_id for thread in threading.enumerate() if thread.name == "onepass-1"]
        excluded = 0
        for cpu in sorted(cpus)[:2] * 50:
            os.sched_setaffinity(0, {cpu})
            os.sched_setaffinity(0, cpus)
            op.add(X, X)
            excluded += cpu_now() not in os.sched_getaffinity(worker)
        assert excluded > 80, excluded  # The scheduler is free to move the caller in between.
    """)


def in_a_child(function, fork=None):
    if not (child := (fork or os.fork)()):
        try:
            signal.alarm(300)  # A child that hangs must not outlive the tests.
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@forks
def test_a_fork_finds_no_thread_of_ours_and_both_sides_get_theirs_back():
    run_python("""
        import os, threading
        os.register_at_fork(before=lambda: counts.append(threading.active_count()))  # The first hook runs last.
        from test_runtime import X, in_a_child, op, work
        counts = []
        op.config(backend="jit", threads=3)
        kept = op.add(X, 1)
        def check():
            assert work() == 3 and kept[-1] == len(kept)
        for _ in range(2):
            check()
            in_a_child(lambda: (check(), in_a_child(check), check()))
        assert counts == [1, 1]
    """)


@forks
def test_a_fork_and_the_end_of_the_process_wait_for_an_errand():
    run_python("""
        import atexit, os, threading, time
        atexit.register(lambda: os._exit(done != [1, 2] or parallel.Errand(list, 2).is_running))  # It runs last.
        from onepass.support import parallel
        done = []
        errand = parallel.Errand(lambda: time.sleep(0.2) or done.append(1), threads=2)
        assert errand.is_running
        if not (child := os.fork()):
            os._exit(done != [1] or threading.active_count() != 1)
        assert os.waitpid(child, 0)[1] == 0
        parallel.Errand(lambda: time.sleep(0.2) or done.append(2), threads=2)
    """)


@forks
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="CPython itself aborts, at its import lock")
def test_a_fork_from_c_that_runs_only_the_childs_hooks():
    run_python("""
        import ctypes
        from test_runtime import in_a_child, op, work
        op.config(backend="jit", threads=3)
        def check():
            ctypes.pythonapi.PyOS_AfterFork_Child()
            assert op.pool_info().idle_bytes == 0 and work() == 3
        work()
        in_a_child(check, ctypes.PyDLL(None).fork)
    """)


@forks
@pytest.mark.parametrize("chore", ["pass", "op.cache_clear()"], ids=["mid-call", "mid-compile"])
def test_forking_while_another_thread_is_at_work(chore):
    run_python(f"""
        import sys, threading, time, warnings
        from test_runtime import in_a_child, op, work
        warnings.filterwarnings("ignore", ".*multi-threaded")  # The other thread is this program's own.
        op.config(backend="jit", threads=3)
        def keep_working():
            while not done.is_set():
                work()
                {chore}
        def check():
            assert work() == 3
            (thread := threading.Thread(target=op.cache_clear)).start()  # It would hang on a lock left held.
            thread.join()
        done = threading.Event()
        (thread := threading.Thread(target=keep_working)).start()
        while "llvmlite" not in sys.modules:  # The first fork falls within the loading of the runtime.
            time.sleep(0.001)
        for turn in range(12):
            in_a_child(check)
            time.sleep(turn / 1000)
        done.set()
        thread.join()
    """)


@pytest.mark.parametrize("method", [pytest.param("fork", marks=forks), "spawn"])
def test_multiprocessing(method):
    source = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        from test_runtime import X, op, work
        work()
        with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[1])) as pool:
            assert list(pool.map(work, [len(X)] * 3)) == [3] * 3
            assert (pool.submit(op.add, op.add(X, 1), 1).result() == X + 2).all()
        work()
    """
    run_python(source, method, ONEPASS_BACKEND="jit", ONEPASS_THREADS="3")


def test_exit_with_pooled_arrays_alive_and_calls_still_coming():
    source = """
        import atexit, numpy as np, onepass as op
        x = np.ones(10**6)
        op.add(x, x)
        class Late:
            def __del__(self, add=op.add, x=x, print=print):
                op.config(threads=5)
                print(add(x, x)[-1], add(x[1:], x[1:])[-1], op.subtract(x[::3], 3)[-1])
        kept = [op.add(x, x), Late()]
        kept.append(kept)
        atexit.register(lambda: print(op.multiply(x, 3)[-1]))
    """
    assert run_python(source, ONEPASS_THREADS="3").split() == ["3.0", "2.0", "2.0", "-2.0"]


def test_exit_while_a_daemon_thread_is_in_mid_call():
    run_python("""
        import threading, time
        from test_runtime import op, work
        op.config(backend="jit", threads=3)
        work()
        threading.Thread(target=lambda: [work() for _ in range(10**9)], daemon=True).start()
        time.sleep(0.05)
    """)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an alarm")
def test_ctrl_c_at_any_moment_leaves_the_library_usable():
    """The alarm strikes ever later: while the runtime loads, while kernels compile, and in warm calls."""
    run_python("""
        import signal, sys, threading
        from test_runtime import op, work
        sys.unraisablehook = lambda event: None  # Finalizers are interrupted too, or meet half-made objects.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        op.config(backend="jit", threads=3)
        for turn in range(150):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0003 * (1 + turn) * (1 + 9 * (turn % 20 == 19)))
                if turn % 4 == 0:
                    op.cache_clear()
                work(200_000 - turn)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        for _ in range(2):
            work()
            op.cache_clear()
        with op.profile() as profile:
            (thread := threading.Thread(target=work, daemon=True)).start()  # It would hang on a lock left held.
            thread.join(120)
        assert [event.backend for event in profile.events] == ["jit"] * 4 and work() == 3
    """)


def test_every_import_on_first_use_may_be_interrupted():
    run_python("""
        import sys, numpy as np, onepass as op

        class Interrupter:
            names = set()

            def find_spec(self, name, path, target=None):
                if name not in self.names:
                    self.names.add(name)
                    raise KeyboardInterrupt

        def smooth(x):
            level, doubled = 0.0, np.where(x > 3, x * 2, 0).cumsum()
            for i in range(len(x)):
                level += 0.1 * (doubled[i] - level)
            return level

        x, fused = np.arange(1e6), None
        expected = smooth(x)
        sys.meta_path.insert(0, Interrupter())
        for _ in range(1000):
            try:
                fused = fused or op.fuse(smooth)
                with op.using(backend="jit"), op.profile() as profile:
                    assert fused(x) == expected
                report = op.report()
                break
            except KeyboardInterrupt:
                pass
        assert len(Interrupter.names) > 100 and profile.events[0].backend == "jit" and "native" in report, report
    """)


def test_an_interrupted_compile_may_be_freed_by_the_cycle_collector():
    run_python(
        """
        import gc
        from onepass.codegen.llvm import _c as llvm
        from test_runtime import work

        def interrupted(*arguments):
            raise KeyboardInterrupt

        def attempt():
            try:
                work(1 << 20)
            except KeyboardInterrupt as error:
                kept = error  # As a notebook keeps it. This frame is in its traceback, which makes a cycle.
                return True

        emit, llvm.TargetMachineEmitToMemory = llvm.TargetMachineEmitToMemory, interrupted
        for _ in range(3):
            assert attempt()
            gc.collect()
        llvm.TargetMachineEmitToMemory = emit
        work(1 << 20)
    """,
        ONEPASS_CACHE_DIR="",
    )


@pytest.mark.parametrize("start", ["raise RuntimeError('no more threads')", "self._set_native_id(); self.run()"])
def test_calls_run_alone_where_there_are_no_threads_or_only_green_ones(start):
    run_python(f"""
        import os, threading
        from test_runtime import in_a_child, op, work
        def start(self):
            {start}
        threading.Thread.start = start
        op.config(backend="jit", threads=3)
        with op.profile() as profile:
            assert work() == work() == op.pool_info().idle_bytes == 0
        assert profile.events[-1].backend == "jit"
        if hasattr(os, "fork"):
            in_a_child(work)
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_where_executable_memory_is_forbidden_numpy_serves_after_one_warning():
    printed = run_python("""
        import ctypes, platform, sys, warnings
        from test_runtime import op, work
        SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
            sys.exit(print("unsupported"))
        with warnings.catch_warnings(record=True, action="always") as caught, op.profile() as profile:
            for backend in ("auto", "jit", "onednn")[: 2 + (platform.machine() == "x86_64")]:
                op.config(backend=backend)
                work()
        assert {event.backend for event in profile.events} == {"numpy"} and "executable" in profile.events[-1].reason
        print(*[warning.message for warning in caught], sep="\\n")
    """)
    if printed == "unsupported":
        pytest.skip("Linux can forbid it from 6.3 on")
    assert printed == "onepass is using NumPy, because generated code cannot run: the system forbids executable memory"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("prelude", ["pass", "op.add(X, X)"], ids=["loading", "compiling"])
def test_with_no_memory_for_the_compiler_numpy_serves_until_there_is_some(prelude):
    run_python(f"""
        import mmap, pathlib, resource
        from test_runtime import X, assert_same, op
        op.config(backend="jit", threads=1)
        {prelude}
        x, expected, divide = X[:999], X[:999] / 7, op.divide
        with op.profile() as profile:
            for spare in [*range(256 << 10, 4 << 20, 256 << 10), 1 << 40]:
                resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)  # Reading takes memory too.
                mapped = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
                resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, resource.RLIM_INFINITY))
                try:
                    assert_same(divide(x, 7), expected)
                except MemoryError:
                    assert spare < 2 << 20
        assert [event.backend for event in profile.events[-2:]] == ["numpy", "jit"]
    """)


@forks
def test_forks_in_quick_succession_with_the_timer_in_every_state():
    run_python("""
        import time
        from test_runtime import X, in_a_child, op
        op.config(backend="jit")
        for pause in (0, 0.3, 0, 0.3):
            result = op.add(X, X)
            time.sleep(pause)  # With no idle block, the timer goes to sleep until one comes.
            del result
            in_a_child(int)
            op.add(X, X)
            in_a_child(int)
    """)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="no object is immortal")
def test_the_counts_of_immortal_objects_are_left_alone():
    x, things = X[:9], (X.dtype, None, False, 1)
    with op.using(backend="jit"):
        before = list(map(sys.getrefcount, things))
        kept = [op.add(x, 1) for _ in range(100)]
        after = list(map(sys.getrefcount, things))
    assert len(kept) == 100
    assert [count for count in after if count >= 1 << 31] == [count for count in before if count >= 1 << 31]


def test_free_threaded_python_is_left_to_numpy():
    """Where this Python has the GIL, it is made to deny it."""
    printed = run_python("""
        import sys, warnings
        from test_runtime import op, work
        sys.version += " free-threading build"
        with warnings.catch_warnings(record=True, action="always") as caught, op.profile() as profile:
            assert work() == work() == 0
        assert {event.backend for event in profile.events} == {"numpy"}
        print(*[warning.message for warning in caught], sep="\\n")
    """)
    assert printed.count("onepass is using NumPy") == 1
    assert "with the GIL" in printed
