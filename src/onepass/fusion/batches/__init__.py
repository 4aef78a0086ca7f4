"""What is pending, from the arrays' headers to a launch.

`operations` finds the graph's op for some `headers`. Pending statements become a `batch`, which `execution` schedules
and runs, reporting floating-point `errors` at the `sites` that they came from.
"""
