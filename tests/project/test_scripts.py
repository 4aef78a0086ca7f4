"""`python -m onepass` and `%%fuse` do what `python` and a plain cell do."""

import subprocess
import sys

import pytest
from judging import run_python

SURROUNDINGS = '''
"""The script's own docstring."""
import multiprocessing, pickle, sys
import beside

class Point:
    pass

def square(x):
    return x * x

if __name__ == "__main__":
    print(__doc__, __file__, __spec__, __package__, sys.argv, sys.path[0], beside.VALUE, sys.modules["__main__"].Point)
    print(type(pickle.loads(pickle.dumps(Point()))), type(square))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]))
'''
FAILING = """
import numpy as np

def helper(x):
    return (x * 2 + 1)[10**7]

for _ in range(3):
    helper(np.ones(1 << 19))
"""
PREAMBLE = '''
"""The docstring."""
from __future__ import annotations
import os, sys
for name in ("OMP", "OPENBLAS"):
    os.environ[f"{name}_NUM_THREADS"] = "1"
import numpy as np, threadpoolctl
"Not the docstring."
def function(x: unknown): pass
print(__doc__, function.__annotations__, sorted(globals()))
print([each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"])
print(__import__("onepass").config().threads)
'''
FINALISER = """
import numpy as np
class Device:
    def __del__(self):
        print("closed")
device, x = Device(), np.ones(5000)
for _ in range(3000):
    x = x * 0.5 + 1
"""
CHAINED = """
import numpy as np
try:
    np.ones(1 << 19) + np.ones(3)
except ValueError as error:
    raise KeyError from error
"""


@pytest.mark.parametrize(
    "source",
    [
        SURROUNDINGS,
        FAILING,
        "import sys; sys.exit(7)",
        "raise KeyboardInterrupt",
        "x = (",
        "# coding: latin-1\nprint(1)",
        PREAMBLE,
        CHAINED,
        FINALISER,
        f"import sys\nx = 1\nprint({' + '.join('x' * 1200)})",
    ],
    ids="surroundings error status interrupt syntax encoding preamble cause finaliser formula".split(),  # noqa: SIM905
)
def test_a_script_runs_as_under_python(source, tmp_path):
    (tmp_path / "beside.py").write_text("VALUE = 3")
    (script := tmp_path / "script.py").write_text(source)
    plain, fused = (
        subprocess.run([sys.executable, *way, script, "-h", "b c"], capture_output=True, text=True)
        for way in ((), ("-m", "onepass"))
    )
    assert (fused.returncode, fused.stdout, fused.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_a_breakpoint_stops_in_a_fused_function(tmp_path):
    source = "import numpy as np, onepass as op\n@op.fuse\ndef f(x):\n y = x * 2\n breakpoint()\n z = 1\n z = 2"
    (script := tmp_path / "script.py").write_text(f"{source}\nf(np.ones(1 << 19))")
    done = subprocess.run([sys.executable, script], input="p y[0]\nc\n", capture_output=True, text=True)
    assert "2.0" in done.stdout and ")f()" in done.stdout and "hooks" not in done.stdout


def test_a_breakpoint_stops_in_the_script(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np\nbreakpoint()\nx = np.ones(1 << 19) * 2\ny = 1\nz = 1"
    )
    plain, fused = (
        subprocess.run([sys.executable, *way, script], input="n\nn\np x[0]\nc\n", capture_output=True, text=True)
        for way in ((), ("-m", "onepass"))
    )
    assert "2.0" in fused.stdout and fused.stdout == plain.stdout


@pytest.mark.parametrize("name", ["package", "package.__main__"])
def test_a_module_runs_as_under_python(name, tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("import sys; VALUE = [*sys.argv]")
    shown = "VALUE, sys.argv, sys.path[0], __file__, __spec__.name, __package__, sorted(globals())"
    (package / "__main__.py").write_text(f"import sys\nfrom . import VALUE\nprint({shown})\nsys.exit(3)")
    plain, fused = (
        subprocess.run([sys.executable, *way, "-m", name, "-h"], capture_output=True, text=True, cwd=tmp_path)
        for way in ((), ("-m", "onepass"))
    )
    assert (fused.returncode, fused.stdout, fused.stderr) == (3, plain.stdout, "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [((), 2, "usage:"), (("missing.py",), 2, "can't open file"), (("-m", "missing"), 1, "No module named missing")],
)
def test_a_bad_command_line(arguments, status, message):
    done = subprocess.run([sys.executable, "-m", "onepass", *arguments], capture_output=True, text=True)
    assert done.returncode == status and message in done.stderr


LOOP = """
import numpy as np
import onepass as op
x, total = np.arange(1000.0), 0
with op.using(backend="jit"):
    for i in range(200_000):
        total += x[i % 1000]
"""


def test_a_loop_at_module_level_is_native(tmp_path):
    (script := tmp_path / "script.py").write_text(f"{LOOP}print(total, i, op.report())")
    output = subprocess.run(
        [sys.executable, "-m", "onepass", script], capture_output=True, text=True, check=True
    ).stdout
    assert output.startswith("99900000.0 199999") and "script.py:6" in output and "native" in output


def test_the_cell_magic(tmp_path):
    program = f"""
import traceback
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager=dict(enabled=False)), ipython_dir={str(tmp_path)!r})
shell.run_cell("import onepass as op")
assert shell.run_cell("%%fuse" + {LOOP!r} + "total + 1").result == 99900001
assert shell.user_ns["i"] == 199_999 and "native" in shell.run_cell("op.report()").result
assert shell.run_cell("%%fuse\\ntotal + 1;").result is None
error = shell.run_cell("%%fuse\\n1 / 0").error_in_exec
assert type(error) is ZeroDivisionError and "strategy" not in str(traceback.extract_tb(error.__traceback__))
print("done")
"""
    assert run_python(program).endswith("done")
