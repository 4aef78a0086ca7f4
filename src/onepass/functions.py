"""More of NumPy under `op.`. Each is NumPy's own function under `fuse`, and is listed only if it gains by that."""

import typing as _typing

import numpy as _np

from onepass.fusion.function import fuse as _fuse

_Function = _typing.TypeVar("_Function", bound=_typing.Callable[..., _typing.Any])


def _fused(function: _Function) -> _Function:
    """Editors and type checkers go on seeing NumPy's signature, with all its overloads."""
    return _typing.cast("_Function", _fuse(function))


# Reductions
sum = _fused(_np.sum)
min = _fused(_np.min)
max = _fused(_np.max)
argmin = _fused(_np.argmin)
argmax = _fused(_np.argmax)
count_nonzero = _fused(_np.count_nonzero)
mean = _fused(_np.mean)
var = _fused(_np.var)
std = _fused(_np.std)
average = _fused(_np.average)
ptp = _fused(_np.ptp)

# The same, leaving out NaNs
nansum = _fused(_np.nansum)
nanprod = _fused(_np.nanprod)
nanmin = _fused(_np.nanmin)
nanmax = _fused(_np.nanmax)
nanargmin = _fused(_np.nanargmin)
nanargmax = _fused(_np.nanargmax)
nanmean = _fused(_np.nanmean)
nanvar = _fused(_np.nanvar)
nanstd = _fused(_np.nanstd)

# Scans
cumsum = _fused(_np.cumsum)
cumprod = _fused(_np.cumprod)

# Elementwise
exp = _fused(_np.exp)
exp2 = _fused(_np.exp2)
expm1 = _fused(_np.expm1)
log = _fused(_np.log)
log2 = _fused(_np.log2)
log10 = _fused(_np.log10)
log1p = _fused(_np.log1p)
sqrt = _fused(_np.sqrt)
power = _fused(_np.power)
sin = _fused(_np.sin)
cos = _fused(_np.cos)
tan = _fused(_np.tan)
tanh = _fused(_np.tanh)
arctan2 = _fused(_np.arctan2)
clip = _fused(_np.clip)

# Movement
roll = _fused(_np.roll)
pad = _fused(_np.pad)
diff = _fused(_np.diff)
gradient = _fused(_np.gradient)
repeat = _fused(_np.repeat)
tile = _fused(_np.tile)
nonzero = _fused(_np.nonzero)
compress = _fused(_np.compress)
bincount = _fused(_np.bincount)
searchsorted = _fused(_np.searchsorted)
