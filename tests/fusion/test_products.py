"""Stacks of small matrices, and short sums of products."""

import random
import warnings

import numpy as np
import pytest
from judging import LAYOUTS, assert_same

import onepass as op
from onepass.graph import factorisations, product_order
from onepass.ir.problem import Refusal, View

ARRANGEMENTS = {
    **LAYOUTS,
    "transposed": lambda array: np.swapaxes(
        np.swapaxes(array, -1, -min(array.ndim, 2)).copy(), -1, -min(array.ndim, 2)
    ),
    "rolled": lambda array: np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0),
    "backward": lambda array: array[::-1].copy()[::-1],
}


def numbers(shape, dtype="f8", seed=0):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=shape) * (50 if np.dtype(dtype).kind in "iu" else 1)
    values = values + 1j * generator.normal(size=shape) if np.dtype(dtype).kind == "c" else values
    return (values.astype(int) if np.dtype(dtype).kind in "iu" else values).astype(dtype)


def run(function, *arguments, exact=True, calls=1):
    """Returns the result, and the operations that were in kernels."""
    fused = op.fuse(function, exact=exact)
    with op.using(backend="jit"), op.profile() as profile:
        results = [fused(*arguments) for _ in range(calls)]
    parts = [part for event in profile.events if event.backend == "jit" for part in event.parts]
    return results[-1], {name for part in parts if part.kind == "kernel" for name in part.name.split(", ")}


def check(function, *arguments, calls=1):
    result, names = run(function, *arguments, calls=calls)
    assert_same(result, function(*arguments), computed=True)
    return names


def check_roughly(function, *arguments):
    result, names = run(function, *arguments, exact=False)
    expected = function(*arguments)
    tolerance = 200 * np.finfo(expected.dtype).eps * abs(expected).max() if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)
    assert np.shape(result) == np.shape(expected) and result.flags.owndata == expected.flags.owndata
    if np.ndim(result):
        result[...] = expected
    assert_same(result if np.ndim(result) else expected, expected)
    return names


def positive_definite(shape, dtype):
    a = numbers(shape, dtype)
    return a @ a.mT.conj() + np.eye(shape[-1], dtype=dtype)


ALGEBRA = {
    "inv": lambda a, b: np.linalg.inv(a * 2) + b,
    "solve": lambda a, b: np.linalg.solve(a, b[..., :3] - 1) * 2,
    "solve with a vector": lambda a, b: np.linalg.solve(a, b[0, 0, 0]),
    "det": lambda a, b: np.linalg.det(a - b) * 2,
    "cholesky": lambda a, b: -np.linalg.cholesky(a),
    "eigvalsh": lambda a, b: np.linalg.eigvalsh(a).max(-1),
    "matmul": lambda a, b: (a + 1) @ b[0] - a,
    "matmul by its transpose": lambda a, b: b @ b.mT,
    "matmul by a vector": lambda a, b: (a @ b[0, 0, 0], b[0, 0, 0] @ a),
    "vecdot": lambda a, b: np.vecdot(a * 2, b) + 1,
}


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("name", ALGEBRA)
def test_a_stack_runs_numpys_loop_in_a_kernel(name, dtype):
    shape = (3, 70, 17, 17)
    assert name.split()[0] in check(ALGEBRA[name], positive_definite(shape, dtype), numbers(shape, dtype, 1), calls=2)


@pytest.mark.parametrize("layout", ARRANGEMENTS)
@pytest.mark.parametrize("name", ["inv", "det", "solve", "matmul", "vecdot"])
def test_a_stack_in_any_layout(name, layout):
    a, b = (ARRANGEMENTS[layout](numbers((5, 8, 16, 16), seed=seed)) for seed in range(2))
    function = getattr(np.linalg if name in ("inv", "det", "solve") else np, name)
    names = check(lambda *arrays: function(*arrays), *[a, b][: 1 if name in ("inv", "det") else 2])
    assert (name in names) == (layout not in ("reversed", "swapped", "unaligned"))


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_raises_from_its_statement(function):
    def update(a, before, after):
        before += 1
        function(a * 1)
        after += 1

    a, before, after = positive_definite((400, 16, 16), "f8"), np.zeros(100), np.zeros(100)
    fused = op.fuse(update)
    with op.using(backend="jit"):
        for _ in range(2):
            fused(a, before, after)
        a[250] = 0
        with pytest.raises(np.linalg.LinAlgError):
            fused(a, before, after)
    assert (before == 3).all() and (after == 2).all()


def test_a_stack_does_not_hide_the_errors_of_its_neighbours():
    a = positive_definite((64, 8, 8), "f8")
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        _, names = run(lambda a, zero: (np.linalg.inv(a + np.minimum(1 / zero, 0)), a), a, np.zeros_like(a))
    assert "inv" in names


def test_small_matrices_stay_with_lapack():
    assert not check(np.linalg.inv, numbers((500, 5, 5)))


TINY = {
    "inv": lambda a, b: np.linalg.inv(a),
    "solve": lambda a, b: np.linalg.solve(a, b[..., :2]),
    "solve for a column": lambda a, b: np.linalg.solve(a, b[..., :1]),
    "solve for one vector": lambda a, b: np.linalg.solve(a, b[-1, 0]),
    "det": lambda a, b: np.linalg.det(a),
    "cholesky": lambda a, b: np.linalg.cholesky(np.where(np.eye(a.shape[-1]), 30, a)),
}


@pytest.fixture
def known_lapack():
    if factorisations._search(np.linalg._umath_linalg.inv, (4, 4)) is None:
        assert not check(np.linalg.inv, numbers((500, 4, 4)))
        pytest.skip("the installed LAPACK rounds in another way")


@pytest.mark.parametrize("side", [1, 2, 3, 4])
@pytest.mark.parametrize("name", TINY)
def test_tiny_matrices_are_written_out_with_lapacks_bits(name, side, known_lapack):
    generator, shape = np.random.default_rng(side), (3001, side, side)
    values = ([0, -0.0, 1, -1, 2, 0.3], [0, -0.0, 1, -1, 1e-170, -1e-170, 1e-310])
    wide = numbers(shape) * 10.0 ** generator.integers(-4, 1, shape)
    a, b = (np.concatenate([*[generator.choice(each, shape) for each in values], wide]) for _ in range(2))
    is_regular = np.linalg.svd(a, compute_uv=False)[:, -1] > 1e-9
    result, names = run(TINY[name], a[is_regular], b[is_regular])
    assert name.split()[0] in names
    assert result.tobytes() == TINY[name](a[is_regular], b[is_regular]).tobytes()


@pytest.mark.parametrize("layout", ["transposed", "rolled", "backward", "c"])
def test_tiny_matrices_in_any_layout_and_in_single_precision(layout, known_lapack):
    a = ARRANGEMENTS[layout](numbers((20, 9, 2, 2), "f4" if layout == "c" else "f8"))
    assert {"inv", "solve"} <= check(lambda a: np.linalg.solve(a[0], np.linalg.inv(a * 2) + 1), a, calls=3)


@pytest.mark.parametrize("odd", [0, np.nan, np.inf, 1e-310, 1e308, -1e200])
@pytest.mark.parametrize("name", TINY)
def test_an_odd_item_in_a_tiny_matrix_has_numpys_outcome(name, odd):
    def outcome(function, *arguments):
        with warnings.catch_warnings(record=True, action="always") as log, np.errstate(all="warn"):
            try:
                result = function(*arguments)
            except np.linalg.LinAlgError as error:
                result = np.str_(error)
        return result, {str(each.message) for each in log}

    fused = op.fuse(TINY[name])
    for place in np.ndindex(2, 3, 3):
        arguments = np.tile(np.eye(3) * 2, (2, 200, 1, 1))
        arguments[place[0], -1, *place[1:]] = odd
        with op.using(backend="jit"):
            result, warned = outcome(fused, *arguments)
        expected, expected_warnings = outcome(TINY[name], *arguments)
        assert_same(result, expected, computed=True)
        assert warned == expected_warnings


@pytest.mark.parametrize("seed", range(4))
def test_random_products_of_tiny_matrices_have_numpys_bits(seed):
    generator, in_kernels = random.Random(seed), 0
    for _ in range(25):
        rows, terms, columns = (generator.choice([1, 2, 3, 3, 4, 5, 8]) for _ in range(3))
        stacks = generator.choice([((40,), (40,)), ((40,), ()), ((), (40,)), ((7, 1), (6,)), ((5, 9), (5, 9))])
        cores = [(rows, terms), (terms, columns)]
        if () in stacks and generator.random() < 0.5:
            cores[stacks.index(())] = (terms,)
        dtype = generator.choice(["f4", "f8", "f8", "i2"])
        a, b = (
            numbers(stack + core, dtype, generator.randrange(99)) for stack, core in zip(stacks, cores, strict=True)
        )
        if dtype != "i2":
            special = [0, -0.0, np.inf, np.nan, *np.finfo(dtype).tiny * np.array([1, -1])]
            for array in (a, b):
                array.flat[: array.size // 4] = generator.choices(special, [9, 9, 1, 1, 9, 9], k=array.size // 4)
        a, b = (ARRANGEMENTS[generator.choice(["c"] * 8 + [*ARRANGEMENTS])](each) for each in (a, b))
        print(a.shape, a.strides, b.shape, b.strides, dtype)
        with np.errstate(all="ignore"):
            in_kernels += "matmul" in check(lambda a, b: a @ b, a, b)
            if a.ndim > 2:
                check(lambda a: a @ a.mT, a)
    assert in_kernels >= 8


def test_an_order_of_summing_that_is_not_numpys_is_refused(monkeypatch):
    matrix = View.dense(0, np.dtype("f8"), (3, 3))
    try:
        found = product_order.of_matmul(matrix, matrix)
    except Refusal:
        found = None
    product_order._search.cache_clear()
    others = [each for each in product_order._CANDIDATES if not found or each.is_fused != found.is_fused]
    monkeypatch.setattr(product_order, "_CANDIDATES", others)
    try:
        with pytest.raises(Refusal, match="another order"):
            product_order.of_matmul(matrix, matrix)
    finally:
        product_order._search.cache_clear()


SHORT_SUMS = {
    "matmul": (lambda a, b: np.clip(a @ b.T, 0, 1), (20, 30, 3), (4, 3)),
    "matmul by a vector": (lambda a, b: a @ b, (200, 3), (3,)),
    "dot": (lambda a, b: a.dot(b), (20, 30, 3), (3, 4)),
    "dot by a vector": (lambda a, b: np.dot(a, b), (200, 4), (4,)),
    "dot by tensordot": (lambda a, b: np.tensordot(a, b, ([0, -1], [1, 0])), (2, 90, 3), (3, 2, 4)),
    "dot by a count of axes": (lambda a, b: np.tensordot(b, a, 1), (3, 20, 30), (3, 3)),
    "einsum": (lambda a, b: np.einsum("ij,...j->...i", b, a), (20, 30, 3), (3, 3)),
    "einsum with no arrow": (lambda a, b: np.einsum("nBa, a", a, b), (90, 2, 3), (3,)),
    "einsum of three": (lambda a, b: np.einsum("ni,ij,nj->n", a, b, a), (200, 2), (2, 2)),
    "einsum of a diagonal": (lambda a, b: np.einsum("nii,n->n", a, b), (200, 3, 3), (200,)),
    "einsum that broadcasts": (lambda a, b: np.einsum("...k,...k", a, b), (20, 1, 3), (30, 1)),
    "einsum of long rows": (lambda a, b: np.einsum("ij,ij->i", a, b), (30, 200), (30, 200)),
    "einsum of long columns": (lambda a, b: np.einsum("k...i,k->i...", a, b), (50, 4, 5, 6), (50,)),
    "einsum to a scalar": (lambda a, b: np.einsum("ij,ji", a, b), (30, 200), (200, 30)),
    "einsum with no sum": (lambda a, b: np.einsum("ni,nj->jni", a, b), (90, 3), (90, 2)),
}


@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("u1", "f8"), ("i2", "i4")])
@pytest.mark.parametrize("name", SHORT_SUMS)
def test_a_short_sum_is_written_out(name, dtypes):
    function, *shapes = SHORT_SUMS[name]
    arrays = list(map(numbers, shapes, dtypes))
    assert name.split()[0] in check_roughly(function, *arrays)
    assert (name.split()[0] in check(function, *arrays)) == (dtypes[1] == "i4")


@pytest.mark.parametrize("seed", range(3))
def test_random_subscripts_give_numpys_layout(seed):
    generator, in_kernels = random.Random(seed), 0
    for _ in range(30):
        extents = dict(zip("abcde", generator.sample([1, 2, 3, 4, 9, 11], 5), strict=True))
        terms = ["".join(generator.choices("abcde", k=generator.randint(1, 4))) for _ in range(generator.randint(1, 3))]
        used = sorted(set("".join(terms)))
        result = "".join(generator.sample(used, generator.randint(max(len(used) - 2, 0), len(used))))
        text = ",".join(terms) + generator.choice([f"->{result}"] * 3 + [""])
        arrays = [numbers([extents[label] for label in term], "i8") for term in terms]
        arrays = [ARRANGEMENTS[generator.choice([*ARRANGEMENTS])](each) for each in arrays]
        print(text, [each.strides for each in arrays])
        in_kernels += "einsum" in check(lambda text, *arrays: np.einsum(text, *arrays), text, *arrays)
    assert in_kernels >= 8


@pytest.mark.parametrize(
    "call",
    [
        *(lambda a, text=text: np.einsum(text, a, a) for text in ("ij,jk", "ij->i", "ij,ij->ii", "ij,ij->k", "i,i")),
        *(lambda a, text=text: np.einsum(text, a, a) for text in ("...j,...j->", "i.j,ij", "i1,i1", "ii,ij->j")),
        lambda a: a @ a,
        lambda a: a[..., :1] @ a.T,
        lambda a: np.dot(a, a[:1]),
        lambda a: np.tensordot(a, a, ([1], [0])),
        lambda a: np.tensordot(a, a, 3),
        lambda a: np.tensordot(a, a, ([1], [2])),
        lambda a: np.linalg.inv(a.reshape(40, 1, 3)),
    ],
)
def test_an_irregular_call_raises_numpys_error(call):
    with pytest.raises((ValueError, IndexError)) as plain:
        call(numbers((40, 3)))
    with pytest.raises(plain.type) as fused:
        run(call, numbers((40, 3)), exact=False)
    assert str(fused.value) == str(plain.value)


@pytest.mark.parametrize("name", ["matmul", "dot", "einsum"])
def test_a_short_sum_warns_only_if_numpy_does(name):
    function, *shapes = SHORT_SUMS[name]
    caught = []
    for each in (function, lambda *arrays: run(function, *arrays, exact=False)):
        with warnings.catch_warnings(record=True, action="always") as log:
            each(*[np.full(shape, 1e300) for shape in shapes])
        caught.append({str(warning.message) for warning in log})
    assert caught[0] == caught[1]
