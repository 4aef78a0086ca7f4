"""The Python threads behind the runtime: the workers, and the timer that gives idle memory back.

They start when a call first needs them, and stop before every fork, so that a child inherits none.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from onepass.runtime import abi, pool, state
from onepass.runtime.team import team
from onepass.support import locks

_IDLE_SECONDS, _TICK_SECONDS = 10, 1


class Threads:
    def __init__(self, address: Callable[[str], int]) -> None:
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(address("team_work"))
        self._wake, self._trim = (
            ctypes.PYFUNCTYPE(None, ctypes.c_int64)(address(name)) for name in ("team_wake", "pool_trim")
        )
        self._running: list[threading.Thread] = []  # The timer stands in the caller's place, first.
        self._lock = threading.RLock()
        state.pool.alarm = abi.new_held_lock()
        locks.pauses.append(self)
        os.register_at_fork(after_in_child=self._forget)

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
                self._work(index) if index else self._expire_blocks()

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
        clocks: deque[int] = deque(maxlen=_IDLE_SECONDS // _TICK_SECONDS + 1)
        while not team.stopping:
            state.pool.timer_waits = 1  # Set before the test, or a block that comes back in between is missed.
            if state.pool.idle_bytes or not clocks or clocks[-1] != state.pool.clock:
                state.pool.timer_waits = 0
                clocks.append(state.pool.clock)
                if len(clocks) == clocks.maxlen:
                    self._trim(clocks[0])
                abi.wait_for_lock(state.pool.alarm, _TICK_SECONDS * 10**6, 0)
            else:
                clocks.clear()
                abi.wait_for_lock(state.pool.alarm, -1, 0)

    def acquire(self) -> None:
        """Stop the threads, and let none start until `release`."""
        self._lock.acquire()
        team.stopping, state.counters.threads, state.pool.timer_runs, state.pool.timer_waits = 1, 0, 0, 0
        self._trim(pool.EVERYTHING)
        for index in reversed(range(len(self._running))):
            if index:
                self._wake(index)
            else:
                abi.release_lock(state.pool.alarm)
        while self._running:
            thread = self._running[-1]
            thread.join()
            # Python counts the system's threads to warn of a fork among them, and `join` returns a little early.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(1e-4)
            self._running.pop()

    def release(self) -> None:
        team.stopping = 0
        self._lock.release()

    def _forget(self) -> None:
        """A child lacks any thread that was in mid-call, and ours too if C code forked without the hooks before."""
        for index in range(len(self._running)):
            team.workers[index].asleep = 0
        self._running.clear()
        team.taken = team.gate = team.status = state.counters.threads = 0
        state.pool.timer_runs = state.pool.timer_waits = 0
        self._trim(pool.EVERYTHING)
