"""Whether a tensor is converted depends on the function that is handed it, never on how the call was traced."""

import time

import numpy as np
import pytest
import torch

import onepass as op

SIZE = 1 << 18
TENSOR = torch.ones(SIZE, dtype=torch.float64)


def test_a_long_helper_keeps_a_tensor_as_it_is():
    def helper(x, tensor):
        for _ in range(2):
            x = x * 2 + 1
        return x, type(tensor)

    def function(x):
        time.time()
        return [helper(x, TENSOR) for _ in range(5)]

    with op.using(backend="jit"):
        results = op.fuse(function)(np.ones(SIZE))
    assert {(type(x), kind) for x, kind in results} == {(np.ndarray, torch.Tensor)}


@pytest.mark.parametrize("wrap", [lambda thing: thing, lambda thing: (1, (thing,))])
def test_a_fused_function_converts_its_tensors_when_another_calls_it(wrap):
    inner, held = op.fuse(lambda x, extra: x * 2), [None]
    outer = op.fuse(lambda x: inner(x + 1, held[0]))
    with op.using(backend="jit"):
        for extra in (*[np.ones(1)] * 3, TENSOR, TENSOR):
            held[0] = wrap(extra)
            assert type(outer(np.ones(SIZE))) is type(extra)


def test_a_replay_of_arrays_does_not_hide_a_method_that_torch_means_otherwise():
    fused = op.fuse(lambda x: x.max(1) * 2)
    with op.using(backend="jit"):
        for rows in (900, 901, 902):
            fused(np.ones((rows, 512)))
        with pytest.raises(TypeError, match="one thing in torch"):
            fused(torch.ones(903, 512, dtype=torch.float64))
