"""Loops are replayed an iteration at a time, and what cannot be replayed costs only its own statement."""

import contextlib
import gc
import sys
import types
import weakref

import numpy as np
import pytest

import onepass as op
from onepass.fusion import tracing
from onepass.policy import clock

SIZE = 5000


@pytest.fixture
def journals(monkeypatch):
    """One for each traced call, under the default policy. The clock stands still, so compiling costs nothing."""
    found, run = [], tracing.run
    monkeypatch.setattr(tracing, "run", lambda *arguments: found.append(arguments[4]) or run(*arguments))
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    monkeypatch.setattr(clock, "_building", 0.0)
    return found


def field():
    return np.random.default_rng(0).random(SIZE)


def compare(function, *arguments):
    np.testing.assert_equal(op.fuse(function)(field(), *arguments), function(field(), *arguments))


def smooth(a, steps):
    for _ in range(steps):
        b = a[2:] + a[:-2]
        a[1:-1] = b * 0.5
    return a, b


def test_a_first_call_traces_no_more_for_many_steps_than_for_few(journals):
    compare(smooth, 300)
    gc.collect()
    compare(smooth, 3000)
    few, many = journals
    assert many.statements <= few.statements < 300
    assert many.fragments > 2900


def test_another_trip_count_needs_no_new_recording(journals):
    fused = op.fuse(smooth)
    for steps in (600, 700, 800):
        np.testing.assert_equal(fused(field(), steps), smooth(field(), steps))
    assert (journals[-1].statements, journals[-1].fragments) == (0, 800)


def test_foreign_code_and_a_test_of_convergence_cost_only_their_statements(journals, capsys):
    def solve(a):
        steps, change = 0, 1.0
        while change > 1e-3:
            before = a.copy()
            a[1:-1] = (a[2:] + a[:-2] + a[1:-1]) / 3
            print(steps, sys._getframe().f_locals["before"][1])
            change = np.abs(a - before).mean()
            steps += 1
        return a, steps

    expected, printed = solve(field()), capsys.readouterr().out
    np.testing.assert_equal(op.fuse(solve)(field()), expected)
    assert capsys.readouterr().out == printed
    assert journals[0].fragments > 2 * (expected[1] - 8) > 20


def test_a_loop_in_a_function_that_is_entered(journals):
    compare(lambda a: smooth(a, 500))
    assert journals[0].fragments > 400


def test_code_at_module_level(journals):
    code = compile("for step in range(500):\n    b = a[2:] + a[:-2]\n    a[1:-1] = b * 0.5\ndel step", "script", "exec")
    plain, fused = {"a": field()}, {"a": field()}
    exec(code, plain)
    op.fuse(types.FunctionType(code, fused))()
    np.testing.assert_equal([fused["a"], fused["b"], "step" in fused], [plain["a"], plain["b"], False])
    assert journals[0].fragments > 400


def test_a_handler_finds_the_variables_as_they_were_at_the_error(journals):
    def gather(a):
        indices = np.arange(SIZE) // 2
        with contextlib.suppress(IndexError):
            while True:
                a = a * 0.5 + 1
                indices = indices + 25
                b = a[indices] * 2
                a = a + b
        return a, b, indices

    compare(gather)
    assert journals[0].fragments > 200


def test_a_finaliser_runs_at_its_statement_on_a_late_iteration(journals):
    class Lease:
        def __init__(self, a):
            self.a = a

        def __del__(self):
            self.a[:] = 7

    def leasing(a):
        for step in range(300):
            if step == 200:
                held = Lease(a)
            print(end="")
            held = a * 2
            a += held
            a %= 5
        return a

    op.config(backend="jit")
    compare(leasing)
    assert journals[0].fragments > 250


def test_shifts_from_a_table_are_guarded(journals):
    def stream(a):
        shifts = np.array([1, -2, 3])
        for step in range(300):
            if step == 200:
                shifts[1] = 5
            print(end="")
            for shift in shifts:
                a = np.roll(a, shift) * 0.5 + a * 0.5
        return a

    compare(stream)
    assert journals[0].fragments > 280
    assert journals[0].statements < 300


def test_a_mask_from_outside_is_guarded_and_not_counted(journals):
    def reflect(a):
        a = a.reshape(100, 50)
        wall = a[:, 0] > 0.5
        for step in range(300):
            if step == 200:
                wall[:3] = ~wall[:3]
            reflected = a[wall, :][:, ::-1]
            a = a * 0.75 + 0.1
            a[wall, :] = reflected
        return a, reflected

    op.config(backend="jit")
    compare(lambda a: print(end="") or reflect(a))
    assert journals[0].fragments > 280
    assert journals[0].statements < 100


def test_a_guard_that_fails_among_repeated_iterations_leaves_one_to_the_frame(journals):
    def drift(a):
        time = 0.0
        for _ in range(600):
            time += 0.125
            a = a * 0.5 + (time if time < 50 else -1.0)
            a[1:] += a[:-1] * 0.25
        return a, time, _

    compare(drift)
    assert 550 < journals[0].fragments < 600


def test_an_append_is_replayed(journals):
    def sample(a):
        history = []
        for _ in range(400):
            a = a * 0.5 + 1
            history.append(a[::100] * 2)
        return history

    compare(sample)
    assert journals[0].statements < 300


def test_a_loop_of_plain_python_after_fragments_leaves_the_trace(journals):
    def count(a):
        total = smooth(a, 500)[0][0]
        for each in range(5000):
            total += each
        return total

    compare(count)
    assert journals[0].fragments
    assert journals[0].steps < 1000


def test_fragments_keep_neither_arrays_nor_their_module_alive(journals):
    space = {}
    exec("def twice(a): return a * 2\ndef run(a):\n    for _ in range(500): a[:] = twice(a) % 3 + 1", space)
    space["fused"], a = op.fuse(space["run"]), field()
    space["fused"](a)
    array, function = weakref.ref(a), weakref.ref(space["twice"])
    del a
    assert journals.pop().fragments
    assert array() is None
    del space
    gc.collect()
    assert function() is None
