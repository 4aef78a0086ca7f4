"""Masked stores, predicates, positions, several indices and times, written by hand and compared with NumPy."""

import itertools
import mmap

import numpy as np
import pytest
from guarding import guarded
from judging import LAYOUTS, assert_same, noise
from lowered import run

from onepass.ir.builder import BOOL, INT64, Expression, Index, number
from onepass.ir.opcodes import COMPARISONS, OPCODES, serves
from onepass.ir.problem import NOWHERE, View

RANDOM = np.random.default_rng(0)
SHAPES = [(5,), (1003,), (300, 3), (40, 77)]


def compute(formula, out, *inputs, where=None):
    """Stores `formula(expression, *views)` in `out`; under a predicate, if there is a mask."""

    def lower(out, *rest):
        expression = Expression(out.shape, out.dtype)
        if where is None:
            expression.store(out, formula(expression, *rest[:-1]))
        else:
            mask = expression.load(rest[-2])
            with expression.predicated(mask):
                value = formula(expression, *rest[:-2])
            expression.store(out, value, where=mask)
        return [(expression.region(),)]

    return run(lower, out, *inputs, *([] if where is None else [where]))


@pytest.mark.parametrize("layout", ["c", "every_other"])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_masked_store(shape, dtype, layout):
    values = noise(shape, dtype, 1)
    for mask in (
        RANDOM.random(shape) < 0.5,
        np.arange(values.size).reshape(shape) % 700 < 400,
        noise(shape, "?")[..., :1],
    ):
        out = guarded(LAYOUTS[layout](noise(shape, dtype)), True)
        expected = np.where(mask, values, out)
        assert compute(Expression.load, out, values, where=mask)
        assert_same(out.copy(), expected)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_items_that_are_not_chosen_are_not_even_put_back(dtype):
    """The last few lie on a page that cannot be touched."""
    count = mmap.PAGESIZE // np.dtype(dtype).itemsize - 5
    chosen = guarded(np.zeros(count, dtype), True)
    out, mask = np.lib.stride_tricks.as_strided(chosen, (count + 200,)), np.arange(count + 200) < count
    assert compute(Expression.load, out, np.ones((), dtype), where=mask)
    assert chosen.all()


SIGNALLING = [
    (name, dtype)
    for name, opcode in OPCODES.items()
    for dtype in map(np.dtype, ["i1", "i8", "f2", "f4", "f8"])
    if hasattr(np, name) and serves(name, number(dtype)) and dtype.kind in opcode.signals
]


@pytest.mark.parametrize(("name", "dtype"), SIGNALLING)
def test_lanes_that_are_not_chosen_raise_nothing(name, dtype):
    ufunc, mask = getattr(np, name), noise(3001, "?")
    worst = [0, -1, np.iinfo(dtype).min] if dtype.kind == "i" else [0, -1, np.inf, np.finfo(dtype).max]
    pool = np.concatenate([np.array(worst * 99, dtype), noise(400, dtype)])
    inputs = [np.where(mask, dtype.type(1), RANDOM.choice(pool, 3001)) for _ in range(ufunc.nin)]

    def twice(expression, *views):
        first, *others = map(expression.load, views)
        return expression.cast(expression.apply(name, expression.apply(name, first, *others), *others), INT64)

    out, once = np.zeros(3001, "i8"), ufunc(*[each[mask] for each in inputs])
    with np.errstate(all="raise"):
        assert compute(twice, out, *inputs, where=mask)
    assert_same(out[mask], ufunc(once, *[each[mask] for each in inputs[1:]]).astype("i8"))


def test_a_chosen_lane_still_raises():
    def inverse(expression, x):
        return expression.apply("reciprocal", expression.load(x))

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compute(inverse, np.zeros(99), np.zeros(99), where=np.arange(99) == 50)


def gathering(expression, table, *indices):
    tables = zip(map(expression.load, indices), table.shape, table.strides, strict=False)
    return expression.gather(table.splice(0, len(indices), 0), *itertools.starmap(Index, tables))


def test_only_a_chosen_index_can_be_bad():
    table, indices, out = noise(50, "f4"), RANDOM.integers(-100, 100, 999), np.zeros(999, "f4")
    mask = (indices >= -50) & (indices < 50)
    assert compute(gathering, out, table, indices, where=mask)
    assert_same(out[mask], table[indices[mask]])
    assert not compute(gathering, out, table, indices, where=indices >= -51)


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16", "V12"])
@pytest.mark.parametrize("layout", ["c", "reversed"])
@pytest.mark.parametrize(
    ("shapes", "row"),
    [
        ([(999,)] * 3, ()),
        ([(70, 1), (1, 99)], ()),
        ([(300, 1), (1, 3), ()], ()),
        ([(30, 99), (99,)], ()),
        ([(999, 1)] * 2, (3,)),
        ([(20, 1, 1), (200, 1)], (3,)),
        ([(99, 1)] * 2, (40,)),
    ],
)
def test_several_indices(shapes, row, layout, dtype):
    table = guarded(LAYOUTS[layout](noise((*(9, 11, 13)[: len(shapes)], *row), dtype)), True)
    indices = [
        RANDOM.integers(-9, 9, shape).astype(kind) for shape, kind in zip(shapes, ("i8", "i4", "i1"), strict=False)
    ]
    expected = table[tuple(each[..., 0] if row else each for each in indices)].copy()
    out = np.zeros_like(expected)
    assert compute(gathering, out, table, *indices)
    assert_same(out, expected)
    indices[-1].flat[-1] = 13
    assert not compute(gathering, out, table, *indices)


@pytest.mark.parametrize("layout", ["c", "fortran", "reversed"])
@pytest.mark.parametrize("shape", [*SHAPES, (70, 50, 90)])
def test_positions(shape, layout):
    steps, out = (7, -1, 1000)[: len(shape)], LAYOUTS[layout](np.zeros(shape, "i8"))
    assert compute(lambda expression: expression.position(View(NOWHERE, BOOL, shape, steps, -3)), out)
    assert np.array_equal(out, np.tensordot(steps, np.indices(shape), 1) - 3)


def applying(name, result):
    return lambda expression, *views: expression.apply(name, *map(expression.load, views), result=result)


@pytest.mark.parametrize("name", [*COMPARISONS, "add", "subtract", "isnat"])
def test_times(name):
    ufunc, corners = getattr(np, name), np.array([-(2**63), -(2**61), -1, 0, 1, 2**61]).view("m8[s]")
    inputs = [np.resize(each, 99) for each in np.meshgrid(corners, corners)][: ufunc.nin]
    expected = ufunc(*inputs)
    out = np.zeros_like(expected)
    assert compute(applying(name, expected.dtype), out, *inputs)
    assert_same(out, expected)


@pytest.mark.parametrize(("name", "left", "right"), [("add", 2**62, 2**62), ("subtract", -(2**62), 2**62 + 1)])
def test_a_time_that_overflows_is_left_to_numpy(name, left, right):
    inputs = [np.full(99, each).view("m8[s]") for each in (left, right)]
    assert not compute(applying(name, inputs[0].dtype), np.zeros_like(inputs[0]), *inputs)
