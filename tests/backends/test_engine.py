"""Compiling and linking modules."""

import ctypes
import functools
import math
import signal
import sys
import threading
import time
from unittest import mock

import llvmlite.binding as llvm
import pytest

import onepass as op
from onepass.codegen import engine, symbols
from onepass.codegen.function import Module
from onepass.codegen.target import Target, host
from onepass.codegen.values import F64, I64, POINTER, VOID
from onepass.ir.problem import Refusal
from onepass.runtime import abi
from onepass.support import parallel, platform


def returning(thing, addresses=()):
    module = Module(addresses)
    code = module.function("get", POINTER)
    code.ret(abi.constant(code, thing))
    return module


def test_modules_that_differ_only_in_their_constants_have_the_same_text_and_keep_their_own():
    things = object(), object()
    modules = [returning(thing) for thing in things]
    assert str(modules[0]) == str(modules[1])
    codes = [engine.Code(module) for module in modules]
    assert [ctypes.CFUNCTYPE(ctypes.c_void_p)(code.address("get"))() for code in codes] == list(map(id, things))


def test_passes_optimise_a_loop_away():
    module = Module()
    code = module.function("total", I64)
    total = code.variable(0)
    with code.count(100) as index:
        total.value += index
    code.ret(total.value)
    assert "4950" in engine.assembly(module, host(), passes=True)
    assert "4950" not in engine.assembly(module, host())
    compiled = engine.Optimised(module).load()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(compiled.address("total"))() == 4950


@pytest.mark.parametrize("passes", [False, True])
def test_a_call_of_the_c_library_stays_that_call(passes):
    module = Module()
    code = module.function("power_of_two", F64, F64)
    code.ret(code.call("pow", F64, code.constant(F64, 2.0), *code.arguments))
    assert "exp2" not in engine.assembly(module, host(), passes)
    compiled = engine.Optimised(module).load() if passes else engine.Code(module)
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(compiled.address("power_of_two"))(0.3) == math.pow(2, 0.3)


def with_hidden_calls():
    """The IR names neither `fmod` nor the function that probes a large frame on Windows."""
    module = Module()
    code = module.function("remainder_of", F64, F64, F64)
    code.call("free", VOID, (code.arguments[0] != code.arguments[0]).select(code.stack(1 << 16), code.null))
    code.ret(code.emit(F64, f"frem {code.arguments[0]}, {code.arguments[1].name}"))
    return module


@pytest.mark.parametrize(
    ("triple", "probes"),
    [
        ("x86_64-unknown-linux-gnu", set()),
        ("aarch64-unknown-linux-gnu", set()),
        ("x86_64-pc-windows-msvc-elf", {"__chkstk"}),
        ("x86_64-apple-darwin", set()),
        ("arm64-apple-darwin", set()),
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="every triple is changed to ELF there")
def test_calls_that_llvm_adds_are_found(triple, probes):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    code = engine.object_code(with_hidden_calls(), Target(triple, "generic", frozenset()))
    assert symbols.undefined(code) == {"free", "fmod", *probes}


def test_calls_that_llvm_adds_go_through_our_resolver(monkeypatch):
    compiled = engine.Code(with_hidden_calls())
    assert ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(compiled.address("remainder_of"))(7, 4) == 3
    monkeypatch.setattr(platform, "c_address", lambda name, find=platform.c_address: name != "fmod" and find(name))
    with pytest.raises(Refusal, match="calls fmod, which this process lacks"):
        engine.Code(with_hidden_calls())


def test_bad_ir_is_an_error_and_not_a_crash():
    for line in ("nonsense", "%first = add i64 %first, 1"):
        module = Module()
        module.function("bad", VOID).emit(VOID, line)
        with pytest.raises(RuntimeError, match="LLVM"):
            engine.Code(module)


def numbered(number):
    module = Module()
    module.function("kernel", I64).ret(number)
    return module


@pytest.mark.parametrize("has_threads", [True, False])
def test_kernels_are_compiled_side_by_side_by_threads_that_then_end(monkeypatch, has_threads):
    meeting, compile_ir = threading.Barrier(3 if has_threads else 1, timeout=60), engine.llvm.compile_ir
    monkeypatch.setattr(engine.llvm, "compile_ir", lambda *job: (meeting.wait(), compile_ir(*job))[1])
    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError("no more threads")))
    numbers, before = range(start := 7000 + 10 * has_threads, start + 6), threading.enumerate()
    with op.using(threads=3):
        kernels = engine.load([engine.Source(each, functools.partial(numbered, each)) for each in numbers])
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(each.address("kernel"))() for each in kernels] == list(numbers)
    assert threading.enumerate() == before


@pytest.mark.parametrize("threads", [1, 2])
def test_the_caller_goes_on_while_another_thread_optimises(monkeypatch, threads):
    may_go_on, compile_ir = threading.Event(), engine.llvm.compile_ir
    monkeypatch.setattr(engine.llvm, "compile_ir", lambda *job: (may_go_on.wait(60), compile_ir(*job))[1])
    optimised = engine.Optimised(module := numbered(8000 + threads))
    with op.using(threads=threads):
        assert optimised.prepare() == (threads == 1)
    may_go_on.set()
    code = optimised.load()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("kernel"))() == 8000 + threads
    assert optimised.prepare() and engine.Optimised(module).is_on_disk


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_on_any_thread_reaches_the_caller_and_leaves_no_thread(error):
    def fail(item):
        if error is ZeroDivisionError or threading.current_thread().name != "onepass-compiler":
            raise error
        time.sleep(0.01)

    before = threading.enumerate()
    with pytest.raises(error):
        parallel.mapped(fail, range(5000), 3)
    assert threading.enumerate() == before


@pytest.mark.skipif(sys.platform == "win32", reason="a wait for a lock cannot be interrupted there")
def test_ctrl_c_waits_for_the_other_threads_calls():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread handles signals")
    meeting, finished = threading.Barrier(2, timeout=60), []

    def call(item):
        meeting.wait()
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
            finished.append(item)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            parallel.mapped(call, range(2), 2)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert finished
