"""The libraries under test. Each has a module here, which only its worker imports."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
# Compilers take minutes over a call with thousands of arguments.
MOST_COMPILED_ARRAYS = 100


@dataclass(frozen=True)
class Library:
    version: str
    spell: Callable
    """Returns the function that runs a case on its positional arguments, or None if there is none."""
    convert: Callable = lambda case, operand, stored: operand.view(stored)
    """Returns an argument in the library's own array type. This is not timed."""
    to_numpy: Callable = np.asarray
    writes_out: tuple = ()
    """The operators that take `out=`."""
    warm: Callable = lambda call: None
    """Brings a call to its steady state, and names the back end that then runs it."""
    release: Callable = lambda: None
    decorate: Callable = lambda program: program
    """Returns what is timed for a whole program."""
    copy: Callable = np.copy
    """Gives a whole program a fresh argument. This is not timed."""


def look_up(table, case):
    """Spell a case by a table of functions that take the case's keywords."""
    return partial(table[case.name], **case.keywords) if case.name in table else None


def limit_case(read, written):
    """Return the streaming loop that moves as many bytes, in the nearest mix of reads and writes."""
    streams = min(max(round(read / max(written, 1)), 1), 4)
    words = f"uint64:{max(1, (read + written) // (streams + 1) // 8)}"
    return "stream" + f" {words}" * (streams + 1)


@dataclass(frozen=True)
class Column:
    factory: str
    role: str
    """One of "ours", "peer", and "yardstick" for what is neither."""
    lists: str
    python: str = sys.executable
    environment: dict = field(default_factory=dict)
    backend: str | None = None
    holds_to_avx2: bool = True
    is_exact: bool = False
    """Whether its results must have NumPy's bits."""
    port: str = "numpy"
    """The end of the name of its file in NPBench."""
    jit_options: dict | None = None
    """For list N: the options of Numba's decorator that override a package's own. None turns Numba off."""

    def enters(self, list_name):
        """Every library enters cases that come from no list."""
        return list_name == "cases" or bool({list_name, list_name.split("-")[0]} & set(self.lists.split()))

    def library(self):
        return pkgutil.resolve_name(f"{__name__}.{self.factory}")()


EVERY_LIST = "A B C D E F G H L N P sweep"
SERIAL = {"cache": False, "parallel": False, "fastmath": False}
COLUMNS = {
    "numpy": Column("numpy:same_call", "peer", EVERY_LIST),
    "onepass": Column("onepass:default", "ours", EVERY_LIST, is_exact=True),
    "inexact": Column("onepass:inexact", "ours", "E"),
    "script": Column("onepass:default", "ours", "P", is_exact=True),
    "baseline": Column("onepass:default", "yardstick", EVERY_LIST, is_exact=True),
    "numpy-indexing": Column("numpy:indexing", "peer", "C"),
    "torch": Column("torch:eager", "peer", "A C D E F"),
    "torch.compile": Column("torch:compiled", "peer", "C D E F"),
    "jax": Column("jax:jitted", "peer", "A C D E F G", port="jax"),
    "jax-library": Column("jax:jitted", "peer", "G", port="jax_lib"),
    "onnxruntime": Column("onnxruntime:graphs", "peer", "A C", holds_to_avx2=False),
    "numexpr": Column("numexpr:strings", "peer", "A C D E F"),
    "numba": Column("numba:loops", "peer", "A C D E F G", port="numba_n"),
    "numba-parallel": Column("numba:loops", "peer", "G", port="numba_np"),
    "numba-prange": Column("numba:loops", "peer", "G", port="numba_npr"),
    "numba-serial": Column("numba:loops", "peer", "N", port="numba", jit_options=SERIAL),
    "numba-as-shipped": Column("numba:loops", "yardstick", "N", port="numba", jit_options={"cache": False}),
    "numbagg": Column("numbagg:aggregations", "peer", "E-reduce F"),
    "polars": Column("polars:columns", "peer", "E-reduce F"),
    "opencv": Column("opencv:images", "peer", "A C"),
    "mxnet": Column(
        "mxnet:original",
        "peer",
        "A C",
        python=str(ROOT / ".venv-mxnet/bin/python"),
        # Its synchronous engine is the quicker for one call at a time.
        # Its old NumPy, which only makes the data, has other names for CPU features.
        environment={"MXNET_ENGINE_TYPE": "NaiveEngine", "NPY_DISABLE_CPU_FEATURES": ""},
    ),
    "onednn": Column("onepass:onednn", "ours", "A C", backend="onednn", is_exact=True),
    "onepass.mx": Column("onepass:mx_layer", "ours", "A", is_exact=True),
    "cache-off": Column("onepass:cache_off", "ours", "A", is_exact=True),
    "limit": Column("numba:streaming", "yardstick", "A C D"),
    "inner-loops": Column("numpy:inner_loops", "yardstick", "E-math"),
}
PEERS = tuple(name for name, column in COLUMNS.items() if column.role == "peer")
