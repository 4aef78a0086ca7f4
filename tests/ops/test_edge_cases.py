"""Faults that users have met in array libraries, on every back end, small and at sizes for vectors and threads."""

import ctypes
import pickle
import platform
import warnings

import numpy as np
import pytest
from fuzzing import Tagged
from guarding import forbid
from judging import FLOATS, assert_same, noise

import onepass as op
from onepass.support.platform import c_address

V = np.array([10, 20, 30, 40])


class Trial:
    """One back end at one size."""

    def __init__(self, backend, times, profile):
        self.backend, self.times, self.profile = backend, times, profile

    def long(self, values, dtype=None):
        return np.tile(np.asarray(values, dtype), self.times)

    def gives(self, result, values, dtype=None):
        assert_same(result, self.long(values, dtype))
        assert self.profile.events[-1].backend == self.backend


@pytest.fixture(params=[("jit", 1), ("jit", 50_001), ("numpy", 1), ("numpy", 1001)], ids=str)
def trial(request):
    with op.using(backend=request.param[0], threads=3), op.profile() as profile:
        yield Trial(*request.param, profile)


def _outcome(call, library):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = call(library)
        except Exception as error:
            result = error
    return result, {warning.category for warning in caught}


def like_numpy(call):
    """The same result or type of exception, and the same kinds of warning, cold and warm."""
    expected, expected_warnings = _outcome(call, np)
    for _ in range(2):
        got, got_warnings = _outcome(call, op)
        assert (type(got), got_warnings) == (type(expected), expected_warnings), (got, expected)
        if not isinstance(expected, Exception):
            assert_same(got, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_where_does_not_look_at_what_it_leaves(trial, dtype):
    x, y = trial.long([2, np.nan], dtype), trial.long([np.inf, 3], dtype)
    trial.gives(op.where(trial.long([True, False]), x, y), [2, 3], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_moves_keep_negative_zero_and_payloads(trial, dtype):
    bits = np.array([-0.0, np.inf, -np.inf], dtype).view(f"u{dtype[1]}") + np.array([0, 1, 77], "u1")
    x = trial.long(values := bits.view(dtype))
    trial.gives(op.where(True, x, 1.0), values)
    trial.gives(op.take(x, trial.long([0, 1, 2])), values)
    trial.gives(op.concatenate([x[:1], x[1:]]), values)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_conditions(trial, dtype):
    trial.gives(op.where(trial.long([np.nan, -0.0, 0.3], dtype), 1, 0), [1, 0, 1])


def test_any_byte_but_zero_is_true(trial):
    mask = trial.long([0, 2, 128], "u1").view(bool)
    trial.gives(op.where(mask, 1, 0), [0, 1, 1])
    trial.gives(op.multiply(mask, trial.long([True] * 3)), [False, True, True])
    trial.gives(op.add(mask, np.uint8(1)), [1, 2, 2], "u1")
    trial.gives(op.take(V, mask), [10, 20, 20])


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i8", "u8", "f2", "f4", "c8"])
def test_python_numbers_at_and_beyond_the_limits(trial, dtype):
    """One signature serves all the numbers of a kind, so each value has to be judged afresh."""
    x, mask = np.ones(min(trial.times, 3000) * 2, dtype), np.resize([True, False], min(trial.times, 3000) * 2)
    integers = [1, 255, 300, -1, -129, 70_000, 2**60 + 2**36 + 1, 2**63, -(2**63) - 1, 2**64, 10**400]
    for number in [*integers, True, 1.0, 1e-300, 1e300, 1e300j]:
        like_numpy(lambda library, number=number: library.where(mask, x, number))
        like_numpy(lambda library, number=number: library.where(number, x, x))
        like_numpy(lambda library, number=number: library.add(x, number))
        like_numpy(lambda library, number=number: library.maximum(number, x))
        like_numpy(lambda library, number=number: library.take(x, number))


def test_weak_and_strong_scalars(trial):
    x = trial.long([1], "f4")
    trial.gives(op.add(x, 1.0), [2], "f4")
    trial.gives(op.add(x, np.float64(1)), [2], "f8")
    trial.gives(op.add(trial.long([200], "u1"), 100), [44], "u1")


def test_a_sum_wraps_before_it_is_widened(trial):
    x = trial.long([200], "u1")
    trial.gives(op.add(x, x, out=np.empty(x.shape, "i4")), [144], "i4")


@pytest.mark.parametrize(("mode", "item"), [("raise", 40), ("wrap", 40), ("clip", 10)])
def test_minus_one(trial, mode, item):
    trial.gives(op.take(V, trial.long([-1]), mode=mode), [item])


@pytest.mark.parametrize("bad", [4, -5])
def test_a_bad_index_is_named_and_leaves_out_untouched(trial, bad):
    indices, out = np.append(trial.long([1]), bad), np.zeros(trial.times + 1, int)
    for call in (op.take, op.take_along_axis, lambda *given: op.take(*given, out=out)):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 4"):
            call(V, indices, 0)
    assert not out.any()


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
def test_an_index_into_an_empty_axis(trial, mode):
    indices = trial.long([0])
    for shape, axis in [((0,), 0), ((3, 0), 1), ((0, 3), 0), ((3, 0), None)]:
        with pytest.raises(IndexError):
            op.take(np.empty(shape), indices, axis, mode=mode)
        assert op.take(np.empty(shape), indices[:0], axis, mode=mode).size == 0
    assert op.take(np.empty((0, 0)), indices, 1, mode=mode).shape == (0, trial.times)
    assert_same(op.take(np.empty(0), indices, mode="fill", fill_value=5), trial.long([5.0]))


def test_wrapping_ends_where_numpy_would_hang(trial):
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":
        with pytest.raises(IndexError):
            op.take(np.empty((0, 0)), trial.long([0]), 0, mode="wrap")
    else:
        assert op.take(np.empty((0, 0)), trial.long([0]), 0, mode="wrap").shape == (trial.times, 0)
    huge = [2**62, 2**63 - 1, -(2**63), -(2**62)]
    trial.gives(op.take(V[:3], trial.long(huge), mode="wrap"), [V[index % 3] for index in huge])
    trial.gives(op.take(V[:3], trial.long([-(2**31), 2**31 - 1], "i4"), mode="wrap"), [20, 20])
    assert_same(op.take([10, 20, 30], 2**62, mode="wrap"), V[1])
    assert op.take(np.ma.array(V), np.ma.array([2**62, 1], mask=[0, 1]), mode="wrap").tolist() == [10, None]


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", 0, 1, 2, None, "other"])
@pytest.mark.parametrize("backend", ["jit", "numpy"])
def test_whatever_may_be_offered_as_indices(backend, mode):
    arrays = [np.array([True, False]), np.array([1.0]), np.array(1.0), np.array([1], "u8"), np.array([1], object)]
    others = [[1.7], 1.7, np.float64(1.7), True, [], [[]], (1, 2), range(2), [2**64 - 1], [[1], [1, 2]], None, "1"]
    with op.using(backend=backend):
        for indices in [*arrays, *others, np.array([], "f8"), np.array([1], "m8[s]")]:
            like_numpy(lambda library, indices=indices: library.take(V, indices, mode=mode))


def test_take_into_its_own_table_or_indices(trial):
    table = np.arange(4 * trial.times)
    for mode in ("raise", "wrap", "clip"):
        a, indices = table.copy(), table[::-1].copy()
        assert_same(op.take(a, indices, out=a, mode=mode), indices)
        assert_same(op.take(table * 2, indices, out=indices[::-1], mode=mode).copy(), a * 2)
    assert {event.backend for event in trial.profile.events} == {trial.backend}


@pytest.mark.parametrize("kind", [np.ndarray, np.memmap, Tagged])
def test_joining_and_splitting_in_place(trial, kind):
    a = np.arange(4 * trial.times)
    half, original = len(a) // 2, a.copy()
    op.concatenate([a[half:], a[:half]], out=a.view(kind))
    assert_same(a, np.roll(original, half))
    op.split(a, 2, out=[a[half:].view(kind), a[:half].view(kind)])
    assert_same(a, original)


def test_the_slots_between_are_untouched(trial):
    x, whole = trial.long(V), trial.long([-1] * 8)
    calls = [
        lambda out: op.add(x, 0, out=out),
        lambda out: op.where(True, x, 0, out=out),
        lambda out: op.take(V, trial.long(range(4)), out=out),
        lambda out: op.concatenate([x], out=out),
        lambda out: op.split(x, 1, out=[out]),
    ]
    for call in calls:
        whole[:] = -1
        call(whole[::2])
        trial.gives(whole, [10, -1, 20, -1, 30, -1, 40, -1])


def test_a_shifted_out(trial):
    a = np.arange(1, 4 * trial.times + 1)
    op.add(a[:-1], a[1:], out=a[1:])
    assert_same(a, np.arange(1, 8 * trial.times, 2))


def test_big_endian_operands(trial):
    x = trial.long(V, ">f4")
    trial.gives(op.take(x, trial.long(range(4))), V, ">f4")
    trial.gives(op.add(x, x), 2 * V, "f4")
    trial.gives(op.where(x, x, x), V, "f4")
    trial.gives(op.concatenate([x[:1], x[1:]]), V, "f4")


@pytest.mark.parametrize("copy", [False, True])
def test_uneven_and_disorderly_cuts(trial, copy):
    for items, cuts, lengths in [(7, 5, [2, 2, 1, 1, 1]), (5, [-2], [3, 2]), (5, [3, 1, 9], [3, 0, 4, 0])]:
        x = noise((items, trial.times), "f4")
        pieces = op.array_split(x, cuts, copy=copy)
        assert list(map(len, pieces)) == lengths
        assert_same(pieces, np.array_split(x, cuts))


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32])
def test_narrow_numpy_integers_as_counts_and_axes(trial, kind):
    x = noise((4, 10 * trial.times), "f4")
    with np.errstate(all="raise"):
        assert_same(op.split(x, kind(2), kind(0), copy=True), np.split(x, 2))
        assert_same(op.take(x, [-1, 2], kind(1), mode="fill", fill_value=0), np.c_[np.zeros(4, "f4"), x[:, 2]])
        assert_same(op.concatenate([x, x], kind(1)), np.c_[x, x])
    assert {event.backend for event in trial.profile.events} == {trial.backend}


def test_joining_empty_and_zero_dimensional_arrays(trial):
    trial.gives(op.concatenate([np.empty(0), trial.long(V, "f4")]), V, "f8")
    with pytest.raises(ValueError, match="zero-dimensional"):
        op.concatenate([np.array(1), np.array(2)])


def test_scalar_inputs(trial):
    for one in (1, np.int64(1), np.array(1)):
        assert_same(op.where(one, one, 2), np.array(1))
        assert_same(op.add(one, one), np.int64(2))
        assert_same(op.take(V, one), np.int64(20))


def test_fortran_order(trial):
    x = np.ones((3, trial.times + 1), order="F")
    assert op.take(x, [0, 2], 0).flags.c_contiguous
    assert op.add(x, x).flags.f_contiguous
    assert op.where(x, x, 0).flags.f_contiguous
    assert op.add(x, x.copy()).flags.c_contiguous


CALLS = {
    "add": lambda library, x: library.add(x, x),
    "where": lambda library, x: library.where(x, x, 0),
    "nonzero": lambda library, x: library.where(x),
    "take": lambda library, x: library.take(x, [1, 0], 0),
    "flat take": lambda library, x: library.take(a=x, indices=[1, 99], mode="wrap"),
    "take_along_axis": lambda library, x: library.take_along_axis(x, np.zeros((1,) * np.ndim(x), int), axis=0),
    "concatenate": lambda library, x: library.concatenate((x, x)),
    "concatenate rows": lambda library, x: library.concatenate(x),
    "stack": lambda library, x: library.stack(arrays=[x, x], axis=np.int64(-1)),
    "split": lambda library, x: library.array_split(ary=x, indices_or_sections=2),
    "ascontiguousarray": lambda library, x: library.ascontiguousarray(a=x),
}
KINDS = {
    "masked": lambda x: np.ma.masked_greater(x, 2),
    "matrix": lambda x: x.view(np.matrix),
    "subclass": lambda x: x.view(Tagged),
    "list": lambda x: x[:, :9].tolist(),
    "objects": lambda x: x.astype(object),
    "long doubles": lambda x: x.astype("g"),
    "variable strings": lambda x: x[:, :9].astype("T"),
    "records": lambda x: x.astype(np.dtype("u1,>f8", align=True)),
    "metadata": lambda x: x.astype(np.dtype("f8", metadata={"unit": "m"})),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "buffer": lambda x: memoryview(x),
    "empty": lambda x: x[:, :0],
    "62 axes": lambda x: x.reshape(2, *[1] * 60, -1).T,
    "64 axes": lambda x: x.reshape(2, *[1] * 62, -1),
    "none": lambda x: None,
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", ["auto", "jit", "numpy"])
def test_other_kinds_of_array(backend, kind):
    x = KINDS[kind](np.arange(600.0).reshape(2, -1))
    with op.using(backend=backend):
        for call in CALLS.values():
            like_numpy(lambda library, call=call: call(library, x))


def test_a_mapped_file_is_served_by_kernels(trial, tmp_path):
    np.save(tmp_path / "table.npy", noise((2, 4 * trial.times), "i4"))
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    for name, call in CALLS.items():
        like_numpy(lambda library, call=call: call(library, mapped))
        if name in ("add", "where", "take", "take_along_axis", "concatenate", "stack"):
            assert trial.profile.events[-1].backend == trial.backend
    with pytest.raises(ValueError, match="read-only"):
        op.add(mapped, 1, out=mapped)


@pytest.mark.parametrize(("backend", "step"), [("numpy", 1), ("jit", 1), ("auto", 2)])
def test_only_the_rows_asked_for_are_read(backend, step, tmp_path):
    table = np.memmap(tmp_path / "sparse", "f4", "w+", shape=(4096, 1024))
    table[7] = 7
    forbid(table[64:-64])
    with op.using(backend=backend):
        assert (op.take(table[:, ::step], [7] * 5, 0) == 7).all()
        assert (op.take(table, [7, -1, 5000] * 99, 0, mode="fill", fill_value=7) == 7).all()


def test_an_equal_dtype_of_another_name_is_not_a_cast(trial):
    for own, asked in ("ql", "lq", "il", "dg"):
        x = trial.long([1, 2, 3, 4], own).reshape(-1, 2).T
        assert_same(op.ascontiguousarray(x, asked), np.ascontiguousarray(x, asked))


def test_another_librarys_array_sees_only_the_keywords_that_were_given(trial):
    class Foreign:
        def __array_function__(self, function, types, arguments, keywords):
            return function, sorted(keywords)

    assert op.take(Foreign(), [0], axis=1) == (np.take, ["axis"])
    assert op.concatenate([Foreign()], dtype="f4") == (np.concatenate, ["dtype"])


def test_ufunc_keywords_and_methods(trial):
    x, mask = trial.long([1, 200], "u1"), trial.long([True, False])
    like_numpy(lambda library: library.add(x, x, dtype="i4", order="F"))
    like_numpy(lambda library: library.add(x, x, np.zeros_like(x), where=mask))
    like_numpy(lambda library: library.add(x, x, out=None, where=mask)[::2])
    like_numpy(lambda library: library.add(x, x, where=mask)[::2])
    like_numpy(lambda library: library.add(x, 0.5, out=(np.zeros_like(x),), casting="unsafe"))
    like_numpy(lambda library: library.add(x, x, out=(np.zeros_like(x),)))
    like_numpy(lambda library: library.add(x, x, out=np.broadcast_to(x[0], x.shape)))
    like_numpy(lambda library: library.add(x[0], x[0], out=...))
    like_numpy(lambda library: library.maximum.reduce(x))
    assert pickle.loads(pickle.dumps(op.add)) is op.add


@pytest.mark.parametrize("align", [False, True])
def test_renaming_fields_reaches_no_other_result(trial, align):
    def names(library):
        a, b = (np.zeros(trial.times, np.dtype([("x", "u1"), ("y", ">f8")], align=align)) for _ in range(2))
        seen = []
        for first in "pq":
            results = [library.concatenate([a, b]), library.where(True, a, b), library.take(a, [0]), library.stack([a])]
            seen += [result.dtype.names for result in results]
            results[0].dtype.names = results[1].dtype.names = ("m", "n")
            a.dtype.names = b.dtype.names = (first, "r")
        return seen

    assert names(op) == names(np)


def test_dtypes_that_compare_equal_are_told_apart(trial):
    for dtype in ("l", "q", np.dtype("l", metadata={"unit": "m"}), "m8[s]", "m8[ms]"):
        x = trial.long(V).astype(dtype)
        like_numpy(lambda library, x=x: library.add(x, x))
        assert op.take(x, [0]).dtype.metadata == x.dtype.metadata


@pytest.mark.parametrize(
    ("name", "x", "y", "error"),
    [
        ("multiply", "max", "max", "over"),
        ("multiply", "tiny", "tiny", "under"),
        ("divide", 1, 0, "divide"),
        ("subtract", np.inf, np.inf, "invalid"),
    ],
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_floating_point_errors_come_from_every_share(trial, dtype, name, x, y, error):
    for place in (0, trial.times, -1):
        left, right, out = (trial.long([1] * 3, dtype) for _ in range(3))
        left[place], right[place] = (getattr(np.finfo(dtype), str(each), each) for each in (x, y))
        with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=f"{error}.* in {name}"):
            getattr(op, name)(left, right, out=out)
        with np.errstate(all="raise", **{error: "ignore"}):
            assert_same(out, getattr(op, name)(left, right))
        with np.errstate(all="warn"), pytest.warns(RuntimeWarning, match=error) as caught:
            getattr(op, name)(left, right)
        assert len(caught) == 1
        assert trial.profile.events[-1].backend == trial.backend
        with np.errstate(all="raise"):  # Nothing is left over for the next call.
            op.add(trial.long([1, np.nan], dtype), 1)
            op.maximum(trial.long([1, np.nan], dtype), 1)


def test_workers_round_as_the_caller_does(trial):
    x, set_rounding = trial.long([1.0] * 8), ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(c_address("fesetround"))
    upward = {"x86_64": 0x800, "AMD64": 0x200}.get(platform.machine(), 0x400000)
    for mode, expected in [(0, 1), (upward, 1 + 2**-52), (0, 1)]:
        set_rounding(mode)
        try:
            results = [op.add(x, 1e-30) for _ in range(5)]
        finally:
            set_rounding(0)
        trial.gives(np.min(results, 0), [expected] * 8, "f8")
        trial.gives(np.max(results, 0), [expected] * 8, "f8")


def test_mistakes_in_what_numpy_lacks_are_named(trial):
    mistakes = [
        (ValueError, "needs a fill_value", lambda: op.take(V, [0], mode="fill")),
        (ValueError, 'needs mode="fill"', lambda: op.take(V, [0], fill_value=1)),
        (ValueError, "must be a scalar", lambda: op.take(V, [0], mode="fill", fill_value=V)),
        (OverflowError, "300", lambda: op.take(V.astype("u1"), [0], mode="fill", fill_value=300)),
        (ValueError, "at least one", lambda: op.add_n([])),
        (TypeError, "out must be an array", lambda: op.where(True, V, V, out=[0] * 4)),
        (TypeError, "only together with x and y", lambda: op.where(V, out=V)),
        (TypeError, "list of arrays", lambda: op.split(V, 2, out=np.empty((2, 2), int))),
        (ValueError, "1 arrays for 2 pieces", lambda: op.split(V, 2, out=[np.empty(2, int)])),
        (ValueError, r"out\[1\] has shape", lambda: op.split(V, 2, out=[np.empty(2, int), np.empty(3, int)])),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words):
            call()


@pytest.mark.parametrize("function", [op.add, lambda x, y, out: op.add_n([x, y], out=out)])
def test_arithmetic_that_fails_at_a_later_object_leaves_out_untouched(function):
    x, out = np.array([1, 2, None], object), np.zeros(3, object)
    with pytest.raises(TypeError):
        function(x, x, out=out)
    assert out.tolist() == [0, 0, 0]
    assert function(x[:2], x[:2], out=out[:2]).base is out
    assert out.tolist() == [2, 4, 0]
