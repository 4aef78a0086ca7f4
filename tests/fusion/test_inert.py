"""What looks harmless may run any code, or read state that can change between calls."""

import abc
import codecs
import collections
import cProfile
import inspect
import numbers
import sys
import typing
import warnings
import weakref

import numpy as np
import pytest
from judging import assert_same, run_python

import onepass as op

TABLE = np.ones(999)


def bump(*_):
    TABLE[...] += 1
    return True


class Asking(type):
    __instancecheck__ = __subclasscheck__ = bump


class Asked(metaclass=Asking):
    pass


class Truthy:
    __bool__ = __index__ = bump
    __name__ = type("Descriptor", (), {"__get__": bump})()
    __bases__ = property(lambda self: bump() and ())


class Colliding:
    __eq__ = bump

    def __hash__(self):
        return 1


def fresh_abstract_class():
    return abc.ABCMeta("Fresh", (), {"__subclasshook__": classmethod(bump)})


codecs.register_error("onepass-test", lambda error: ("?" * bump(), error.end))
TRUTHY, FIRST, SECOND, ZERO = Truthy(), {Colliding(): 1}, {Colliding(): 2}, np.float64(0)
BUMP_UFUNC = np.frompyfunc(bump, 1, 1)
exec("class Nameless:\n    def __init__(self, item): bump()", space := {"bump": bump})

HIDDEN_CALLS = {
    "metaclass": lambda _: isinstance(1, Asked),
    "union": lambda _, wanted=Asked | str: isinstance(1, wanted),
    "nested tuple": lambda _: issubclass(int, (str, (Asked,))),
    "subclass hook": lambda fresh: isinstance(1, fresh),
    "bases": lambda _: issubclass(TRUTHY, int),
    "str": lambda _: str(TABLE[:1]),
    "repr": lambda _: repr([TABLE[:1]]),
    "percent": lambda _: "%s" % TABLE[:1],  # noqa: UP031
    "format": lambda _: "{}".format(TABLE[:1]),  # noqa: UP032
    "format_map": lambda _: "{a}".format_map({"a": TABLE[:1]}),
    "codec": lambda _: "é".encode("ascii", "onepass-test"),
    "callback on scalars": lambda _: 1 / ZERO,
    "callback on constants": lambda _: np.log(np.zeros(2)).size,
    "ufunc as a key": lambda _: max(1, 2, key=BUMP_UFUNC),
    "class as a key": lambda _, key=space["Nameless"]: sorted([1], key=key),
    "keyword": lambda _: list(zip("a", "b", strict=TRUTHY)),
    "descriptor": lambda _: TRUTHY.__name__,
    "merge": lambda _: len({**FIRST, **SECOND}),
}


@pytest.mark.parametrize("name", HIDDEN_CALLS)
def test_code_that_an_inert_call_can_reach(name):
    def function(fresh):
        before = TABLE.copy()
        return HIDDEN_CALLS[name](fresh), before, TABLE.copy()

    def outcome(call):
        TABLE[...] = 1
        with np.printoptions(formatter={"float": lambda _: str(bump())}):
            with np.errstate(divide="call" if "callback" in name else "warn", call=bump):
                return call(fresh_abstract_class())

    expected, fused = outcome(function), op.fuse(function)
    assert expected[2][0] > 1
    with op.using(backend="jit"):
        for _ in range(3):
            assert_same(outcome(fused), expected)


def gains(name, value):
    return lambda world: setattr(world.kind, name, value)


def store(world):
    world.thing.value = 2
    return world.thing.value


CHANGES = {
    "register": (lambda world: isinstance(world.thing, world.base), lambda world: world.base.register(world.kind)),
    "bases": (lambda world: isinstance(world.thing, Colliding), gains("__bases__", (Colliding,))),
    "__bool__": (lambda world: 1 if world.thing else 2, gains("__bool__", lambda self: False)),
    "__len__": (lambda world: 1 if world.thing else 2, gains("__len__", lambda self: 0)),
    "__call__": (lambda world: callable(world.thing), gains("__call__", bump)),
    "__setattr__": (store, gains("__setattr__", lambda self, name, value: vars(self).update(value=5))),
    "setter": (store, gains("value", property(lambda self: 7, bump))),
    "__getattr__": (lambda world: hasattr(world.thing, "x"), gains("__getattr__", lambda self, name: bump())),
    "__getattribute__": (lambda world: world.thing.value, gains("__getattribute__", lambda self, name: bump())),
    "property": (lambda world: world.thing.fixed, gains("__getattribute__", lambda self, name: 9)),
    "tuple's item": (lambda world: world.pair[0], lambda world: setattr(type(world.pair), "__getitem__", lambda *_: 8)),
    "tuple's iteration": (
        lambda world: [*world.pair][-1],
        lambda world: setattr(type(world.pair), "__iter__", lambda self: iter([8])),
    ),
    "cast": (lambda world: world.cast(int, 3), lambda world: setattr(world, "cast", lambda kind, value: 4)),
    "flags": (lambda world: world.flags.f_contiguous, lambda world: setattr(world, "flags", np.ones((2, 2)).flags)),
    "print options": (lambda world: len(str(np.float64(0.1) * 3)), lambda world: np.set_printoptions(legacy="1.13")),
}


class World:
    def __init__(self):
        self.base = abc.ABCMeta("Base", (), {})
        self.kind = type("Kind", (World,), {"__init__": object.__init__, "fixed": property(lambda self: 3)})
        self.thing, self.pair = self.kind(), collections.namedtuple("Pair", "a b")(2, 3)
        self.thing.value, self.cast, self.flags = 1, typing.cast, TABLE.flags


@pytest.mark.parametrize("name", CHANGES)
def test_a_guard_covers_what_the_body_can_tell(name):
    read, change = CHANGES[name]

    def outcomes(function):
        world, TABLE[...] = World(), 1
        with np.printoptions():
            results = [function(world) for _ in range(3)]
            change(world)
            return [*results, function(world), TABLE.copy()]

    def function(world):
        return TABLE * 2, TABLE + read(world)

    expected = outcomes(function)
    assert expected[2][1][0] != expected[3][1][0]
    with op.using(backend="jit"):
        assert_same(outcomes(op.fuse(function)), expected)


def test_an_abstract_class_does_not_prevent_replay(traces):
    fused = op.fuse(lambda x, k: x * k if isinstance(k, (numbers.Real, str)) else x)
    for _ in range(4):
        assert_same(fused(TABLE, 2.0), TABLE * 2)
    assert len(traces) == 1


# Lazy imports

lazily = pytest.mark.skipif(sys.version_info < (3, 15), reason="imports can be lazy from 3.15 on")


@lazily
@pytest.mark.parametrize("reader", ["late", "front.late"])
def test_a_lazy_import_sees_earlier_writes(reader, tmp_path):
    (tmp_path / "late.py").write_text("import __main__\nfirst = __main__.x[0]")
    (tmp_path / "front.py").write_text("lazy import late")
    source = f"""
        import sys; sys.path.append(sys.argv[1])
        import front, numpy as np, onepass as op
        lazy import late
        x = np.zeros(1 << 19)
        print(op.fuse(lambda: (np.add(x, 5, out=x), {reader}.first))()[1])
    """
    assert run_python(source, tmp_path) == "5.0"


@lazily
def test_every_capture_and_native_form_is_loaded_when_all_imports_are_lazy():
    source = """
        import numpy as np, onepass as op
        from onepass.fusion.captures.registry import CAPTURES
        print(op.fuse(lambda x: x / x.sum(0)).explain(np.ones((99, 99))).partition(",")[0], len(CAPTURES))
        from onepass.fusion.native.registry import HANDLERS
        with op.using(backend="jit"):
            print(op.fuse(lambda x: sum([each.real for each in x]))(np.ones(99)), len(HANDLERS) > 100, len(HANDLERS))
    """
    assert run_python(source, PYTHON_LAZY_IMPORTS="all") == run_python(source)


# Recorded warnings


def within_the_block(x):
    with warnings.catch_warnings(record=True, action="always") as caught:
        y = np.log(x - 1) + 1 / (x - 1)
        return y if not caught else [str(each.message) for each in caught]


def of_an_unused_value(x):
    with warnings.catch_warnings(record=True, action="always") as caught:
        x / 0
        x += 1
        x /= 0
    return len(caught), x


def through_showwarning(x):
    shown = []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: shown.append(str(message))
        x / 0
        return list(shown)


@pytest.mark.parametrize("function", [within_the_block, of_an_unused_value, through_showwarning])
def test_a_function_that_records_warnings_gets_numpys_own(function):
    fused = op.fuse(function)
    for start in (2.0, 2.0, 1.0):
        with op.using(backend="jit"):
            assert_same(fused(np.full(999, start)), function(np.full(999, start)))


@pytest.mark.parametrize(
    "read", [len, bool, lambda log: 1 if log else 0, lambda log: log == [], lambda log: len(log[:])]
)
def test_a_function_reads_the_warnings_that_its_caller_records(read):
    def outcomes(function):
        for start in (2.0, 2.0, 2.0, 1.0):
            with warnings.catch_warnings(record=True, action="always") as caught:
                yield function(np.full(999, start), caught)

    def function(x, log):
        y = 1 / (x - 1) + 2 / (x - 1)
        return read(log), y

    with op.using(backend="jit"):
        assert_same(list(outcomes(op.fuse(function))), list(outcomes(function)))


# Debuggers


def two_lines(x):
    y = x * 2
    return y + 1


def by_settrace(seen):
    def tracer(frame, event, argument):
        seen.extend([None] * (event == "line" and frame.f_code is two_lines.__code__))
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    return lambda: sys.settrace(before)


def by_monitoring(seen):
    monitoring, tool = sys.monitoring, sys.monitoring.PROFILER_ID
    monitoring.use_tool_id(tool, "a line profiler")
    monitoring.register_callback(tool, monitoring.events.LINE, lambda *_: seen.append(None))
    monitoring.set_local_events(tool, two_lines.__code__, monitoring.events.LINE)
    return lambda: (monitoring.set_local_events(tool, two_lines.__code__, 0), monitoring.free_tool_id(tool))


@pytest.mark.parametrize("watch", [by_settrace, *[by_monitoring] * (sys.version_info >= (3, 12))])
@pytest.mark.parametrize("warm_calls", [0, 2, 5])
@pytest.mark.parametrize("backend", ["auto", "jit"])
def test_a_debugger_sees_every_call_unless_a_back_end_was_named(watch, warm_calls, backend):
    fused, x, seen = op.fuse(two_lines), np.ones(1 << 18), []
    op.config(backend=backend)
    for _ in range(warm_calls):
        fused(x)
    stop = watch(seen)
    try:
        results = [fused(x) for _ in range(3)]
    finally:
        stop()
    assert_same(results, [x * 3] * 3)
    assert len(seen) == (6 if backend == "auto" else 0)
    with cProfile.Profile(), op.profile() as profile:
        fused(x)
    assert profile.events[0].backend == "jit"


# Methods


class Model:
    @op.fuse
    def step(self, x):
        """Doubles."""
        return x * 2


def test_a_bound_fused_function_is_a_method():
    model = Model()
    method, weak = model.step, weakref.WeakMethod(model.step)
    assert inspect.ismethod(method)
    assert (method.__self__, method.__func__, method.__doc__, method.__name__) == (
        model,
        Model.step,
        "Doubles.",
        "step",
    )
    assert repr(method) == f"<bound method Model.step of {model!r}>"
    assert weak() == method
    assert Model().step.explain(TABLE).startswith("step: 1 kernel")
    assert type("Holder", (), {"callback": Model().step})().callback(3) == 6
    del model, method
    assert weak() is None
