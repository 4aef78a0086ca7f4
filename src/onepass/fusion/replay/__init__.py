"""Runs a call again without its body.

The `recorder` writes down a traced call in a small `ir`: what it read (`sources`, with their `guards` and `aliases`),
what it did, and what left it (`escapes`). `names` maps the call's objects to values of the IR. The `compiler` groups
that `recording` into `segments`, each with one launch, and `emit` turns the outcome into a Python function. Some
recordings serve other `lengths` too.
"""
