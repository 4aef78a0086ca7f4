"""MXNet 2.0's spelling of the operators: its names and defaults, over the same primitives.

>>> from onepass import mx
>>> mx.nd.take(mx.nd.array([10, 20, 30]), mx.nd.array([2, 7])).asnumpy()
array([30., 30.], dtype=float32)
"""

from onepass.mx import ndarray, numpy

nd, np = ndarray, numpy

__all__ = ["nd", "ndarray", "np", "numpy"]
