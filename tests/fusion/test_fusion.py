"""What `fuse` puts in one kernel, and that everything else behaves as it does in the plain function."""

import contextlib
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import threading
import tracemalloc
import types
import warnings
import weakref
from collections import deque, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from judging import assert_same, running_on

import onepass as op

ROWS, COLUMNS = 96, 128


def operands(rows=ROWS, columns=COLUMNS):
    random = np.random.default_rng(0)
    x, y = random.uniform(1, 9, (2, rows, columns)).astype("f4")
    return x.copy(), y.copy(), random.integers(-rows, rows, 50)


def agree(function, make=operands):
    """The same results and the same effects on the arguments, with a kernel among what ran."""
    plain, fused = make(), make()
    expected = function(*plain)
    with op.using(backend="jit"), op.profile() as profile:
        got = op.fuse(function)(*fused)
    assert_same(got, expected, computed=True)
    assert_same(fused, plain, computed=True)
    assert profile.events[-1].backend == "jit"


def summary(function, *arguments):
    return op.fuse(function).explain(*(arguments or operands())).splitlines()[0].split(": ")[1].rpartition(", ")[0]


def in_place(x, y, i):
    x *= 0.9
    x += y
    y -= 0.01 * x
    return x, y


def assigned(x, y, i):
    x[1:, ::2] = y[1:, ::2] * 2 + 1


def channels(x, y, i):
    image = np.empty((*x.shape, 2), "f4")
    image[..., 0], image[..., 1] = x + y, x - y
    return image


def changed_temporary(x, y, i):
    t = x + y
    column = t[:, 3]
    t *= 2
    return column * 1


squared = op.fuse(lambda t: t * t)

ONE_KERNEL = {
    "arithmetic": lambda x, y, i: (x * 2 - y) / (abs(-x) + 1) // 0.01 % 7,
    "square and root": lambda x, y, i: np.sqrt(x**2 + np.square(y) + x**2.0 + np.power(y.astype("i2"), 2)),
    "bits": lambda x, y, i: ~(i << 2 ^ i >> 1) & 255 | (i > 3),
    "clip": lambda x, y, i: np.clip(x, 2, y).clip(max=7) + np.clip(y, a_min=3, a_max=None),
    "select": lambda x, y, i: np.select([x < 3, y < 3], [x, 1.5], y * 2),
    "computed indices": lambda x, y, i: x[i // 2] + np.take(y, i * 3, 0, mode="wrap"),
    "gather on a later axis": lambda x, y, i: x[:, i] * 2,
    "gather beside an integer": lambda x, y, i: x[i, 0] + y[..., 1, i],
    "operators": lambda x, y, i: op.where(x > y, op.add_n([x, y, 1]), op.maximum(x, 4)),
    "filling take": lambda x, y, i: op.take(x, i, 0, mode="fill", fill_value=np.nan) * 2,
    "along an axis": lambda x, y, i: np.take_along_axis(x, (y * 9).astype(int), 1) + 1,
    "reorder": lambda x, y, i: op.ascontiguousarray((x + y).T),
    "stencil": lambda x, y, i: (lambda t: t[1:] - t[:-1])(x * y),
    "views": lambda x, y, i: (x + y).T[::-2, None].transpose(1, 2, 0) * 2,
    "reshape": lambda x, y, i: (x + y).reshape(-1)[5:] * 2,
    "reshaped gather": lambda x, y, i: x.reshape(ROWS, 2, -1)[i].astype("f8").reshape(50, -1) / 255,
    "split": lambda x, y, i: np.subtract(*np.split(x * y, 2, axis=1)),
    "copying split": lambda x, y, i: op.split(x * y, 2, axis=1, copy=True),
    "concatenate": lambda x, y, i: np.concatenate([x + 1, y[:, :5] * 2], axis=1),
    "stack": lambda x, y, i: np.stack([x + y, x - y, x], axis=-1),
    "several results": lambda x, y, i: (lambda t: (t, [t + 1, t > 9]))(x * y),
    "in place": in_place,
    "assignment": assigned,
    "out": lambda x, y, i: np.multiply(x + 1, y, out=x),
    "a view of a changed temporary": changed_temporary,
    "nested": lambda x, y, i: squared(x + y) + 1,
    "small constants": lambda x, y, i: x * np.float32(2) + [1.5] * COLUMNS,
    "conversions": lambda x, y, i: np.asarray(x * 2) + np.asanyarray(y, "f8") + np.array(np.ascontiguousarray(x)),
    "new arrays": lambda x, y, i: np.zeros(x.shape) + np.ones_like(x) * np.full(x.shape, 3) + np.zeros_like(y),
    "range": lambda x, y, i: np.arange(x.size).reshape(x.shape) + x,
    "pieces of an empty array": channels,
    "roll": lambda x, y, i: np.roll(x * y, 1, 0) + np.roll(x, -1, 1),
    "pad": lambda x, y, i: np.pad(x * y, 1)[2:, 1:-1] + np.pad(y, 1, "edge")[:-2, 2:],
    "diff and gradient": lambda x, y, i: np.diff(x * y, axis=0) + np.gradient(x + y, axis=1)[1:],
    "a join in mid-chain": lambda x, y, i: np.hstack([x + 1, y * 2]) * 3,
    "dstack": lambda x, y, i: np.dstack([x + 1, y * 2]).astype("f8"),
    "outer": lambda x, y, i: np.outer(x[0], y[1]) + np.subtract.outer(x[2], y[3]),
    "sum of a generator": lambda x, y, i: sum(x * k for k in range(3)) + sum([x, y]),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    agree(ONE_KERNEL[name])
    with warnings.catch_warnings(action="default"):  # Else even the elements that nothing uses must be computed.
        assert summary(ONE_KERNEL[name]) == "1 kernel, 0 breaks"


def by_threads(t):
    with ThreadPoolExecutor(3) as pool:
        return sum(pool.map(lambda part: (t * part)[::-1], range(3)))


def sorted_in_place(t):
    t.sort(axis=0)
    return t


def reshaped_in_place(t):
    t.flat = 3
    t.real = t * 2
    return t


BREAKS = {
    "reduction": lambda t: t - t.mean(axis=1, keepdims=True),
    "exp": np.exp,
    "power": lambda t: t**0.5 + 2**t,
    "matmul": lambda t: t @ t.T,
    "boolean index": lambda t: t[t > 9],
    "two index arrays": lambda t: t[[1, 2], [3, 4]],
    "branch": lambda t: t if (t > 9).any() else -t,
    "print": lambda t: t * len(f"{t} {t!r} {t[0, 0]:.2f}"),
    "asarray": np.asarray,
    "keywords": lambda t: np.add(t, 1, dtype="f8", where=t > 9, out=np.zeros(t.shape)),
    "named tuple": lambda t: np.linalg.qr(t).R,
    "iteration": lambda t: sum(row * sum(row[:3]) for row in t[:4]),
    "list": lambda t: np.array(t.tolist()),
    "array of arrays": lambda t: np.array([t, t + 1]),
    "deque": lambda t: np.concatenate(deque([t, t + 1])),
    "like": lambda t: np.ones(3, like=t),
    "masked": lambda t: (np.ma.masked_greater(t, 9) + t).filled(0),
    "complex": lambda t: (t * 1j + t).imag,
    "divmod": lambda t: divmod(t, 2)[1] + divmod(9, t)[0],
    "copies": lambda t: copy.copy(t) + copy.deepcopy(t) + pickle.loads(pickle.dumps(t)),
    "callback": lambda t: np.apply_along_axis(lambda row: row * t[0], 1, t),
    "index into a constant": lambda t: np.arange(99.0)[t.astype(int)],
    "interface": lambda t: t * len(t.__array_interface__["shape"]),
    "threads": by_threads,
    "method in place": sorted_in_place,
    "attributes": reshaped_in_place,
    "reshape that copies": lambda t: t.T.reshape(-1),
    "empty": lambda t: np.concatenate([t[:0] * 2, t]),
}


@pytest.mark.parametrize("name", BREAKS)
def test_breaks(name):
    agree(lambda x, y, i: BREAKS[name](x + y) * 2 + 1)


def test_compiled_functions_write_to_pending_arrays():
    def function(x, y, i):
        t = x + y
        np.random.default_rng(0).shuffle(t)
        np.random.default_rng(0).random(dtype="f4", out=x)
        return t

    plain, fused = operands(), operands()
    with op.using(backend="jit"):
        assert_same((op.fuse(function)(*fused), fused), (function(*plain), plain))


def test_side_effects_happen_once():
    log, settings = bytearray(b"a"), types.SimpleNamespace(shuffle=False)

    def function(x, y, i):
        log.extend(b"b")
        return x[::-1] if settings.shuffle else x + y

    agree(function)
    assert log == b"abb"


def test_a_pending_array_has_its_header():
    def facts(x, y, i):
        t = (x + y).T[::2]
        converted = np.asarray(x * 2)
        looks = (isinstance(t, np.ndarray), t.shape, t.strides, t.dtype, t.ndim, t.size, t.nbytes, len(t), np.shape(t))
        return *looks, hasattr(t, "mask"), converted.flags.owndata, t.flags.f_contiguous, 3.0 in t

    with running_on("jit"):
        assert op.fuse(facts)(*operands()) == facts(*operands())


# Nothing goes stale

scale, buffer = 2.0, None


def test_globals_closures_and_keywords_are_read_on_every_call(monkeypatch):
    calls, x = [], operands()[0]

    @op.fuse
    def function(x, *, shift=1):
        calls.append(len(calls))
        return x * scale + len(calls) - shift

    with running_on("jit"):
        assert_same(function(x), x * 2.0 + 1 - 1)
        monkeypatch.setitem(globals(), "scale", 3.0)
        compiles = op.cache_info().compiles
        assert_same(function(x=x, shift=5), x * 3.0 + 2 - 5)
        assert_same(function(x[:77, :101].copy()), x[:77, :101] * 3.0 + 3 - 1)
    assert op.cache_info().compiles == compiles


@pytest.mark.parametrize("shape", [(COLUMNS,), (ROWS, COLUMNS)])
def test_another_array_that_changes_midway(shape):
    def function(x, y, i):
        other = np.ones(shape, "f4")
        t = x + other
        other += 1
        return t + other

    agree(function)


class Holder:
    def bump(self):
        self.array += 1


class Slotted:
    __slots__ = ("array",)


def bump_global():
    buffer[...] += 1


def read_global():
    return buffer.copy()


def routes_to(array):
    """Pairs of functions that write and read an array by some other way than as an argument."""
    holder, slotted, module, nested = Holder(), Slotted(), types.ModuleType("module"), {"arrays": [array[::2]]}
    holder.array = slotted.array = module.array = globals()["buffer"] = array
    memory = memoryview(array)
    return {
        "global": (bump_global, read_global),
        "closure": (lambda: array.fill(3), lambda: array.copy()),
        "method": (holder.bump, lambda: holder.array.copy()),
        "slot": (lambda: slotted.array.fill(3), lambda: slotted.array.copy()),
        "module": (lambda: module.array.fill(3), lambda: module.array.copy()),
        "container": (lambda: nested["arrays"][0].fill(3), lambda: nested["arrays"][0].copy()),
        "bound": (functools.partial(array.fill, 3), array.copy),
        "buffer": (lambda: np.asarray(memory).fill(3), lambda: np.array(memory)),
        "reflection": (lambda: globals()["buf" + "fer"].fill(3), lambda: globals()["buf" + "fer"].copy()),
    }


@pytest.mark.parametrize("route", routes_to(np.zeros(1)))
def test_an_argument_that_is_also_reached_another_way(route):
    def function(x, write, read):
        before = x * 2
        write()
        x += 5
        return before, read(), x * 2

    plain, fused = operands()[0], operands()[0]
    expected = function(plain, *routes_to(plain)[route])
    with op.using(backend="jit"):
        assert_same(op.fuse(function)(fused, *routes_to(fused)[route]), expected)


def test_an_array_that_was_handed_out_may_change():
    def function(x, y, i):
        t = x + y
        raw = np.asarray(t)[1:]
        before = t * 2
        raw += 1
        t += 1
        return before, raw.copy()

    agree(function)


def test_a_view_keeps_its_shape_when_its_base_gets_another():
    def function(x, y, i):
        t = x + y
        row = t[1]
        np.asarray(t).resize(COLUMNS, ROWS, refcheck=False)
        return row * 2, t

    agree(function)


def test_records_are_views():
    def function(records):
        first = records[0]
        before = records["a"] * 2
        first["a"] = 9
        return before

    agree(function, lambda: [np.ones(99, [("a", "f4"), ("b", "i4")])])


def test_arguments_that_overlap():
    def function(x, y):
        before = y * 2
        x += 1
        x[1:] = x[:-1] + y[1:]
        return before, y + 1, x is y

    agree(function, lambda: (x := operands()[0], x[::-1]))
    agree(function, lambda: (x := operands()[0], x))


def test_mapped_files(tmp_path):
    def function(x, y, i):
        before = y * 2
        x += 1
        x.flush()
        return before, y + 1, x[i], x.take(i, 0), x.astype("f8")[1:], x[1:], isinstance(x, np.memmap)

    def mapped_twice():
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", operands()[0])
        return np.load(path, mmap_mode="r+"), np.load(path, mmap_mode="r"), operands()[2]

    agree(function, mapped_twice)


def test_writes_are_made_before_an_exception_leaves():
    @op.fuse
    def function(x):
        x += 1
        raise KeyError("stop")

    x = np.zeros(99)
    with running_on("jit"), pytest.raises(KeyError, match="stop"):
        function(x)
    assert (x == 1).all()


ERRORS = {
    "index": lambda x, i: x[i * 2],
    "take": lambda x, i: np.take(x + 1, i + COLUMNS, axis=1),
    "basic index": lambda x, i: (x + 1)[ROWS],
    "shapes": lambda x, i: x * 2 + i,
    "integer out of range": lambda x, i: i.astype("u1") + 300,
    "cast": lambda x, i: i.__iadd__(i * 0.5),
    "dtype": lambda x, i: (x + 1) << 2,
    "read-only": lambda x, i: np.broadcast_to(x + 1, (2, ROWS, COLUMNS)).__iadd__(1),
    "reshape": lambda x, i: (x + 1).reshape(7, -1),
    "truth": lambda x, i: bool(x + 1),
    "attribute": lambda x, i: (x + 1).values,
}


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_comes_from_its_own_statement(name):
    def function(x, y, i):
        t = x * y
        try:
            ERRORS[name](x, i)
        except Exception as error:
            return t, type(error).__name__, str(error)
        raise AssertionError("there was no error")

    agree(function)


def test_a_value_that_is_stored_outside_is_a_plain_array():
    kept, (x, y, _) = [], operands()
    expected = x + y
    with running_on("jit"):
        result = op.fuse(lambda x, y: (kept.append(t := x + y), t)[1])(x, y)
    x[...] = 0
    (stored,) = kept
    assert stored is result
    assert_same(
        [np.asarray(stored), stored * 2, stored[1:], op.add(stored, 1)],
        [expected, expected * 2, expected[1:], expected + 1],
    )
    stored += 1
    assert_same(result, expected + 1)
    with running_on("jit"):
        assert_same(op.fuse(lambda t: t * 2)(stored), result * 2)


def test_results_in_containers_are_arrays():
    Pair = namedtuple("Pair", "first second")
    Record = dataclasses.make_dataclass("Record", ["value"], frozen=True)
    x, y, _ = operands()
    with running_on("jit"):
        got = op.fuse(lambda xy: {"pair": Pair(xy[0] + 1, xy[0]), "records": [Record(xy[1] * 2)]})((x, y))
    assert_same([got["pair"], got["records"][0].value], [Pair(x + 1, x), y * 2])
    assert got["pair"].second is x


def test_other_array_types_are_foreign():
    x, y, _ = operands()
    masked = np.ma.masked_greater(y, 5)
    with op.using(backend="jit"):
        assert op.fuse(lambda x, y: (type(x), type(y)))(x, masked) == (np.ndarray, np.ma.MaskedArray)
        assert_same(op.fuse(lambda x: x * 2 + masked)(x), x * 2 + masked)
        assert_same(op.fuse(lambda x: x + 1)(x.astype(object)), x.astype(object) + 1)


def test_a_generator_gets_arrays():
    @op.fuse
    def parts(x):
        yield x

    with op.using(backend="jit"):
        assert type(next(parts(np.ones(3)))) is np.ndarray


# Floating-point errors


def test_one_warning_for_each_kind_points_at_its_line():
    x = np.array([0.0, 1.0] * 50)
    with running_on("jit"), warnings.catch_warnings(record=True, action="always") as caught:
        op.fuse(lambda x: x / 0 + x / 0)(x)
    assert [str(each.message) for each in caught] == [
        "divide by zero encountered in divide",
        "invalid value encountered in divide or add",
    ]
    assert {each.filename for each in caught} == {__file__}


def test_each_operation_keeps_the_error_state_of_its_statement():
    def quiet_inside(x):
        with np.errstate(divide="ignore"):
            t = x / 0
        return t + 1

    def filtered(x):
        with warnings.catch_warnings(action="ignore"):
            t = x / 0
        return t + 1

    def quiet_later(x):
        t = x / 0
        with np.errstate(all="ignore"):
            return t + 1

    def caught(x):
        t = x + 1
        try:
            with np.errstate(divide="raise"):
                t /= 0
        except FloatingPointError:
            return t * 2

    for function in (quiet_inside, filtered, caught):
        agree(function, lambda: [np.ones(99)])
    with running_on("jit"), pytest.warns(RuntimeWarning, match="divide by zero"):
        op.fuse(quiet_later)(np.ones(99))


def caught_with_out_written(x, out, mask):
    out = out + 1
    with contextlib.suppress(FloatingPointError):
        np.multiply(x, x, out=out, where=mask)
    x[...] = out
    np.divide(1, x[:1] * 0)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x, out, mask: np.multiply(x, x, out=out, where=mask), True),
        (lambda x, out, mask: np.multiply(x, 1e300, out=x[::-1], where=mask), True),
        (lambda x, out, mask: np.exp(x, out=x, where=mask), True),
        (lambda x, out, mask: np.copyto(out.view("f4")[::2], x, where=mask), True),
        (lambda x, out, mask: np.cumprod(x, out=out), True),
        (lambda x, out, mask: np.power(x, 5, out=out), False),
        (caught_with_out_written, True),
    ],
)
def test_out_is_written_by_the_time_that_a_floating_point_error_is_raised(function, exact):
    def written(function, large):
        arguments = np.where(np.arange(999) % 3, 2.0, large), np.zeros(999), np.arange(999) % 2 == 0
        with np.errstate(all="raise"), op.using(backend="jit"), contextlib.suppress(FloatingPointError):
            function(*arguments)
            assert large == 1
        return arguments

    fused = op.fuse(function, exact=exact)
    for large in (1e200, 1, 1, 1, 1e200):
        assert_same(written(fused, large), written(function, large))


@pytest.mark.parametrize(("ufunc", "arity"), [(np.multiply, 2), (np.exp, 1)])
def test_a_masked_ufunc_runs_in_a_kernel_where_an_error_would_be_raised(ufunc, arity):
    def function(x, out):
        return ufunc(*[x] * arity, out=out, where=x < 9)

    x = np.where(np.arange(999) % 3, 2.0, 1e200)
    with np.errstate(all="raise"), running_on("jit"):
        assert_same(op.fuse(function)(x, np.zeros(999)), function(x, np.zeros(999)))


def test_a_warning_that_is_an_error_leaves_a_write_made_once():
    x = np.full(99, 3e38, "f4")
    x[0] = 1
    with op.using(backend="jit"), pytest.raises(RuntimeWarning, match="overflow encountered in multiply"):
        op.fuse(lambda x: np.multiply(x, 2, out=x))(x)
    assert x[0] == 2


def test_nothing_is_contracted_and_float16_is_rounded_at_each_step():
    x = np.full(99, 1 + 2**-12, "f4")
    with running_on("jit"):
        assert not op.fuse(lambda a, b, c, d: a * b - c * d)(x, x.copy(), x.copy(), x.copy()).any()
        assert (op.fuse(lambda x: x + 1 + 1)(np.full(99, 2048, "f2")) == 2048).all()


# Limits


def test_a_long_loop_is_cut_into_a_few_kernels():
    def function(x):
        for step in range(5000):
            x = x * 0.999 + step
        return x

    compiles = op.cache_info().compiles
    agree(function, lambda: [np.arange(99.0)])
    assert op.cache_info().compiles - compiles <= 3


def test_repeated_stencils_do_not_grow_without_bound():
    def function(x):
        for _ in range(40):
            x = (x[2:] + x[:-2]) * 0.25 + x[1:-1] * 0.5
        return x

    agree(function, lambda: [np.arange(999.0) ** 2])


def test_a_value_is_not_computed_again_after_a_break():
    def function(x, y, i):
        root = np.sqrt(x)
        return root - (root * y).sum()

    assert op.fuse(function).explain(*operands()).count("sqrt") == 1


def test_only_the_results_take_memory_and_nothing_is_kept():
    x, y, _ = operands(1024, 1024)
    fused = op.fuse(lambda x, y: np.where(x > y, x * y + 1, y[(x[:, 0] * 9).astype(int)] - 1))
    for _ in range(2):
        fused(x, y)
    gc.disable()
    tracemalloc.start()
    try:
        result = fused(x, y)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * result.nbytes
        references = [weakref.ref(each) for each in (x, y, result)]
        del x, y, result
        assert [each() for each in references] == [None] * 3
    finally:
        tracemalloc.stop()
        gc.enable()


# The callable


@op.fuse
def doubled(x, factor=2):
    """Twice as much."""
    return x * factor


class Model:
    def __init__(self):
        self.weight = np.arange(COLUMNS, dtype="f4")

    @op.fuse
    def apply(self, x):
        return x * self.weight + 1

    @op.fuse
    @staticmethod
    def negated(x):
        return -x


def test_methods():
    model, x = Model(), operands()[0]
    with running_on("jit") as profile:
        assert_same([model.apply(x), Model.apply(model, x), model.negated(x)], [x * model.weight + 1] * 2 + [-x])
        assert_same(pickle.loads(pickle.dumps(model.apply))(x), x * model.weight + 1)
    assert [event.op for event in profile.events] == ["apply", "apply", "negated", "apply"]
    assert model.apply.explain(x).startswith("apply: 1 kernel, 0 breaks")
    assert model.apply == model.apply
    assert list(inspect.signature(model.apply).parameters) == ["x"]


def test_it_keeps_the_name_the_docstring_and_the_signature():
    assert (doubled.__name__, doubled.__doc__, str(inspect.signature(doubled))) == (
        "doubled",
        "Twice as much.",
        "(x, factor=2)",
    )
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(op.fuse(in_place))).__wrapped__ is in_place
    with pytest.raises(TypeError, match="takes a function, not int"):
        op.fuse(3)


def test_the_size_decides_whether_to_trace():
    outer, doubled = op.fuse(lambda x: x[:, None] * x + 1), op.fuse(lambda x: x * 2)
    with op.profile() as profile:
        doubled(np.ones(9))
        doubled(np.ones(1 << 20))
        for _ in range(2):
            outer(np.ones(1024))
        with op.using(backend="numpy"):
            doubled(np.ones(1 << 20))
    assert [event.backend for event in profile.events] == ["numpy", "jit", "jit", "jit", "numpy"]
    assert profile.events[1].bytes == 16 << 20


def test_a_loop_over_items_is_traced_only_once(traces):
    op.config(backend="auto")

    @op.fuse
    def function(x):
        total = 0
        for index in range(len(x)):
            total += x[index]
        return total

    assert [function(np.ones(5000)) for _ in range(3)] == [5000] * 3
    assert len(traces) == 1


def test_results_stay_right_through_the_trials():
    fused, (x, y, _) = op.fuse(lambda x, y: np.where(x > y, x, y) * 2), operands(256, 256)
    for _ in range(20):
        assert_same(fused(x, y), np.maximum(x, y) * 2)


def test_calls_from_several_threads():
    fused, (x, y, _) = op.fuse(lambda x, y, k: (x * k + y)[::-1] - 1), operands(512, 1024)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: fused(x, y, k), range(16)))
    assert_same(results, [fused.__wrapped__(x, y, k) for k in range(16)])


def test_threads_that_all_find_a_recording_to_compile():
    fused, x, together = op.fuse(lambda x: (x * 3 - 1) * x), np.arange(99.0), threading.Barrier(4)
    op.config(backend="jit")
    fused(x)
    op.cache_clear()

    def call(_):
        together.wait()
        return fused(x)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(call, range(4))), [fused.__wrapped__(x)] * 4)


@pytest.mark.parametrize("name", ["stack", "hstack", "vstack", "dstack", "column_stack"])
def test_a_set_is_not_stacked(name):
    with op.using(backend="jit"), pytest.raises(TypeError, match="sequence"):
        op.fuse(getattr(np, name))({1.0, 2.0})


def test_an_alias_behind_very_many_objects():
    state = {"log": [[step] for step in range(1000)], "fields": {"u": np.zeros(1 << 18)}}

    def step(u):
        old = u.copy()
        state["fields"]["u"] += 1
        return u - old

    assert (op.fuse(step)(state["fields"]["u"]) == 1).all()
