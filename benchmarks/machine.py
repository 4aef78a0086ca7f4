"""The hardware that the benchmarks run on."""

import os
import platform
import re
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
CACHE_LINE = 64
LAST_LEVEL_CACHE = 1024 * max(
    int(path.read_text().strip().removesuffix("K"))
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
)


def describe():
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON", "sse2": "SSE2"}
    return {
        "CPU": model[1] if model else platform.machine(),
        "cores": CORES,
        "vectors": next((name for flag, name in vectors.items() if flag in cpu), "unknown"),
        "last-level cache, MiB": LAST_LEVEL_CACHE >> 20,
        "Python": platform.python_version(),
    }
