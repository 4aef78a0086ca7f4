"""Other libraries' own tests, from their wheels.

In NumPy's and scikit-image's, `fusing.py` fuses the functions under test. In pandas' and xarray's, `fusing_tests.py`
fuses the tests themselves. `make test` runs a sample. `make test-their-suites` runs them all, with scikit-image's.
"""

import json
import os

import pytest
from judging import run_python

SCIKIT_IMAGE = os.environ.get("ONEPASS_TESTED_SCIKIT_IMAGE")
"""The folder of a release whose wheel still holds its tests."""

# For each suite: one in how many of its tests are in the sample, and the fewest calls that run a kernel in all of them.
SUITES = {
    "numpy.lib.tests.test_nanfunctions": (60, 2400),
    "numpy.lib.tests.test_arraypad": (20, 330),
    "numpy.lib.tests.test_function_base": (20, 640),
    "numpy.lib.tests.test_shape_base": (2, 55),
    "numpy._core.tests.test_shape_base": (None, 50),
    "pandas.tests.series.test_arithmetic": (60, 400),
    "pandas.tests.series.test_ufunc": (None, 35),
    "pandas.tests.series.indexing.test_where": (None, 150),
    "pandas.tests.frame.test_arithmetic": (None, 200),
    "pandas.tests.frame.methods.test_clip": (None, 8),
    "xarray.tests.test_ufuncs": (4, 90),
    "xarray.tests.test_dataarray": (None, 200),
    "skimage.color.tests": (None, 470),
    "skimage.exposure.tests": (None, 140),
    "skimage.util.tests": (None, 850),
}


@pytest.mark.parametrize("suite", [name for name, (one_in, _) in SUITES.items() if one_in or SCIKIT_IMAGE])
def test_their_tests_pass_under_fuse(suite, tmp_path):
    one_in, least = SUITES[suite]
    one_in = 1 if SCIKIT_IMAGE else one_in
    plugin = "fusing_tests" if suite.startswith(("pandas", "xarray")) else "fusing"
    printed = run_python(
        """
        import os, sys, warnings, pytest
        warnings.resetwarnings()
        folder, scikit_image, *options = sys.argv[1:]
        os.chdir(folder)
        sys.path[:0] = filter(None, [scikit_image])
        options += ["-p", "no:cacheprovider", "-q", "--tb=short", "-m", "not slow", "-k", "not dask"]
        sys.exit(pytest.main(options))
        """,
        *(tmp_path, SCIKIT_IMAGE or "", "-p", plugin, "--pyargs", suite, f"--one-in={one_in}"),
    )
    counts = {name: sum(each.values()) for name, each in json.loads(printed.splitlines()[-1]).items()}
    print(suite, counts)
    # A sample may happen to hold fewer than its share.
    assert counts["kernel calls"] >= (least if one_in == 1 else least / one_in / 3)
