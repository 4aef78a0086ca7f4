"""The worker of list N. It times a loop as `npbench.py` times a program."""

import copy
import inspect
import pkgutil
import sys
from multiprocessing.connection import Connection
from unittest import mock

import numpy as np

from benchmarks import loops
from benchmarks.fingerprint import Fingerprint
from benchmarks.loops import own, packaged
from benchmarks.npbench import ProgramWorker
from benchmarks.worker import serve


def with_options(decorator, forced):
    return lambda *arguments, **options: decorator(*arguments, **options | forced)


class LoopWorker(ProgramWorker):
    def read(self, name):
        random, options = np.random.default_rng(0), self.column.jit_options
        if name in loops.OWN.split():
            arguments = getattr(own, f"{name}_arguments")(random)
            if options is not None:
                import numba

                functions = inspect.getmembers(own, inspect.isfunction)
                vars(own).update({key: numba.njit(function, **options) for key, function in functions})
            return getattr(own, name), arguments

        import numba

        path, arguments = getattr(packaged, name)(random)
        patches = {each: with_options(getattr(numba, each), options or {}) for each in ("jit", "njit")}
        if options is None:
            numba.config.DISABLE_JIT = True
            # Some packages make generalised ufuncs on import, which fails without the JIT. No case calls one.
            patches["guvectorize"] = lambda *arguments, **options: lambda function: function
        with mock.patch.multiple(numba, **patches):
            return pkgutil.resolve_name(path), arguments

    def fresh(self):
        return copy.deepcopy(self.arguments)

    def fingerprint(self, result, arguments):
        return Fingerprint.of_values([result, arguments])


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), LoopWorker())
