"""A read that was put off must not outlive its memory: finalisers, and flags that hand a buffer to another thread."""

import ctypes
import gc
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from judging import assert_same, run_python

import onepass as op
from onepass.fusion.pending.execution import Execution

SIZE = 999
BUFFER, RETURNED = np.ones(SIZE), 0


def recycle(*_):
    global RETURNED
    RETURNED += 1
    BUFFER[...] += 10


class Lease:
    buffer = BUFFER
    __del__ = recycle


class SlottedLease:
    __slots__ = ()
    __del__ = recycle


class Token:
    pass


def borrowing():
    try:
        yield from (1, 2)
    finally:
        recycle()


def started():
    next(generator := borrowing())
    return generator


def finalised(thing):
    weakref.finalize(thing, recycle)
    return thing


# Called through compiled code, so that the tracer cannot enter them.
LEASES = {
    name: make.__call__
    for name, make in {
        "__del__": lambda: Lease(),
        "slots": lambda: SlottedLease(),
        "generator": started,
        "callback": lambda: finalised(Token()),
        "array": lambda: finalised(np.ones(3)),
        "view": lambda: finalised(np.ones(3))[1:],
        "nested": lambda: types.SimpleNamespace(parts=[{"lease": Lease()}]),
        "closure": lambda: (lambda lease: lambda: lease)(Lease()),
        "array of objects": lambda: np.array([Lease()]),
        "long list": lambda: [*[[] for _ in range(500)], Lease()],
    }.items()
}


def on_return(make):
    _lease = make()
    return BUFFER * 2


def in_a_helper(make):
    return on_return(make) + BUFFER


def deleted(make):
    lease = make()
    before = BUFFER * 2
    del lease
    return RETURNED, before, BUFFER * 3


def rebound(make):
    results = []
    for _ in range(3):
        _lease = make()
        results.append(BUFFER * 2)
        _lease = None
        results.append(BUFFER * 3)
    return results


def unnamed(make):
    return (make(), BUFFER * 2)[1] + BUFFER


def in_a_cell(make):
    lease = make()
    before = BUFFER * (lambda: 2 if lease is not None else 0)()
    lease = None
    return before, BUFFER * 3


def in_a_list(make):
    leases = [make(), make()]
    first = BUFFER * 2
    leases.pop()
    second = BUFFER * 3
    leases[0] = None
    return first, second, BUFFER * 4


def in_an_unused_iterator(make):
    pairs = enumerate([make()])
    before = BUFFER * 2
    del pairs
    return before, BUFFER * 3


def in_a_loops_list(make):
    for _ in [make(), None]:
        before = BUFFER * 2
    return RETURNED, before


def dropped_by_foreign_code(make):
    leases = [make()]
    before = BUFFER * 2
    return before, (lambda: (leases.clear(), RETURNED)).__call__(), BUFFER * 3


def after_an_error(make):
    def failing():
        _lease, results[0] = make(), BUFFER * 2
        results.append(BUFFER * 3)
        raise KeyError

    results = [None]
    try:
        failing()
    except KeyError:
        during = BUFFER * 4
    return results, during, BUFFER * 5


def outcomes(function, arguments, calls=4):
    results = []
    for call in range(calls):
        global RETURNED
        BUFFER[...], RETURNED = 1, 0
        results.append((function(*arguments(call)), RETURNED, BUFFER.copy()))
    return results


def agree(function, arguments=lambda call: (), calls=4):
    expected = outcomes(function, arguments, calls)
    with op.using(backend="jit"), op.profile() as profile:
        got = outcomes(op.fuse(function), arguments, calls)
    for one, other in zip(got, expected, strict=True):
        assert repr(one) == repr(other)
    assert {event.backend for event in profile.events} == {"jit"}


@pytest.fixture(autouse=True)
def _short_arrays():
    with np.printoptions(threshold=4, edgeitems=1):
        yield


@pytest.mark.parametrize("lease", LEASES)
@pytest.mark.parametrize(
    "function",
    [
        on_return,
        in_a_helper,
        deleted,
        rebound,
        unnamed,
        in_a_cell,
        in_a_list,
        in_an_unused_iterator,
        in_a_loops_list,
        dropped_by_foreign_code,
        after_an_error,
    ],
)
def test_a_finaliser_runs_between_the_same_reads(function, lease):
    agree(function, lambda call: [LEASES[lease]], calls=2)


def test_leaving_a_loop_closes_its_generator():
    def function():
        for _ in zip(borrowing(), "ab", strict=True):
            for _ in range(20):
                Token.__call__()
            before = BUFFER * 2
            break
        return before, BUFFER * 3

    agree(function)


def test_an_array_that_only_a_pending_statement_holds():
    def function():
        view = finalised.__call__(BUFFER[:])
        before = view * 2
        del view
        return before, BUFFER * 3

    agree(function)


def overwrite_attribute(box, table, row):
    before = BUFFER * 2
    box.slot = None
    return before, BUFFER * 3


def overwrite_key(box, table, row):
    before = BUFFER * 2
    table["slot"] = None
    return before, BUFFER * 3


def overwrite_item(box, table, row):
    row[0], before = row[1], BUFFER * 2
    return before, BUFFER * 3


def take_over(box, table, row):
    lease, box.slot = box.slot, None
    before = BUFFER * 2
    del lease
    return before, BUFFER * 3


@pytest.mark.parametrize("lease", ["__del__", "array", "nested"])
@pytest.mark.parametrize("function", [overwrite_attribute, overwrite_key, overwrite_item, take_over])
def test_a_store_drops_a_finaliser_that_the_recorded_call_did_not_have(function, lease):
    def arguments(call):
        make = LEASES[lease] if call > 2 else lambda: np.ones(3)
        kept[:] = types.SimpleNamespace(slot=make()), {"slot": make()}, [make(), None]
        BUFFER[...] = 1
        return kept

    def emptying(*arguments):
        global RETURNED
        RETURNED = 0
        try:
            return call(*arguments)
        finally:
            for each in (vars(kept[0]), *kept[1:]):
                each.clear()

    kept, call = [], function
    expected, call = outcomes(emptying, arguments, 5), op.fuse(function)
    with op.using(backend="jit"):
        assert repr(outcomes(emptying, arguments, 5)) == repr(expected)


def test_objects_without_finalisers_end_no_kernel(traces):
    def helper(x):
        options = Token.__call__()
        options.parts = {"scale": [2]}
        return x * 2

    assert op.fuse(lambda x: helper(x) + 1).explain(BUFFER).startswith("<lambda>: 1 kernel")

    def swap(box):
        box.old, box.new, box.mode = box.new, box.old + 1, box.modes[0]

    fused, box = op.fuse(swap), types.SimpleNamespace(old=BUFFER * 1, new=BUFFER * 2, mode=Token(), modes=[Token()])
    traces.clear()
    for _ in range(5):
        fused(box)
    assert len(traces) == 1


def test_searching_a_frame_leaves_its_variables_alone():
    def with_locals(x):
        parameters = locals()
        y = x * 2
        return sorted(parameters), y

    def watched(x):
        token = Token.__call__()
        y = x * 2
        return type(token), y

    def tracer(frame, event, argument):
        return tracer

    agree(with_locals, lambda call: [BUFFER])
    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        agree(watched, lambda call: [BUFFER])
    finally:
        sys.settrace(before)


def test_nothing_is_held_after_the_call():
    def function():
        token = Token.__call__()
        return weakref.ref(token), BUFFER * 2

    gc.disable()
    try:
        with op.using(backend="jit"):
            assert op.fuse(function)()[0]() is None
    finally:
        gc.enable()


def test_a_copy_out_of_shared_memory():
    """In a process of its own, since the failure is a segfault."""
    run_python("""
        from multiprocessing.shared_memory import SharedMemory
        import numpy as np, onepass as op
        def load(name):
            attached = SharedMemory(name)
            return np.ndarray(1 << 18, "f8", attached.buf) + 1
        def save(name):
            attached = SharedMemory(name)
            np.ndarray(1 << 18, "f8", attached.buf)[:] = 4
        block = SharedMemory(create=True, size=8 << 18)
        try:
            op.fuse(save)(block.name)
            op.fuse(save).explain(block.name)
            with op.profile() as profile:
                assert (op.fuse(lambda name: load(name) * 2)(block.name) == 10).all()
            assert profile.events[0].backend == "jit"
        finally:
            block.unlink()
    """)


def test_an_array_over_a_bare_address_is_read_at_once():
    def function():
        owner = np.ones(SIZE)
        view = np.ctypeslib.as_array((ctypes.c_double * SIZE).from_address(owner.ctypes.data))
        doubled = view * 2
        del owner
        return doubled + 1

    assert "kernel (jit): multiply ->" in op.fuse(function).explain()
    agree(function)


# Threads


def by_attribute(slot):
    slot.full = False


def by_item(slot):
    slot.table["full"] = False


def by_append(slot):
    slot.free.append(0)


def by_array(slot):
    slot.flag[...] = 0


@pytest.mark.parametrize("hand_back", [by_attribute, by_item, by_append, by_array])
def test_a_buffer_is_read_before_a_flag_hands_it_back(hand_back, monkeypatch):
    """The producer is played by a wrapper, which refills the buffer at the worst time: just before each kernel."""

    def launch(execution, launch=Execution.launch):
        is_handed_back = not (slot.full and slot.table["full"]) or slot.free
        slot.data[...] += bool(is_handed_back)
        launch(execution)
        batches.append([each.name for each in execution._batch.ops])

    def take(slot):
        frame = slot.data * 2
        hand_back(slot)
        return frame + 1

    slot = types.SimpleNamespace(data=np.ones(SIZE), full=True, table={"full": True}, free=[], flag=np.ones(1))
    monkeypatch.setattr(Execution, "launch", launch)
    batches = []
    with op.using(backend="jit"):
        assert_same(op.fuse(take)(slot), np.full(SIZE, 3.0))
    assert batches[0] == ["multiply"]


READY = False


def await_attribute(slot):
    while not slot.ready:
        pass
    slot.ready = False
    return slot.data * 2


def await_global(slot):
    while not READY:
        pass
    return slot.data * 2


@pytest.mark.parametrize("function", [await_attribute, await_global])
def test_a_call_that_waits_for_another_thread_is_not_replayed(function, monkeypatch):
    def produce():
        slot.data[...] += not slot.ready
        slot.ready = globals()["READY"] = True

    def on_back_edge(trace, may_end_batch):
        (producer := threading.Thread(target=produce)).start()
        producer.join()

    monkeypatch.setattr("onepass.fusion.trace.state.Trace.on_back_edge", on_back_edge)
    fused, slot = op.fuse(function), types.SimpleNamespace(data=np.zeros(SIZE))
    with op.using(backend="jit"):
        for call in range(1, 5):
            slot.ready = globals()["READY"] = False
            assert fused(slot)[0] == 2 * call


# Memory


def top(x, out):
    for row in range(len(out)):
        out[row] = np.sort(x)[-4:]


def ends(x, out):
    for row in range(len(out)):
        ordered = np.sort(x)
        out[row] = ordered[:4] + ordered[-4:]


@pytest.mark.parametrize("function", [top, ends])
def test_a_small_slice_does_not_keep_its_large_temporary(function):
    x, fused, peaks = np.ones(1 << 18), op.fuse(function), []
    op.config(backend="jit")
    op.fuse(function)(x, np.empty((20, 4)))
    for call in (function, fused, fused, fused):
        tracemalloc.start()
        call(x, out := np.empty((20, 4)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (out == (1 if function is top else 2)).all()
    assert max(peaks) < peaks[0] + 1.5 * x.nbytes
