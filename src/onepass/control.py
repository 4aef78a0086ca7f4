"""The public controls: settings, the caches, the pool, profiles and `show_config`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from onepass.backends.jit import kernel_cache
from onepass.dispatch import cache, families, policy
from onepass.ir.problem import Refusal
from onepass.policy import costs
from onepass.runtime import loader, state
from onepass.support import hardware, interrupts, locks, profiling, settings
from onepass.support.settings import BackendName

_COMPANIONS = ("torch", "ml_dtypes", "pandas", "xarray", "dask", "numba", "threadpoolctl", "joblib")


class Config(NamedTuple):
    threads: int
    backend: BackendName
    cache_size: int
    pool_bytes: int


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    size: int
    capacity: int
    compiles: int


class PoolInfo(NamedTuple):
    idle_bytes: int
    capacity: int
    hits: int
    misses: int


def _checked(**given: Any) -> dict[str, Any]:
    changes = {name: settings.checked(name, value) for name, value in given.items() if value is not None}
    if changes.get("backend") == "onednn":
        with locks.building, interrupts.in_imports():
            from onepass.backends.onednn import library

            library.load()  # If it is missing, say so now.
    return changes


def config(
    *,
    threads: int | None = None,
    backend: BackendName | None = None,
    cache_size: int | None = None,
    pool_bytes: int | None = None,
) -> Config:
    """Change any of the process's defaults, and return them all. If one value is bad, none is changed.

    >>> config(cache_size=1024).cache_size
    1024
    """
    changes = _checked(threads=threads, backend=backend, cache_size=cache_size, pool_bytes=pool_bytes)
    for name, value in changes.items():
        setattr(settings.defaults, name, value)
    if "cache_size" in changes:
        cache.trim()
    if loader.runtime:
        loader.runtime.shrink_pool(settings.defaults.pool_bytes)
    return Config(*(getattr(settings.defaults, name) for name in Config._fields))


def using(*, threads: int | None = None, backend: BackendName | None = None) -> AbstractContextManager[None]:
    """Override the defaults within a `with` block, for this thread or task alone."""
    return settings.overridden(_checked(threads=threads, backend=backend))


def cache_info() -> CacheInfo:
    """The primitive cache's counters, and how many kernels have been compiled."""
    counters = state.counters
    return CacheInfo(counters.hits, counters.misses, cache.size(), settings.defaults.cache_size, counters.compiles)


def cache_clear() -> None:
    """Forget every primitive and kernel, and zero the counters."""
    with locks.building:
        cache.clear()
        kernel_cache.clear()
        policy.budgets.clear()
        costs.batches.clear()
        costs.planned.clear()
        families.families.clear()


def pool_info() -> PoolInfo:
    """The memory that the pool keeps for reuse, and how often a result found a block there."""
    idle_bytes = state.pool.shelves[state.WARM].spare_bytes
    return PoolInfo(idle_bytes, settings.defaults.pool_bytes, state.pool.hits, state.pool.misses)


def pool_clear() -> None:
    """Give all idle memory back to the system, and zero the counters. Live arrays are not affected."""
    if loader.runtime:
        loader.runtime.shrink_pool(0)
    state.pool.hits = state.pool.misses = 0


@contextmanager
def profile() -> Iterator[profiling.Profile]:
    """Record every operator call, from every thread, within a `with` block."""
    recording = profiling.Profile()
    try:
        with locks.building:
            profiling.active.append(recording)
        yield recording
    finally:
        with locks.building:
            profiling.active[:] = [other for other in profiling.active if other is not recording]


def show_config() -> None:
    """Print what a bug report needs: versions, the CPU, the settings, and whether generated code can run."""
    for label, text in _facts():
        print(f"{label + ':':<16}{text}")


def _facts() -> Iterator[tuple[str, object]]:
    import platform
    from importlib import metadata

    from onepass.codegen import disk_cache

    installed = {each.name: each.version for each in metadata.distributions()}
    yield "onepass", sys.modules["onepass"].__version__
    yield "Python", f"{platform.python_implementation()} {platform.python_version()} on {platform.platform()}"
    yield "NumPy", np.__version__
    yield "llvmlite", installed.get("llvmlite", "not installed")
    yield "oneDNN", _listed({name: version for name, version in installed.items() if str(name).startswith("onednn")})
    yield "imported", _listed({name: getattr(sys.modules[name], "__version__", "") for name in _imported()})
    yield "generated code", _generated_code()
    caches = ", ".join(f"{size >> 10} KiB" for size in hardware.cache_sizes())
    yield "machine", f"{hardware.cpus()} CPUs, {hardware.memory() >> 20} MiB; caches of {caches}"
    current = config()._replace(threads=settings.threads(), backend=settings.backend())
    yield "settings", _listed(current._asdict())
    variables = sorted(name for name in os.environ if name.startswith("ONEPASS_") or name == "OMP_NUM_THREADS")
    yield "environment", _listed({name: repr(os.environ[name]) for name in variables})
    yield "cache", _listed(cache_info()._asdict())
    yield "cache on disk", disk_cache.folder() or "none"
    yield "pool", _listed(pool_info()._asdict())


def _imported() -> list[str]:
    return [name for name in _COMPANIONS if sys.modules.get(name)]


def _listed(values: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items()) or "none"


def _generated_code() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # The warning would say what is about to be printed.
            loader.load()
    except Refusal as refusal:
        return str(refusal)
    from onepass.codegen.target import host

    return f"{8 * host().vector_bytes}-bit vectors for {host().cpu} ({host().triple})"
