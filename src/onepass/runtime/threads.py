"""The Python threads behind the runtime: the workers, and the timer that gives idle memory back.

They start when a call first needs them, and stop before every fork, so that a child inherits none.
"""

import contextlib
import ctypes
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from onepass.runtime import abi, pool, state
from onepass.runtime.team import team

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
        # Hooks before a fork run in reverse, so this one runs ahead of the one that takes the locks.
        os.register_at_fork(before=self._stop, after_in_parent=self._resume, after_in_child=self._forget_caller)

    def start(self, count: int) -> None:
        """Have `count` threads ready, the caller included, or as many as the system grants."""
        if not self._lock.acquire(blocking=False):
            return  # Another thread is starting them, or forking: this call can do without.
        try:
            with contextlib.suppress(RuntimeError):  # No more threads, or the interpreter is exiting.
                while not team.stopping and len(self._running) < count:
                    self._start_one(len(self._running))
            state.counters.threads = 0 if team.stopping else count
        finally:
            self._lock.release()

    def _start_one(self, index: int) -> None:
        if index:
            team.workers[index].alarm = team.workers[index].alarm or abi.new_held_lock()
            thread = threading.Thread(target=self._work, args=(index,), name=f"onepass-{index}", daemon=True)
        else:
            thread = threading.Thread(target=self._expire_blocks, name="onepass-timer", daemon=True)
        try:
            thread.start()
        finally:
            if thread in threading.enumerate():  # Ctrl-C may strike after it has started.
                self._running.append(thread)
                state.pool.timer_runs = 1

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

    def _stop(self) -> None:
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

    def _resume(self) -> None:
        team.stopping = 0
        self._lock.release()

    def _forget_caller(self) -> None:
        """Another thread may have been in mid-call, and it does not exist in the child."""
        team.taken = team.gate = 0
        self._resume()
