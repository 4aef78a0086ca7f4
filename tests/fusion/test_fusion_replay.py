"""A pure function's calls are replayed without its body, and nothing that could change the result is missed."""

import gc
import math
import sys
import warnings
import weakref

import numpy as np
import pytest
from judging import assert_same, running_on
from test_fusion import ONE_KERNEL, in_place, operands

import onepass as op
from onepass.fusion import purity

GAIN = 2.0
TABLE = np.arange(128, dtype="f4")
SETTINGS = {"gain": 2}


@pytest.fixture(autouse=True)
def kernels():
    op.add(np.ones(1 << 19), 1)  # Loads the runtime, which changes the warning filters.
    with op.using(backend="jit"):
        yield


def taped(function, *arguments, **keywords):
    fused = op.fuse(function)
    for _ in range(2):
        fused(*arguments, **keywords)
    return fused


def replayed(fused, *arguments, **keywords):
    """The result of a call, and proof that the body did not run."""
    entered = []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code))
    try:
        result = fused(*arguments, **keywords)
    finally:
        sys.setprofile(None)
    assert fused.__wrapped__.__code__ not in entered
    return result


def other_operands():
    x, y, indices = operands()
    return y + 0.5, x[::-1].copy(), indices[::-1].copy()


def helper(x, power=2, *, shift=1):
    return x**power + shift


def quietly(x, y, i):
    with np.errstate(divide="ignore"):
        return (x + y) / (x - x)


REPLAYED = ONE_KERNEL | {
    "a helper": lambda x, y, i: helper(x) * math.sqrt(GAIN),
    "a constant array": lambda x, y, i: x[:, :3] * np.array([0.3, 0.6, 0.1], np.float32),
    "a branch on a shape": lambda x, y, i: x + 1 if len(i) > 9 else y,
    "a loop": lambda x, y, i: sum(x[k : k + 9] for k in range(5)),
    "breaks": lambda x, y, i: np.exp(x - x.max(axis=1, keepdims=True)) * y,
    "views and arguments": lambda x, y, i: (x, y[1:], (x + y).T),
    "an error state": quietly,
}
del REPLAYED["several results"], REPLAYED["nested"]  # One returns nested containers, and the other calls `fuse`.


@pytest.mark.parametrize("name", REPLAYED)
def test_other_values_in_the_same_layouts(name):
    function, plain, given = REPLAYED[name], other_operands(), other_operands()
    fused = taped(function, *operands())
    with running_on("jit"):
        got = replayed(fused, *given)
    assert_same(got, function(*plain))
    assert_same(given, plain)


def test_a_mapped_table(tmp_path):
    x, y, indices = operands()
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same(replayed(taped(lambda x, i: x[i] * 2, mapped, indices), mapped, indices // 2), x[indices // 2] * 2)
    for function in (lambda x: x.astype("f8"), lambda x: x[1:] + 1, lambda x: x[:], lambda x: x, lambda x: np.exp(x)):
        fused = taped(function, mapped)
        assert_same([fused(mapped), fused(y)], [function(mapped), function(y)])


def counting(x):
    global GAIN
    GAIN += 1


def closing():
    count = 0

    def function(x):
        nonlocal count
        count += 1

    return function


IMPURE = [
    lambda x: x * TABLE,
    lambda x: x * SETTINGS["gain"],
    lambda x: x + np.random.random(),
    lambda x: print(x.shape),
    lambda x: np.save("file", x),
    lambda x: x.tofile("file"),
    lambda x: np.seterr(all="raise"),
    lambda x: __import__("time").time(),
    lambda x, seen=[]: seen.append(x),
    lambda x: [counting(x) for _ in range(2)],
    lambda x: op.config(threads=1),
    lambda x: x - np.array("now", "M8[s]"),
    closing(),
]


@pytest.mark.parametrize("function", IMPURE)
def test_a_function_with_effects_or_hidden_inputs_is_not_pure(function):
    assert not purity.Surroundings(function).is_pure


def accumulating(x, y, i):
    total = np.zeros(x.shape, "f4")
    total += x
    return y * 2, total


def changing_a_constant(x, y, i):
    ramp = np.arange(x.size, dtype="f4").reshape(x.shape)
    result = x + ramp
    ramp *= 2
    return result


UNREPEATABLE = {
    "a large array of its own": accumulating,
    "a large constant that changes": changing_a_constant,
    "a reversed constant": lambda x, y, i: (x * 2) @ np.linspace(0, 1, 128, dtype="f4")[::-1],
    "a repeated constant": lambda x, y, i: (x * 2) ** np.broadcast_to(np.float32(0.5), 128),
    "a branch": lambda x, y, i: x + 1 if (x > y).sum() > (x < y).sum() else y - 1,
    "an item": lambda x, y, i: x * x[0, 0],
    "a mean": lambda x, y, i: x - x.mean(),
    "a conversion": lambda x, y, i: np.asarray(x) * 2 + y,
    "a boolean index": lambda x, y, i: x[x > 5] * 2,
    "a new target": lambda x, y, i: np.add(x, y, out=np.zeros(x.shape)),
}


@pytest.mark.parametrize("name", UNREPEATABLE)
def test_a_function_that_no_tape_could_repeat(name):
    function = UNREPEATABLE[name]
    fused = taped(function, *operands())
    for make in (other_operands, operands, other_operands):
        assert_same(fused(*make()), function(*make()))


def test_every_change_in_the_surroundings_is_seen(monkeypatch):
    offset = 1

    def function(x, factor=3):
        return np.where(x > 4, helper(x) * GAIN, abs(x) * factor) + offset

    x = operands()[0]
    fused = taped(function, x)
    changes = [
        lambda: monkeypatch.setitem(globals(), "GAIN", 5.0),
        lambda: monkeypatch.setattr(function, "__defaults__", (7,)),
        lambda: monkeypatch.setitem(helper.__kwdefaults__, "shift", 4),
        lambda: monkeypatch.setattr(function.__closure__[0], "cell_contents", 9),
        lambda: monkeypatch.setattr(helper, "__code__", (lambda x, power=2, *, shift=1: x - shift).__code__),
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
    ]
    for change in changes:
        before = replayed(fused, x)
        change()
        for _ in range(2):
            assert_same(fused(x), function(x))
        assert not np.array_equal(before, function(x))
    monkeypatch.setattr(np, "where", lambda condition, chosen, other: other)
    assert_same(fused(x), function(x))


def test_an_attribute_of_a_function_is_read_on_every_call():
    @op.fuse
    def centred(x):
        return x - centred.mean

    x = operands()[0]
    for centred.mean in (1.0, 1.0, 1.0, 2.0):
        assert_same(centred(x), x - centred.mean)


def test_strings_that_the_body_sees_for_itself():
    x, words = operands()[0], np.array(["twice"], np.dtypes.StringDType())
    fused = taped(lambda x, words: x * 2 if words[0] == "twice" else x * 3, x, words)
    words[0] = "thrice"
    assert_same(fused(x, words), x * 3)


def test_a_scalar_that_overflows_warns_on_every_call():
    fused, x = op.fuse(lambda x: x + 1e10), np.ones(99, "f2")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(5):
            fused(x)
    assert [str(each.message) for each in caught] == ["overflow encountered in cast"] * 5


def test_scalars_that_are_equal_but_not_the_same():
    fused, x = op.fuse(lambda x, k: x * k), np.arange(9, dtype="i1")
    for scalar in (0.0, -0.0, 1, True, 1.0, np.float32(1), np.int16(1), np.float32(-0.0), np.float32(0), (1,), (1.0,)):
        for _ in range(3):
            assert_same([fused(x, scalar), fused(x, k=scalar)], [x * scalar] * 2)


def test_a_bad_index_comes_from_its_statement_and_a_write_is_made_once():
    def reads(x, y, i):
        return x[i] + 1

    def writes(x, y, i):
        y += 1
        return x[i] + 1

    for function in (reads, writes, lambda x, y, i: x[i][:2] + 1):
        fused, (x, y, i) = taped(function, *operands()), operands()
        i[-1] = len(x)
        with pytest.raises(IndexError, match="96 is out of bounds"):
            fused(x, y, i)
        assert_same(y, operands()[1] + (function is writes))


def test_arguments_that_now_overlap_or_are_read_only():
    fused = taped(in_place, *operands())
    for second in (lambda x: x, lambda x: x[...]):
        (x, _, i), (plain, _, _) = operands(), operands()
        assert_same(fused(x, second(x), i), in_place(plain, second(plain), i))
    x, y, i = operands()
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fused(x, y, i)
    assert_same((x, y, i), operands())


def test_floating_point_errors_follow_the_state_of_each_call():
    x, zeros = operands()[0], np.zeros((96, 128), "f4")
    with warnings.catch_warnings(record=True, action="always") as caught:
        fused = taped(lambda x, y: x / y + 1, x, x.copy())
        replayed(fused, x, zeros)
        with np.errstate(divide="ignore"):
            fused(x, zeros)
    assert [(str(each.message), each.filename) for each in caught] == [
        ("divide by zero encountered in divide", __file__)
    ]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fused(x, zeros)


def test_a_tape_keeps_no_argument_and_outlives_its_kernels():
    x, y, _ = operands()
    fused = taped(lambda x, y: np.exp(x[1:] * 2) + y[1:], x, y)
    op.cache_clear()
    result = replayed(fused, x, y)
    assert_same(result, fused.__wrapped__(x, y))
    assert op.cache_info().compiles == 2
    references = [weakref.ref(each) for each in (x, y, result)]
    gc.disable()
    del x, y, result
    gc.enable()
    assert [each() for each in references] == [None] * 3
