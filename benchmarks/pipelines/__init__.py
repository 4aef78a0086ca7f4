"""The functions of lists D, E, F and H, as a NumPy user would write them."""

import inspect
from types import FunctionType

from benchmarks.pipelines import elementwise, masks, reductions, transcendental

PIPELINES = {
    name: function
    for module in (elementwise, reductions, transcendental, masks)
    for name, function in inspect.getmembers(module, inspect.isfunction)
}
# For counting the bytes read: the positions of each table and of its indices.
GATHERS = {"embedding": {0: 3, 2: 4}, "loader": {0: 1}, "join": {0: 2, 1: 2}}


def ported(**modules):
    """Return every pipeline, with another library's modules in the place of `np` and `special`."""
    return {name: FunctionType(each.__code__, each.__globals__ | modules) for name, each in PIPELINES.items()}
