"""The public controls: settings, the caches, the pool and profiles."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from onepass.dispatch import cache
from onepass.dispatch import calls as dispatch
from onepass.runtime import loader, state
from onepass.support import locks, profiling, settings
from onepass.support.settings import BackendName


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
        with locks.building:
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
    cache.clear()


def pool_info() -> PoolInfo:
    """The memory that the pool keeps for reuse, and how often a result found a block there."""
    return PoolInfo(state.pool.idle_bytes, settings.defaults.pool_bytes, state.pool.hits, state.pool.misses)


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
            dispatch.rebind()
        yield recording
    finally:
        with locks.building:
            profiling.active[:] = [other for other in profiling.active if other is not recording]
            dispatch.rebind()
