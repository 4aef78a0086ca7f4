"""Counters, indices and random draws vary from one replay to the next, and nothing else varies with them."""

import os
import random
import textwrap
import types

import numpy as np
import pytest
from random_programs import describe

import onepass as op
from onepass.fusion import tracing
from onepass.fusion.replay import guards
from onepass.policy import clock, trials

CASES = int(os.environ.get("ONEPASS_FUZZ_CASES", "1000")) // 8
SEED = int(os.environ.get("ONEPASS_FUZZ_SEED", "0"))


@pytest.fixture
def journals(monkeypatch):
    """One for each traced call."""
    op.config(backend="jit")
    found, run = [], tracing.run
    monkeypatch.setattr(tracing, "run", lambda *arguments: found.append(arguments[2]) or run(*arguments))
    return found


def world():
    numbers = np.random.default_rng(0)
    return types.SimpleNamespace(n=0, u=numbers.random(100), rows=numbers.random((60, 100)), log=[], numbers=numbers)


def count(self):
    self.n += 1
    self.u = self.u * 0.5 + 1 / (1 - 0.9**self.n)


def count_in_a_helper(self):
    def scaled(a, by, shift):
        return a * by + shift

    self.n = later = self.n + 1
    self.u = scaled(self.u, later % 7, shift=-later) % 3


def fill_rows(self):
    self.rows[self.n + 1] = self.rows[self.n] * 0.5 + self.u
    self.u[self.n] = np.sin(self.n)
    self.n += 1


def slide(self):
    self.n += 1
    self.u[self.n : self.n + 40] += self.rows[:40, self.n]


def keep_rows(self):
    self.n += 1
    self.u += 1
    self.log = [self.rows[self.n], self.rows[self.n]]


def draw(self):
    self.u = self.u * np.random.rand() + self.numbers.normal(self.u, size=100) + np.random.randint(9, size=100)


@pytest.mark.parametrize("step", [count, count_in_a_helper, fill_rows, slide, keep_rows, draw])
def test_a_step_is_replayed_from_its_third_call(step, journals):
    outcomes = []
    for function in (step, op.fuse(step)):
        np.random.seed(0)
        state = world()
        for _ in range(50):
            function(state)
        outcomes.append(
            describe([state.n, state.u, state.rows, state.log, state.numbers.random(), np.random.rand()], [])
        )
    assert outcomes[0] == outcomes[1]
    assert len(journals) <= 2


def test_an_index_beyond_the_end_raises_as_in_the_plain_function(journals):
    fused, state = op.fuse(fill_rows), world()
    with pytest.raises(IndexError, match="index 60 is out of bounds for axis 0 with size 60"):
        for _ in range(70):
            fused(state)
    assert (state.n, len(journals)) == (59, 3)


def test_a_loop_that_uses_its_counter_is_one_fragment(journals, monkeypatch):
    def history(rows, u):
        total = 0
        for t in range(1, len(rows)):
            rows[t] = rows[t - 1] * 0.5 + u * t
            total += t % 3
            if t % 50 == 0:
                print(end="")
        return rows, total

    op.config(backend="auto")
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    monkeypatch.setattr(trials, "FIRST_INTERVAL", 1 << 30)
    rows, u = np.ones((400, 9000)), np.arange(9000.0)
    np.testing.assert_equal(op.fuse(history)(rows.copy(), u), history(rows.copy(), u))
    assert journals[0].statements < 200 and 350 < journals[0].fragments < 420


@pytest.mark.parametrize("number", [-5, -1, 0, 1, 256])
def test_a_twin_is_an_equal_integer_and_another_object(number):
    twin = guards.twin_of(number)
    assert (type(twin), twin, hash(twin), twin + 1, bool(twin)) == (int, number, hash(number), number + 1, bool(number))
    assert twin is not number and guards.is_twin(twin) and not guards.is_twin(number)


MODULE = """
import collections, math
import numpy as np
TICK = 0
class Box:
    def __init__(self, n): self.n = n
    @property
    def twice(self): return 2 * self.n
def plus(a, b=1): return a + b
def same(a): return a
def packed(*a): return a[-1]
def down(a): return 0 if a <= 0 else down(a - 2) + a
def tick():
    global TICK
    TICK = (TICK + 1) % 5
    return 1
def function(self, t):
    global TICK
    a, b, u, rows, log = 1, t, self.u, self.rows, self.log
{body}
    return a, b, u
"""
LEAVES = ["a", "b", "t", "self.n", "self.box.n", "TICK", "0", "1", "2", "3"]
INTEGERS = [
    *("($N + $N)", "($N - $N)", "($N * $N % 5)", "($N // 2)", "($N % 3)", "(-$N)", "abs($N)", "max($N, $N)"),
    *("($N if $N % 2 else $N)", "($N or $N)", "($N and $N)", "plus($N)", "plus($N, b=$N)", "same($N)", "packed($N)"),
    *("Box($N).n", "self.box.twice", "getattr(self, 'n')", "[$N, $N][$N % 2]", "($N, $N)[1]", "$N .bit_length()"),
    *("len(range($N))", "down($N % 6)", "int($N * 0.75)", "(1 + ($N < $N <= $N))", "(b := $N)", "($N is $N)"),
    *("sum([k for k in ($N, $N)])", "[a for a in (1, 2)][0]", "(TICK + tick())", "{$N: 1}.get($N, 2)", "(not $N)"),
    *("int(f'{$N:d}')", "divmod($N, 3)[1]", "u.ndim", "math.floor(np.sqrt(abs($N)))", "len(u[: $N % 4])"),
]
STATEMENTS = [
    *("a = $N % 7", "b = $N % 9", "a, b = b, a", "a, b = $N % 5, a", "self.n += 1", "self.n = $N % 8", "a += 1"),
    *("self.box.n = $N % 6", "TICK = $N % 4", "log.append($N)", "self.pair = $N, $N", "self.table[$N % 2] = $N"),
    *("u = u * 0.5 + $N", "u = np.maximum(u, $N) + 0", "u[$N % 9] = $N", "u = u + u[$N % 9]", "u[:] = $N"),
    *("rows[$N % 8] = u", "u = rows[$N % 8] * 1", "rows[$N % 8] += rows[$N % 8]", "rows[$N % 8] = rows[$N % 8]"),
    *("rows[$N % 8, ::-1] = rows[0] + 1", "self.view = rows[a % 4 : a % 4 + 2]", "u = u + rows.sum(0)"),
    *("rows[:, $N % 9] = rows[:, $N % 9] * 2", "u[b % 5 : b % 5 + 80] = u[:80] + 1", "u = np.roll(u, $N)"),
    *(
        "u = u ** ($N % 3) % 7",
        "u = np.where(u > $N, u, $N)",
        "rows[$N % 8, u > 1] = $N",
        "u = u + np.random.rand(100)",
    ),
    *("if $N % 3:\n    u = u + 1", "if $N > 2:\n    a = $N % 4", "for k in range(2):\n    a = (a + k) % 6"),
    *("a = np.random.randint(4)", "u[$N] = 1", "u = u + np.random.normal($N, size=$N * 0 + 100)"),
]


def source_of(draw):
    def filled(template, depth):
        first, *rest = template.split("$N")
        return first + "".join(integer(depth) + each for each in rest)

    def integer(depth):
        return filled(draw.choice(INTEGERS), depth - 1) if depth and draw.random() < 0.5 else draw.choice(LEAVES)

    body = "\n".join([*(filled(draw.choice(STATEMENTS), 2) for _ in range(draw.randint(1, 5))), "self.u += 1"])
    if draw.random() < 0.4:
        body = f"print(end='')\nfor t in range(t, 14):\n{textwrap.indent(body, '    ')}"
    return MODULE.format(body=textwrap.indent(body, "    "))


def integers_in(thing):
    if isinstance(thing, dict | list | tuple):
        for each in (*thing, *thing.values()) if isinstance(thing, dict) else thing:
            yield from integers_in(each)
    elif type(thing) is int:
        yield thing


def calls_of(source, seed, wrap):
    """What each call leaves behind. The integers start equal to each other and to literals, and then drift apart."""
    exec(compile(source, "<program>", "exec"), space := {"__name__": "program"})
    function, state, draw = wrap(space["function"]), world(), random.Random(seed)
    state.box, state.table, t = space["Box"](0), {}, 0
    del state.numbers
    np.random.seed(seed)
    for call in range(12):
        try:
            result = function(state, t)
        except (ArithmeticError, IndexError, ValueError) as error:
            result = repr(error)
        assert not any(map(guards.is_twin, integers_in([result, vars(state), vars(state.box), space["TICK"]])))
        yield describe([result, state, space["TICK"], np.random.rand()], [])
        if call:
            t, state.n, space["TICK"] = [draw.choice([old, draw.randrange(5)]) for old in (t, state.n, space["TICK"])]


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::RuntimeWarning")
def test_random_programs_on_small_integers(journals, monkeypatch):
    # Compiling would take most of the time, so NumPy runs the batches.
    monkeypatch.setattr("onepass.backends.build", lambda *_: ("numpy", None, "the test's"))
    op.cache_clear()
    try:
        for seed in range(SEED * 10**6, SEED * 10**6 + CASES):
            source = source_of(random.Random(seed))
            plain, fused = list(calls_of(source, seed, lambda each: each)), list(calls_of(source, seed, op.fuse))
            assert plain == fused, f"program {seed}\n{source[source.index('def function') :]}"
    finally:
        op.cache_clear()
    assert len(journals) < 10 * CASES and sum(each.fragments for each in journals) > 20 * CASES
