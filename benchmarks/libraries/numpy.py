"""NumPy: the reference for every result."""

import pkgutil
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.libraries import Library, look_up
from benchmarks.lists import ARITHMETIC
from benchmarks.pipelines import PIPELINES, ported, transcendental

SHARED_NAMES = (*ARITHMETIC, "where", "take", "take_along_axis", "concatenate", "stack", "ascontiguousarray")
WRITES_OUT = (*ARITHMETIC, "take", "split", "add_n", "concatenate", "stack")
MATH_FUNCTIONS = ("exp", "log", "tanh", "sin", "cos", "arcsin", "power", "erf")


def split(array, sections, axis, out=None):
    pieces = np.array_split(array, sections, axis)
    if out is None:
        return [piece.copy() for piece in pieces]
    for target, piece in zip(out, pieces, strict=True):
        np.copyto(target, piece)
    return out


def add_n(arrays, out=None):
    total = np.add(arrays[0], arrays[1], out=out)
    for array in arrays[2:]:
        total += array
    return total


def same_call():
    table = {name: getattr(np, name) for name in SHARED_NAMES} | {"split": split, "add_n": add_n} | PIPELINES
    return Library(np.__version__, lambda case: look_up(table | imported(case), case), writes_out=WRITES_OUT)


def imported(case):
    """Return a table of the one function that a case names by its module, or an empty one."""
    return {case.name: pkgutil.resolve_name(case.name)} if "." in case.name else {}


def inner_loops():
    """Only a pipeline's calls of math functions, on one core, into arrays that exist: a floor for exact results."""

    def spell(case):
        calls, results = [], []

        class Recorded(np.ndarray):
            def __array_ufunc__(self, ufunc, method, *operands, **keywords):
                operands = [np.asarray(each) if isinstance(each, Recorded) else each for each in operands]
                result = getattr(ufunc, method)(*operands, **keywords)
                if ufunc.__name__ in MATH_FUNCTIONS:
                    calls.append(partial(ufunc, *operands, out=np.empty_like(result)))
                return np.asarray(result).view(Recorded)

        def run(*arrays):
            if not results:
                # NumPy's `outer` would drop the subclass.
                namespace = SimpleNamespace(**vars(np) | {"outer": lambda x, y: x[:, None] * y})
                results.append(look_up(ported(np=namespace), case)(*(array.view(Recorded) for array in arrays)))
            for call in calls:
                call()
            return results[0]

        return run if case.name in vars(transcendental) else None

    return Library(np.__version__, spell)


def indexing():
    """`a[:, indices]`, which unlike `np.take` does not first copy a strided array."""
    table = {"take": lambda array, indices, axis: array[(slice(None),) * axis + (indices,)]}
    return Library(np.__version__, partial(look_up, table))
