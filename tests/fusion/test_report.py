"""`report` describes the calls that have happened. Each test has a process of its own, since it describes them all."""

import os
import re
import subprocess
import sys

import pytest

HEAD = "import numpy as np\nimport onepass as op\n"


@pytest.fixture
def run(tmp_path):
    def run(source, **environment):
        (script := tmp_path / "user.py").write_text(HEAD + source)
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def test_it_runs_nothing(run):
    text = run("f = op.fuse(lambda: print('ran'))\nprint(op.report(), f.report())")
    assert text == "No fused function has been called. No fused function has been called.\n"


def test_every_call_is_counted_whatever_serves_it(run):
    text = run("""
@op.fuse
def large(x):
    return x * 2 + x * x - 1
@op.fuse
def foreign(x):
    return str(x)
x = np.ones(1 << 20)
for call in range(777):
    large(x), foreign(call % 100)
    if call == 500:
        op.report()
print(op.report())
print(large.report().count("foreign"))
""")
    assert re.search(r"^large +replayed +777 ", text, re.M) and re.search(r"^foreign +plain +777 ", text, re.M)
    assert text.endswith("\n0\n")


def test_obstacles_are_ranked_by_time_and_name_their_lines(run):
    text = run("""import time
@op.fuse
def step(x):
    y = x * np.float64(2) + 1
    time.sleep(0.002)
    z = y * y
    time.sleep(0.05)
    return z + 1
for _ in range(3):
    step(np.ones(1 << 20, np.float32))
print(op.report())
""")
    assert text.index("user.py:9 in step: break at sleep") < text.index("user.py:7 in step: break at sleep")
    assert re.search("float32 array is promoted to float64.* user.py:6", text)


def test_a_native_loop_and_its_exits_at_the_end_of_the_process(run):
    source = """
def main():
    @op.fuse
    def items(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if i % 1000 == 0:
                hex(i)
        return total
    with op.using(backend="jit"):
        items(np.ones(500_000))
main()
"""
    text = run(source, ONEPASS_REPORT="1")
    assert re.search(r"^loop at user.py:8 +native", text, re.M) and re.search(r"user.py:11: \d+ exits from", text)
    assert run(source, ONEPASS_REPORT="0") == ""


def test_it_fits_a_screen_and_names_stay_text(run):
    text = run(r"""
functions = [op.fuse(lambda x: x + 1) for _ in range(50)]
for each in functions:
    each.__qualname__ = "red\x1b[31m"
    each(1)
print(repr(op.report()))
""")
    assert len(text.splitlines()) < 24 and "and 38 more" in text and "\x1b" not in text and r"red\x1b[31m" in text
