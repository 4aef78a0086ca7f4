"""Every operator against NumPy on random calls: bits, dtype, layout, exception type and floating-point errors.

ONEPASS_FUZZ_CASES is how many cases the kernels get in all, and ONEPASS_FUZZ_SEED picks other ones.
"""

import functools
import itertools
import math
import os

import numpy as np
import pytest
from fuzzing import Call, run_cases
from judging import NUMBERS

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", 1600))
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", 0))

_PIECES = [1, 2, 2, 3, 3, 4, 4, 5, 8]


def _stored(result, out):
    """Where NumPy has no `out`, ours follows a ufunc's rules."""
    if out is None:
        return result
    if np.ndim(result) > out.ndim:
        raise ValueError
    np.copyto(out, result)
    return out


def _broadcast_inputs(case, count):
    layouts = itertools.islice(itertools.cycle(case.family.layouts), count)
    return [case.input(layout, case.broadcast(layout, case.shape)) for layout in layouts]


def ufunc(case):
    name = case.fixed.choice(["add", "add", "subtract", "multiply", "divide", "maximum", "minimum"])
    inputs = _broadcast_inputs(case, 2)
    # NumPy's complex product fuses its multiplications and additions only if `out` is apart from the inputs.
    out = case.output(case.shape, may_overlap=name != "multiply" or all(each.dtype.kind != "c" for each in inputs))
    return Call(name, getattr(np, name), tuple(inputs), {"out": out}, computes=True)


def add_n(case):
    def judge(arrays, out):
        if len(arrays) == 1:
            return _stored(np.copy(arrays[0], subok=type(arrays[0]) is not np.memmap), out)
        return np.add(functools.reduce(np.add, arrays[:-1]), arrays[-1], out=out)

    inputs = _broadcast_inputs(case, case.fixed.choice([1, 2, 3, 3, 3, 4, 4, 5, 17 if len(case.shape) < 2 else 3]))
    return Call("add_n", judge, (inputs,), {"out": case.output(case.shape)}, computes=True)


def where(case):
    mask, *layouts = case.family.layouts
    condition = case.input(mask, case.broadcast(mask, case.shape), case.fixed.choice(["?", "?", "?", None]))
    choices = [case.input(layout, case.broadcast(layout, case.shape)) for layout in layouts]
    keywords = {"out": case.output(case.shape)}
    return Call("where", lambda *inputs, out: _stored(np.where(*inputs), out), (condition, *choices), keywords)


def _extent(shape, axis):
    return math.prod(shape) if axis is None else (shape or (1,))[int(axis) % (len(shape) or 1)]


def _take(a, indices, axis, out, mode, fill_value=None):
    if mode == "wrap":  # NumPy wraps by repeated subtraction: for ever on an empty axis, and slowly on a scalar.
        on_empty = "raise" if np.lib.NumpyVersion(np.__version__) < "2.5.0" else "wrap"
        mode = {0: on_empty, 1: "clip"}.get(_extent(np.shape(a), axis), mode)
    if mode != "fill":
        return np.take(a, indices, axis, out, mode)
    np.take(np.zeros(np.shape(a)), [], axis)  # Raises for a bad axis.
    is_weak = type(fill_value) in (int, float, complex)
    dtype = np.result_type(np.asarray(a).dtype, fill_value if is_weak else np.asarray(fill_value).dtype)
    fill, indices = np.asarray(fill_value, dtype), np.asarray(indices, np.intp)
    a, axis = (np.ravel(a), 0) if axis is None else (np.atleast_1d(a), int(axis))
    padded = np.empty_like(a, dtype, shape=np.add(a.shape, np.arange(a.ndim) == axis % a.ndim))
    before = (slice(None),) * (axis % a.ndim)
    padded[*before, -1] = fill
    with np.errstate(invalid="ignore"):
        padded[*before, :-1] = a
    result = padded.take(np.where((indices >= 0) & (indices < a.shape[axis]), indices, -1), axis)
    if out is not None and out.shape != np.shape(result):
        raise ValueError
    return _stored(result, out)


def take(case):
    table, index, _ = case.family.layouts
    mode, axis = case.fixed.choice(["raise", "raise", "wrap", "clip", "fill"]), case.axis(len(case.shape), True)
    extent, place = _extent(case.shape, axis), 0 if axis is None else int(axis) % (len(case.shape) or 1)
    count = case.varied.randint(extent // 2, extent + 3)
    if math.prod(case.shape) < 5 * extent or axis is None:  # A look-up table.
        count = case.fixed.choice([count, case.varied.randint(500, 9000)])
    shape = case.fixed.choice([(count,), (count,), (count,), (3,), (), (count // 3, 3), (2, count // 2)])
    a, indices = case.input(table, case.shape), case.indices(index, shape, extent, 1 if mode == "raise" else 3)
    out = case.output(shape if axis is None else case.shape[:place] + shape + case.shape[place + 1 :])
    keywords = {"axis": axis, "out": out, "mode": mode}
    if mode == "fill":
        fills = [0, 7, True, np.nan, 1j, np.float32(2), np.array(-1, "i1"), 300] if a.dtype.kind in "biufc" else []
        keywords["fill_value"] = case.fixed.choice([*fills, np.ones((), a.dtype)])
    return Call("take", _take, (a, indices), keywords)


def take_along_axis(case):
    table, index, _ = case.family.layouts
    axis = case.axis(len(case.shape), True)
    extent = _extent(case.shape, axis)
    count = case.fixed.choice([1, 3, None, None]) or case.varied.randint(extent // 2, extent + 3)
    shapes = [
        [1 if repeats else each for each, repeats in zip(case.shape, layout.repeats, strict=False)]
        for layout in (table, index)
    ]
    if axis is None:
        shapes = [case.shape, [count]]
    elif case.shape:
        shapes[0][int(axis) % len(case.shape)], shapes[1][int(axis) % len(case.shape)] = extent, count
    inputs = case.input(table, shapes[0]), case.indices(index, case.sometimes_wrong(shapes[1]), extent, 1)

    def judge(arr, indices, axis):
        result = np.take_along_axis(arr, indices, axis)
        return np.asarray(result) if type(result) is np.memmap else result  # With no axis, NumPy 2.0 keeps the class.

    return Call("take_along_axis", judge, inputs, {"axis": axis})


def _unsafe_dtype(case):
    """A float that is out of an integer's range may become any value, and a signalling NaN may warn: use neither."""
    dtype = case.fixed.choice([None] * 25 + NUMBERS)
    case.is_tame |= dtype is not None and np.dtype(dtype).kind in "biu"
    return dtype


def join(case):
    name, count, dtype = case.fixed.choice(["concatenate", "stack"]), case.fixed.choice(_PIECES), _unsafe_dtype(case)
    rank = len(case.shape) + (name == "stack")
    axis = case.axis(rank, name == "concatenate")
    place, shapes = int(axis or 0) % (rank or 1), [list(case.shape) for _ in range(count)]
    if name == "stack":
        joined = (*case.shape[:place], count, *case.shape[place:])
    elif case.shape:
        shapes[-1][place] = case.fixed.choice([0, 1, 2, None, None, None]) or case.varied.randint(0, case.shape[place])
        joined = (*case.shape[:place], sum(shape[place] for shape in shapes), *case.shape[place + 1 :])
    if axis is None or not rank:
        joined = (sum(map(math.prod, shapes)),)
    layouts = itertools.cycle(case.family.layouts[: case.fixed.choice([1, 3])])
    pieces = [case.input(next(layouts), case.sometimes_wrong(shape)) for shape in shapes]
    keywords = {"axis": axis, "out": case.output(joined)}
    if dtype and not keywords["out"]:
        keywords |= {"dtype": dtype, "casting": case.fixed.choice(["unsafe", "unsafe", "same_kind", "safe", "no"])}
    return Call(name, getattr(np, name), (pieces,), keywords)


def ascontiguousarray(case):
    dtype = _unsafe_dtype(case)
    dtype = dtype and case.varied.choice([dtype, np.dtype(dtype), np.dtype(dtype).type])
    return Call("ascontiguousarray", np.ascontiguousarray, (case.input(case.family.layouts[0], case.shape), dtype), {})


def split(case):
    name = case.fixed.choice(["split", "array_split", "array_split", "array_split", "hsplit", "vsplit", "dsplit"])

    def judge(*arguments, out, copy):
        pieces = getattr(np, name)(*arguments)
        if out is None:
            return [piece.copy() for piece in pieces] if copy else pieces
        for piece, each in zip(pieces, out, strict=True):
            if piece.shape != each.shape:
                raise ValueError
            if not np.can_cast(piece.dtype, each.dtype, "same_kind"):
                raise TypeError
        return list(map(_stored, pieces, out))

    ary, axis = case.input(case.family.layouts[0], case.shape), [case.axis(len(case.shape))] * name.endswith("_split")
    if name == "split":
        axis = [case.axis(len(case.shape))]
    extent = _extent(case.shape, axis[0] if axis else "vhd".index(name[0]))
    points = sorted(case.varied.randint(0, extent) for _ in range(case.fixed.randint(0, 3)))
    sections = next(each for each in (case.fixed.randint(1, 5), 3, 2, 1) if name == "array_split" or not extent % each)
    cuts = case.fixed.choice([sections, sections, np.int32(sections), tuple(points), np.array(points), (1, -1), (3, 1)])
    try:
        shapes = [piece.shape for piece in getattr(np, name)(np.empty(case.shape, bool), cuts, *axis)]
    except (ValueError, IndexError, TypeError):
        shapes = [case.shape]
    out = case.family.out and [case.output(shape, may_overlap=len(shapes) == 1) for shape in shapes[:1]]
    out = out and out + [case.output(shape, may_overlap=False) for shape in shapes[1:]]
    return Call(name, judge, (ary, cuts, *axis), {"out": out, "copy": case.fixed.random() < 0.9})


MAKERS = [ufunc, add_n, where, take, take_along_axis, join, ascontiguousarray, split]
"""Each makes a `Call` from a `Case`."""


@pytest.mark.parametrize("make_call", MAKERS)
@pytest.mark.parametrize(("backend", "share"), [("jit", 1), ("numpy", 0.25), ("auto", 0.1)])
def test_random_calls(backend, share, make_call):
    tally = run_cases(make_call, backend, max(int(CASES * share) // len(MAKERS), 20), first_seed=SEED)
    assert tally.keys() == {"numpy"} if backend == "numpy" else tally.keys() <= {"numpy", "jit"}
    if backend == "jit":  # About two in three reach a kernel, but a short run may dwell on the others.
        assert tally["jit"] > tally.total() // 500 * 100
