"""What is pending, from the arrays' headers to a launch.

`operations` finds the graph's op for some headers, and `buffers` the memory that they lie in. Pending statements become
a `batch`, which `execution` schedules and runs.
"""
