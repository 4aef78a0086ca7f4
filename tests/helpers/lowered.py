"""Runs hand-made phases on arrays, with no operator or tracer in between."""

from onepass.backends.jit import primitive
from onepass.ir.problem import View
from onepass.staging.stages import assemble
from onepass.support import locks


def compiled(lower, *arrays):
    """A function of such arrays, which gives False if the kernels leave the call to NumPy.

    `lower` takes a view of each array and then `temporary`, and gives the phases.
    """
    views = [View(buffer, each.dtype, each.shape, each.strides) for buffer, each in enumerate(arrays)]
    temporaries = []

    def temporary(dtype, shape):
        temporaries.append(View.dense(len(views) + len(temporaries), dtype, shape))
        return temporaries[-1]

    phases = lower(*views, temporary)
    with locks.building:
        built = primitive.build(assemble("test", views, (), temporaries, phases, (), "list"))
    return lambda *operands: built.run(list(operands)) == []


def run(lower, *arrays):
    return compiled(lower, *arrays)(*arrays)
