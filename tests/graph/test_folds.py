"""Reductions and scans against NumPy: bits, layout and floating-point flags."""

import numpy as np
import pytest
from judging import NUMBERS
from programs import Program
from random_passes import check_random_programs, random_array, random_axes

UFUNCS = [np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logical_and, np.logical_or, np.logical_xor]
BITWISE = [np.bitwise_and, np.bitwise_or, np.bitwise_xor]


def random_sum(choose, program, shape):
    source = program.operand(random_array(choose, shape, choose.choice(["f4", "f8"] * 4 + NUMBERS)))
    dtype = choose.choice([None, None, None, *(["c8", "c16"] if source.value.dtype.kind == "c" else ["f4", "f8"])])
    random_reduction(choose, program, source, np.add, dtype=dtype)


def random_other(choose, program, shape):
    dtype = choose.choice(NUMBERS[:-2])
    ufunc = choose.choice(UFUNCS + BITWISE * (dtype[0] != "f"))
    random_reduction(choose, program, program.operand(random_array(choose, shape, dtype)), ufunc)


def random_reduction(choose, program, source, ufunc, **keywords):
    shape = source.value.shape
    keywords |= {"axis": random_axes(choose, len(shape)), "keepdims": choose.random() < 0.3}
    if choose.random() < 0.2:
        keywords["initial"] = choose.choice([0, 1, 5])
    if choose.random() < 0.3:
        with np.errstate(all="ignore"):
            like = np.asarray(ufunc.reduce(source.value, **keywords))
        keywords["out"] = program.operand(np.array(like, order=choose.choice("CF")))
    if choose.random() < 0.2:
        mask = random_array(choose, shape[choose.choice([0, 0, len(shape) - 1]) :], "?")
        keywords["where"] = program.operand(mask)
    program.reduce(ufunc, source, keep=True, **keywords)


def random_position(choose, program, shape):
    source = program.operand(random_array(choose, shape, choose.choice(["f4", "f8", *NUMBERS[:-2]])))
    axis, keepdims = choose.choice([None, *range(len(shape))]), choose.random() < 0.3
    if (name := choose.choice(["argmin", "argmax"] * 2 + ["count"])) == "count":
        program.count(source, random_axes(choose, len(shape)), keepdims=keepdims, keep=True)
    else:
        program.position(name, source, axis, keepdims=keepdims, keep=True)


def random_scan(choose, program, shape):
    source = program.operand(random_array(choose, shape, choose.choice(NUMBERS), truth=1))
    ufunc, axis = choose.choice([np.add] * 6 + UFUNCS), choose.randrange(len(shape))
    is_in_place = source.value.dtype in ("f4", "i8") and ufunc is np.add and all(source.value.strides)
    program.accumulate(ufunc, source, axis, out=source if is_in_place else None, keep=True)


@pytest.mark.parametrize("statement", [random_sum, random_other, random_position, random_scan])
def test_random_folds_between_protected_pages(statement):
    check_random_programs(statement)


def test_a_masked_sum_keeps_the_order_of_its_outer_axes():
    numbers, program = np.random.default_rng(0), Program()
    source = numbers.standard_normal((9, 3, 9000), "f4")[:, :2, :-1]
    program.reduce(np.add, program.operand(source), where=program.operand(numbers.random(8999) < 0.9), keep=True)
    program.check()
