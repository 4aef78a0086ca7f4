"""NumPy's memory-moving operators, bit for bit, at the speed of the memory system."""

from onepass.control import cache_clear, cache_info, config, pool_clear, pool_info, profile, using
from onepass.ops.arithmetic import add, add_n, divide, maximum, minimum, multiply, subtract
from onepass.ops.gathering import take, take_along_axis
from onepass.ops.joining import ascontiguousarray, concatenate, stack
from onepass.ops.selection import where
from onepass.ops.splitting import array_split, dsplit, hsplit, split, vsplit

__version__ = "0.1.0"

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
    "hsplit",
    "maximum",
    "minimum",
    "multiply",
    "pool_clear",
    "pool_info",
    "profile",
    "split",
    "stack",
    "subtract",
    "take",
    "take_along_axis",
    "using",
    "vsplit",
    "where",
]
