"""Tensors in, tensors out, by NumPy's rules."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from judging import assert_same, run_python, running_on
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import onepass as op
from onepass import interop

DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
ROWS = np.array([5, 0, -1, 7])


def sample(dtype="float32", seed=0, shape=(12, 40)):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 100
    return values > 50 if dtype == "bool" else values.to(getattr(torch, dtype))


def as_array(thing):
    if isinstance(thing, list | tuple):
        return type(thing)(map(as_array, thing))
    assert type(thing) is torch.Tensor
    return thing.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if thing.dtype is torch.bfloat16 else thing.numpy()


def thrice(call):
    """The first call is planned in Python, and the later ones are warm."""
    return [call() for _ in range(3)]


CALLS = {
    "where": lambda a, b, rows: op.where(a, a, b),
    "where with a number": lambda a, b, rows: op.where(b, a, 1),
    "take": lambda a, b, rows: op.take(a, rows, 1),
    "take by a list": lambda a, b, rows: op.take(a, [3, 1], 0),
    "take by an array": lambda a, b, rows: op.take(a, ROWS, 0, mode="wrap"),
    "take with fill": lambda a, b, rows: op.take(a, rows, 0, mode="fill", fill_value=0.5),
    "take_along_axis": lambda a, b, rows: op.take_along_axis(a, rows[None], 1),
    "split": lambda a, b, rows: op.split(a, 4, 1, copy=True),
    "array_split": lambda a, b, rows: op.array_split(a.T, [3, 7], copy=True),
    "hsplit": lambda a, b, rows: op.hsplit(a, 2, copy=True),
    "vsplit": lambda a, b, rows: op.vsplit(a, 2, copy=True),
    "dsplit": lambda a, b, rows: op.dsplit(a[None], 2, copy=True),
    "concatenate": lambda a, b, rows: op.concatenate([a, b[:5]]),
    "stack": lambda a, b, rows: op.stack((a, b), -1),
    "ascontiguousarray": lambda a, b, rows: op.ascontiguousarray(a.T),
    "add": lambda a, b, rows: op.add(a.T, b.T),
    "add with a broadcast": lambda a, b, rows: op.add(a[:, 1::2], b[3, :20]),
    "add_n": lambda a, b, rows: op.add_n([a, b, a]),
}
ARITHMETIC = {"subtract": torch.sub, "multiply": torch.mul, "divide": torch.div}
ARITHMETIC |= {"add": torch.add, "maximum": torch.maximum, "minimum": torch.minimum}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_operator_gives_what_it_gives_for_arrays(call, dtype):
    tensors = [sample(dtype), sample(dtype, 1), torch.from_numpy(ROWS)]
    with op.using(backend="numpy"):
        expected = call(*as_array(tensors))
        assert_same(as_array(call(*tensors)), expected)
    with running_on("jit"):
        for result in thrice(lambda: call(*tensors)):
            assert_same(as_array(result), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype(dtype):
    a = sample(dtype)
    with running_on("jit"):
        for result in thrice(lambda: op.concatenate([a, a])):
            assert_same(as_array(result), as_array(torch.cat([a, a])))


@pytest.mark.parametrize("name", ARITHMETIC)
def test_bfloat16_rounds_as_torch_does(name):
    a, b = sample("bfloat16"), sample("bfloat16", 1) + 1
    with running_on("jit"):
        assert_same(as_array(getattr(op, name)(a, b)), as_array(ARITHMETIC[name](a, b)))


def test_numpys_promotion_applies():
    assert op.add(sample("int64"), sample("float32")).dtype is torch.float64


@pytest.mark.parametrize(
    "call",
    [
        lambda a: op.take(a, 3),
        lambda a: op.add(a[0, 0], 1),
        lambda a: op.ascontiguousarray(a[0, 0]),
        lambda a: op.add(a[:0], a[:0]),
        lambda a: op.take(a, [], 0),
        lambda a: op.take(a, [1.7], 0),
        lambda a: op.concatenate(a),
        lambda a: op.add_n([a]),
        lambda a: op.where(a[0, 0], a[0, 1], 2),
        lambda a: op.split(a, [3, 3, 50], copy=True),
        lambda a: op.add(a, np.ones(40, ">f8")),
        lambda a: op.add(a, [1] * 40),
        lambda a: op.where(a > 50),
        lambda a: op.add(a, a, dtype=np.float64),
        lambda a: op.split(a, np.int64(2)),
        lambda a: op.split(a, [3, -2, 50, 1], 1),
        lambda a: op.array_split(a, 5),
        lambda a: op.hsplit(a, np.array([3, 9])),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("backend", ["auto", "jit"])
def test_unusual_forms(call, dtype, backend):
    a = sample(dtype)
    with op.using(backend=backend):
        expected = call(as_array(a))
        for result in thrice(lambda: as_array(call(a))):
            pairs = zip(result, expected, strict=True) if isinstance(expected, list | tuple) else [(result, expected)]
            for got, wanted in pairs:
                assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


def test_a_tensor_of_indices_into_other_tables(tmp_path):
    rows, table = torch.tensor([2, 0]), np.arange(3, dtype=">i4")
    np.save(tmp_path / "table.npy", table)
    op.config(backend="jit")
    for each in (table, np.load(tmp_path / "table.npy", mmap_mode="r")):
        for result in thrice(lambda each=each: op.take(each, rows)):
            assert torch.equal(result, torch.tensor([2, 0], dtype=torch.int32))
    for each in (np.array(["a", "b", "c"]), table.view("V4"), np.arange(3, dtype="i2").view("V2")):
        assert_same(op.take(each, rows), each[[2, 0]])


def test_results_are_not_copied():
    a = sample(shape=(512, 512))
    with running_on("jit"):
        address = op.add(a, a).data_ptr()
        hits = op.pool_info().hits
        assert op.add(a, a).data_ptr() == address
    assert op.pool_info().hits == hits + 1
    assert all(result is a for result in thrice(lambda: op.ascontiguousarray(a)))


def test_a_result_gives_its_memory_back():
    a = sample(shape=(512, 512))
    with running_on("jit"):
        pieces = thrice(lambda: op.split(a, 2, copy=True))[-1]
    op.pool_clear()
    pieces.pop()
    assert op.pool_info().idle_bytes >= a.nbytes // 2
    assert torch.equal(pieces[0], a[:256])


@pytest.mark.parametrize("cuts", [2, [3, 7], np.int64(2), torch.tensor([3, 7])], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_views_share_memory_and_version(cuts, dtype):
    a = sample(dtype)[1:]
    piece, version = op.split(a, cuts, 1)[-1], a._version
    piece.fill_(-1)
    assert a[0, -1] == -1 != a[0, 0]
    assert a._version > version


def test_errors_are_numpys():
    with pytest.raises(ValueError, match="equal division"):
        op.split(sample(), 5)
    with pytest.raises(IndexError, match="index 12 is out of bounds"):
        op.take(sample(), torch.tensor([12]), 0)


WRITES = {
    "add": lambda a, out: op.add(a, a, out),
    "add to a tuple": lambda a, out: op.add(a, a, out=(out,)),
    "add with keywords": lambda a, out: op.add(a, a, out=out, where=a == a),
    "add with keywords to a tuple": lambda a, out: op.add(as_array(a), as_array(a), out=(out,), casting="no"),
    "add of arrays": lambda a, out: op.add(as_array(a), as_array(a), out),
    "add_n": lambda a, out: op.add_n([a, a], out=out),
    "where": lambda a, out: op.where(a == a, a + a, a, out=out),
    "take": lambda a, out: op.take(a + a, torch.arange(12), 0, out),
    "concatenate": lambda a, out: op.concatenate([(a + a)[:5], (a + a)[5:]], out=out),
    "split": lambda a, out: op.split(torch.cat([a, a + a]), 2, out=[np.empty((12, 40), "D"), out])[1],
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("backend", ["jit", "numpy"])
@pytest.mark.parametrize(
    ("dtype", "lazily"), [("float32", torch.clone), ("bfloat16", torch._neg_view), ("complex64", torch.conj)]
)
def test_out_is_written_and_its_version_bumped(write, backend, dtype, lazily):
    a = sample(dtype) * (1 + 2j if dtype == "complex64" else 1)
    for _ in range(3):
        out = lazily(torch.zeros_like(a))
        with op.using(backend=backend):
            assert write(a, out) is out
        assert torch.equal(out, a + a)
        assert out._version > 0


def test_an_array_as_out_is_returned_as_it_is():
    a, out = sample(), np.empty((12, 40), np.float32)
    with running_on("jit"):
        assert all(result is out for result in thrice(lambda: op.add(a, a, out)))
    assert_same(out, as_array(a + a))


def test_autograd_notices_a_write():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    op.add(x, x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lazy_bits_are_resolved():
    z = torch.complex(sample(), sample(seed=1))
    with running_on("jit"):
        for lazy in (z, z, z.conj(), z.conj().imag, torch._neg_view(sample("bfloat16"))):
            assert torch.equal(op.add(lazy, lazy), lazy + lazy)
            assert torch.equal(op.ascontiguousarray(lazy.T), lazy.T)
    assert torch.equal(op.split(z.conj(), 2)[1], z.conj()[6:])
    assert torch.equal(op.ascontiguousarray(z.conj()), z.conj())


@op.fuse
def scaled(a, mask):
    return np.where(mask, a * 0.125 + a, -np.inf)


EVERY_WAY_IN = [
    lambda a: op.add(a, 1),
    lambda a: op.add(a, 1, casting="unsafe"),
    lambda a: op.add(1, np.ones(4), out=a),
    lambda a: op.concatenate([a, a]),
    lambda a: op.split(a, 2),
    lambda a: op.where(a),
    lambda a: scaled(a, np.ones(4, bool)),
]


@pytest.mark.parametrize("call", EVERY_WAY_IN)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_are_taken_and_other_devices_refused(call, dtype):
    a = torch.ones(4, dtype=dtype)
    with op.using(backend="jit"):
        thrice(lambda: call(a))
        with torch.no_grad():
            thrice(lambda: call(torch.nn.Parameter(a)))
        with pytest.raises(TypeError, match="not on the device meta"):
            call(a.to("meta"))
        with pytest.raises(TypeError, match="dense"):
            call(a.to_sparse())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_forward_gradient_is_refused():
    a = torch.ones(4)
    with op.using(backend="jit"):
        thrice(lambda: op.add(a, a))
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
            op.add(forward_ad.make_dual(a, a), a)


@pytest.mark.parametrize("start", [0, 2])
def test_a_tensor_without_memory_is_refused(start):
    with op.using(backend="jit"):
        thrice(lambda: op.add(torch.ones(8), 1))
        with pytest.raises(TypeError, match="no memory"):
            torch.func.functionalize(lambda a: op.add((a + 1)[start:], 1))(torch.ones(8))
        freed = torch.ones(8)[start:]
        freed.untyped_storage().resize_(0)
        with pytest.raises(TypeError, match="no memory"):
            op.add(freed, 1)


def test_a_dtype_that_numpy_lacks_is_named():
    with pytest.raises(TypeError, match="Float8"):
        op.concatenate([torch.ones(4).to(torch.float8_e4m3fn)] * 2)


def test_no_reference_is_kept_or_lost():
    a, refused = sample(), sample().to_sparse()
    watched = (a, refused, np.dtype(np.float32))

    def counts():
        for _ in range(20):
            op.add_n([a, a])
            with pytest.raises(TypeError):
                op.add_n([a, refused])
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    with op.using(backend="jit"):
        counts()
        assert counts() == counts()
        result = weakref.ref(op.add(a, a))
    assert result() is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("backend", ["auto", "jit"])
def test_a_fused_function(dtype, backend):
    a, mask = sample(dtype), sample("bool", 1)
    with running_on("jit") if backend == "jit" else op.using():
        assert_same(as_array(scaled(a, mask)), as_array(torch.where(mask, a * 0.125 + a, -torch.inf)))


@pytest.mark.parametrize("backend", ["auto", "jit"])
@pytest.mark.parametrize("lazily", [torch.clone, torch._neg_view])
def test_a_fused_function_that_writes_and_returns_views(backend, lazily):
    @op.fuse
    def step(weights, gradient):
        weights -= 0.5 * gradient
        return weights, gradient[1:], gradient[::-1], (gradient * 2).sum()

    weights, gradient = lazily(sample()), sample(seed=1)
    expected, version = weights - 0.5 * gradient, gradient._version
    with op.using(backend=backend):
        same, tail, flipped, total = step(weights, gradient)
    assert same is weights and torch.equal(weights, expected) and weights._version > 0
    assert torch.equal(flipped, gradient.flip(0)) and total.shape == ()
    assert gradient._version == version
    tail.zero_()
    assert gradient._version > version and not gradient[1:].any()


def collate(rows):
    with running_on("jit"):
        return scaled(op.take(sample(shape=(64, 8192)), torch.tensor(rows), 0), np.True_)


@pytest.mark.filterwarnings("ignore:.*(multi-threaded|DataLoader will create)")
def test_in_data_loader_workers():
    op.config(threads=2)
    expected = collate(range(64))  # Our threads are running when the workers fork.
    batches = DataLoader(range(64), 16, num_workers=2, collate_fn=collate, multiprocessing_context="fork", timeout=300)
    assert torch.equal(torch.cat(list(batches)), expected)


def test_ml_dtypes_is_imported_for_the_first_bfloat16_tensor():
    source = """
        import sys
        import torch, onepass as op

        a = torch.randn(50, 60)
        op.add(a, a)
        before = "ml_dtypes" in sys.modules
        a = a.bfloat16()
        print(before, torch.equal(op.add_n([a, a, a]), a + a + a), "ml_dtypes" in sys.modules)
    """
    assert run_python(source) == "False True True"


REPLACEMENTS = {
    "data": lambda tensor: setattr(tensor, "data", torch.zeros(1, dtype=tensor.dtype)),
    "set_": lambda tensor: tensor.set_(),
}


@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_operands_memory_outlives_its_replacement(replace, dtype):
    """Another thread may do this while a kernel runs. Memory this large is unmapped as soon as it is freed."""
    tensor = torch.ones(1 << 25, dtype=dtype)
    array = interop.route(torch.Tensor).unwrap(tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    replace(tensor)
    assert array[0] == array[-1] == 1


def test_storage_is_replaced_by_another_thread():
    tensor, done = torch.ones(1 << 24), threading.Event()

    def replace():
        while not done.is_set():
            tensor.data = torch.ones(1 << 24)

    with running_on("jit"), ThreadPoolExecutor(1) as executor:
        op.add(tensor, 1)
        executor.submit(replace)
        try:
            assert all(op.add(tensor, 1)[-1] == 2 for _ in range(12))
        finally:
            done.set()


TRACES = {"make_fx": lambda f, a: make_fx(f)(a), "pre_dispatch": lambda f, a: make_fx(f, pre_dispatch=True)(a)}
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 no longer has it.
    TRACES["jit.trace"] = torch.jit.trace


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("call", EVERY_WAY_IN)
@pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)
def test_a_trace_cannot_keep_a_result(call, trace):
    with op.using(backend="jit"):
        thrice(lambda: call(torch.ones(4)))
        with pytest.raises(RuntimeError, match="cannot record onepass"):
            trace(lambda a: [call(a), a + 1][1], torch.ones(4))


def test_modes_that_record_no_graph_are_no_obstacle():
    with torch.device("cpu"), FlopCounterMode(display=False):
        assert op.add(torch.ones(2), 1).tolist() == [2, 2]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_an_inference_tensor_is_written_only_in_inference_mode(write):
    a = sample()
    with op.using(backend="jit"):
        with torch.inference_mode():
            out = torch.zeros_like(a)
            assert torch.equal(write(a, out), a + a)
        with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
            write(a + 1, out)
    assert torch.equal(out, a + a)


def test_torchs_spelling_is_refused_after_a_long_loop():
    def function(x):
        for _ in range(3000):
            pass
        return x.std()

    with pytest.raises(TypeError, match="one thing in torch"):
        op.fuse(function)(torch.ones(9))
