"""What a kernel and its caller tell each other: the flags that go in, and the status bits that come back."""

IN_PLACE = 1
"""An output replaces an input, so no element may be computed twice."""
STREAM = 2
"""The outputs would not stay in the caches, so stores may bypass them."""
PREFETCH = 4
DIRECT = 8
"""The kernel only transposes, and may write straight to the output rather than through the transpose buffer."""
RESUME = 16
"""Earlier tiles have begun this fold, so its running values are in the output."""
MEMMOVE = 32
"""The kernel only copies contiguous rows, and may leave each to the C library."""

# The first four are NumPy's NPY_FPE_* bits.
DIVIDE_BY_ZERO, OVERFLOW, UNDERFLOW, INVALID, BAD_INDEX = 1, 2, 4, 8, 16
