"""Runs long calls that release the GIL on threads that end with them: side by side, or while the caller goes on."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from onepass.support import locks, platform

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def join(thread: threading.Thread) -> None:
    """Python counts the system's threads to warn of a fork among them, and its own `join` returns a little early."""
    thread.join()
    while thread.native_id != threading.get_native_id() and os.path.exists(f"/proc/self/task/{thread.native_id}"):
        time.sleep(1e-4)


class _Helper:
    """A thread for one call."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self.busy = function, threading.Lock()
        self.thread = threading.Thread(target=self._run, name="onepass-compiler", daemon=True)
        self._callers_cpu = platform.current_cpu()

    def start(self) -> None:
        # There may be no more threads to be had, and one that is started while Python exits never reports back.
        if not sys.is_finalizing():
            with contextlib.suppress(RuntimeError):
                self.thread.start()

    def _run(self) -> None:
        with self.busy, contextlib.suppress(BaseException):
            platform.leave_cpu(self._callers_cpu)
            self._function()


def _finish(helpers: Sequence[_Helper]) -> None:
    """Wait even through Ctrl-C: a fork or the end of the process must not find a thread inside its call."""
    try:
        for each in helpers:
            with each.busy:
                pass
    except BaseException:
        _finish(helpers)
        raise
    for each in helpers:
        if each.thread.ident:
            join(each.thread)


def mapped(function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int) -> list[_Result]:
    """`map`, on up to so many threads, of which the caller is one. The items are begun in order."""
    todo, results = deque(enumerate(items)), dict[int, _Result]()

    def work() -> None:
        # An item that fails is left out of the results, so the caller meets its error at the end.
        with contextlib.suppress(Exception):
            while True:
                index, item = todo.popleft()
                results[index] = function(item)

    helpers = [_Helper(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        for each in helpers:
            each.start()
        if helpers:
            work()
    finally:
        todo.clear()
        _finish(helpers)
    return [results[index] if index in results else function(item) for index, item in enumerate(items)]


class Errand(Generic[_Result]):
    """A call that runs while its caller goes on. A fork, and the end of the process, wait for it."""

    def __init__(self, function: Callable[[], _Result], threads: int) -> None:
        """With one thread the call is left for `result` to make."""
        self._function, self._results = function, list[_Result]()
        results = self._results
        self._helper = _Helper(lambda: results.append(function()))
        with locks.building:
            if threads > 1 and not _errands.has_closed:
                _errands.helpers = [self._helper, *[each for each in _errands.helpers if each.thread.is_alive()]]
                self._helper.start()

    @property
    def is_running(self) -> bool:
        return self._helper.thread.is_alive()

    def result(self) -> _Result:
        """If the thread has failed, or never ran, the caller makes the call."""
        _finish([self._helper])
        return self._results[0] if self._results else self._function()


class _Errands:
    """Those that may be running. It is one of `locks.pauses`."""

    def __init__(self) -> None:
        self.helpers: list[_Helper] = []
        self.has_closed = False

    def acquire(self) -> None:
        _finish(self.helpers)

    def release(self) -> None:
        self.helpers = []

    def close(self) -> None:
        """A thread that is still in LLVM when that library's destructors run would crash."""
        self.has_closed = True
        _finish(self.helpers)


locks.pauses.append(_errands := _Errands())
atexit.register(_errands.close)
