"""Generated code's calls to the operating system, where Linux, macOS and Windows differ."""

import ctypes
import mmap
import platform
import sys
import time

from onepass.codegen.function import Function
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER, Value
from onepass.support.platform import physical_memory

PAGE = mmap.PAGESIZE

FLOATING_POINT_FLAGS = {
    "x86_64": (4, 8, 16, 1),
    "aarch64": (2, 4, 8, 1),
    "arm64": (2, 4, 8, 1),  # macOS
    "AMD64": (8, 4, 2, 16),  # Windows
}.get(platform.machine(), ())
"""`fenv.h`'s bits for division by zero, overflow, underflow and invalid: the order of NumPy's."""


def _integers(code: Function, *numbers: int) -> list[Value]:
    return [code.constant(I32, number) for number in numbers]


if sys.platform == "win32":
    _COMMIT, _RESERVE, _DECOMMIT, _RELEASE, _READ_WRITE = 0x1000, 0x2000, 0x4000, 0x8000, 4

    def map_block(code: Function, size: Value) -> Value:
        """`size` new bytes, with one more page before them; or null."""
        start = code.call(
            "VirtualAlloc", POINTER, code.null, size + PAGE, *_integers(code, _COMMIT | _RESERVE, _READ_WRITE)
        )
        return (start == 0).select(code.null, start.at(PAGE))

    def unmap_block(code: Function, data: Value, size: Value) -> None:
        code.call("VirtualFree", I32, data.at(-PAGE), 0, code.constant(I32, _RELEASE))

    def unmap_tail(code: Function, tail: Value, size: Value) -> None:
        code.call("VirtualFree", I32, tail, size, code.constant(I32, _DECOMMIT))

    def address_limit(code: Function) -> Value:
        """Windows counts even untouched pages against its RAM and page file."""
        return code.constant(I64, 2 * physical_memory())

    def nanoseconds(code: Function) -> Value:
        ticks, frequency = Memory.on_stack(code, ctypes.c_int64), ctypes.c_int64()
        ctypes.WinDLL("kernel32").QueryPerformanceFrequency(ctypes.byref(frequency))
        code.call("QueryPerformanceCounter", I32, ticks.pointer)
        return ticks[0] * max(10**9 // frequency.value, 1)  # type: ignore[no-any-return]

    def yield_cpu(code: Function) -> None:
        code.call("SwitchToThread", I32)

else:
    import resource

    _HUGE_PAGE = 2 << 20

    def map_block(code: Function, size: Value) -> Value:
        """`size` new bytes, with one more page before them; or null. A large block begins on a huge page."""
        alignment = (size >= _HUGE_PAGE).select(_HUGE_PAGE, PAGE)
        options = _integers(code, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        start = code.call("mmap", POINTER, code.null, size + alignment, *options, 0)
        before = (0 - start.address - PAGE) & (alignment - 1)
        data, has_failed = start.at(before + PAGE), start.address == -1
        with code.when(~has_failed & (alignment > PAGE)):
            code.call("munmap", I32, start, before)
            unmap_tail(code, data.at(size), alignment - PAGE - before)
            if hasattr(mmap, "MADV_HUGEPAGE"):
                code.call("madvise", I32, data.at(-PAGE), size + PAGE, code.constant(I32, mmap.MADV_HUGEPAGE))
        return has_failed.select(code.null, data)

    def unmap_block(code: Function, data: Value, size: Value) -> None:
        code.call("munmap", I32, data.at(-PAGE), size + PAGE)

    def unmap_tail(code: Function, tail: Value, size: Value) -> None:
        code.call("munmap", I32, tail, size)

    def address_limit(code: Function) -> Value:
        """How many bytes the process may map at present, as an unsigned number."""
        limits = Memory.on_stack(code, ctypes.c_int64, 4)
        for index, kind in enumerate(_integers(code, resource.RLIMIT_AS, resource.RLIMIT_DATA)):
            code.call("getrlimit", I32, kind, limits.skip(2 * index).pointer)
        return limits[0].bits.minimum(limits[2].bits)  # type: ignore[no-any-return]

    def nanoseconds(code: Function) -> Value:
        now = Memory.on_stack(code, ctypes.c_int64, 2)
        code.call("clock_gettime", I32, code.constant(I32, time.CLOCK_MONOTONIC), now.pointer)
        return now[0] * 10**9 + now[1]  # type: ignore[no-any-return]

    def yield_cpu(code: Function) -> None:
        code.call("sched_yield", I32)
