"""The operations that operators and fused functions share, and the scheduler that turns them into passes.

An `op` is an operation with NumPy's rules settled: `elementwise`, `indexing`, `movement` and their neighbours make
them. A graph is a list of statements, each of which applies an op to views of buffers. `dataflow` finds which
statements feed which, and what has to be stored. `inlining` builds the tree of each store, and `scheduler` groups the
trees into regions.
"""
