"""Compiling and linking modules."""

import ctypes
import math

import pytest

from onepass.codegen import engine
from onepass.codegen.function import Module
from onepass.codegen.target import host
from onepass.codegen.values import F64, I64, POINTER
from onepass.runtime import abi


def returning(thing):
    module = Module()
    code = module.function("get", POINTER)
    code.ret(abi.constant(code, thing))
    return module


def test_modules_that_differ_only_in_their_constants_have_the_same_text_and_keep_their_own():
    things = object(), object()
    modules = [returning(thing) for thing in things]
    assert str(modules[0]) == str(modules[1])
    codes = [engine.Code(module) for module in modules]
    assert [ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("get"))() for code in codes] == list(map(id, things))


def test_passes_optimise_a_loop_away():
    module = Module()
    code = module.function("total", I64)
    total = code.variable(0)
    with code.count(1000) as index:
        total.value += index
    code.ret(total.value)
    assert "499500" in engine.assembly(module, host(), passes=True)
    assert "499500" not in engine.assembly(module, host())
    compiled = engine.Code(module, passes=True)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(compiled.address("total"))() == 499500


@pytest.mark.parametrize("passes", [False, True])
def test_a_call_of_the_c_library_stays_that_call(passes):
    module = Module()
    code = module.function("power_of_two", F64, F64)
    code.ret(code.call("pow", F64, code.constant(F64, 2.0), *code.arguments))
    assert "exp2" not in engine.assembly(module, host(), passes)
    compiled = engine.Code(module, passes=passes)
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(compiled.address("power_of_two"))(0.3) == math.pow(2, 0.3)
