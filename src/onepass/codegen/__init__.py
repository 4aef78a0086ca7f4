"""From typed values to machine code. Only `engine` and `target` import llvmlite."""
