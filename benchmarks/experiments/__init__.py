"""Measurements that are not lists of cases. Each module's `run` gives its targets, and Markdown with the details."""

import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor

EXPERIMENTS = {
    "startup": "Start-up",
    "cache": "What the primitive cache gains",
    "fusion": "The costs of fusion",
    "matmul": "Between torch's matrix products",
    "wrappers": "Tensors and `mx` arrays",
    "soak": "A million calls",
    "idle": "An idle process",
    "scaling": "Very many inputs",
    "contention": "A busy machine",
}


def run_alone(name):
    """Run an experiment in a new process, so that it finds nothing loaded, cached or pooled."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(run, name).result()


def run(name):
    return pkgutil.resolve_name(f"{__name__}.{name}:run")()
