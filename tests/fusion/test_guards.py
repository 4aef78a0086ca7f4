"""A replay's guards tell apart all that the body can, and look at no more of a container than the body did."""

import collections
import copy
import pickle
import types

import numpy as np
import pytest
from judging import assert_same

import onepass as op
from onepass.fusion.base import MISS
from onepass.fusion.replay.compiler import Replay
from onepass.fusion.replay.recorder import Recorder

X = np.arange(2000.0)


def fresh(thing):
    """An equal object that is not the same one."""
    return pickle.loads(pickle.dumps(thing))


def both(thing):
    return thing, thing


def box(**attributes):
    return types.SimpleNamespace(**attributes)


class Plain:
    pass


def sharing_a_dict(is_shared):
    first, second = Plain(), Plain()
    first.value = second.value = 1
    if is_shared:
        second.__dict__ = first.__dict__
    return first, second


def store_then_read(first, second):
    first.value = 7
    return second.value


def store_then_count(thing, fields):
    thing.new = 1
    return len(fields)


def count_store_count(table, keys):
    before = len(keys)
    table["new"] = 1
    return before, len(keys)


def is_the_literal(number):
    literal = 0.375
    return number is literal


def its_literal():
    return [next(each for each in is_the_literal.__code__.co_consts if each == 0.375)]


def flags(writeable):
    array = np.ones(3)
    array.flags.writeable = writeable
    return [array.flags]


def call(function):
    function()


def emptying():
    return [(items := [1]).__init__, items]


IDENTICAL = lambda first, second: first is second  # noqa: E731
KEYS = lambda table: list(table)  # noqa: E731

# A function, the arguments that are recorded, and others that look like them.
CASES = {
    "bounds of ranges": (lambda r: r.stop, lambda: [range(0, 5, 2)], lambda: [range(0, 6, 2)]),
    "empty ranges": (lambda r: r.start, lambda: [range(0)], lambda: [range(3, 3)]),
    **{
        f"{kind} that become {state}": (IDENTICAL, *makers[::order])
        for kind, value in {"strings": "a word", "bytes": b"ab", "integers": 700, "ranges": range(9)}.items()
        for makers in [(lambda value=value: both(value), lambda value=value: [value, fresh(value)])]
        for state, order in (("two", 1), ("one", -1))
    },
    "a large integer that becomes a small one": (IDENTICAL, lambda: [fresh(700), 5000], lambda: both(fresh(700))),
    "bound methods": (IDENTICAL, lambda: both(np.add.reduce), lambda: [np.add.reduce, np.add.reduce]),
    "a float and a literal": (is_the_literal, its_literal, lambda: [fresh(0.375)]),
    "a key and a string": (
        lambda table, word: [key is word for key in table],
        lambda: [{"a word": 1}, "a word"],
        lambda: [{fresh("a word"): 1}, "a word"],
    ),
    "dtypes": (lambda x: x.dtype is X.dtype, lambda: [np.ones(3)], lambda: [fresh(np.ones(3))]),
    "NaNs in tuples": (lambda a, b: (a,) == (b,), lambda: [np.nan, fresh(np.nan)], lambda: both(fresh(np.nan))),
    "the order of keys": (KEYS, lambda: [{"a": 1, "b": 1}], lambda: [{"b": 1, "a": 1}]),
    "the types of keys": (KEYS, lambda: [{1: 0}], lambda: [{True: 0}]),
    "the sign of a key": (KEYS, lambda: [{0.0: 0}], lambda: [{-0.0: 0}]),
    "the types within a key": (KEYS, lambda: [{(1, 2): 0}], lambda: [{(1.0, 2): 0}]),
    "a range as a key": (KEYS, lambda: [{range(0, 5, 2): 0}], lambda: [{range(0, 6, 2): 0}]),
    "the unit of a key": (KEYS, lambda: [{np.timedelta64(0, "s"): 0}], lambda: [{np.timedelta64(0, "ms"): 0}]),
    "metadata": (
        lambda x: x.dtype.metadata is None,
        lambda: [np.ones(3)],
        lambda: [np.ones(3, np.dtype(float, metadata={"unit": "m"}))],
    ),
    "flags": (lambda flags: flags.writeable, lambda: flags(True), lambda: flags(False)),
    "built-in methods": (lambda method: method(), lambda: ["aB".upper], lambda: ["aB".lower]),
    "methods of classes with one name": (
        lambda method, word: method(word),
        lambda: [str.upper, "aB"],
        lambda: [str.lower, "aB"],
    ),
    "method wrappers": (lambda f, items: call(f) or len(items), lambda: [object().__init__, [1]], emptying),
    "objects that share a dict": (store_then_read, lambda: sharing_a_dict(False), lambda: sharing_a_dict(True)),
    "an object and its dict": (store_then_count, lambda: [box(), {}], lambda: [(thing := box()), vars(thing)]),
    "a dict and its keys": (count_store_count, lambda: [{}, {}.keys()], lambda: [(table := {}), table.keys()]),
}


@pytest.mark.parametrize("name", CASES)
def test_arguments_that_only_look_alike(name, traces):
    function, first, second = CASES[name]
    fused = op.fuse(lambda x, *arguments: (x + 1, function(*arguments)))
    if name.startswith("integers") and fresh(700) is fresh(700):
        pytest.skip("from Python 3.15 there is one object for each integer up to 1024")
    assert repr(function(*first())) != repr(function(*second()))
    for make in [first] * 3 + [second] * 3 + [first]:
        assert repr(fused(X, *make())[1]) == repr(function(*make()))


@pytest.mark.parametrize("thing", ["a word", b"ab", 700, range(0, 5, 2)])
def test_an_equal_copy_is_replayed_and_returned_as_it_came(thing, traces):
    fused = op.fuse(lambda x, thing, table: (x + 1, thing, list(table)))
    for _ in range(3):
        assert fused(X, given := fresh(thing), {(fresh(thing), 0.0): 1})[1] is given
    assert len(traces) == 1


@pytest.mark.parametrize("as_dtype", [False, True])
def test_fields_that_are_renamed(as_dtype, traces):
    dtype = np.dtype([("outer", [("a", "f8")], 2)])
    fused = op.fuse(function := lambda x, given: (x + 1, (given if as_dtype else given.dtype).descr == descr))
    given, descr = dtype if as_dtype else np.zeros(3, dtype), copy.deepcopy(dtype.descr)
    assert [fused(X, given)[1] for _ in range(3)] == [True] * 3
    assert len(traces) == 1
    dtype["outer"].base.names = ("b",)
    assert fused(X, given)[1] is function(X, given)[1] is False


def recorded(note, *arguments):
    """The guards that `note` makes, as a predicate on other arguments; or the reason why there are none."""
    recorder = Recorder()
    recorder.note_given(recorded, arguments, {})
    note(recorder, *arguments)
    if recorder.recording.obstacle:
        return recorder.recording.obstacle
    assert len(recorder.recording.prologue) < 12
    fits = Replay(recorder.recording).fits
    return lambda *others: fits(others, {}) is not MISS


@pytest.mark.parametrize("kind", [list, tuple, set, frozenset, dict.fromkeys])
def test_a_guard_on_the_length_alone(kind):
    fits = recorded(Recorder.note_size, kind(range(50_000)))
    assert fits(kind(range(1, 50_001)))
    assert not fits(kind(range(49_999)))
    assert not fits(collections.deque(range(50_000)))


def test_the_length_of_a_dict_that_is_stored_in():
    def store_then_measure(recorder, stored_in, measured):
        recorder.note_store(stored_in, "key", None, 1, False)
        stored_in["key"] = 1
        recorder.note_size(measured)

    fits = recorded(store_then_measure, {}, {})
    assert fits({}, {})
    assert not fits(*both({}))
    assert "after storing" in recorded(store_then_measure, *both({}))


@pytest.mark.parametrize("kind", [set, frozenset, dict.fromkeys])
@pytest.mark.parametrize("item", [7, 30_000, -30_000])
def test_a_guard_on_one_membership(kind, item):
    fits = recorded(Recorder.note_membership, container := kind(range(50_000)), item)
    assert fits(container, item)
    assert fits(kind([item]), item) == (item in container)
    assert fits(kind([]), item) == (item not in container)
    assert not fits(container, item + 1)


def test_membership_in_a_dict_that_is_stored_in_or_read():
    def store_then_test(recorder, stored_in, tested):
        recorder.note_store(stored_in, "key", None, 1, False)
        stored_in["key"] = 1
        recorder.note_membership(tested, "key")

    def test_then_read(recorder, table):
        recorder.note_membership(table, "key")
        recorder.note_read(table, "key", table["key"], False)

    assert not recorded(store_then_test, {}, {})(*both({}))
    assert recorded(store_then_test, *both({}))(*both({}))
    fits = recorded(test_then_read, {"key": 1})
    assert (fits({"key": 1, "other": 2}), fits({"key": 2})) == (True, False)


def test_a_store_in_an_attribute_that_is_no_identifier(traces):
    class Model:
        @op.fuse
        def step(self, x):
            self.größe = x * getattr(self, "class")

    for factor in (1.5, 2.5, 3.5):
        setattr(model := Model(), "class", factor)
        model.step(X)
        assert_same(model.größe, X * factor)
    assert len(traces) == 1
