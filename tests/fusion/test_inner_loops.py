"""A ufunc's own loop picks its method, and so its last bits, by the strides and the overlap that it is given."""

import random

import numpy as np
import pytest
from judging import assert_same
from programs import twin
from random_passes import CASES, SEED, random_array, random_shape

import onepass as op
from onepass.graph import buffering

UNARY = [np.exp, np.log, np.arccos, np.arctan, np.tan, np.cbrt, np.sin]
BINARY = [np.power, np.power, np.arctan2]
ON_COMPLEX = [np.multiply, np.multiply, np.square, np.absolute]


def ran_a_kernel(function, *arrays):
    """Compare the result, and the arrays afterwards."""
    plain, fused = ([twin(each) for each in arrays] for _ in range(2))
    with np.errstate(all="ignore"), op.using(backend="jit"), op.profile() as profile:
        assert_same([op.fuse(function)(*fused), *fused], [function(*plain), *plain], computed=True)
    return profile.events[0].backend == "jit"


def random_call(choose):
    shape = choose.choice([random_shape(choose)] * 5 + [(1,), (8193,), (2, 8193), (32769,), (4097, 1)])
    dtype = choose.choice(["f2", "f4", "f8", "f8", "c8", "c16"])
    ufunc = choose.choice(ON_COMPLEX if dtype[0] == "c" else UNARY + BINARY * 2)
    arrays = [random_array(choose, shape, dtype)]
    if ufunc.nin == 2:
        other, kind = (
            choose.choice([shape, (), shape[-1:], (*shape[:-1], 1)]),
            choose.choice([dtype, dtype, "f2", "i1"]),
        )
        short_cut = np.full(other, choose.choice([2, 0.5, -1]), kind)
        arrays.append(short_cut if choose.random() < 0.5 or not other else random_array(choose, other, kind))
    way = choose.choice(["new", "new", "in place", "out"])
    if way == "new" or not all(arrays[0].strides):
        return lambda *inputs: ufunc(*inputs), arrays
    out = random_array(choose, shape, choose.choice([dtype, dtype, "c16"]))
    if way == "in place" or not all(out.strides):
        return lambda *inputs: ufunc(*inputs, out=inputs[0]), arrays
    return lambda out, *inputs: ufunc(*inputs, out=out), [out, *arrays]


@pytest.mark.parametrize("part", range(2))
def test_random_layouts_and_casts(part):
    served = 0
    for seed in range(SEED + part, SEED + 4 * CASES, 2):
        function, arrays = random_call(random.Random(seed))
        try:
            served += ran_a_kernel(function, *arrays)
        except AssertionError as error:
            error.add_note(f"ONEPASS_FUZZ_SEED={seed}")
            raise
    assert served >= (CASES if buffering.KEEPS_ROWS_WHOLE else CASES // 3)


@pytest.mark.parametrize(
    ("source", "target"), [np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[::-1, :], np.s_[::2, 1::2], np.s_[:50_000, 50_000:]]
)
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_an_output_may_overlap_an_input(source, target, dtype):
    function = np.exp if dtype == "f8" else np.square
    values = np.random.default_rng(0).random(200_000).view(dtype)[:100_000]
    is_served = ran_a_kernel(lambda x: function(x[source], out=x[target]), values)
    assert is_served == (source == np.s_[:50_000])
