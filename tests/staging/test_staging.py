"""However passes are merged into stages, the program gives what NumPy gives; and what should be merged is."""

import numpy as np
import pytest
from programs import Program
from random_passes import check_random_programs, random_array, random_axes

import onepass as op
from onepass.graph import buffering
from onepass.ir.builder import Expression, Index
from onepass.ir.passes import Fold, passes_of

needs_whole_rows = pytest.mark.skipif(not buffering.KEEPS_ROWS_WHOLE, reason="this NumPy sums in chunks that cut rows")


def random_view(choose, array):
    rank, axis = array.value.ndim, choose.randrange(max(array.value.ndim, 1))
    if not rank or array.value.shape[axis] < 2:
        return array
    if choose.random() < 0.3:
        return array.viewed(np.ravel if array.value.flags.c_contiguous else np.transpose)
    part = choose.choice([np.s_[1:], np.s_[:-1], np.s_[::-1], np.s_[::2], np.s_[:1]])
    return array[(slice(None),) * axis + (part,)]


def fits(first, second):
    return second.value.ndim <= first.value.ndim and all(
        theirs in (1, mine) for mine, theirs in zip(first.value.shape[::-1], second.value.shape[::-1], strict=False)
    )


def random_program(choose, program, shape):
    dtype = choose.choice(["f4", "f8"])
    arrays = [np.array(random_array(choose, shape, dtype), dtype, order=choose.choice("CCCK")) for _ in range(2)]
    made = [program.operand(each) for each in (arrays[0][(0,) * (len(shape) - 1)], *arrays)]
    for remaining in reversed(range(choose.randint(2, 9))):
        first = choose.choice([made[-1], made[-1], choose.choice(made)])
        first = random_view(choose, first) if choose.random() < 0.25 else first
        partners = [each for each in made + [random_view(choose, each) for each in made] if fits(first, each)]
        options = {"keep": not remaining or choose.random() < 0.15}
        kind = choose.choice(["apply"] * 4 + ["loop"] * 3 + ["sum"] * 3 + ["extreme", "scan"])
        second = choose.choice([first, *partners])
        if kind in ("apply", "loop") and choose.random() < 0.2:
            out = choose.choice([first, *[each for each in partners if each.value.shape == first.value.shape]])
            # A region may replace an input item for item, but not overlap it otherwise.
            if all(each.view == out.view or each.view.buffer != out.view.buffer for each in (first, second)):
                options["out"] = out
        if kind == "apply" or not first.value.ndim:
            result = program.apply(choose.choice([np.add, np.subtract, np.multiply]), first, second, **options)
        elif kind == "loop":
            result = program.loop(choose.choice([np.sin, np.tanh, np.exp]), first, **options)
        elif kind == "scan":
            result = program.accumulate(np.add, first, choose.randrange(first.value.ndim), **options)
        else:
            axes = choose.choice([-1, random_axes(choose, first.value.ndim)])
            result = program.reduce(np.add if kind == "sum" else np.maximum, first, axes, keepdims=True, **options)
        made += [result, first] if choose.random() < 0.3 else [result]


def test_random_programs_between_protected_pages():
    check_random_programs(random_program)


def floats(program, *shape):
    return program.operand(np.random.default_rng(len(program.operands)).standard_normal(shape, "f4"))


def softmax(program, rows=3000, columns=300, axis=1):
    x = floats(program, rows, columns)
    powers = program.loop(np.exp, program.apply(np.subtract, x, program.reduce(np.maximum, x, axis, keepdims=True)))
    program.apply(np.divide, powers, program.reduce(np.add, powers, axis, keepdims=True), keep=True)


def softmax_of_columns(program):
    softmax(program, 100, 8000, axis=0)


def nearest_centre(program, points=200_000):
    offsets = program.apply(np.subtract, floats(program, points, 1, 2), floats(program, 3, 2))
    distances = program.apply(np.sqrt, program.reduce(np.add, program.apply(np.square, offsets), 2))
    program.position("argmin", distances, 1, keep=True)


def pairwise_distances(program):
    x = floats(program, 100, 200)
    program.reduce(np.add, program.apply(np.absolute, program.apply(np.subtract, x[:, None], x)), 2, keep=True)


def sum_of_an_outer_product(program, rows=1001):
    products = program.apply(np.multiply, floats(program, rows, 1), floats(program, 999))
    program.reduce(np.add, program.loop(np.sin, products), keep=True)


def least_and_greatest(program):
    x = floats(program, 1_000_000)
    program.reduce(np.minimum, x, keep=True)
    program.reduce(np.maximum, x, keep=True)


@pytest.mark.parametrize(
    ("write", "passes"),
    [
        (softmax, [5]),
        (softmax_of_columns, [5]),
        (nearest_centre, [1]),
        (pairwise_distances, [1]),
        pytest.param(sum_of_an_outer_product, [3, 1], marks=needs_whole_rows),
        (least_and_greatest, [2, 1, 1]),
    ],
)
def test_what_feeds_a_fold_is_never_written_out(write, passes):
    program = Program()
    write(program)
    problem = program.problem()
    assert [len(passes_of(stage)) for stage in problem.stages] == passes
    assert sum(place.size for place in problem.temporaries.values() if not place.is_scratch) < 4096
    program.check()


@pytest.mark.parametrize("write", [softmax, nearest_centre, sum_of_an_outer_product])
def test_new_sizes_compile_nothing(write):
    compiles = []
    for size in (1000, 1001, 4096, 7777):
        write(program := Program(), size)
        program.check()
        compiles.append(op.cache_info().compiles)
    assert len(set(compiles)) == 1


def test_a_large_pass_is_not_cut_into_runs_to_follow_a_small_one():
    program = Program()
    weights = program.loop(np.exp, floats(program, 200_000))
    program.apply(np.multiply, floats(program, 32, 200_000), weights, keep=True)
    assert [len(passes_of(stage)) for stage in program.problem().stages] == [1, 1]
    program.check()


def test_dead_temporaries_are_reused():
    program = Program()
    x = floats(program, 100_000)
    for step in range(40):
        x = program.apply(np.add, x[1:], x[:-1], keep=step == 39)
    assert max(place.offset + place.size for place in program.problem().temporaries.values()) < 2.1 * 400_000
    program.check()


def test_no_operand_is_written_after_a_bad_index():
    program = Program()
    table, target = floats(program, 10), floats(program, 500_000)
    indices = program.operand(np.r_[np.zeros(499_999, int), 10])
    taken = target._replace(view=program.temporary(target.view.dtype, target.view.shape))
    expression = Expression(target.view.shape)
    index = Index(expression.load(indices.view), 10, 4)
    expression.store(taken.view, expression.gather(table.view.permuted(()), index))
    program.phases.append((expression.region(),))
    before = program.operands[1].copy()
    program.loop(np.sin, taken, out=target)
    assert program.compiled()() == 16
    assert np.array_equal(program.operands[1], before)


@pytest.mark.parametrize(("overwritten", "folds"), [(None, 1), ("source", 2), ("result", 2)])
def test_a_reduction_is_done_once_unless_something_has_changed(overwritten, folds):
    program = Program()
    arrays = {"source": floats(program, 300, 200)}
    arrays["result"] = program.reduce(np.add, arrays["source"], 0, keep=True)
    if overwritten:
        program.apply(np.square, arrays[overwritten], out=arrays[overwritten])
    program.reduce(np.add, arrays["source"], 0, keepdims=True, keep=True)
    assert sum(isinstance(work, Fold) for stage in program.problem().stages for work in passes_of(stage)) == folds
    program.check()
