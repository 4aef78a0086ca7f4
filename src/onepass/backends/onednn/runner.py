"""The generated loop that executes a table of oneDNN's primitives on a call's arrays.

It cannot be Python. OpenMP's threads each have a floating-point mode and flags of their own, which only code
that runs on them can set and read.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_int64, c_void_p

from onepass.backends.onednn.library import Library
from onepass.backends.onednn.primitives import Argument
from onepass.codegen.engine import Code
from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, VOID, Type, Value
from onepass.runtime import abi, system
from onepass.runtime.executable import words

_FLAGS = system.FLOATING_POINT_FLAGS
_ENVIRONMENT_BYTES = 64
"""Room for any C library's `fenv_t`."""


class Place(ctypes.Structure):
    _fields_ = words("array", "offset")


class Row(ctypes.Structure):
    _fields_ = (
        ("primitive", c_void_p),
        *words("threads", "count"),
        *words("reads_floats"),  # So a thread that flushes denormals would get it wrong.
        *words("signals"),
        ("arguments", ctypes.POINTER(Argument)),
        ("places", ctypes.POINTER(Place)),
    )


class Table(ctypes.Structure):
    _fields_ = (("stream", c_void_p), *words("length"), ("rows", ctypes.POINTER(Row)))


class Runner:
    def __init__(self, library: Library) -> None:
        module = Module()
        _adopt(module.function("adopt", VOID, POINTER))
        _collect(module.function("collect", VOID, POINTER))
        _Run(module.function("run", I64, POINTER, POINTER), library).emit()
        report = module.function("report", I32, POINTER, I32)
        report.ret(abi.call_numpy(report, "PyUFunc_GiveFloatingpointErrors", I32, *report.arguments))
        self._code = Code(module)
        abi.keep_forever(self)
        self.run = ctypes.CFUNCTYPE(c_int64, c_void_p, ctypes.py_object)(self._code.address("run"))
        """From a table's address and a private list of arrays to the flags raised, or to oneDNN's status negated."""
        self._report = ctypes.PYFUNCTYPE(c_int, c_char_p, c_int)(self._code.address("report"))

    def report(self, name: str, status: int) -> None:
        """Warn or raise, as `np.errstate` says."""
        self._report(name.encode(), status)


def numpy_bits(raised: int) -> int:
    """The processor's floating-point flags as NumPy numbers them."""
    return sum(1 << place for place, flag in enumerate(_FLAGS) if raised & flag)


load = functools.cache(Runner)


def _adopt(code: Function) -> None:
    code.call("fesetenv", I32, code.arguments[0])


def _collect(code: Function) -> None:
    raised = code.call("fetestexcept", I32, code.constant(I32, sum(_FLAGS)))
    with code.when(raised != 0):
        code.call("feclearexcept", I32, raised)
        code.arguments[0].atomic("or", raised.to(I64), "monotonic")  # The region's end orders it before the read.


class _Run:
    def __init__(self, code: Function, library: Library) -> None:
        self.code, self.library = code, library

    def call(self, symbol: str, result: Type, *arguments: Value) -> Value:
        return self.code.call(self.code.symbol(f"onepass_{symbol}", self.library.address(symbol)), result, *arguments)

    def on_every_thread(self, function: str, argument: Value, row: Memory) -> None:
        pointer, none = Value(self.code, POINTER, f"@{function}"), self.code.constant(I32, 0)
        self.call("GOMP_parallel", VOID, pointer, argument, row.threads.to(I32), none)

    @contextmanager
    def restoring(self, getter: str, setter: str) -> Iterator[None]:
        """Other libraries may share the OpenMP runtime, and so its settings."""
        before = self.call(getter, I32)
        yield
        self.call(setter, VOID, before)

    def emit(self) -> None:
        code = self.code
        table, arrays = Memory(code.arguments[0], Table), Memory(code.arguments[1], abi.List).items
        environment, raised = code.stack(_ENVIRONMENT_BYTES), Memory.on_stack(code, c_int64)
        code.call("collect", VOID, raised.pointer)  # Old flags are not this call's.
        code.call("fegetenv", I32, environment)
        raised[0], status = 0, code.variable(0)
        with self.restoring("omp_get_max_threads", "omp_set_num_threads"):
            with self.restoring("omp_get_dynamic", "omp_set_dynamic"):
                self.call("omp_set_dynamic", VOID, code.constant(I32, 0))  # Every region gets the same threads.
                with code.count(table.length) as index, code.when(status.value == 0):
                    row = table.rows[index]
                    self.call("omp_set_num_threads", VOID, row.threads.to(I32))
                    with code.when(row.reads_floats != 0):
                        self.on_every_thread("adopt", environment, row)
                    status.value = self.execute(row, table.stream, arrays).to(I64)
                    with code.when(row.signals != 0):
                        self.on_every_thread("collect", raised.pointer, row)
        code.ret((status.value == 0).select(raised[0], 0 - status.value))

    def execute(self, row: Memory, stream: Value, arrays: Memory) -> Value:
        with self.code.count(row.count) as index:
            place = row.places[index]
            data = Memory(arrays[place.array], abi.Array).data.at(place.offset)
            self.call("dnnl_memory_set_data_handle", I32, row.arguments[index].memory, data)
        arguments = (row.count.to(I32), row.arguments.pointer)
        status = self.call("dnnl_primitive_execute", I32, row.primitive, stream, *arguments)
        self.call("dnnl_stream_wait", I32, stream)
        return status
