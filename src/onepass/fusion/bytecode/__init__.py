"""Reads and writes Python's bytecode.

`instructions` decodes a code object, and the `encoder` makes one.
`steps` spells each instruction in terms that are the same on every Python, and `flow` analyses a code object in those
terms. `entries` copies the code with an entry point at each loop's head, and with the `exits` that lead back into it.
The `rewriter` copies it with the tracer's hooks. Both write through `assembly` and `versions`.
"""
