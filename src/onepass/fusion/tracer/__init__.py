"""Runs Python with a hook before each instruction that matters.

`entering` a function calls the `rewriter`'s copy of it; only `bytecode` knows the Python version. The `hooks` pass
what they meet to `calls`, `attributes`, `operators` and their neighbours, which find it captured, inert or foreign.
"""
