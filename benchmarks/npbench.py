"""List G: the programs of an NPBench checkout, whose folder is in the environment variable `NPBENCH`.

This module is their worker. It differs from `worker.py` in that each call gets fresh copies of its arguments, the
first calls are timed too, and `malloc` and the garbage collector are left as a program finds them.
"""

import importlib
import json
import os
import runpy
import sys
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks import timing
from benchmarks.cases import Case, arrays_in
from benchmarks.fingerprint import Fingerprint
from benchmarks.libraries import COLUMNS
from benchmarks.worker import serve

ARRAY_PROGRAMS = """
arc_distance azimint_naive cavity_flow channel_flow compute conv2d_bias fdtd_2d floyd_warshall
hdiff heat_3d jacobi_1d jacobi_2d mandelbrot1 nbody softmax vadv
"""
"""Those that spend their time in whole-array operations."""
LOOP_PROGRAMS = """
adi azimint_hist cholesky crc16 durbin gramschmidt lu ludcmp nussinov scattering_self_energies
seidel_2d spmv symm syr2k syrk trisolv trmm
"""
"""Those that spend it in Python's loops, over items or small slices."""
FIRST_CALLS = 5
WARM_SECONDS = 1
SLOW_SECONDS = 2
"""Any quicker call is timed three times at least."""
PRESETS = ("S", "M", "L", "paper")


def lists(folder, preset=None):
    every_program = sorted(path.stem for path in folder.glob("bench_info/*.json"))
    if not every_program:
        raise SystemExit(f"{folder} is not a checkout of NPBench: it has no bench_info/*.json")
    return {
        "G": [f"{name} preset={preset or 'M'}" for name in ARRAY_PROGRAMS.split()],
        "G-loops": [f"{name} preset={preset or 'S'}" for name in LOOP_PROGRAMS.split()],
        "G-all": [f"{name} preset={preset or 'S'}" for name in every_program],
    }


def read_program(folder, case, port):
    """Return a port's function and its arguments, or None if the program has no such port."""
    info = json.loads((folder / "bench_info" / f"{case.name}.json").read_text())["benchmark"]
    stem = folder / "npbench" / "benchmarks" / info["relative_path"] / info["module_name"]
    if not (source := Path(f"{stem}_{port}.py")).exists():
        return None
    values = dict(info["parameters"][case.keywords["preset"]])
    if setup := info.get("init"):
        np.random.seed(0)  # `mlp` draws from the global generator, and each process must get the same data.
        made = runpy.run_path(f"{stem}.py")[setup["func_name"]](*(values[name] for name in setup["input_args"]))
        values.update(zip(setup["output_args"], arrays_in(made), strict=True))
    sys.path.insert(0, str(source.parent))
    function = getattr(importlib.import_module(source.stem), info["func_name"], None)  # A port may lack it.
    return function and (function, [values[name] for name in info["input_args"]])


class ProgramWorker:
    def start(self, name):
        self.column = COLUMNS[name]
        self.library = self.column.library()
        return self.library.version

    def read(self, text):
        return read_program(Path(os.environ["NPBENCH"]), Case.parse(text), self.column.port)

    def load(self, text, modes):
        if not (program := self.read(text)):
            return None
        self.function, self.arguments = self.library.decorate(program[0]), program[1]
        # Each of the first calls may take another way through onepass, so all are checked.
        times, fingerprints = zip(*(self.check() for _ in range(FIRST_CALLS)), strict=True)
        self.first_seconds = {"first": times[0], "first-five": sum(times)}
        self._is_quick = times[-1] < WARM_SECONDS / 20
        # The authors' ports return other things than the NumPy version, so only that version is checked.
        checked = fingerprints if self.column.is_exact else fingerprints[:1] * (self.column.port == "numpy")
        return checked, sum(each.nbytes for each in self.arguments if isinstance(each, np.ndarray))

    def fresh(self):
        return [self.library.copy(each) if isinstance(each, np.ndarray) else each for each in self.arguments]

    def check(self):
        """Return the time of one call, and the fingerprint of its results and arguments."""
        arguments, start = self.fresh(), perf_counter()
        result = self.function(*arguments)
        return perf_counter() - start, self.fingerprint(result, arguments)

    def fingerprint(self, result, arguments):
        things = [*arrays_in(result), *arguments]
        return Fingerprint.of([np.asarray(each) for each in things if each is not None])

    def warm(self):
        """Reach the steady state: native loops are compiled again as they go on running."""
        start = perf_counter()
        while self._is_quick and perf_counter() - start < WARM_SECONDS:
            self.function(*self.fresh())

    def time(self, mode, seconds):
        samples = [self.time_once(mode)]
        while mode == "hot" and (sum(samples) < seconds or (len(samples) < 3 and samples[0] < SLOW_SECONDS)):
            samples.append(self.time_once(mode))
        return median(samples)

    def time_once(self, mode):
        return self.first_seconds.get(mode) or timing.timed(partial(self.function, *self.fresh()))

    def unload(self):
        """Each program has processes of its own, which end with it."""


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), ProgramWorker())
