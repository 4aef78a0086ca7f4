"""`report` describes the calls that have happened. Each test has a process of its own, since it describes them all."""

import os
import re
import subprocess
import sys

import pytest

HEAD = "import numpy as np, onepass as op\n{}\n"
STOPPED = """import collections
from onepass.policy import clock
TICK, waits = 0.0, collections.deque([0.0])
wait = waits.append
def now():
    waits[0] += TICK + sum(waits.pop() for _ in range(len(waits) - 1))
    return waits[0]
clock.now = now
"""
"""A clock that moves only by `wait`, which is foreign code, and by `TICK` each time that it is read."""


@pytest.fixture
def run(tmp_path):
    def run(source, **environment):
        (tmp_path / "stopped.py").write_text(STOPPED)
        (script := tmp_path / "user.py").write_text(
            HEAD.format("from stopped import wait" * ("wait" in source)) + source
        )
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


def test_obstacles_are_ranked_by_time_and_add_up(run):
    text = run("""@op.fuse
def step(x):
    y = x * np.float64(2) + 1
    wait(0.02)
    return second(y * y) + 1
def second(z):
    wait(0.05)
    return z
for _ in range(30):
    step(np.ones(1 << 20, np.float32))
print(op.report())
""")
    assert re.search(r"^step +\w+ +30 +2.1 s ", text, re.M)
    assert re.findall(r"^ *(.* m?s)  user.py:(\d+) in (\w+): break at", text, re.M) == [
        ("1.5 s", "9", "second"),
        ("600 ms", "6", "step"),
    ]
    assert re.search("float32 array is promoted to float64.* user.py:5", text)


def test_what_a_library_does_is_shown_at_the_users_line(run, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "library.py").write_text("""import numpy as np
from stopped import wait
def outer(x):
    return inner(x * 2) + 1
def inner(x):
    wait(0.1)
    return x * np.float64(3)
""")
    text = run(f"""import sys; sys.path.append({str(folder)!r}); import library
@op.fuse
def mine(x):
    return library.outer(x)
mine(np.ones(1 << 20, np.float32))
print(op.report())
""")
    assert "100 ms  user.py:6 in mine: in library's outer, break at" in text
    assert "at user.py:6." in text and "library.py" not in text


def test_a_replayed_loop_and_the_statement_that_cuts_it(run):
    text = run("""import stopped, onepass.policy.trials as trials; stopped.TICK, trials.FIRST_INTERVAL = 1e-4, 1 << 30
@op.fuse
def main(u, rows):
    for t in range(len(rows)):
        u = np.sqrt(u * 0.5 + 1) - 1
        rows[t, : t + 1] = u[: t + 1]
    return u
main(np.ones(1 << 14), np.empty((1000, 1 << 14)))
print(op.report())
""")
    assert re.search(r"^  loop at user.py:6 +replayed +\d+ .*\?$", text, re.M)
    assert "user.py:8 in main: this statement is not replayed: what it reads keeps changing" in text


def test_fragments_outside_loops(run):
    text = run("""@op.fuse
def step(x):
    y = np.sqrt(x * 2 + 1) - x
    wait(0.0)
    for _ in range(2):
        y = y * y + 1
        wait(0.0)
    return y
with op.using(backend="jit"):
    for _ in range(20):
        step(np.ones(1 << 14))
print(op.report())
""")
    assert re.search(r"^step +partly replayed +20 ", text, re.M)


def test_a_plain_loop_names_what_keeps_it_so(run):
    text = run("""@op.fuse
def items(x):
    for i in range(len(x)):
        x[i] += 1
        wait(1e-5)
items(np.ones(1000))
print(op.report())
""")
    assert re.search(r"^  loop at user.py:5 +plain", text, re.M)
    assert "user.py:5 in items: the loop is plain\n" in text and "Not replayed: it works on single items." in text
    assert "Not native: " in text and "Line 7 has a break at append" in text


def test_a_loop_that_was_replayed_and_is_plain_now(run):
    text = run("""from onepass.fusion.trace.state import current; import stopped; stopped.TICK = 1e-7
@op.fuse
def search(x):
    for _ in range(3000):
        x[:] = np.sqrt(x * 0.5 + 1) % 1
        best = x[np.argmin(x[:, 0])] * 2
        wait(1e-3 if current.get() else 1e-4)
search(np.ones((200, 50)))
print(op.report())
""")
    assert re.search(r"^  loop at user.py:6 +plain  ", text, re.M) and "break at a loop" not in text
    assert "Not replayed: its plain iterations have proved quicker." in text
    assert "Line 8 stops a replay: an index, a size or a choice depends on an array's values" in text


def test_compiled_functions_and_lazy_imports_are_named(run):
    text = run("""def seeded(x):
    return np.random.default_rng(0), x * 2
import sys, types
sys.modules["lazy"] = types.ModuleType("lazy")
import lazy
lazy.__getattr__ = lambda name: 1
import numpy.random
print(op.fuse(seeded).explain(np.ones(99)), op.fuse(lambda: lazy.part).explain())
""")
    assert "break at default_rng" in text and "default_rng is foreign code" in text
    assert "break at the lazy import of lazy.part" in text


def test_a_loop_that_draws_from_pythons_generator_becomes_native(run):
    text = run("""import random
@op.fuse
def hits(n):
    random.seed(1)
    total = 0
    for _ in range(n):
        total += random.random() < 0.5
    return total
hits(6_000_000)
print(op.report())
""")
    assert re.search(r"^  loop at user.py:8 +native", text, re.M)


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
    assert re.search(r"^  loop at user.py:8 +native", text, re.M) and re.search(
        r"user.py:11 in main.<locals>.items: \d+ exits from", text
    )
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
