"""Compiles the runtime, once, and hands out its functions as Python callables."""

import ctypes
from collections.abc import Callable
from typing import Any

from onepass.codegen import engine
from onepass.codegen.function import Module
from onepass.codegen.target import Target, host
from onepass.runtime import abi, entry, executor, launch, pool, state, team
from onepass.runtime.loader import Hooks
from onepass.runtime.threads import Threads
from onepass.support import settings

_FAST_CALL = 0x80


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(name: str, address: int) -> Callable[..., Any]:
    """A generated `METH_FASTCALL` function as a Python callable."""
    method = _Method(name.encode(), address, _FAST_CALL)
    abi.keep_forever(method)
    new_function = abi.python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return new_function(ctypes.addressof(method), None, None)  # type: ignore[no-any-return]


def generate(target: Target, hooks: Hooks, handler: object, start_threads: Callable[[int], None]) -> Module:
    module = Module()
    pool.emit(module)
    executor.emit(module)
    team.emit(module, target)
    launch.emit(module, handler, start_threads)
    entry.emit(module, hooks)
    return module


class Runtime:
    """Lives until the process ends."""

    def __init__(self, hooks: Hooks) -> None:
        handler, name = pool.Handler(b"onepass", 1), b"mem_handler"
        new_capsule = abi.python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
        capsule = new_capsule(ctypes.addressof(handler), name, None)
        self._code = engine.Code(generate(host(), hooks, capsule, lambda count: self._threads.start(count)))
        abi.keep_forever(self, handler, name, state.pool, state.counters, settings.defaults, team.team, entry.recent)
        for function in handler.FUNCTIONS:
            setattr(handler, function, self._code.address(f"pool_{function}"))
        self.call, self.key, self.launch = (
            builtin(name, self._code.address(f"entry_{name}")) for name in ("call", "key", "launch")
        )
        self.shrink_pool = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(self._code.address("pool_shrink"))
        self._threads = Threads(self._code.address)
