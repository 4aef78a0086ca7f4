"""The process's defaults and each thread's or task's overrides, laid out so that native code can read them."""

import ctypes
import numbers
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from onepass.support import hardware

BackendName = Literal["auto", "jit", "onednn", "numpy"]
BACKENDS: tuple[BackendName, ...] = ("auto", "jit", "onednn", "numpy")
MOST_THREADS = 1024
_RANGES = {"threads": (1, MOST_THREADS), "cache_size": (0, 2**63 - 1), "pool_bytes": (0, 2**63 - 1)}

_SSE2 = frozenset({"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})
_SSE4 = _SSE2 | {"popcnt", "sse3", "sse4.1", "sse4.2", "ssse3"}
_AVX = _SSE4 | {"avx", "xsave"}
_AVX2 = _AVX | {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_AVX512 = _AVX2 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl", "evex512"}
ISA_FEATURES = {"sse2": _SSE2, "sse4": _SSE4, "avx": _AVX, "avx2": _AVX2, "avx512": _AVX512}


class Defaults(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_int64),
        ("backend", ctypes.py_object),
        ("cache_size", ctypes.c_int64),
        ("pool_bytes", ctypes.c_int64),
    )


class Overrides(NamedTuple):
    threads: int | None = None
    backend: BackendName | None = None


def checked(name: str, value: Any, label: str = "") -> Any:
    """`value` as the setting stores it, or a ValueError that names the setting (or `label`)."""
    if name == "backend":
        if isinstance(value, str) and value in BACKENDS:
            return BACKENDS[BACKENDS.index(value)]  # Native code compares the names by address.
        raise ValueError(f"{label or name} must be one of {', '.join(BACKENDS)}, not {value!r}")
    low, high = _RANGES[name]
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    raise ValueError(f"{label or name} must be an integer from {low} to {high}, not {value!r}")


def _from_environment(name: str, default: object) -> Any:
    variable = f"ONEPASS_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    return checked(name, int(text) if text.isdecimal() else text or default, variable)


def _default_threads() -> int:
    # OpenMP's variable lists one count for each level of nesting, and is not ours to reject.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(hardware.cpus(), (outermost.isdecimal() and int(outermost)) or MOST_THREADS, MOST_THREADS)


def threads_from_environment() -> Any:
    return _from_environment("threads", _default_threads())


MAX_ISA = os.environ.get("ONEPASS_MAX_ISA", "").strip().lower()
if MAX_ISA and MAX_ISA not in ISA_FEATURES:
    raise ValueError(f"ONEPASS_MAX_ISA must be one of {', '.join(ISA_FEATURES)}, not {MAX_ISA!r}")

defaults = Defaults(
    threads=threads_from_environment(),
    backend=_from_environment("backend", "auto"),
    cache_size=_from_environment("cache_size", 1024),
    pool_bytes=_from_environment("pool_bytes", min(hardware.memory() // 8, 4 << 30)),
)
NO_OVERRIDES = Overrides()
overrides = ContextVar("onepass.using", default=NO_OVERRIDES)


def threads() -> int:
    return overrides.get().threads or int(defaults.threads)


def backend() -> BackendName:
    return overrides.get().backend or defaults.backend


@contextmanager
def overridden(changes: dict[str, Any]) -> Iterator[None]:
    token = overrides.set(overrides.get()._replace(**changes))
    try:
        yield
    finally:
        overrides.reset(token)
