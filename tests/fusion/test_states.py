"""Functions and loops change state by a clock that these tests set, and give the plain function's outcome in each."""

import gc
import itertools
import sys
import types
import weakref

import numpy as np
import pytest
from natively import copied, outcome_of

import onepass as op
from onepass.fusion.native.runner import Runner
from onepass.policy import challenges, clock
from onepass.policy.ledger import State

LARGE = np.linspace(0, 1, 1 << 18)
TABLE = np.arange(2400.0).reshape(60, 40)


@pytest.fixture(autouse=True)
def set_clock(monkeypatch):
    """Returns a function that sets how far the clock moves at each look."""
    gc.collect()  # The states of loops last as long as a fused function that has run them.
    monkeypatch.setattr(clock, "_building", 0.0)

    def set_step(seconds):
        monkeypatch.setattr(clock, "now", itertools.count(0.0, seconds).__next__)

    set_step(0.01)
    return set_step


def loops_of(fused):
    units = [*fused._owner.units]
    units += [each for unit in units for helper in unit._helpers.values() for each in helper._owner.units]
    return sorted({loop for unit in units for loop in unit.loops.values()}, key=lambda loop: loop.line)


def native_runs(fused):
    return sum(loop.runner.runs for loop in loops_of(fused) if loop.runner)


def state_of(fused):
    (strategy,) = fused._strategies.values()
    return strategy.state


def agree(function, *arguments, calls=2):
    fused, expected = op.fuse(function), outcome_of(function, copied(arguments))
    for _ in range(calls):
        assert outcome_of(fused, copied(arguments)) == expected
    return fused


def over_rows(table, x):
    total = 0.0
    for row in table:
        total += row[0] * row[1]
    return np.exp(x * total) + 1


def over_pairs(table, x):
    total = 0.0
    for place, (row, value) in enumerate(zip(table, x, strict=False), 3):
        total += row[1] * value + place
    return np.exp(x / total) + 1


def until_a_break(table, x):
    count = 0
    while True:
        count += 1
        if table[count // 40, count % 40] > 2000:
            break
    return np.exp(x / count) + 1


def inside_a_with(table, x):
    total = 0.0
    with np.errstate(all="ignore"):
        try:
            for place in range(100):
                total += table[place, 0]
        except IndexError:
            total += place
    return np.exp(x / total) + 1


def total_of(table):
    total = 0.0
    for place in range(table.size):
        total += table[place % 60, place // 60]
    return total


def in_a_helper(table, x):
    return np.exp(np.divide(x, total_of(table))) + 1


@pytest.mark.parametrize("backend", ["auto", "jit"])
@pytest.mark.parametrize("function", [over_rows, over_pairs, until_a_break, inside_a_with, in_a_helper])
def test_a_set_up_loop_goes_native_and_the_rest_still_fuses(function, backend):
    op.config(backend=backend)
    table = np.tile(TABLE / 1e9, (12, 1)) if function in (over_rows, over_pairs) else TABLE
    with op.profile() as profile:
        fused = agree(function, table, LARGE, calls=1)
    assert native_runs(fused) or (function is inside_a_with and backend == "auto")
    assert any("exp" in part.name for part in profile.events[0].parts if part.kind == "kernel")


def test_a_comprehension_among_a_calls_arguments_crosses_and_comes_back():
    def function(table, x):
        return np.multiply(x, sum([table[0, place % 40] for place in range(3000)][-3:])) + 1

    with op.profile() as profile:
        agree(function, TABLE, LARGE, calls=1)
    assert [part.name for part in profile.events[0].parts][-2:] == ["a loop", "multiply, add"]


def test_a_named_iterator_keeps_its_position():
    def function(table):
        pairs, total = enumerate(table), 0.0
        for place, row in pairs:
            total += row[0]
            if place == 30:
                break
        return total, next(pairs)[0]

    op.config(backend="jit")
    agree(function, TABLE)


def test_a_loop_at_module_level_goes_native():
    source = "total = 0.0\nfor place in range(2400):\n    total += values[place]"
    space = {"values": TABLE.ravel()}
    (fused := op.fuse(types.FunctionType(compile(source, "script.py", "exec"), space)))()
    assert (space["total"], space["place"]) == (TABLE.sum(), 2399)
    assert native_runs(fused)


def test_a_nest_is_compiled_once_at_its_outermost_loop(set_clock):
    def nest(table):
        total = 0.0
        for i in range(6000):
            for j in range(40):
                total += table[i % 60, j]
        return total

    set_clock(50e-6)
    outer, inner = loops_of(fused := agree(nest, TABLE))
    assert (outer.state, inner.runner, state_of(fused)) == (State.NATIVE, None, State.PLAIN)


def test_nothing_is_compiled_for_a_loop_that_takes_no_time(set_clock):
    set_clock(1e-9)
    assert [loop.runner for loop in loops_of(agree(total_of, TABLE, calls=5))] == [None]


def test_a_loop_that_exits_in_every_iteration_goes_plain():
    def function(seen):
        for place in range(5000):
            seen.append(repr(place))

    (loop,) = loops_of(agree(function, []))
    assert (loop.state, 0 < loop.runner.runs < 300) == (State.PLAIN, True)
    assert {(each.file, each.line) for each, runs in loop.obstacles.items() if runs} == {(__file__, loop.line + 1)}


class Model:
    def total(self, table):
        return total_of(table)

    def run(self, table):
        return [sys.getrecursionlimit(), self.total(table)]


@pytest.mark.parametrize(("loss", "state"), [(0.5, State.PLAIN), (-0.5, State.NATIVE)])
def test_the_clock_judges_a_loop_that_does_much_before_each_exit(loss, state, monkeypatch):
    def spacings(row, done):
        for step in range(20_000):
            done.append(np.frexp((row * step).sum()))

    done, fused = [], op.fuse(spacings)
    monkeypatch.setattr(clock, "now", lambda: (len(done) + loss * native_runs(fused)) * 2e-5)
    monkeypatch.setattr(Runner, "is_draft", False)
    fused(np.ones(999), done)
    assert native_runs(fused) > 64 and [loop.state for loop in loops_of(fused)] == [state]


@pytest.mark.parametrize(("seconds_in_python", "state"), [(0.1e-6, State.PLAIN), (0.6e-6, State.NATIVE)])
def test_a_loop_whose_runs_are_short_is_charged_for_entering_them(seconds_in_python, state, monkeypatch):
    """Entering costs 0.3 microseconds for each of its iterations, and they seem to take no time."""

    def count(words, counts):
        for _ in range(20_000):
            for word in words:
                counts[word] = counts[word] + len(word) * 2 + 1 - len(word) * 2
            str(counts)

    def now():
        in_python = counts["ab"] - sum(each.runner.iterations - each.runner.runs for each in inner if each.runner)
        return in_python * seconds_in_python

    counts, inner, fused = {"ab": 0}, [], op.fuse(count)
    fused([], counts)
    inner.append(loops_of(fused)[1])
    monkeypatch.setattr(clock, "now", now)
    monkeypatch.setattr(Runner, "is_draft", False)
    monkeypatch.setattr(Runner, "seconds", 0.0)
    monkeypatch.setattr(challenges, "_SURE_INSTRUCTION_SECONDS", 0.0)
    fused(["ab"] * 9, counts)
    assert (inner[0].runner.runs > 1000, inner[0].state, counts) == (True, state, {"ab": 180_000})


def test_a_few_rows_of_a_large_table_are_small_arrays():
    def spread(table, level):
        for _ in range(3000):
            level = level * 0.5 + table[np.flatnonzero(level > 0.9)[:2]].sum(axis=0)
        return level

    (loop,) = loops_of(agree(spread, np.linspace(0, 1, 4_000_000).reshape(-1, 40), np.ones(40), calls=1))
    assert (loop.is_hopeful, loop.reason) == (True, "")


def test_a_plain_function_reaches_the_native_loops_of_its_helpers():
    def main(table):
        return sys.getrecursionlimit(), total_of(table), total_of is total_of.__call__.__self__

    for fused, arguments in ((agree(main, TABLE), ()), (op.fuse(Model.run), (Model(),))):
        fused(*arguments, TABLE)
        before = native_runs(fused)
        assert fused(*arguments, TABLE)[1] == TABLE.sum()
        assert (state_of(fused), native_runs(fused) > before) == (State.PLAIN, True)


def test_a_small_function_that_is_called_often_becomes_one_native_call(monkeypatch):
    def polynomial(x, scale=1.0):
        return x if x < 0 else (x * x + 1) * scale

    # The plain function's calls are the slow ones, by this clock.
    strategies = (fused := op.fuse(polynomial))._strategies
    time = [0.0]

    def now():
        trial = next(iter(strategies.values()))._trial if strategies else None
        time[0] += 1e-5 if trial and trial.turn is State.NATIVE else 1e-4
        return time[0]

    monkeypatch.setattr(clock, "now", now)
    assert all(fused(x / 7, scale=2.0) == polynomial(x / 7, 2.0) for x in range(-20, 30_000))
    (strategy,) = strategies.values()
    assert (strategy.state, strategy.native.runner.runs > 1000) == (State.NATIVE, True)
    assert (fused(3.0), fused(np.float32(2), scale=2.0)) == (10.0, 10.0)


def test_recursion_is_judged_as_a_loop_is():
    def depth(count):
        traced.append(sys._getframe().f_code is not depth.__code__)
        return 1 if count < 2 else depth(count - 1) + depth(count - 2)

    traced = []
    assert op.fuse(depth)(18) == 4181
    assert 0 < sum(traced) < len(traced) // 8


def test_with_exact_false_the_clock_decides_no_bits(set_clock):
    def function(x):
        return np.tanh(x * 3) * np.exp(x)

    runs = []
    for step in (1e-9, 1.0):
        set_clock(step)
        op.cache_clear()
        fused = op.fuse(function, exact=False)
        runs.append([fused(LARGE[::64].copy()).tobytes() for _ in range(60)])
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 2


def test_explain_names_a_native_loop_and_loses_none_of_its_stores():
    def function(table):
        for row in table:
            row[0] += 1

    table = TABLE.copy()
    assert "a loop: it works on single items, so it is native" in op.fuse(function).explain(table)
    assert (table == TABLE).all()


def test_the_state_of_a_function_dies_with_it():
    space = {"marker": (marker := Model())}
    exec("def function(x):\n    for i in range(len(x)):\n        x[i] += 1\nfused = None", space)
    space["fused"], x = op.fuse(space["function"]), np.zeros(3000)
    space["fused"](x), space["fused"](x)
    assert native_runs(space["fused"])
    argument, module = weakref.ref(x), weakref.ref(marker)
    del x
    gc.collect()
    assert argument() is None
    del space, marker
    gc.collect()
    assert module() is None


def test_recursion_through_the_decorator_takes_few_frames():
    @op.fuse
    def depth(n):
        return 1 + depth(n - 1) if n else 0

    assert [depth(n) for n in range(0, 250, 10)] == [*range(0, 250, 10)]
