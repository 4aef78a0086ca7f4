"""The kernel that calls a ufunc's own inner loop on each row of a tile."""

import ctypes
from dataclasses import astuple

from onepass.backends.jit.planning.grids import LoopCaller
from onepass.codegen.function import Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER
from onepass.runtime import system
from onepass.runtime.kernel_abi import BAD_INDEX


def generate(caller: LoopCaller) -> Module:
    """A kernel like a region's. After its strides come an `InnerLoop`'s three addresses, and then the core's layout."""
    module, (operands, core_dimensions, core_strides, fails_if_invalid) = Module(), astuple(caller)
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    origins, words = Memory(code.arguments[0], ctypes.c_void_p), Memory(code.arguments[1], ctypes.c_int64)
    function, context, data = (words.skip(2 * operands + index).pointer.load(POINTER) for index in range(3))
    core = words.skip(2 * operands + 3)
    pointers = Memory.on_stack(code, ctypes.c_void_p, operands)
    steps = Memory.on_stack(code, ctypes.c_int64, operands + core_strides)
    lengths = Memory.on_stack(code, ctypes.c_int64, 1 + core_dimensions)
    with code.count(code.arguments[2]) as row:
        lengths[0] = code.arguments[3]
        for operand in range(operands):
            pointers[operand], steps[operand] = origins[operand].at(row * words[2 * operand]), words[2 * operand + 1]
        for index in range(core_dimensions):
            lengths[1 + index] = core[index]
        for index in range(core_strides):
            steps[operands + index] = core[core_dimensions + index]
        code.call(function, I32, context, pointers.pointer, lengths.pointer, steps.pointer, data)
        if fails_if_invalid:
            invalid = [*system.FLOATING_POINT_FLAGS][-1]
            with code.when(code.call("fetestexcept", I32, code.constant(I32, invalid)) != 0):
                code.ret(BAD_INDEX)
    code.ret(0)
    return module
