"""The worker of list P. It runs one program, and imports onepass only on the clock."""

import compileall
import importlib
import importlib.util
import operator
import re
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import numpy as np
import numpy.random  # NumPy would import it on first use, which is on the clock.

from benchmarks.fingerprint import Fingerprint
from benchmarks.programs import PROGRAMS
from benchmarks.worker import serve


def as_a_script(program):
    """With no decorator, as under `python -m onepass`."""
    from onepass import scripts

    space = {"__name__": "__main__", "__builtins__": __builtins__, "main": program.main}
    scripts.run(compile("results = main()", "script.py", "exec"), space, "script.py")
    return space.pop("results")


class WholeProgramWorker:
    def start(self, name):
        self.name = name
        if name == "numpy":
            return np.__version__
        source = Path(importlib.util.find_spec("onepass").origin)
        # pip does this when it installs a package, but not for a checkout.
        compileall.compile_dir(source.parent, quiet=1)
        return re.search(r'__version__ = "(.*)"', source.read_text())[1]

    def run(self, name, is_first):
        """Return the time of one run, the process's peak memory so far, and the fingerprint of the results."""
        module, decorated = PROGRAMS[name]
        program = importlib.import_module(f"benchmarks.programs.{module}")
        start = perf_counter()
        if is_first and self.name not in ("numpy", "script"):
            import onepass

            for path in decorated.split():
                owner, _, attribute = path.rpartition(".")
                owner = operator.attrgetter(owner)(program) if owner else program
                setattr(owner, attribute, onepass.fuse(getattr(owner, attribute)))
        results = as_a_script(program) if self.name == "script" else program.main()
        seconds = perf_counter() - start
        # Unlike `getrusage`, this leaves out the parent's memory from before the `exec`.
        peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10
        return seconds, peak, Fingerprint.of_values(results)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), WholeProgramWorker())
