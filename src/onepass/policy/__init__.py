"""Decides what pays in a fused function. Counts predict `costs`, and only the `clock` excuses them.

A `ledger` bounds what is spent on a function or a loop, `trials` time two ways of running it against each other, and
`limits` carry the outcome into the tracer.
"""
