"""The `state` of one traced call.

It holds the `statements` that have been put off, and counts them in a `journal`. `finalisers` finds the foreign code
that no instruction announces, and `flags` the values that another thread changes. `shadows` follows small integers.
The policy reads the `tallies` of loops and the `survey` of functions, and the report reads the `timings`.
"""
