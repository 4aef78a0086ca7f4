"""Compiles the runtime, once, and hands out its functions as Python callables."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from onepass.codegen import engine
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.target import Target, host
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.runtime import abi, executor, handlers, launch, pool, state, system, team
from onepass.runtime.threads import Threads
from onepass.support import platform, settings

_FAST_CALL, _KEYWORDS = 0x80, 0x2
_OPTIMISED = ("execute", "run", "new_array", "run_task", "run_chunk", "run_tiles")
"""The path of a small call. In the other functions a few nanoseconds matter less than the time to start up."""


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(name: str, address: int, own: object = None, takes_keywords: bool = False) -> Callable[..., Any]:
    """A generated `METH_FASTCALL` function as a Python callable, whose first C argument will be `own`."""
    method = _Method(name.encode(), address, _FAST_CALL | _KEYWORDS * takes_keywords)
    abi.keep_forever(method)
    pointer, thing = ctypes.c_void_p, ctypes.py_object
    new_function = abi.python_function("PyCFunction_NewEx", thing, pointer, thing, pointer)
    return new_function(ctypes.addressof(method), own, None)  # type: ignore[no-any-return]


def current_settings(code: Function) -> tuple[Value, Value]:
    """The number of threads and the back end's name, as `settings.threads` and `settings.backend` return them."""
    found, defaults = Memory.on_stack(code, ctypes.c_void_p), Memory.of(code, settings.defaults)
    code.call("PyContextVar_Get", I32, abi.constant(code, settings.overrides), code.null, found.pointer)
    own_threads, own_backend = (abi.member(found[0], settings.Overrides, name) for name in ("threads", "backend"))
    none, threads = abi.constant(code, None), code.variable(defaults.threads)
    with code.when(own_threads != none):
        threads.value = code.call("PyLong_AsLongLong", I64, own_threads)
    abi.drop(code, found[0])
    return threads.value, (own_backend == none).select(defaults.backend, own_backend)


def _launch(code: Function) -> None:
    arguments = Memory(code.arguments[1], ctypes.c_void_p)
    executable, operands = Memory(arguments[0], abi.Array).data, Memory(arguments[1], abi.List).items
    code.ret(code.call("execute", POINTER, executable, operands.pointer, current_settings(code)[0]))


def _addresses(start_threads: Callable[[int], None]) -> list[int]:
    """All that the runtime's code refers to. With these it can be loaded from disk without being generated."""
    things = None, 1, np.ndarray, settings.overrides, start_threads, launch.FOR_NUMPY, launch.OVERLAPPING
    objects = (*things, *handlers.capsules, handlers.default_capsule)
    structures = state.pool, state.counters, settings.defaults, team.team, handlers.default_handler
    abi.keep_forever(objects, structures)
    return [*map(id, objects), *map(ctypes.addressof, structures), *map(abi.numpy_address, abi.NUMPY_FUNCTIONS)]


def generate(target: Target, start_threads: Callable[[int], None]) -> Module:
    module = Module(_addresses(start_threads))
    pool.emit(module)
    handlers.emit(module, start_threads)
    executor.emit(module)
    team.emit(module, target)
    launch.emit(module, handlers.capsules[handlers.Use.NOW], start_threads)
    _launch(module.function("launch", POINTER, POINTER, POINTER, I64))
    return module


class Runtime:
    """Lives until the process ends."""

    def __init__(self) -> None:
        def start_threads(count: int) -> None:
            self.threads.start(count)

        # What the code holds of this machine, beside its CPU. On Windows that includes the clock's rate.
        key = "runtime", system.PAGE, platform.physical_memory(), time.get_clock_info("perf_counter").resolution
        source = engine.Source(key, lambda: generate(host(), start_threads), _addresses(start_threads), _OPTIMISED)
        (self._code,) = engine.load([source])
        abi.keep_forever(self)
        pool.initialise()
        handlers.link(self._code.address)
        self.address = self._code.address
        self.launch = builtin("launch", self._code.address("launch"))
        """`launch(executable, operands)`, for a list of operands that the caller has matched with the executable."""
        self.pooled, self.unfilled = (
            builtin("call_with_handler", self.address("call_with_handler"), capsule, takes_keywords=True)
            for capsule in handlers.capsules
        )
        """Each makes the call `(function, *arguments, **keywords)` with NumPy's large arrays coming from the pool.

        `unfilled` is for the likes of `np.empty`: its arrays must be committed before they are written.
        """
        self.commit = builtin("commit", self.address("commit_array"))
        """`commit(array)`, for the array that owns the memory. On any other, or a second time, it does nothing."""
        self.shrink_pool = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(self._code.address("pool_shrink"))
        self.threads = Threads(self._code.address)
