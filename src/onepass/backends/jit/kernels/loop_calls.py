"""The kernel that calls a ufunc's own inner loop on each row of a tile."""

import ctypes

from onepass.codegen.function import Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import I32, I64, POINTER


def generate(operands: int) -> Module:
    """A kernel like a region's. The three addresses of an `InnerLoop` follow its strides."""
    module = Module()
    code = module.function("kernel", I64, POINTER, POINTER, I64, I64, I64)
    origins, words = Memory(code.arguments[0], ctypes.c_void_p), Memory(code.arguments[1], ctypes.c_int64)
    function, context, data = (words.skip(2 * operands + index).pointer.load(POINTER) for index in range(3))
    pointers = Memory.on_stack(code, ctypes.c_void_p, operands)
    steps, length = Memory.on_stack(code, ctypes.c_int64, operands), Memory.on_stack(code, ctypes.c_int64)
    with code.count(code.arguments[2]) as row:
        length[0] = code.arguments[3]
        for operand in range(operands):
            pointers[operand], steps[operand] = origins[operand].at(row * words[2 * operand]), words[2 * operand + 1]
        code.call(function, I32, context, pointers.pointer, length.pointer, steps.pointer, data)
    code.ret(0)
    return module
