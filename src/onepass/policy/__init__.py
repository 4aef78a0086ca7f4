"""Decides what pays in a fused function. `costs` are predicted from counts, and all times come from one `clock`.

A `ledger` bounds what is spent on a function or a loop, `trials` time two ways of running it against each other, and
`limits` carry the outcome into the tracer.
"""
