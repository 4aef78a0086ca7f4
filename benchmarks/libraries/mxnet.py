"""MXNet's spelling, which serves both MXNet itself and `onepass.mx`."""

from functools import partial

import numpy as np

from benchmarks.cases import arrays_in
from benchmarks.libraries import Library, look_up

NAMES = ("where", "take", "add", "concatenate", "stack")


def spelling(mx, version):
    table = {name: vars(mx.np)[name] for name in NAMES if name in vars(mx.np)} | {"split": mx.np.array_split}

    def is_elementwise_add(case):
        return case.name == "add" and case.uniform

    def spell(case):
        function = mx.nd.elemwise_add if is_elementwise_add(case) else look_up(table, case)
        return partial(finish, function) if function and case.dense else None

    def convert(case, operand, stored):
        return (mx.nd if is_elementwise_add(case) else mx.np).array(stored, dtype=stored.dtype)

    def finish(function, *arguments):
        result = function(*arguments)
        arrays_in(result)[-1].wait_to_read()
        return result

    def to_numpy(array):
        return np.asarray(array) if isinstance(array, np.ndarray) else array.asnumpy()

    return Library(version, spell, convert, to_numpy)


def original():
    import mxnet

    return spelling(mxnet, mxnet.__version__)
