"""Loops are replayed an iteration at a time, and what cannot be replayed costs only its own statement."""

import contextlib
import gc
import itertools
import sys
import types
import weakref

import numpy as np
import pytest

import onepass as op
from onepass.fusion import tracing
from onepass.fusion.trace.state import current
from onepass.policy import clock, trials

SIZE = 5000


@pytest.fixture
def journals(monkeypatch):
    """One for each traced call, under the default policy. The clock stands still, so compiling costs nothing."""
    found, run = [], tracing.run
    monkeypatch.setattr(tracing, "run", lambda *arguments: found.append(arguments[2]) or run(*arguments))
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    monkeypatch.setattr(clock, "_building", 0.0)
    monkeypatch.setattr(trials, "FIRST_INTERVAL", 1 << 30)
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


def test_a_step_with_foreign_code_and_no_loop_is_replayed_in_fragments(journals):
    def step(a, log):
        for_log = a * 0.5 + 1
        log.write("")
        a[1:] = (for_log[1:] + for_log[:-1]) % 3

    fused, got, expected = op.fuse(step), field(), field()
    for _ in range(8):
        fused(got, sys.stdout), step(expected, sys.stdout)
    np.testing.assert_equal(got, expected)
    assert (journals[-1].statements, journals[-1].fragments) == (0, 2)


def test_a_helper_with_foreign_code_is_replayed_in_fragments(journals):
    def step(a):
        b = a * 0.5 + 1
        print(end="")
        a[1:] = (b[1:] + b[:-1]) % 3

    compare(lambda a: [[step(a) for _ in range(500)], a])
    assert journals[0].fragments > 800


def test_a_guard_on_fresh_data_is_given_up_if_it_fails_often(journals):
    def clipped(a, period):
        for step in range(400):
            b = a * 0.5 + step % period
            a = b * (0.25 if b.max() > period - 1.5 else 0.125)
        return a

    op.config(backend="jit")
    compare(lambda a: print(end="") or clipped(a, 200))
    compare(lambda a: print(end="") or clipped(a, 4))
    assert journals[0].fragments > 380 and journals[0].statements < 100 and journals[1].fragments > 380


def test_lists_that_a_module_fills(journals):
    source = (
        "for step in range(300):\n    both = [[a * 0.5]]\n    both.append([a + step])\n    both[0][0] += both[1][0]\n"
    )
    code = compile(source + "    a = both[0][0] % 5\n    same = both", "script", "exec")
    plain, fused = {"a": field()}, {"a": field()}
    exec(code, plain)
    op.fuse(types.FunctionType(code, fused))()
    np.testing.assert_equal(*[[space[name] for name in ("a", "both", "step")] for space in (fused, plain)])
    assert fused["same"] is fused["both"]
    assert 250 < journals[0].fragments <= 300 and journals[0].steps < 100


@pytest.mark.parametrize("ending", ["pass", "if step == 1045: break", "if step == 1045: return a"])
@pytest.mark.parametrize("plain_seconds", [1e-6, 1e-4])
def test_the_clock_chooses_between_fragments_and_plain_iterations(ending, plain_seconds, journals, monkeypatch):
    time, space = [0.0], {"tick": lambda: time.__setitem__(0, time[0] + (1e-5 if current.get() else plain_seconds))}
    monkeypatch.setattr(clock, "now", lambda: time[0])
    monkeypatch.setattr(trials, "FIRST_INTERVAL", 1024)
    body = f"for step in range(3000):\n  a = a * 0.5 + step\n  a %= 3\n  tick.__call__()\n  {ending}\n return a"
    exec(f"def run(a):\n {body}\ndef twice(a):\n a = run(a)\n return a * 2 + 1", space)
    compare(space["twice"])
    if ending == "pass":
        assert (journals[0].fragments > 2900) == (plain_seconds > 1e-5)
    assert journals[0].fragments > 1000


@pytest.mark.parametrize("plain_seconds", [1e-3, 1e-1])
def test_a_traced_loop_with_no_fragments_has_a_trial_too(plain_seconds, journals, monkeypatch):
    time = [0.0]
    tick = types.MethodType(lambda _: time.__setitem__(0, time[0] + (1e-2 if current.get() else plain_seconds)), 0)
    monkeypatch.setattr(clock, "now", lambda: time[0])
    monkeypatch.setattr(trials, "FIRST_INTERVAL", 16)

    def run(a):
        a = np.tile(a, 60)
        for _ in range(100):
            a = (tick.__call__(), a * 0.5 + 1)[1]
        return a

    compare(run)
    assert not journals[0].fragments
    assert (journals[0].statements > 180) == (plain_seconds > 1e-2)


def test_a_plan_for_each_new_length_has_to_repay_itself(journals, monkeypatch):
    def shrink(a):
        a = np.tile(a, 60)
        for _ in range(10):
            a = np.sqrt(a[1:] + 1)
            print(end="")
        return a

    monkeypatch.setattr(clock, "now", itertools.count(0.0, 0.01).__next__)
    compare(shrink)
    assert (journals[0].backend, journals[0].replans) == ("jit", 1)


@pytest.mark.parametrize(
    "expression",
    [
        "numbers.choice([None] * 9 + [5000])",
        "numbers.choice(a=(None,) * 9 + (2,))",
        "times[step : step + 1].item()",
        "np.abs(int(sizes[step]))",
    ],
)
def test_a_result_whose_type_depends_on_the_data(expression, journals):
    times, sizes = np.arange(5000, 5400).astype("M8[ns]"), np.full(400, 1e18)
    times[300], sizes[300] = np.datetime64("NaT", "ns"), 1e19
    space = {"np": np, "times": times, "sizes": sizes}
    exec(
        f"""def run(a):
        numbers, kinds = np.random.default_rng(0), []
        for step in range(400):
            kind = type({expression})
            a = a * 0.5 + 1
            kinds.append(kind)
        return kinds""",
        space,
    )
    compare(space["run"])
    assert journals[0].fragments > 300
