"""Native loops: machine code for a loop nest, or for a whole function, with Python's own meaning.

The `translator` runs the bytecode on `items`, which stand for objects, and writes IR as it goes. Its `actions` pass
each step to the module that knows the kind of object: `scalars`, `indexing`, `sequences`, `heap`, `calls` and so on.
Whatever they do not know, and any irregular value, is an exit: the `boxes` of the frame's objects are made, and Python
goes on. `regions` starts a translation, a `program` is its machine code, and `support` is the generated code that all
programs share.
"""
