"""What is replayed, and that a replay is never stale. The random programs change far more between calls."""

import dataclasses
import gc
import itertools
import pickle
import types
import warnings
import weakref

import numpy as np
import pytest
from judging import assert_same
from test_fusion import ONE_KERNEL, operands

import onepass as op
from onepass.fusion.replay.compiler import Replay
from onepass.policy import clock

TABLE, RATE = np.arange(99.0), 0.5


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_it_is_traced_once(name, traces):
    fused = op.fuse(function := ONE_KERNEL[name])
    expected = function(*(plain := operands()))
    traces.clear()
    for _ in range(3):
        with op.profile() as profile:
            assert_same((fused(*(given := operands())), given), (expected, plain), computed=True)
    assert (len(traces), profile.events[-1].backend) == (1, "jit")


@dataclasses.dataclass
class Solver:
    u: np.ndarray
    t: float = 0.125
    steps: int = 5000

    @property
    def damped(self):
        return self.u * RATE

    def step(self, dt, fields):
        self.u = self.damped + dt / 2 * (TABLE - fields["source"]) @ np.eye(99) - self.u.mean()
        self.t += dt
        self.steps += 1
        return self.u


def test_arrays_and_floats_vary_wherever_they_are_found(traces, monkeypatch):
    plain, fused, step = Solver(np.ones(99)), Solver(np.ones(99)), op.fuse(Solver.step)
    for turn in range(1, 6):
        monkeypatch.setitem(globals(), "TABLE", TABLE + 1)
        monkeypatch.setitem(globals(), "RATE", RATE * 0.9)
        arguments = turn / 7, {"source": pickle.loads(pickle.dumps(np.full(99, turn * 1.0)))}
        assert step(fused, *arguments) is fused.u
        plain.step(*arguments)
        assert_same(list(vars(fused).values()), list(vars(plain).values()))
    assert len(traces) == 1


def test_a_float_that_steers_the_code_is_a_guard(traces):
    function = op.fuse(lambda x, k: x * k if k > 1 else x + int(k * 10) + np.copysign(x, k))
    for k in (2.0, 3.0, 0.5, 0.25, 0.0, -0.0, 4.0):
        assert_same(function(TABLE, k), function.__wrapped__(TABLE, k))
    assert len(traces) == 2


def test_a_float_that_is_also_a_constant_of_the_code(traces):
    function = op.fuse(lambda x, k: x * 0.3 + k)
    (constant,) = [each for each in function.__wrapped__.__code__.co_consts if each == 0.3]
    for k in (constant, constant, 9.0):
        assert_same(function(TABLE, k), TABLE * 0.3 + k)


def test_arrays_that_coincide_only_at_first(traces):
    function = op.fuse(lambda x, y: x * 2 + y)
    for y in (TABLE[:], TABLE[:], TABLE + 1):
        assert_same(function(TABLE, y), TABLE * 2 + y)


def test_overlap_is_a_guard(traces):
    def function(x, y):
        x += 1
        return y * 2

    fused = op.fuse(function)
    for start in (100, 100, 3, 3, 5, 100):
        plain, given = np.arange(200.0), np.arange(200.0)
        assert_same(fused(given[:99], given[start:][:99]), function(plain[:99], plain[start:][:99]))
    assert len(traces) == 3


def test_objects_that_become_one(traces):
    def function(first, second):
        first.value = second.value + 1
        return second.value * 2

    fused, one, other = op.fuse(function), *(types.SimpleNamespace(value=TABLE + each) for each in (0, 1))
    for _ in range(2):
        fused(one, other)
    assert_same(fused(other, other), (TABLE + 2) * 2)


def test_errors_at_a_replay(traces):
    def function(x, indices, divisor):
        x += 1
        return x[indices] / divisor

    fused, x = op.fuse(function), np.zeros(99)
    for _ in range(2):
        fused(x, np.arange(99), 2.0)
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        fused(x, np.arange(1, 100), 2.0)
    with pytest.raises(RuntimeWarning, match="divide by zero"):
        fused(x, np.arange(99), 0.0)
    assert (x[0], len(traces)) == (4, 1)


@pytest.mark.parametrize(
    ("fails", "error"),
    [
        (lambda x: np.choose(x, [x, x]), ValueError),
        (lambda x: x.astype(np.int16) + int(1000 * x[0]), OverflowError),
    ],
)
def test_a_store_before_an_error_is_made_at_a_replay(fails, error, traces):
    def function(x, state):
        state.latest = doubled = x * 2
        return fails(x), doubled

    fused, state = op.fuse(function), types.SimpleNamespace(latest=np.zeros(99, int))
    for _ in range(3):
        fused(np.ones(99, int), state)
    count = len(traces)
    with pytest.raises(error):
        fused(np.full(99, 300), state)
    assert (state.latest[0], len(traces)) == (600, count)


def test_a_long_loop_is_replayed_by_a_few_primitives(traces):
    def function(a, b):
        for _ in range(300):
            b[1:-1] = (a[:-2] + a[2:]) / 2
            a[1:-1] = (b[:-2] + b[2:]) / 2

    fused, plain, given = op.fuse(function), np.tile(TABLE**2, (2, 1)), np.tile(TABLE**2, (2, 1))
    op.cache_clear()
    for _ in range(2):
        function(*plain)
        fused(*given)
    assert_same(given, plain)
    assert len(traces) == 1
    assert op.cache_info().size <= 6


def test_foreign_calls_and_handlers_prevent_it(traces):
    def guarded(x):
        try:
            return x + 1
        finally:
            x[0] = 0

    for function in (lambda x: x + len(repr(object())), guarded):
        fused = op.fuse(function)
        for _ in range(3):
            fused(TABLE)
    assert len(traces) == 6


def test_it_keeps_nothing_alive(traces):
    solver, fields, step = Solver(np.ones(99)), {"source": np.ones(99)}, op.fuse(Solver.step)
    gc.disable()
    try:
        references = [weakref.ref(each) for each in (solver, solver.u, fields["source"])]
        references += [weakref.ref(step(solver, 0.1, fields)) for _ in range(3)]
        del solver, fields
        assert [each() for each in references] == [None] * 6
    finally:
        gc.enable()


def test_small_calls_earn_a_replay_and_large_hidden_arrays_are_noticed(monkeypatch):
    solver = types.SimpleNamespace(u=np.ones(64))
    monkeypatch.setattr(clock, "now", itertools.accumulate(iter(lambda: solver.u.size * 1e-8, 0)).__next__)
    fused = op.fuse(lambda solver: solver.u * 2 + solver.u * 3)

    def backend_after(calls):
        for _ in range(calls):
            fused(solver)
        with op.profile() as profile:
            assert (fused(solver) == 5).all()
        return profile.events[0].backend

    assert backend_after(2) == "numpy"
    solver.u = np.ones(1 << 19)
    assert backend_after(8) == "jit"
    solver.u = np.ones(64)
    assert backend_after(5000) == "jit"


def test_generated_code_has_the_users_names(traces, monkeypatch):
    replays, compiled = [], Replay.compiled
    monkeypatch.setattr(Replay, "compiled", lambda replay: replays.append(replay) or compiled(replay))
    solver, step = Solver(np.ones(99)), op.fuse(Solver.step)
    for _ in range(2):
        step(solver, 0.1, {"source": np.ones(99)})
    lines = [line.strip() for line in str(replays[0]).splitlines()]
    assert "if type(dt := arguments[1]) is not float: return MISS" in lines
    assert "if type(source := fields['source']) is not ndarray: return MISS" in lines
    assert any(line.startswith("self.u = ") for line in lines)


def test_names_that_generated_code_uses_itself(traces):
    def function(type, len, operands, outcome, MISS, keywords, float, _):
        return type * len + operands * outcome - MISS.sum() * keywords["CLEAN"] + float * _

    fused = op.fuse(function)
    for k in (1.5, 2.5, 3.5):
        arguments = TABLE + k, k + 1, TABLE * k, k + 2, TABLE - k, {"CLEAN": k + 3}, k + 4, k + 5
        assert_same(fused(*arguments), function(*arguments))
    assert len(traces) == 1


def test_a_profile_times_the_parts_of_a_replay(traces):
    fused = op.fuse(lambda x: np.sort(x * 2) + 1)
    fused(TABLE), fused(TABLE)
    with op.profile() as profile:
        assert_same(fused(TABLE), np.sort(TABLE * 2) + 1)
    parts = profile.events[0].parts
    assert [(part.kind, part.name) for part in parts] == [("kernel", "multiply"), ("break", "sort"), ("kernel", "add")]
    assert all(part.seconds > 0 and part.line.startswith(__file__) for part in parts)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda x, s: x * np.log(s) if x.sum() > 0 else x * 2, np.negative),
        (lambda x, s: x * (1 / np.float64(s)) if x.ndim == 1 else x * 2, np.atleast_2d),
        (lambda x, s: x * np.log(s) + 1, lambda x: x[1:]),
        (lambda x, s: x * float(np.complex128(s)) + 1, lambda x: x[1:]),
    ],
    ids=["branch", "header", "length", "complex"],
)
def test_a_replay_that_misses_gives_no_warning_of_its_own(function, change, traces):
    fused, x = op.fuse(function), np.ones(999)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for s in (1.5, 2.5, 3.5):
            fused(x, s)
        assert len(traces) == 1
        caught.clear()
        function(change(x), 0.0)
        expected = [(str(each.message), each.lineno) for each in caught]
        fused(change(x), 0.0)
    assert [(str(each.message), each.lineno) for each in caught] == 2 * expected


def test_arithmetic_that_warns_on_every_call_is_still_replayed(traces):
    fused, x = op.fuse(lambda x, s: x + np.log(s * 0)), np.ones(999)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for s in (1.5, 2.5, 3.5, 4.5):
            fused(x, s)
    assert (len(caught), len(traces)) == (4, 1)
