"""What the machine, or the container in it, offers: CPUs, memory and caches."""

import functools
import math
import os
from collections.abc import Iterator

from onepass.support.platform import data_caches, physical_memory, read

CACHE_LINE = 64


def _control_groups(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's control group and its ancestors, whose limits all apply."""
    for line in filter(None, read(f"{root}/proc/self/cgroup").split("\n")):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = path.rstrip("/").split("/")
            for depth in range(len(names)):
                yield f"{root}/sys/fs/cgroup/{controller if controllers else ''}{'/'.join(names[: depth + 1])}"


def cpus(root: str = "") -> int:
    """The least of the CPU affinity and the container's quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu", root):
        words = read(f"{group}/cpu.max").split()
        quota, period = words or (read(f"{group}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        if quota.isdigit():
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def memory(root: str = "") -> int:
    """The least of the RAM and the container's limits, in bytes."""
    limits = [physical_memory()]
    for group in _control_groups("memory", root):
        texts = (read(f"{group}/memory.{name}") for name in ("max", "high", "limit_in_bytes"))
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


@functools.cache
def cache_sizes() -> tuple[int, ...]:
    """Bytes of data cache at each level, first to last; typical sizes where the system does not say.

    A large CPU has several last-level caches, and a call's threads fill them all: they count together.
    """
    found = data_caches()
    if len(found) < 2:
        return (32 << 10, 1 << 20, 32 << 20)
    *private, (last, sharers) = sorted(found)
    if len(private) == 1:  # As on Apple silicon, whose second level is shared: each CPU gets its part of that.
        private.append((last // max(sharers, 1), 1))
    return (*(size for size, _ in private), last * max(cpus() // max(sharers, 1), 1))
