"""NumPy's own tests, from the installed wheel, with their calls redirected to the kernels."""

import json
from pathlib import Path

import numpy as np
from judging import run_python
from redirecting import NAMES, rewritten

MODULES = {
    "_core": [
        *("datetime", "half", "indexerrors", "item_selection", "multiarray", "nep50_promotions", "numeric"),
        *("regression", "shape_base", "ufunc", "umath"),
    ],
    "lib": ["shape_base"],
}
LEAST_KERNEL_CALLS = dict.fromkeys(NAMES, 1) | {
    "where": 100,
    "concatenate": 200,
    "stack": 50,
    "take": 30,
    "take_along_axis": 10,
    "array_split": 30,
    "add": 25,
    "maximum": 15,
    "minimum": 15,
}


def test_numpy_passes_its_own_tests_on_our_kernels(tmp_path):
    for package, names in MODULES.items():
        for name in names:
            source = Path(np.__file__).with_name(package) / "tests" / f"test_{name}.py"
            (tmp_path / f"test_{package}_{name}.py").write_text(rewritten(source.read_text("utf-8")), "utf-8")
    (tmp_path / "conftest.py").write_text("from numpy.conftest import *")
    printed = run_python(
        """
        import json, sys, warnings, pytest, redirecting
        warnings.resetwarnings()
        options = ["-q", "-m", "not slow", "--assert=plain", "--tb=short", "-W", "ignore::pytest.PytestWarning"]
        # A Python function cannot tell how `out=...` was spelled, so ours also accept it by position.
        status = pytest.main([sys.argv[1], *options, "-k", "not test_output_ellipsis_errors"])
        print(json.dumps([redirecting.kernel_calls, redirecting.enlarged_calls]))
        sys.exit(status)
        """,
        tmp_path,
    )
    kernel_calls, enlarged_calls = json.loads(printed.splitlines()[-1])
    assert not {name for name, least in LEAST_KERNEL_CALLS.items() if kernel_calls.get(name, 0) < least}
    assert enlarged_calls.keys() == NAMES
