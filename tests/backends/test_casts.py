"""The casts in which NumPy's answer depends on the processor."""

import platform
import warnings

import numpy as np
import pytest
from judging import assert_same, check, running_on

import onepass as op


@pytest.mark.parametrize(
    ("source", "bits", "target"),
    [("f2", 0x7C01, "f4"), ("f2", 0x7C01, "f8"), ("f4", 0x7F800001, "f2"), ("f8", 0x3FF0020000000001, "f2")],
)
def test_float16_is_converted_as_this_numpy_does(source, bits, target):
    x = np.full(67, bits, source.replace("f", "u")).view(source)
    check(lambda library: library.ascontiguousarray(x, target))


@pytest.mark.skipif(platform.machine() not in ("aarch64", "arm64"), reason="x86 wraps instead")
@pytest.mark.parametrize("source", ["f4", "f8"])
@pytest.mark.parametrize("target", ["i4", "u4", "i8", "u8"])
def test_on_arm_a_float_out_of_range_saturates_and_warns(source, target):
    for value in (-1.0, -0.5, 5e9, -5e9, 2e19, np.nan):
        x = np.full(67, value, source)
        with warnings.catch_warnings(record=True, action="always") as expected:
            item = x[:1].astype(target)  # NumPy's own vector loops may wrap.
        with warnings.catch_warnings(record=True, action="always") as caught, running_on():
            assert_same(op.ascontiguousarray(x, target), item.repeat(67))
        assert [str(each.message) for each in caught] == [str(each.message) for each in expected]
