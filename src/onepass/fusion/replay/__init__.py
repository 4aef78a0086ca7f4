"""Runs a call again without its body.

The `recorder` notes what a traced call read (`sources`), did and gave away (`escapes`). The `compiler` turns that
`recording` into a function of guards and launches, which may serve other `lengths` too.
"""
