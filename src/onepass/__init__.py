"""Runs NumPy code, loops included, at the speed of the memory system and with NumPy's results bit for bit."""

import atexit as _atexit
import importlib as _importlib
import sys as _sys
import typing as _typing

# Nothing here imports NumPy: under `python -m onepass` the script does that, after it has set the environment.
from onepass.support import interrupts as _interrupts
from onepass.support import locks as _locks
from onepass.support import sources as _sources  # noqa: F401 - it notes the time
from onepass.support import thread_limits as _thread_limits

__version__ = "0.1.0"

_thread_limits.install(__version__)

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
    "report",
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

# A name's module is imported when the name is first used. Type checkers read the imports instead.
if _typing.TYPE_CHECKING:
    from onepass.control import cache_clear, cache_info, config, pool_clear, pool_info, profile, show_config, using
    from onepass.functions import *  # noqa: F403
    from onepass.fusion.function import fuse, report
    from onepass.ops.arithmetic import add, add_n, divide, maximum, minimum, multiply, subtract
    from onepass.ops.gathering import take, take_along_axis
    from onepass.ops.joining import ascontiguousarray, concatenate, stack
    from onepass.ops.selection import where
    from onepass.ops.splitting import array_split, dsplit, hsplit, split, vsplit
else:
    _NAMES = {
        "control": "cache_clear cache_info config pool_clear pool_info profile show_config using",
        "functions": """
            sum min max argmin argmax count_nonzero mean var std average ptp cumsum cumprod
            nansum nanprod nanmin nanmax nanargmin nanargmax nanmean nanvar nanstd
            exp exp2 expm1 log log2 log10 log1p sqrt power sin cos tan tanh arctan2 clip
            roll pad diff gradient repeat tile nonzero compress bincount searchsorted
            """,
        "fusion.function": "fuse report",
        "ops.arithmetic": "add add_n divide maximum minimum multiply subtract",
        "ops.gathering": "take take_along_axis",
        "ops.joining": "ascontiguousarray concatenate stack",
        "ops.selection": "where",
        "ops.splitting": "array_split dsplit hsplit split vsplit",
    }
    _MODULES = {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names.split()}
    _numpys_names = {}  # They stand in for ours in a `__del__` at exit, which can import nothing.
    _atexit.register(lambda: _numpys_names.update(getattr(_sys.modules.get("numpy"), "__dict__", ())))

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if _sys.is_finalizing() and name in _numpys_names:
            return _numpys_names[name]
        # An operator brings every other name, which by then costs little, so that this function can go: CPython
        # takes 30 ns longer to read any attribute of a module that has one.
        is_operator = ".ops." in _MODULES[name]
        with _locks.building, _interrupts.in_imports():
            for each in _MODULES if is_operator else [name]:
                globals()[each] = getattr(_importlib.import_module(_MODULES[each]), each)
            if is_operator:
                globals().pop("__getattr__", None)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_MODULES})


def load_ipython_extension(shell: _typing.Any) -> None:
    """Add `%%fuse` to a notebook. Importing onepass there does so too."""
    _importlib.import_module("onepass.scripts").add_magic(shell)


if (_ipython := _sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    load_ipython_extension(_shell)
