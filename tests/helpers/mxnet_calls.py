"""Operator code in MXNet's spelling. It runs unchanged on MXNet 2.0.0b1 and on `onepass.mx`.

As a script, in MXNet's own environment, it writes down what MXNet makes of every call: `make test-mxnet`.
"""

import importlib
import itertools
import json
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy


def counted(*shape, dtype="float32"):
    return numpy.arange(1, numpy.prod(shape) + 1).reshape(shape).astype(dtype)


def calls():
    """Python expressions over `np`, `nd`, and the arrays `a(*shape)` of `np` and `d(*shape)` of `nd`."""
    for space in ("np", "nd"):
        yield from (f"{space}.array({each})" for each in ("[1, 2]", "[[True], [False]]", "[1.5], dtype='int32'"))
        for dtype in ("float64", "float16", "int32", "int64", "uint8"):
            yield f"{space}.array(counted(2, 3, dtype={dtype!r}))"
            yield f"{space}.array({space}.array([1, 2], dtype={dtype!r}))"
    yield from ("np.array(3)", "np.zeros((2, 3))", "np.ones(4)", "np.ones(())", "np.zeros(2, dtype=np.int64)")
    yield from ("np.round(np.array([0.4, 0.6, -1.7, 0.5, 1.5, 2.5]))", "np.round(np.array([1.26, 14.0]), 1)")
    yield from ("a(2, 3).astype(np.int32)", "a(2, 3).astype('float16')", "a(3).astype(np.bool_)")
    for arguments in ("", "-1, 1, (2, 3)", "size=5", "low=2, high=3, size=(4,), dtype='float64'"):
        yield f"np.random.uniform({arguments}) < 5"
        yield f"np.zeros(1, dtype=np.random.uniform({arguments}).dtype)"

    for mask in ("[1, 0, 0.3]", "[[0], [-2]]", "[[1, 0, 1], [0, 0, 1]], dtype='bool'", "[0, 7, 0], dtype='int32'"):
        for x, y in (("a(2, 3)", "a(2, 3) + 10"), ("a(3)", "a(2, 1) + 10"), ("a(2, 3)", "2.5"), ("7", "a(3)")):
            yield f"np.where(np.array({mask}), {x}, {y})"
    for dtype, scalar in itertools.product(("float64", "float16", "int32", "int64", "uint8"), (2.7, 3, -1)):
        yield f"np.where(np.array([1, 0]), a(2, dtype={dtype!r}), {scalar})"
    yield from ("np.where(np.array([1, 0]), 1, 2)", "np.where(np.array([1, 0]), 1.5, 2)")
    yield from ("np.where(condition=np.array([0, 1]), y=a(2), x=a(2) + 10)", "np.where(np.array([[0, 1], [1, 0]]))")
    yield from ("np.where(a(2), a(3), a(3))", "np.where(a(2), a(2))")

    indices = ("[0, 2]", "[[1.9], [0.2]]", "[2.5]", "[-0.5]", "[-1]", "[3]", "[-7, 40.6]", "[-1.5, 11]")
    for each, mode in itertools.product(indices, ("raise", "clip", "wrap")):
        yield from (f"np.take(a(3, 4), np.array({each}), {axis}, {mode!r})" for axis in (None, 0, -1))
        yield f"np.take(a(3, 4), np.array({each}, dtype='int32'), axis=0, mode={mode!r})"
        yield f"nd.take(d(3, 4), nd.array({each}), axis=1, mode={mode!r})"
    for each in indices:
        yield from (f"np.take(a(3, 4), np.array({each}))", f"nd.take(d(3, 4), nd.array({each}))")
    yield from ("np.take(a(3, 4), np.array(5))", "np.take(a(3, 4), a(2), 2)", "np.take(a(4), a(2), None, 'nearest')")
    yield from ("np.take(a(4), a(2), 0, 'clip', np.zeros(2))", "nd.take(d(4), d(2), out=d(2))")

    for cuts in (1, 2, 3, 4, [1, 3], (2,)):
        for name in ("split", "array_split"):
            yield f"np.{name}(a(4, 6), {cuts})"
            yield f"np.{name}(a(4, 6), axis=-1, indices_or_sections={cuts})"
        yield from (f"np.{name}(a(4, 6, 4), {cuts})" for name in ("hsplit", "vsplit", "dsplit"))
    yield from ("np.hsplit(a(6), 3)", "np.vsplit(a(6), 3)", "np.dsplit(a(6, 2), 2)")
    for count, keywords in itertools.product((1, 2, 4), ("", "axis=0", "axis=-1", "squeeze_axis=True")):
        yield f"nd.split(d(2, 4, 6), {count}, {keywords})"
    yield "nd.split(data=d(2, 3), num_outputs=2, axis=0, squeeze_axis=True)"

    for mask in ("[1, 0]", "[[1, 0, 2], [0, 0, -1]]", "[1, 0, 1]", "[[1], [0]]"):
        yield f"nd.where(nd.array({mask}), d(2, 3), d(2, 3) + 10)"
    yield from ("nd.where(nd.array([0, 1]), d(2, 2), d(2, 2) + 10)", "nd.where(d(2), d(2, 3), d(2, 1))")
    for name in ("elemwise_add", "add_n", "ElementWiseSum"):
        for others in ("d(2, 3)", "d(3)", "d(2, 3, dtype='float64')", "d(2, 3), out=d(2, 3)", "d(2, 3), out=d(3, 3)"):
            yield f"nd.{name}(d(2, 3), {others})"
        yield f"nd.{name}(d(4, dtype='int32'), d(4, dtype='int32'))"
    yield from ("nd.elemwise_add(lhs=d(2), rhs=d(2))", "nd.add_n(d(3))", "nd.add_n(*[d(300, 20)] * 21)")


def outcome(mx, call):
    """The dtype, shape and values of what a call gives, or "error"."""

    def maker(space):
        return lambda *shape, dtype="float32": space.array(counted(*shape), dtype=dtype)

    def written(result):
        if isinstance(result, list | tuple):
            return [written(each) for each in result]
        values = result.asnumpy() if hasattr(result, "asnumpy") else numpy.asarray(result)
        return {"dtype": values.dtype.name, "shape": list(values.shape), "values": values.tolist()}

    try:
        return written(eval(call, {"np": mx.np, "nd": mx.nd, "a": maker(mx.np), "d": maker(mx.nd), "counted": counted}))
    except (ValueError, TypeError, IndexError, OverflowError, RuntimeError):  # MXNetError is a RuntimeError.
        return "error"


def mxnet_outcome(call):
    return outcome(sys.modules["mxnet"], call)


def record(path):
    """MXNet crashes on some bad arguments, so it works in a process that can be replaced."""
    importlib.import_module("mxnet")
    outcomes, worker = {}, ProcessPoolExecutor(1)
    for call in calls():
        try:
            outcomes[call] = worker.submit(mxnet_outcome, call).result()
        except BrokenProcessPool:
            outcomes[call], worker = "error", ProcessPoolExecutor(1)
    worker.shutdown()
    Path(path).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    record(sys.argv[1])
