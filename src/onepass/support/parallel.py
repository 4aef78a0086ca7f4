"""Runs a few long calls that release the GIL side by side, on threads that end with them."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from onepass.support import platform

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def join(thread: threading.Thread) -> None:
    """Python counts the system's threads to warn of a fork among them, and its own `join` returns a little early."""
    thread.join()
    while thread.native_id != threading.get_native_id() and os.path.exists(f"/proc/self/task/{thread.native_id}"):
        time.sleep(1e-4)


def _wait_for(locks: list[threading.Lock]) -> None:
    """Even through Ctrl-C: a fork or the end of the process must not find a thread inside the function."""
    try:
        for each in locks:
            with each:
                pass
    except BaseException:
        _wait_for(locks)
        raise


def mapped(function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int) -> list[_Result]:
    """`map`, on up to so many threads, of which the caller is one. The items are begun in order."""
    todo, results = deque(enumerate(items)), dict[int, _Result]()

    def work(errors: type[BaseException]) -> None:
        # An item that fails is left out of the results, so the caller meets its error at the end.
        with contextlib.suppress(errors):
            while True:
                index, item = todo.popleft()
                results[index] = function(item)

    def assist(callers_cpu: int, busy: threading.Lock) -> None:
        with busy:
            platform.leave_cpu(callers_cpu)
            work(BaseException)

    cpu, locks = platform.current_cpu(), [threading.Lock() for _ in range(min(threads, len(items)) - 1)]
    helpers = [threading.Thread(target=assist, args=(cpu, each), name="onepass-compiler") for each in locks]
    try:
        # There may be no more threads to be had, and one that is started while Python exits never reports back.
        with contextlib.suppress(RuntimeError):
            for each in [] if sys.is_finalizing() else helpers:
                each.start()
        if helpers:
            work(Exception)
    finally:
        todo.clear()
        _wait_for(locks)
        for each in helpers:
            if each.ident:
                join(each)
    return [results[index] if index in results else function(item) for index, item in enumerate(items)]
