"""What the scheduler recomputes, stores and drops. That the results are right is checked too."""

import numpy as np
import pytest
from judging import assert_same

import onepass as op
from onepass.fusion.pending import execution
from onepass.graph.dataflow import MOST_INLINED
from onepass.ir.problem import Region

pytestmark = pytest.mark.filterwarnings("default")


def operands():
    return [*np.random.default_rng(0).uniform(1, 2, (2, 300, 256))]


@pytest.fixture
def kernels(monkeypatch):
    """Returns the opcodes of each region that a function is scheduled as."""

    def of(function, exact=True):
        regions, schedule = [], execution.schedule

        def noting(graph):
            found = schedule(graph)
            regions.extend(each for phase in found.phases for each in phase if isinstance(each, Region))
            return found

        monkeypatch.setattr(execution, "schedule", noting)
        op.cache_clear()
        plain, fused = operands(), operands()
        with op.using(backend="jit"):
            got, expected = op.fuse(function, exact=exact)(*fused), function(*plain)
        if exact:
            assert_same((got, fused), (expected, plain), computed=True)
        else:
            np.testing.assert_allclose(got, expected, atol=1e-14)
        return [[instruction.opcode for instruction in region.formula] for region in regions]

    return of


def counts(kernels, opcode):
    return [each.count(opcode) for each in kernels]


def test_a_cheap_value_is_recomputed_at_each_shift(kernels):
    assert counts(kernels(lambda x, y: np.diff(x * y, axis=0)), "multiply") == [2]


def test_a_costly_value_is_stored_for_a_stencil(kernels):
    def stencil(x, y):
        costly = np.sqrt(x / y) / (x + y)
        return costly[2:] + costly[1:-1] + costly[:-2]

    assert counts(kernels(stencil), "sqrt") == [1, 0]


def test_results_of_one_shape_share_a_kernel_and_their_work(kernels):
    assert counts(kernels(lambda x, y: (lambda t: (t + 1, t - 1))(x * y)), "multiply") == [1]


def test_a_store_that_is_overwritten_is_dropped(kernels):
    def overwriting(x, y):
        x[:] = y * y
        x[:] = y + 1

    assert counts(kernels(overwriting), "multiply") == [0]


def test_a_value_that_nothing_uses_is_dropped(kernels):
    assert counts(kernels(lambda x, y: (x / y, x + y)[1]), "divide") == [0]


def test_a_stencil_in_place_goes_through_a_temporary(kernels):
    def smoothing(x, y):
        x[1:-1] = x[2:] + x[:-2]

    assert counts(kernels(smoothing), "add") == [1, 0]


def test_an_update_in_place_needs_no_temporary(kernels):
    def updating(x, y):
        x *= y
        x += y

    assert counts(kernels(updating), "store") == [1]


def test_a_long_formula_is_cut_and_computed_once(kernels):
    steps = "x" + " + y" * (MOST_INLINED + 20)
    found = counts(kernels(eval(f"lambda x, y: {steps}")), "add")
    assert len(found) == 2 and sum(found) == MOST_INLINED + 20


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_inexact_code_rounds_each_product_so_that_equal_ones_cancel(dtype):
    a = np.random.default_rng(0).random(10_000).astype(dtype)
    with op.using(backend="jit"), op.profile() as profile:
        found = op.fuse(lambda a, b: np.sqrt(a * a - b * b), exact=False)(a, a.copy())
    assert [event.backend for event in profile.events] == ["jit"]
    assert not found.any()
