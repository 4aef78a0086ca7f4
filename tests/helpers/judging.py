"""Makes operands, runs a call on both libraries, and compares everything that a user could see."""

import os
import subprocess
import sys
import textwrap
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.ma import MaskedArray, getmaskarray  # Not on first use: a test may fork in the midst of that import.

import onepass as op

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
FLOATS = ["f2", "f4", "f8"]
NUMBERS = ["?", *INTEGERS, *FLOATS, "c8", "c16"]
ITEMS = [*NUMBERS, "M8[ns]", "m8[s]", "S3", "U5", "V12"]


def noise(shape, dtype, seed=0):
    """Random bits, so floats include NaN payloads, infinities and subnormals."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(dtype)
    if dtype.kind == "U":
        return random.integers(0, 10**9, shape).astype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return random.integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "every_other": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "every_seventh": lambda array: np.repeat(array, 7, -1)[..., ::7],
    "padded_rows": lambda array: np.concatenate([array, array[..., :3]], -1)[..., : array.shape[-1]],
    "swapped": lambda array: array.byteswap().view(array.dtype.newbyteorder()),
    "unaligned": lambda array: np.frombuffer(bytearray(b"." + array.tobytes()), array.dtype, offset=1).reshape(
        array.shape
    ),
}
"""Each gives an equal array that lies differently in memory."""


@contextmanager
def running_on(backend="jit"):
    """Select a back end, and prove that it ran every call in the block."""
    with op.using(backend=backend), op.profile() as profile:
        yield profile
    assert profile.events
    assert {(event.backend, event.reason) for event in profile.events} == {(backend, "")}


def _layout(array):
    """The strides that matter: that of an axis of length 1 leads nowhere."""
    return [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1 and array.size]


def _settled(array, zeros):
    """The real numbers in an array, with one NaN for all, and one zero for both if `zeros`."""
    with np.errstate(invalid="ignore"):
        parts = np.stack([array.real, array.imag])
        return np.where(parts != parts, np.nan, parts + 0 if zeros else parts)


def _bits(array):
    if array.dtype.names:
        return [_bits(array[name]) for name in array.dtype.names]
    if array.dtype.char in "gG" or array.dtype.hasobject:  # Their bytes hold padding, or addresses.
        return (array + 0).astype(np.complex128).tobytes() if array.dtype.char in "gG" else array.tolist()
    return array.tobytes()


def assert_same(got, expected, computed=False, zeros=False):
    """Equal type, dtype, shape, strides and bits.

    Where NaNs are `computed`, any NaN will do for another; with `zeros` as well, either zero will do.
    """
    assert type(got) is type(expected)
    if isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, computed, zeros)
        return
    if isinstance(expected, MaskedArray):
        assert np.array_equal(getmaskarray(got), getmaskarray(expected))
    got, expected = np.asarray(got), np.asarray(expected)
    assert (type(got.dtype), got.dtype, got.shape) == (type(expected.dtype), expected.dtype, expected.shape)
    assert _layout(got) == _layout(expected)
    if got.ndim > 32:  # More than much of NumPy can take.
        got, expected = got.ravel(), expected.ravel()
    if computed and expected.dtype.kind in "fc" and got.tobytes() != expected.tobytes():
        got, expected = _settled(got, zeros), _settled(expected, zeros)
    if got.tobytes() != expected.tobytes():
        with np.errstate(all="ignore"):
            if _bits(got) != _bits(expected):
                np.testing.assert_array_equal(got, expected)
                raise AssertionError("the values are equal, but their bits are not")


def check(call, computed=False, backend="jit"):
    """`call(library)` gives the same on NumPy and on onepass, cold and warm, and it is `backend` that runs it."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = call(np)
        with running_on(backend):
            for _ in range(2):
                assert_same(call(op), expected, computed)


def run_python(source, *arguments, **variables):
    """Run a program, which can import these helpers, in a process of its own. Returns what it printed."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ONEPASS_", "OMP_", "PYTEST_"))}
    kept["ONEPASS_CACHE_DIR"] = os.environ.get("ONEPASS_CACHE_DIR", "")
    path = os.pathsep.join(
        filter(None, [*map(str, Path(__file__).parents[1].glob("*/")), os.environ.get("PYTHONPATH")])
    )
    command = [sys.executable, "-X", "faulthandler", "-W", "error", "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(
        command, env={**kept, "PYTHONPATH": path, **variables}, capture_output=True, text=True, timeout=900
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.strip()
