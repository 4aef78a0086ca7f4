"""Runs cases on every library: separate processes, the same data, checked first, then alternating rounds."""

import os
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import Pipe
from statistics import median_low
from time import perf_counter

import psutil
from tqdm import tqdm

from benchmarks.cases import Case
from benchmarks.fingerprint import Fingerprint
from benchmarks.libraries import COLUMNS, ROOT, limit_case
from benchmarks.machine import CORES, LAST_LEVEL_CACHE
from benchmarks.results import Row

ROUNDS = 5
ROUND_SECONDS = 0.0025
# A small case gets more and shorter rounds, so that a change in the machine's speed hits all libraries alike.
SMALL_CASE_BYTES, SMALL_CASE_CUTS = 128 << 10, 3
# A library that has spent this long on a case sits out the remaining rounds: the first few, and the rest.
FIRST_ROUNDS = 3
FIRST_PATIENCE_SECONDS, PATIENCE_SECONDS = 0.2, 0.04
# Operands this large leave nothing in the cache for the next call, so hot and paced are one measurement.
ALWAYS_COLD_BYTES = 2 * LAST_LEVEL_CACHE
# A library holds the operands, perhaps a copy in its own type, and a result.
FOOTPRINT_FACTOR = 2.5

AVX2_ENVIRONMENT = {
    "ONEPASS_MAX_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_FEATURES": "",
    "NUMBA_CPU_NAME": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class LibraryError(Exception):
    pass


class Process:
    """A worker, which is stopped between requests so that its idle threads cannot spin."""

    def __init__(self, name, environment, worker):
        self.name, self.worker = name, worker
        self.column = COLUMNS[name]
        self.environment = os.environ | {"OMP_NUM_THREADS": str(CORES)} | environment | self.column.environment
        self.child = None

    def start(self):
        self.connection, theirs = Pipe()
        with theirs:
            command = [self.column.python, "-m", f"benchmarks.{self.worker}", str(theirs.fileno())]
            self.child = subprocess.Popen(command, cwd=ROOT, env=self.environment, pass_fds=[theirs.fileno()])
        return self.ask("start", self.name)

    def ask(self, *request):
        if self.child is None:
            self.start()
        self.child.send_signal(signal.SIGCONT)
        try:
            self.connection.send(request)
            answer, error = self.connection.recv()
        except (EOFError, ConnectionError):
            status, self.child = self.child.wait(), None
            raise LibraryError(f"the process ended with status {status}") from None
        self.child.send_signal(signal.SIGSTOP)
        if error:
            raise LibraryError(error)
        return answer

    def close(self):
        if self.child is not None:
            self.child.kill()
            self.child.wait()
            self.child = None


class Runner:
    WORKER = "worker"
    LOADERS = CORES

    def __init__(self, names, effort=1, avx2=False, baseline=None):
        """`baseline` is the folder of another checkout of onepass, which then is a column too."""
        self.effort = effort
        self.versions = {}
        environment = AVX2_ENVIRONMENT if avx2 else {}
        names = dict.fromkeys(["numpy", *names])
        self.processes = [Process(name, environment, self.WORKER) for name in names if name != "baseline"]
        if baseline:
            self.processes.append(Process("baseline", environment | {"PYTHONPATH": str(baseline / "src")}, self.WORKER))
        self.threads = ThreadPoolExecutor(self.LOADERS)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.close()

    def run(self, list_name, texts, modes):
        """Measure the cases, with the libraries that take part in that list."""
        entrants = [process for process in self.processes if process.column.enters(list_name)]
        list(self.threads.map(self.start, [each for each in entrants if each.name not in self.versions]))
        present = [process for process in entrants if self.versions[process.name]]
        return [self.measure(text, present, modes) for text in tqdm(texts, list_name, unit="case", disable=None)]

    def start(self, process):
        try:
            self.versions[process.name] = process.start()
        except (LibraryError, FileNotFoundError) as error:
            self.versions[process.name] = None
            tqdm.write(f"{process.name} is missing: {error}", sys.stderr)

    def measure(self, text, processes, modes):
        footprint = FOOTPRINT_FACTOR * Case.parse(text).nbytes
        together = max(1, int(psutil.virtual_memory().available / 2 / (footprint + 1)))
        trial = Trial(text, modes, self.effort)
        # Only a case of gigabytes takes more than one group.
        for first in range(0, len(processes), together):
            trial.run(processes[first : first + together], self.threads)
        return trial.row()


class ProgramRunner(Runner):
    """For whole programs. Their first calls are timed, so each has new processes, which load it one at a time."""

    WORKER = "npbench"
    LOADERS = 1

    def __init__(self, *arguments, saved=None, **keywords):
        """For the cases among the `saved` rows, NumPy does not run again: some take it seconds."""
        super().__init__(*arguments, **keywords)
        self.saved = saved or {}

    def measure(self, text, processes, modes):
        trial = Trial(text, modes, self.effort)
        if (earlier := self.saved.get(text)) and earlier.digest:
            trial.expected, trial.read = Fingerprint(0, 0, earlier.digest, ()), earlier.bytes_moved
            processes = processes[1:]
        trial.run(processes, self.threads)
        for process in processes:
            process.close()
        return trial.row()


class LoopRunner(ProgramRunner):
    WORKER = "loops"


class WholeProgramRunner(Runner):
    """In each round a library runs the program in one process with an empty disk cache, and twice in a second one."""

    WORKER = "programs"
    ROUNDS = 3

    def measure(self, text, processes, modes):
        trial, peaks = Trial(text, modes, self.effort), defaultdict(list)

        def run(process, mode):
            if mode != "hot":
                process.close()
            if answer := trial.ask(process, "run", text, mode != "hot"):
                seconds, peak, fingerprint = answer
                trial.samples[mode][process.name].append(seconds)
                peaks[process.name] += [peak] * (mode == "filled-cache")
            trial.check(process, answer and ([fingerprint], 0))

        for _ in range(max(1, round(self.ROUNDS * self.effort))):
            for process in processes:
                with tempfile.TemporaryDirectory() as process.environment["ONEPASS_CACHE_DIR"]:
                    for mode in modes:
                        run(process, mode)
                    process.close()
        return replace(trial.row(), peak_bytes={name: median_low(each) for name, each in peaks.items() if each})


class Trial:
    """The measurement of one case. NumPy must be the first library, since it is the reference."""

    def __init__(self, text, modes, effort):
        self.text, self.modes, self.effort = text, modes, effort
        self.expected = self.read = None
        self.samples = defaultdict(lambda: defaultdict(list))
        self.backends, self.faults = {}, {}

    def run(self, processes, threads):
        libraries = [process for process in processes if process.name != "limit"]
        answers = threads.map(lambda process: self.ask(process, "load", self.text, self.modes), libraries)
        ready = [
            process for process, answer in zip(libraries, list(answers), strict=True) if self.check(process, answer)
        ]
        for limit in set(processes) - set(libraries):
            self.ask(limit, "load", limit_case(self.read, self.expected.nbytes), ["hot"])
            ready.append(limit)
        if not {"new-shape", "new-length"} & set(self.modes):
            ready = [process for process in ready if self.warm(process)]
        for mode in self.modes:
            if not (mode == "paced" and self.always_cold):
                self.alternate(ready, mode)
            elif "hot" not in self.modes:
                self.alternate(ready, "hot")
        list(threads.map(lambda process: self.ask(process, "unload"), processes))

    @property
    def always_cold(self):
        return self.read > ALWAYS_COLD_BYTES

    def ask(self, process, *request):
        try:
            return process.ask(*request)
        except LibraryError as error:
            return self.fault(process, str(error).splitlines()[0])

    def fault(self, process, message):
        if process.name not in self.faults:
            self.faults[process.name] = message
            tqdm.write(f"{process.name} on {self.text}: {message}", sys.stderr)

    def check(self, process, answer):
        if answer is None:
            if process.name == "numpy":
                raise SystemExit(f"NumPy cannot run the case {self.text!r}")
            return False
        fingerprints, read = answer
        if process.name == "numpy" and self.expected is None:
            self.expected, self.read = fingerprints[0], read
        agrees = self.expected.equals if process.column.is_exact else self.expected.resembles
        return all(map(agrees, fingerprints)) or self.fault(process, "the result differs from NumPy's")

    def warm(self, process):
        if backend := self.ask(process, "warm"):
            self.backends[process.name] = backend
        # What oneDNN refuses runs on the next back end, and must not count as oneDNN's time.
        return process.column.backend in (None, backend)

    def alternate(self, processes, mode):
        spent = dict.fromkeys(processes, 0.0)
        cuts = SMALL_CASE_CUTS if self.read < SMALL_CASE_BYTES and mode == "hot" else 1
        is_once = self.always_cold and mode != "new-length"
        request = ("time_once", mode) if is_once else ("time", mode, ROUND_SECONDS / cuts)
        for number in range(max(1, round(ROUNDS * cuts * self.effort))):
            patience = FIRST_PATIENCE_SECONDS if number < FIRST_ROUNDS else PATIENCE_SECONDS
            for process in processes:
                if spent[process] < patience * self.effort:
                    start = perf_counter()
                    if seconds := self.ask(process, *request):
                        self.samples[mode][process.name].append(seconds)
                    spent[process] += perf_counter() - start

    def row(self):
        seconds = {
            mode: {name: median_low(samples) for name, samples in by_name.items() if name not in self.faults}
            for mode, by_name in self.samples.items()
        }
        if "paced" in self.modes and self.always_cold:
            seconds["paced"] = {name: time for name, time in seconds["hot"].items() if name != "limit"}
        return Row(
            self.text, self.read + self.expected.nbytes, seconds, self.backends, self.faults, self.expected.digest
        )
