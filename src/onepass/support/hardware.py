"""What the machine, or the container in it, offers: CPUs, memory and caches."""

import functools
import math
import os
from collections.abc import Iterator

CACHE_LINE = 64


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def _control_groups(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's control group and its ancestors, whose limits all apply."""
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = path.rstrip("/").split("/")
            for depth in range(len(names)):
                yield f"{root}/sys/fs/cgroup/{controller if controllers else ''}{'/'.join(names[: depth + 1])}"


def cpus(root: str = "") -> int:
    """The least of the CPU affinity and the container's quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu", root):
        words = _read(f"{group}/cpu.max").split()
        quota, period = words or (_read(f"{group}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        if quota.isdigit():
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def memory(root: str = "") -> int:
    """The lesser of the RAM and the container's limit, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0]
    for group in _control_groups("memory", root):
        limit = _read(f"{group}/memory.max") or _read(f"{group}/memory.limit_in_bytes")
        if limit.isdigit():
            limits.append(int(limit))
    return min(limits)


@functools.cache
def cache_sizes() -> tuple[int, ...]:
    """Bytes of data cache at each level, first to last; typical sizes where the system does not say.

    A large CPU has several last-level caches, and a call's threads fill them all: they count together.
    """
    found = []
    for folder in (f"/sys/devices/system/cpu/cpu0/cache/index{index}" for index in range(6)):
        if (size := _read(f"{folder}/size")).endswith("K") and _read(f"{folder}/type") != "Instruction":
            sharers = int(_read(f"{folder}/shared_cpu_map").replace(",", "") or "1", 16).bit_count()
            found.append((int(size[:-1]) << 10, sharers))
    if len(found) < 2:
        return (32 << 10, 1 << 20, 32 << 20)
    *private, (last, sharers) = sorted(found)
    return (*(size for size, _ in private), last * max(cpus() // max(sharers, 1), 1))
