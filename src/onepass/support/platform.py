"""What Python itself does differently on Linux, macOS and Windows. `runtime/system.py` has generated code's part."""

import contextlib
import ctypes
import functools
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any

if sys.platform == "win32":
    _LIBRARIES = ("ucrtbase", "kernel32", "ntdll")
    _EXECUTE_READ = 0x20

    def register_at_fork(**hooks: Callable[[], object]) -> None:
        """Windows has no `fork`."""

    def physical_memory() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size.
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])

    def _new_mapping(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def allows_generated_code() -> bool:
        address = _c_function("VirtualAlloc", ctypes.c_void_p)(None, mmap.PAGESIZE, 0x3000, _EXECUTE_READ)
        return bool(address and _c_function("VirtualFree", ctypes.c_int)(ctypes.c_void_p(address), None, 0x8000))

    def library_at(address: int) -> int | None:
        """Where the shared library that holds `address` begins, if one does."""
        start, from_address_without_reference = ctypes.c_void_p(), 0x4 | 0x2
        find = _c_function("GetModuleHandleExW", ctypes.c_int)
        find(from_address_without_reference, ctypes.c_void_p(address), ctypes.byref(start))
        return start.value

    def is_private(status: os.stat_result) -> bool:
        """Windows has access lists in place of modes, and those of a user's own folders keep others out."""
        return True

else:
    _LIBRARIES = (None,)
    register_at_fork = os.register_at_fork

    def physical_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def _new_mapping(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def allows_generated_code() -> bool:
        """Make a written page executable, as LLVM will."""
        with _new_mapping(mmap.PAGESIZE) as page:
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
            size, protection = ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC
            return not _c_function("mprotect", ctypes.c_int)(address, size, protection)

    def library_at(address: int) -> int | None:
        """Where the shared library that holds `address` begins, if one does."""
        info = (ctypes.c_size_t * 4)()  # Dl_info: the library's path and start, then a symbol's.
        return info[1] if _c_function("dladdr", ctypes.c_int)(ctypes.c_void_p(address), info) else None

    def is_private(status: os.stat_result) -> bool:
        """Whether a file belongs to this user, and no other may write to it."""
        return status.st_uid == os.geteuid() and not status.st_mode & 0o022


_library = functools.cache(ctypes.CDLL)


@functools.cache
def c_address(name: str) -> int | None:
    """Where a function of Python, the C library or the system is, if this process has it."""
    for library in (ctypes.pythonapi, *map(_library, _LIBRARIES)):
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


def _c_function(name: str, result: Any) -> Any:
    return ctypes.CFUNCTYPE(result)(c_address(name) or 0)


def current_cpu() -> int:
    """The number of the CPU that this thread is on, or -1 where that does not matter."""
    return int(_c_function("sched_getcpu", ctypes.c_int)()) if sys.platform == "linux" else -1


def leave_cpu(cpu: int) -> None:
    """Linux often starts a thread on its parent's CPU, where the two take turns for 10 ms beside an idle core."""
    if sys.platform == "linux" and current_cpu() == cpu:
        with contextlib.suppress(OSError):
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, allowed - {cpu})
            os.sched_setaffinity(0, allowed)


def require_memory(size: int) -> None:
    """Raise MemoryError unless the system would grant so many bytes now."""
    try:
        _new_mapping(size).close()
    except OSError:
        raise MemoryError(f"the compiler needs {size >> 20} MiB of free memory") from None


def data_caches() -> list[tuple[int, int]]:
    """The size of each level of data cache, and how many CPUs share it."""
    if sys.platform == "win32":
        # Records of SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as 32-bit words.
        records, size = (ctypes.c_uint32 * 8 * 1024)(), ctypes.c_uint32(32 * 1024)
        _c_function("GetLogicalProcessorInformation", ctypes.c_int)(records, ctypes.byref(size))
        is_cache, instructions = 2, 1
        return [
            (cache_size, (low_cpus | high_cpus << 32).bit_count())
            for low_cpus, high_cpus, relation, _, _, cache_size, kind, _ in records[: size.value // 32]
            if relation == is_cache and kind != instructions and low_cpus & 1
        ]
    if sys.platform == "darwin":
        # Level 0 is the performance cores, on Apple silicon.
        found = [(_sysctl("hw.perflevel0.l1dcachesize"), 1)]
        found += [(_sysctl(f"hw.perflevel0.l{n}cachesize"), _sysctl(f"hw.perflevel0.cpusperl{n}")) for n in (2, 3)]
        return [each for each in found if each[0]]
    return [
        (int(size[:-1]) << 10, int(read(f"{folder}/shared_cpu_map").replace(",", "") or "1", 16).bit_count())
        for folder in (f"/sys/devices/system/cpu/cpu0/cache/index{index}" for index in range(6))
        if (size := read(f"{folder}/size")).endswith("K") and read(f"{folder}/type") != "Instruction"
    ]


def _sysctl(name: str) -> int:
    """One of macOS's numbers, or 0 if it has none of that name."""
    value, size = ctypes.c_int64(), ctypes.c_size_t(8)
    _c_function("sysctlbyname", ctypes.c_int)(name.encode(), ctypes.byref(value), ctypes.byref(size), None, None)
    return value.value


def read(path: str) -> str:
    """One of Linux's files about the system, or "" where there is none. It may hold names that are not text."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read().rstrip(b"\n"))
    except OSError:
        return ""
