"""A ufunc's own loop gives NumPy's bits and flags, whatever the strides; and unsafe loops are refused."""

import numpy as np
import pytest
from programs import Program
from random_passes import check_random_programs, random_array

from onepass.graph import buffering, ufunc_loops
from onepass.ir.problem import Refusal

UNARY = [np.exp, np.log, np.sin, np.tanh, np.arccos, np.log1p, np.sqrt, np.square, np.absolute]
BINARY = [np.power, np.power, np.arctan2, np.hypot, np.logaddexp]
FLOAT64 = np.dtype("f8")


def native(choose, shape, dtype):
    while not (array := random_array(choose, shape, dtype)).dtype.isnative:
        pass
    return array


def random_call(choose, program, shape):
    shape = choose.choice([shape] * 9 + [(1,) * len(shape)])
    dtype = choose.choice(["f2", "f4", "f4", "f8", "f8", "c8", "c16"])
    ufunc = choose.choice(UNARY + ([np.multiply, np.divide] * 4 if dtype[0] == "c" else BINARY * 2))
    inputs = [program.operand(native(choose, shape, dtype))]
    if ufunc.nin == 2:
        other = choose.choice([shape, (), shape[-1:], (*shape[:-1], 1)])
        special = np.full(other, choose.choice([2, 0.5, -1]), dtype)
        inputs.append(program.operand(special if choose.random() < 0.5 or not other else native(choose, other, dtype)))
    out = None
    if choose.random() < 0.3 and ufunc is not np.absolute:
        out = choose.choice([inputs[0], program.operand(native(choose, shape, dtype))])
    program.loop(ufunc, *inputs, out=out if out and all(out.value.strides) else None, keep=True)


def test_random_calls_between_protected_pages():
    check_random_programs(random_call)


@pytest.mark.skipif(not buffering.KEEPS_ROWS_WHOLE, reason="these are left to older releases of NumPy")
@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.0, 3.0])
@pytest.mark.parametrize("shape", [(3, 9000), (300, 3000), (300, 100), (9000, 3)])
def test_a_power_takes_the_short_cuts_that_numpy_takes(exponent, shape):
    program = Program()
    base = program.operand(np.random.default_rng(0).standard_normal(shape).clip(-0.0))
    for exponents in (exponent, np.full((shape[0], 1), exponent), np.full(shape[1], exponent)):
        program.loop(np.power, base, program.operand(exponents), keep=True)
    program.check()


def test_scipy_runs_only_while_it_is_asked_for_no_reports():
    special = pytest.importorskip("scipy.special")
    program = Program()
    x = program.operand(np.linspace(-3, 3, 100_000))
    for ufunc in (special.erf, special.expit, special.gammaln, special.ndtri):
        program.loop(ufunc, x, keep=True)
    program.check()
    assert ufunc_loops.errors_are_silent(special.gammaln)
    with special.errstate(singular="raise"):
        assert not ufunc_loops.errors_are_silent(special.gammaln)
        assert ufunc_loops.errors_are_silent(np.exp)
    with pytest.raises(Refusal, match="safe without the GIL"):
        ufunc_loops.check(special.hyp2f1, [FLOAT64] * 5)


@pytest.mark.parametrize(
    ("ufunc", "dtypes"),
    [(np.power, "lll"), (np.add, "OOO"), (np.matmul, "ddd"), (np.exp, "ld"), (np.frompyfunc(abs, 1, 1), "dd")],
)
def test_loops_that_need_python_or_a_cast_are_refused(ufunc, dtypes):
    with pytest.raises(Refusal):
        ufunc_loops.check(ufunc, list(map(np.dtype, dtypes)))
