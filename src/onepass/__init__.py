"""NumPy's memory-moving operators, bit for bit, at the speed of the memory system."""

from onepass.control import cache_clear, cache_info, config, pool_clear, pool_info, profile, show_config, using
from onepass.functions import *  # noqa: F403
from onepass.fusion.function import fuse
from onepass.interop import thread_limits
from onepass.ops.arithmetic import add, add_n, divide, maximum, minimum, multiply, subtract
from onepass.ops.gathering import take, take_along_axis
from onepass.ops.joining import ascontiguousarray, concatenate, stack
from onepass.ops.selection import where
from onepass.ops.splitting import array_split, dsplit, hsplit, split, vsplit

__version__ = "0.1.0"

thread_limits.install(__version__)

# The names of `functions` are left out, or a star import would hide the built-in `sum`, `min` and `max`.
__all__ = [
    "add",
    "add_n",
    "array_split",
    "ascontiguousarray",
    "cache_clear",
    "cache_info",
    "concatenate",
    "config",
    "divide",
    "dsplit",
    "fuse",
    "hsplit",
    "maximum",
    "minimum",
    "multiply",
    "pool_clear",
    "pool_info",
    "profile",
    "show_config",
    "split",
    "stack",
    "subtract",
    "take",
    "take_along_axis",
    "using",
    "vsplit",
    "where",
]
