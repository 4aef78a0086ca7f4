"""What is not a list of cases. Each module's `run` returns its targets, and the details as Markdown."""

import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor

EXPERIMENTS = {
    "startup": "Start-up",
    "cache": "What the primitive cache gains",
    "fusion": "The costs of fusion",
    "functions": "NumPy's functions under `op.`",
    "matmul": "Between torch's matrix products",
    "products": "Stacks of small matrices, and short sums of products",
    "labelled": "pandas and xarray",
    "wrappers": "Tensors and `mx` arrays",
    "gradients": "Forward and backward under autograd",
    "soak": "A million calls",
    "idle": "An idle process",
    "scaling": "Very many inputs",
    "contention": "A busy machine",
}


def alone(function, *arguments):
    """Call a function in a new process, so that it finds nothing loaded, cached or pooled."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def run(name):
    return pkgutil.resolve_name(f"{__name__}.{name}:run")()
