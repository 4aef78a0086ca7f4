"""The Python threads behind the runtime: the workers, and the timer that gives idle memory back.

They start when a call first needs them, and stop before every fork, so that a child inherits none.
"""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable

from onepass.runtime import abi, pool, state
from onepass.runtime.team import team
from onepass.support import locks, parallel, platform


class Threads:
    def __init__(self, address: Callable[[str], int]) -> None:
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(address("team_work"))
        self._wake, self._shrink_pool = (
            ctypes.PYFUNCTYPE(None, ctypes.c_int64)(address(name)) for name in ("team_wake", "pool_shrink")
        )
        self._tick = ctypes.PYFUNCTYPE(ctypes.c_int64)(address("pool_tick"))
        self._wake_timer = ctypes.PYFUNCTYPE(None)(address("pool_wake_timer"))
        self._stopping = threading.Event()
        self._running: list[threading.Thread] = []  # The timer stands in the caller's place, first.
        self._lock = threading.RLock()
        state.pool.alarm = abi.new_held_lock()
        locks.pauses.append(self)
        platform.register_at_fork(after_in_child=self._forget)

    def start(self, count: int) -> None:
        """Have `count` threads ready, the caller included, or as many as the system grants."""
        if not self._lock.acquire(blocking=False):
            return  # Another thread is starting them, or forking: this call can do without.
        try:
            with contextlib.suppress(RuntimeError):  # There are no more threads to be had.
                # One that is started while Python exits never reports back.
                while not team.stopping and len(self._running) < count and not sys.is_finalizing():
                    self._start_one(len(self._running))
            state.counters.threads = 0 if team.stopping else count
        finally:
            self._lock.release()

    def _start_one(self, index: int) -> None:
        team.workers[index].alarm = team.workers[index].alarm or abi.new_held_lock()
        caller = threading.get_native_id()

        def serve() -> None:
            # Under gevent a thread is a greenlet in the caller's own, which would never get its turn again.
            if threading.get_native_id() != caller:
                team.workers[index].thread, team.workers[index].excluded_cpu = threading.get_native_id(), 0
                if index:
                    self._work(index)
                else:
                    self._expire_blocks()

        thread = threading.Thread(target=serve, name=f"onepass-{index or 'timer'}", daemon=True)
        try:
            thread.start()
        finally:
            # Ctrl-C may strike after it has started.
            if is_running := thread in threading.enumerate() and thread.native_id != caller:
                self._running.append(thread)
                state.pool.timer_runs = 1
        if not is_running:
            raise RuntimeError("this process has no threads of the system's")

    def _expire_blocks(self) -> None:
        while not self._stopping.wait(pool.TICK_SECONDS):
            if not self._tick():
                if self._stopping.is_set():  # The stopper may have tried to wake this thread before it waited.
                    self._wake_timer()
                abi.wait_for_lock(state.pool.alarm, -1, 0)

    def acquire(self) -> None:
        """Stop the threads, and let none start until `release`."""
        self._lock.acquire()
        team.stopping, state.counters.threads, state.pool.timer_runs = 1, 0, 0
        self._shrink_pool(0)
        self._stopping.set()
        self._wake_timer()
        for index in range(1, len(self._running)):
            self._wake(index)
        while self._running:
            parallel.join(self._running[-1])
            self._running.pop()

    def release(self) -> None:
        team.stopping = 0
        self._stopping.clear()
        self._lock.release()

    def _forget(self) -> None:
        """Reset the team in a forked child. Another thread may have been in mid-call, or C code may have forked
        without running the hook that stops our threads.
        """
        for index in range(len(self._running)):
            team.workers[index].asleep, team.workers[index].alarm = 0, None
        if self._running:
            state.pool.alarm, self._stopping = abi.new_held_lock(), threading.Event()
        self._running.clear()
        team.taken = team.gate = team.status = state.counters.threads = 0
        state.pool.timer_runs = state.pool.timer_waits = 0
        self._shrink_pool(0)
