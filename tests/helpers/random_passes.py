"""Random arrays for programs of passes, and the loop that checks many such programs."""

import os
import random
from functools import partial

import numpy as np
from guarding import guarded
from programs import Program

import onepass as op
from onepass.ir.problem import Refusal

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1600")) // 40
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))


def random_shape(choose):
    budget, shape = choose.choice([300, 5_000, 100_000, 400_000]), []
    for _ in range(choose.randint(0, 3)):
        shape.append(min(choose.choice([1, 2, 3, 4, 7, 8, 9, 16, 31, 130, choose.randint(1, 600)]), budget))
        budget //= shape[-1]
    shape.append(choose.randint(budget // 2 + 1, budget))
    choose.shuffle(shape)
    return tuple(shape)


def random_values(choose, shape, dtype, truth=3):
    """Floats of many sizes, so that any other order of summing shows; at times with ties, NaN and infinities."""
    numbers, dtype = np.random.default_rng(choose.getrandbits(32)), np.dtype(dtype)
    if dtype.kind == "b":
        is_true = numbers.random(shape) < choose.choice([0.5, 1e-4, 1 - 1e-4])
        return (is_true * np.uint8(truth)).view("?")
    if dtype.kind in "iu":
        low, high = choose.choice([(0, 3), (np.iinfo(dtype).min, np.iinfo(dtype).max)])
        return numbers.integers(low, high, shape, dtype, endpoint=True)
    values = numbers.standard_normal(shape) * 2.0 ** numbers.integers(-3, 3, shape)
    values = choose.choice([values, values, values.round(), 1 + values / 1000])
    for special in choose.sample([np.nan, np.inf, -np.inf, -0.0], choose.choice([0, 0, 1, 3])):
        values[numbers.random(shape) < choose.choice([3 / values.size, 0.1, 1])] = special
    return (values + 1j * numbers.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def random_array(choose, shape, dtype, truth=3):
    """In any order of axes, with gaps, reversed axes, broadcast axes or swapped bytes."""
    order = list(range(len(shape)))
    if choose.random() < 0.4:
        choose.shuffle(order)
    steps = [choose.choice([1] * 8 + [-1, 2, -3]) for _ in shape]
    padded = [extent * abs(step) + choose.choice([0, 0, 0, 2]) for extent, step in zip(shape, steps, strict=True)]
    array = random_values(choose, [padded[axis] for axis in order], dtype, truth).transpose(np.argsort(order))
    if choose.random() < 0.1:
        array = array.byteswap().view(array.dtype.newbyteorder())
    array = array[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    if choose.random() < 0.1:
        array = np.broadcast_to(array[tuple(slice(choose.choice([1, None, None])) for _ in shape)], shape)
    return array


def random_axes(choose, rank):
    return choose.choice(
        [None, choose.randrange(-rank, rank), tuple(choose.sample(range(rank), choose.randint(0, rank)))]
    )


def check_random_programs(write):
    """`write(choose, program, shape)` makes each. They run between protected pages, and most must be served."""
    served = 0
    for seed in range(SEED, SEED + CASES):
        choose = random.Random(seed)
        program = Program(partial(guarded, at_end=seed % 2))
        with np.errstate(), op.using(threads=choose.choice([1, 2, 5])):
            np.setbufsize(choose.choice([8192, 8192, 16, 1008, 65536]))
            try:
                write(choose, program, random_shape(choose))
                program.check()
            except Refusal:
                continue
            except BaseException as error:
                error.add_note(f"ONEPASS_FUZZ_SEED={seed}")
                raise
        served += 1
    assert served >= CASES // 2
