"""What the pickles in tests/project/pickles hold.

Each folder was written by the commit that it is named after, and must never be written again by a later one. To add a
release or a version of Python, run this in tests/helpers with that release and cloudpickle installed:

    python - ../project/pickles/COMMIT < pickled.py
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import onepass as op
from onepass import mx

SCALE = 3
CODE_FILE = "code-{}.{}.pickle".format(*sys.version_info)
"""cloudpickle sends bytecode, which only the same version of Python can run."""


@op.fuse
def affine(x, offset=1):
    return x * SCALE + offset


def undecorated(x):
    return np.where(x >= 0, x * SCALE + 1, 0)


def closure(factor):
    return op.fuse(lambda x, *, offset=1: x * factor + offset)


class Model:
    def __init__(self, weight):
        self.weight = weight

    @op.fuse
    def apply(self, x):
        return x * self.weight + 1

    @staticmethod
    @op.fuse
    def static(x):
        return x * SCALE + 1


def functions(module):
    """Each computes 3 x + 1."""
    return {
        "function": module.affine,
        "fused later": op.fuse(module.undecorated),
        "bound method": module.Model(SCALE).apply,
        "static method": module.Model.static,
    }


def later_things(module):
    """What the first release did not have."""
    return {
        "inexact": op.fuse(module.undecorated, exact=False),
        "sum": op.sum,
        "exp": op.exp,
        "a ufunc's method": op.add.reduce,
        "settings": op.config(),
        "cache counters": op.cache_info(),
        "pool counters": op.pool_info(),
    }


def write(folder):
    import cloudpickle
    import pickled

    def dump(name, dumps, groups):
        each = {(group, key): dumps(thing, 4) for group, things in groups.items() for key, thing in things.items()}
        (folder / name).write_bytes(pickle.dumps(each, 4))

    main = sys.modules["__main__"]
    arrays = {"np": mx.np.array([[1, 2], [3, 4]]), "nd": mx.nd.array([1, 2], dtype="int32")}
    public = {name: getattr(op, name) for name in op.__all__}
    groups = {"public": public, "mx": arrays, "module": functions(pickled), "script": functions(main)}
    groups["later"] = later_things(pickled)
    dump("names.pickle", pickle.dumps, groups)
    dump(CODE_FILE, cloudpickle.dumps, {"script": functions(main) | {"closure": closure(SCALE)}})


if __name__ == "__main__" and sys.argv[1:]:
    write(Path(sys.argv[1]))
