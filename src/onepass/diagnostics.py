"""`show_config`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator

import numpy as np

from onepass import control
from onepass.ir.problem import Refusal
from onepass.runtime import loader
from onepass.support import hardware, settings

_COMPANIONS = ("torch", "ml_dtypes", "pandas", "xarray", "dask", "numba", "threadpoolctl", "joblib")


def show_config() -> None:
    """Print what a bug report needs: versions, the CPU, the settings, and whether generated code can run."""
    for label, text in _facts():
        print(f"{label + ':':<16}{text}")


def _facts() -> Iterator[tuple[str, object]]:
    import platform
    from importlib import metadata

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
    current = control.config()._replace(threads=settings.threads(), backend=settings.backend())
    yield "settings", _listed(current._asdict())
    variables = sorted(name for name in os.environ if name.startswith("ONEPASS_") or name == "OMP_NUM_THREADS")
    yield "environment", _listed({name: repr(os.environ[name]) for name in variables})
    yield "cache", _listed(control.cache_info()._asdict())
    yield "pool", _listed(control.pool_info()._asdict())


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
