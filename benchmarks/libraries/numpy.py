"""NumPy: the reference for every result."""

from functools import partial

import numpy as np

from benchmarks.libraries import Library, look_up
from benchmarks.lists import ARITHMETIC
from benchmarks.pipelines import PIPELINES

SHARED_NAMES = (*ARITHMETIC, "where", "take", "take_along_axis", "concatenate", "stack", "ascontiguousarray")
WRITES_OUT = (*ARITHMETIC, "take", "split", "add_n", "concatenate", "stack")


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
    return Library(np.__version__, partial(look_up, table), writes_out=WRITES_OUT)


def indexing():
    """`a[:, indices]`, which unlike `np.take` does not first copy a strided array."""
    table = {"take": lambda array, indices, axis: array[(slice(None),) * axis + (indices,)]}
    return Library(np.__version__, partial(look_up, table))
