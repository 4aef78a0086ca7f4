"""Code with an instruction that LLVM may have got wrong is refused, and its harmless neighbours are not."""

import pytest
from test_targets import FOREIGN, compile_for

from onepass.codegen.function import Module
from onepass.codegen.values import POINTER, VOID, signed, unsigned
from onepass.ir.problem import Refusal


def module_of(formula, vector):
    module = Module()
    code = module.function("kernel", VOID, POINTER, POINTER, POINTER)
    first, second, result = code.arguments
    result.store(formula(first.load(vector), second.load(vector)))
    code.ret()
    return module


def mixed_bits(x, y):
    return x & 7 | (x + y) & ~7


def signs(x, y):
    return (x < 0).bitcast(unsigned(x.type.lanes)) + 1


@pytest.mark.parametrize(
    ("formula", "vector", "instruction"),
    [
        (lambda x, y: (y > 1).select(x, mixed_bits(x, y)), signed(64).times(8), "vpternlog"),
        (lambda x, y: (y > 1).select(x, mixed_bits(x, y)), signed(32).times(4), "vpternlog"),
        (signs, signed(8).times(16), "vpmovmskb"),
        (signs, signed(8).times(32), "vpmovmskb"),
        (signs, signed(32).times(8), "vmovmsk"),
    ],
)
def test_a_suspect_instruction_is_refused(formula, vector, instruction):
    with pytest.raises(Refusal, match=instruction):
        compile_for(FOREIGN["avx512"], module_of(formula, vector))


@pytest.mark.parametrize("formula", [mixed_bits, lambda x, y: (y > 1).select(0, mixed_bits(x, y)), signs])
def test_its_neighbours_compile(formula):
    compile_for(FOREIGN["avx512"], module_of(formula, signed(64).times(8)))
