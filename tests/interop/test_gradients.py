"""The operators under autograd: against finite differences, and against PyTorch's own operators."""

import numpy as np
import pytest
import torch
from torch.autograd import functional, gradcheck

import onepass as op

ROWS = torch.tensor([[3, 0], [-1, 3]])
WILD = torch.tensor([5, -1, 2, -9, 2])
ALONG = torch.tensor([[0, 5, 5], [1, 1, 1], [4, 0, 2], [3, 2, 3]])
MASK = torch.tensor([True, False, False, True, True, False])


def filled(a, b):
    return torch.where((WILD >= 0) & (WILD < 6), a[:, WILD.clamp(0, 5)], b[0, 0])


CALLS = {
    "where": (lambda a, b: op.where(MASK, a, b), lambda a, b: torch.where(MASK, a, b)),
    "where, broadcast": (
        lambda a, b: op.where(MASK.numpy(), a[:, :1], b[0, 0]),
        lambda a, b: torch.where(MASK, a[:, :1], b[0, 0]),
    ),
    "where with a number": (lambda a, b: op.where(b.real, 2, a), lambda a, b: torch.where(b.real != 0, 2, a)),
    "take rows": (lambda a, b: op.take(a, ROWS, 0), lambda a, b: a[ROWS]),
    "take columns": (lambda a, b: op.take(a.T, ROWS.int(), np.int64(-1)), lambda a, b: a.T[:, ROWS]),
    "take flat": (lambda a, b: op.take(a.T, [7, 7, 23]), lambda a, b: a.T.flatten()[[7, 7, 23]]),
    "take one": (lambda a, b: op.take(a, 2, 1), lambda a, b: a[:, 2]),
    "take from a scalar": (lambda a, b: op.take(a[0, 0], [0, 0], 0), lambda a, b: a[0, [0, 0]]),
    "take by bools": (lambda a, b: op.take(a, MASK, 0), lambda a, b: a[MASK.long()]),
    "take nothing": (lambda a, b: op.take(a, [], 0), lambda a, b: a[:0]),
    "take, wrap": (lambda a, b: op.take(a, WILD, 0, mode="wrap"), lambda a, b: a[WILD % 4]),
    "take, clip": (lambda a, b: op.take(a, WILD, 0, mode="clip"), lambda a, b: a[WILD.clamp(0, 3)]),
    "take, fill": (lambda a, b: op.take(a, WILD, 1, mode="fill", fill_value=b[0, 0]), filled),
    "take rows, fill": (
        lambda a, b: op.take(a.T, WILD, 0, mode="fill", fill_value=b[0, 0]),
        lambda a, b: filled(a, b).T,
    ),
    "take_along_axis": (lambda a, b: op.take_along_axis(a, ALONG, -1), lambda a, b: a.gather(1, ALONG)),
    "take_along_axis, broadcast": (lambda a, b: op.take_along_axis(a[:1], ALONG, 1), lambda a, b: a[0][ALONG]),
    "take_along_axis, flat": (lambda a, b: op.take_along_axis(a, WILD, None), lambda a, b: a.flatten()[WILD]),
    "split": (lambda a, b: op.split(a, 3, -1, copy=True), lambda a, b: a.tensor_split(3, 1)),
    "split, one piece used": (lambda a, b: op.split(a, 2, copy=True)[1], lambda a, b: a[2:]),
    "split into views": (lambda a, b: op.split(a, [1, 3]), lambda a, b: a.tensor_split([1, 3])),
    "split into views, at a tensor": (lambda a, b: op.split(a, ALONG[1]), lambda a, b: a.tensor_split(ALONG[1])),
    "split into views, by np.int64": (lambda a, b: op.split(a, np.int64(2)), lambda a, b: a.tensor_split(2)),
    "split, overlapping": (
        lambda a, b: op.array_split(a, [4, 1, 50], 1, copy=True),
        lambda a, b: a.tensor_split([4, 1, 50], 1),
    ),
    "hsplit": (lambda a, b: op.hsplit(a[0], 2, copy=True), lambda a, b: a[0].hsplit(2)),
    "vsplit": (lambda a, b: op.vsplit(a, 1, copy=True), lambda a, b: a.vsplit(1)),
    "dsplit": (lambda a, b: op.dsplit(a[None], 2, copy=True), lambda a, b: a[None].dsplit(2)),
    "concatenate": (lambda a, b: op.concatenate([a, b[:, :2], a], -1), lambda a, b: torch.cat([a, b[:, :2], a], 1)),
    "concatenate, flat": (lambda a, b: op.concatenate((a.T, b[0]), None), lambda a, b: torch.cat([*a.T, b[0]])),
    "concatenate a tensor's rows": (lambda a, b: op.concatenate(a), lambda a, b: a.flatten()),
    "stack": (lambda a, b: op.stack([a, b], -1), lambda a, b: torch.stack([a, b], -1)),
    "stack scalars": (lambda a, b: op.stack([a[0, 0], b[1, 1]]), lambda a, b: torch.stack([a[0, 0], b[1, 1]])),
    "ascontiguousarray": (lambda a, b: op.ascontiguousarray(a.T), lambda a, b: a.T),
    "ascontiguousarray of a scalar": (lambda a, b: op.ascontiguousarray(a[0, 0]), lambda a, b: a[0, :1]),
    "add_n": (lambda a, b: op.add_n([a, b[0], 2, a]), lambda a, b: a + b[0] + 2 + a),
    "add": (lambda a, b: op.add(a[:, :1], b.real[0]), lambda a, b: a[:, :1] + b.real[0]),
    "subtract": (lambda a, b: op.subtract(a, b[1]), lambda a, b: a - b[1]),
    "multiply": (lambda a, b: op.multiply(a, b[1]), lambda a, b: a * b[1]),
    "multiply by itself and a number": (lambda a, b: op.multiply(0.5, op.multiply(a, a)), lambda a, b: 0.5 * (a * a)),
    "divide": (lambda a, b: op.divide(a[0], b), lambda a, b: a[0] / b),
    "divide a number": (lambda a, b: op.divide(2, b), lambda a, b: 2 / b),
    "maximum": (lambda a, b: op.maximum(a.real, b.real[0]), lambda a, b: a.real.maximum(b.real[0])),
    "minimum": (lambda a, b: op.minimum(a.real, 1.5), lambda a, b: a.real.clamp(max=1.5)),
}


def leaves(dtype, shape=(4, 6)):
    generator = torch.Generator().manual_seed(0)
    return [(torch.rand(shape, dtype=dtype, generator=generator) + 1).requires_grad_() for _ in range(2)]


def gradients(call, inputs):
    """Return the results, and the gradients of a sum of them with uneven weights."""
    results = call(*inputs)
    results = list(results) if isinstance(results, list | tuple) else [results]
    weights = [
        (torch.arange(each.numel()) % 7 + place).view(each.shape).to(each.dtype) for place, each in enumerate(results)
    ]
    return results, torch.autograd.grad(results, inputs, weights, materialize_grads=True)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_against_finite_differences(name, dtype):
    assert gradcheck(CALLS[name][0], leaves(dtype), fast_mode=True)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("dtype", "backend"), [(torch.float32, "jit"), (torch.bfloat16, "numpy")], ids=str)
def test_against_torch(name, dtype, backend):
    ours, theirs = CALLS[name]
    with op.using(backend=backend):
        torch.testing.assert_close(gradients(ours, leaves(dtype)), gradients(theirs, leaves(dtype)))


@pytest.mark.parametrize(
    "name",
    ["where", "take rows", "take columns", "take_along_axis", "concatenate", "stack", "split", "multiply", "maximum"],
)
def test_the_backward_pass_runs_kernels(name):
    with op.using(backend="jit"):
        result = CALLS[name][0](*leaves(torch.float32))
        loss = sum(each.sum() for each in result)
        with op.profile() as profile:
            loss.backward()
    assert {event.backend for event in profile.events} == {"jit"}


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_ties_and_nans_are_shared_as_in_torch(name):
    inputs = [torch.tensor(each, requires_grad=True) for each in ([0, 1, 2, np.nan, 5], [0, 1, 3, 4, np.nan])]
    torch.testing.assert_close(*(gradients(getattr(each, name), inputs) for each in (op, torch)), equal_nan=True)


def test_an_unchosen_operand_gets_zero_even_from_infinity():
    a, b = leaves(torch.float32)
    op.where(MASK, a, b).backward(torch.full((4, 6), torch.inf))
    assert torch.equal(b.grad[0], torch.where(MASK, 0, torch.inf))


def test_many_narrow_terms_add_up():
    table, bias = leaves(torch.bfloat16, (1, 2))
    op.add(op.take(table, torch.zeros(1024, dtype=torch.int64), 0), bias).sum().backward()
    assert table.grad.tolist() == bias.grad.tolist() == [[1024, 1024]]


def test_mixed_dtypes_get_gradients_of_their_own():
    a, b = leaves(torch.float32)[0], leaves(torch.complex128)[1]
    torch.testing.assert_close(gradients(op.multiply, [a, b]), gradients(torch.mul, [a, b]))


def test_what_backward_reads_cannot_change_unnoticed():
    a, _ = leaves(torch.float32)
    rows = np.array([1, 1])
    taken = op.take(a, rows, 0)
    rows[:] = 0
    taken.sum().backward()
    assert a.grad[:, 0].tolist() == [0, 2, 0, 0]

    factor, copy = torch.ones(6), a.clone()
    product = op.multiply(copy, factor)
    copy += 1  # Its own gradient does not depend on it.
    product += 1
    product.sum().backward(retain_graph=True)
    factor += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_gradients_that_accumulate_share_no_memory():
    a, b = leaves(torch.float32)
    incoming = torch.ones(4, 6)
    for _ in range(2):
        op.add(a, b).backward(incoming)
        op.stack([a, b]).backward(incoming.expand(2, 4, 6))
    assert (a.grad == 4).all() and (b.grad == 4).all() and (incoming == 1).all()


def test_a_parameter_learns():
    table = torch.nn.Parameter(torch.zeros(5, 3))
    optimiser = torch.optim.SGD([table], 0.25)
    for _ in range(30):
        optimiser.zero_grad()
        op.subtract(op.take(table, [1, 3], 0), 2).square().sum().backward()
        optimiser.step()
    torch.testing.assert_close(table[:, 0], torch.tensor([0.0, 2, 0, 2, 0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: op.fuse(lambda x: x * 2)(a),
        lambda a: op.add(a, 1, casting="unsafe"),
        lambda a: op.add(a, 1, out=torch.empty(4, 6)),
        lambda a: op.add(1, np.ones((4, 6)), out=a),
    ],
)
def test_what_has_no_gradient_is_refused(call):
    with pytest.raises(RuntimeError, match="no gradient"):
        call(leaves(torch.float32)[0])


def test_a_result_that_is_no_tensor_is_refused():
    with pytest.raises(TypeError, match="no gradient"):
        op.add(leaves(torch.float32)[0], np.ones(6, np.longdouble))


def penalised(function, x):
    (slope,) = torch.autograd.grad(loss := function(x), x, create_graph=True)
    (loss + slope.square().sum()).backward()


def gradient_of_gradient(function, x):
    (slope,) = torch.autograd.grad(function(x) + x.pow(3).sum(), x, create_graph=True)
    torch.autograd.grad(slope.sum(), x)


SECOND_DERIVATIVES = [
    penalised,
    gradient_of_gradient,
    functional.hessian,
    lambda function, x: functional.hessian(function, x, vectorize=True),
    *(lambda function, x, each=each: each(function, x, x) for each in (functional.jvp, functional.hvp, functional.vhp)),
]


@pytest.mark.parametrize("derive", SECOND_DERIVATIVES)
@pytest.mark.parametrize(
    "function",
    [lambda x: op.multiply(x, x).sum(), lambda x: op.add(x, x).square().sum(), lambda x: op.take(x, [1]).exp().sum()],
)
def test_a_second_derivative_is_refused(function, derive):
    with pytest.raises(RuntimeError, match="differentiate twice"):
        derive(function, leaves(torch.float64, (3,))[0])


@pytest.mark.parametrize("name", CALLS)
def test_first_derivatives_are_right_under_create_graph(name):
    def slopes(call):
        inputs = leaves(torch.float64)
        results = call(*inputs)
        loss = sum(each.square().sum() for each in (results if isinstance(results, list | tuple) else [results]))
        return torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)

    torch.testing.assert_close(*map(slopes, CALLS[name]))


@pytest.mark.parametrize("name", ["multiply", "where", "concatenate"])
def test_the_incoming_gradient_may_be_sparse(name):
    def slopes(call):
        inputs = leaves(torch.float32)
        looked_up = torch.nn.functional.embedding(torch.tensor([1, 1]), call(*inputs), sparse=call is ours)
        return torch.autograd.grad(looked_up.sum(), inputs, materialize_grads=True)

    ours, theirs = CALLS[name]
    torch.testing.assert_close(slopes(ours), slopes(theirs))


def test_a_scalar_type_as_an_argument():
    tensor = torch.ones(3, 2, dtype=torch.float64, requires_grad=True)
    op.ascontiguousarray(tensor.T, np.float32).sum().backward()
    assert torch.equal(tensor.grad, torch.ones_like(tensor))
