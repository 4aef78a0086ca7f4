"""Each operator against NumPy, on kernels, across dtypes and layouts."""

import functools

import numpy as np
import pytest
from judging import INTEGERS, ITEMS, LAYOUTS, NUMBERS, assert_same, check, noise, running_on

import onepass as op

UFUNCS = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
SHAPE = (37, 131)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs(name, dtype):
    x, y = noise(SHAPE, dtype, 1), noise(SHAPE, dtype, 2)
    if (name, dtype) == ("subtract", "?"):
        with pytest.raises(TypeError, match="boolean subtract"), op.using(backend="jit"):
            op.subtract(x, y)
    elif dtype[0] == "c" and name not in ("add", "subtract"):
        with op.using(backend="jit"), op.profile() as profile, np.errstate(all="ignore"):
            assert_same(getattr(op, name)(x, y), getattr(np, name)(x, y))
        assert f"no kernel has {name}" in profile.events[0].reason
    else:
        check(lambda library: getattr(library, name)(x, y), computed=True)


@pytest.mark.parametrize("second", NUMBERS)
@pytest.mark.parametrize("first", NUMBERS)
def test_promotion(first, second):
    mask, x, y = noise(300, "?"), noise(300, first, 1), noise(300, second, 2)
    check(lambda library: library.where(mask, x, y))
    check(lambda library: library.add(x, y), computed=True)


@pytest.mark.parametrize("scalar", [True, 7, 0.1, 2j, np.float64(0.1), np.int8(-3), np.array(2.5, "f4")], ids=repr)
@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4"])
def test_scalars(dtype, scalar):
    mask, x = noise(100, "?"), noise(100, dtype)
    check(lambda library: library.add(scalar, x), computed=True)
    check(lambda library: library.where(mask, x, scalar))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_where_conditions(dtype):
    condition, x, y = noise(SHAPE, dtype), noise(SHAPE, "f4", 1), noise(SHAPE, "f4", 2)
    condition[::2, ::3] = 0
    check(lambda library: library.where(condition, x, y))


@pytest.mark.parametrize("dtype", ITEMS)
def test_moves_of_every_item(dtype):
    mask, x, y = noise(SHAPE, "?"), noise(SHAPE, dtype, 1), noise(SHAPE, dtype, 2)
    indices = np.random.default_rng(0).integers(-37, 37, (5, 9))
    check(lambda library: library.where(mask, x, y))
    check(lambda library: library.ascontiguousarray(x.T))
    for axis in (0, 1):
        check(lambda library, axis=axis: library.take(x, indices, axis))
        check(lambda library, axis=axis: library.concatenate([x, y, x], axis))
    check(lambda library: library.stack([x, y, x], -1))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, dtype):
    plain, mask = noise((3, 70, 67), dtype, 1), LAYOUTS[layout](noise((3, 70, 67), "?"))
    x = LAYOUTS[layout](noise(plain.shape, dtype, 2))
    indices = LAYOUTS[layout](np.random.default_rng(0).integers(0, 3, plain.shape))
    check(lambda library: library.add(x, plain), computed=True)
    check(lambda library: library.add(x, x), computed=True)
    check(lambda library: library.where(mask, x, plain[0]))
    for axis in (None, 0, 2):
        check(lambda library, axis=axis: library.take(x, indices[0, 0], axis))
        check(lambda library, axis=axis: library.concatenate([x, x], axis))
    check(lambda library: library.take_along_axis(x, indices, 1))
    with running_on():
        assert_same(op.array_split(x, 4, 1, copy=True), [piece.copy() for piece in np.array_split(x, 4, 1)])


@pytest.mark.parametrize("other", [(), (1,), (131,), (37, 1), (5, 1, 1), (5, 1, 131)], ids=str)
def test_broadcasting(other):
    x, y = noise(SHAPE, "f4", 1), noise(other, "f4", 2)
    check(lambda library: library.subtract(y, x), computed=True)
    check(lambda library: library.where(y > 0, x, y))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 9, 15, 16, 17])
def test_short_rows(width, dtype):
    x, row, column = noise((301, width), dtype, 1), noise(width, dtype, 2), noise((301, 1), dtype, 3)
    rows, channels = np.random.default_rng(0).integers(-301, 301, 500), np.arange(width)[::-1].copy()
    check(lambda library: library.divide(x, row), computed=True)
    check(lambda library: library.where(column > 9, x, row))
    check(lambda library: library.take(x, rows, 0))
    check(lambda library: library.take(x, channels, 1))
    check(lambda library: library.ascontiguousarray(np.asfortranarray(x)))
    check(lambda library: library.stack(list(x.T.copy()), 1))
    with running_on():
        assert_same(op.hsplit(x, width, copy=True), [piece.copy() for piece in np.hsplit(x, width)])


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
@pytest.mark.parametrize("dtype", ["?", *INTEGERS[:-1]])
def test_take_modes(dtype, mode):
    table, reach = noise((100, 70), "f4"), 70 if mode == "raise" else 1000
    indices = np.random.default_rng(0).integers(0 if dtype[0] == "u" else -reach, reach, 333).astype(dtype)
    for axis in (0, 1):
        check(lambda library, axis=axis: library.take(table, indices, axis, mode=mode))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", np.nan), ("i4", np.nan), ("u1", 9), ("c8", 1j), ("M8[s]", np.datetime64("NaT", "s"))]
)
@pytest.mark.parametrize("backend", ["jit", "numpy"])
def test_take_fills(backend, dtype, fill):
    table, indices = noise((50, 40), dtype), np.random.default_rng(0).integers(-5, 60, 200)
    expected = np.full((200, 40), fill, np.result_type(table, fill))
    found = (indices >= 0) & (indices < 50)
    expected[found] = table[indices[found]]
    with running_on(backend):
        assert_same(op.take(table, indices, 0, mode="fill", fill_value=fill), expected)
        assert_same(op.take(table[:, 0], indices, mode="fill", fill_value=fill), expected[:, 0].copy())


@pytest.mark.filterwarnings("ignore:The 'generic' unit")  # NumPy 2.5 deprecates a bare NaT.
def test_a_bare_nat_fills_any_unit():
    dates = np.array(["2000-01-01"], "M8[s]")
    with running_on():
        filled = op.take(dates, np.array([-1, 0]), mode="fill", fill_value=np.datetime64("NaT"))
    assert_same(filled, np.array(["NaT", "2000-01-01"], "M8[s]"))


@pytest.mark.parametrize("bad", [4000, -4001, 2**40])
@pytest.mark.parametrize("place", [0, 77_777, -1])
def test_a_bad_index_leaves_out_untouched(place, bad):
    table, indices, out = np.arange(4000.0), np.zeros(100_001, int), np.full(100_001, -1.0)
    indices[place] = bad
    for each in (None, out):
        with op.using(backend="jit"), pytest.raises(IndexError, match=f"index {bad} .* axis 0 with size 4000"):
            op.take(table, indices, out=each)
    assert (out == -1).all()


@pytest.mark.parametrize("cuts", [1, 2, 6, [], [5], [-2], [3, 1, 99], np.array([2, 2, 7])], ids=str)
@pytest.mark.parametrize("name", ["split", "array_split", "hsplit", "vsplit", "dsplit"])
def test_splits(name, cuts):
    x = noise((12, 18, 24), "f4")
    views = getattr(np, name)(x, cuts)
    assert_same(getattr(op, name)(x, cuts), views)
    assert all(np.shares_memory(piece, x) for piece in getattr(op, name)(x, cuts) if piece.size)
    out = [np.empty(view.shape, "f8", order="F") for view in views]
    with running_on(), np.errstate(invalid="ignore"):
        copies, filled = getattr(op, name)(x, cuts, copy=True), getattr(op, name)(x, cuts, out=out)
        assert_same(out, [np.asfortranarray(view.astype("f8")) for view in views])
    assert_same(copies, [view.copy() for view in views])
    assert all(piece.flags.owndata for piece in copies)
    assert list(map(id, filled)) == list(map(id, out))


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 50])
def test_add_n_adds_from_the_left(count):
    arrays = [np.random.default_rng(seed).normal(0, 10.0 ** (seed % 7), SHAPE).astype("f4") for seed in range(count)]
    expected = functools.reduce(np.add, arrays).copy()
    with running_on():
        assert_same(op.add_n(arrays), expected)
        assert op.add_n(arrays, out=arrays[0]) is arrays[0]
    assert_same(arrays[0], expected)


def test_add_n_promotes_step_by_step():
    arrays = [noise(500, dtype, seed) for seed, dtype in enumerate(["u1"] * 20 + ["i2"] * 20 + ["i8"])]
    expected = functools.reduce(np.add, arrays)
    with running_on():
        assert_same(op.add_n(arrays), expected)
        assert_same(op.add_n(arrays, out=arrays[-1]), expected)
