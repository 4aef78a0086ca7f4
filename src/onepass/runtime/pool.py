"""The memory pool, as generated code: blocks that are already mapped, so a large result takes no page faults.

It is a NumPy data handler (NEP 49), so its arrays own their data like any other. The GIL is its lock.
"""

import ctypes
import mmap

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, I32, I64, POINTER, VOID, Value
from onepass.runtime import state
from onepass.runtime.executable import words
from onepass.support import settings

_PAGE, _HUGE_PAGE = mmap.PAGESIZE, 2 << 20
_CLASS_BITS = 4
"""Sixteen classes to each doubling of the size, so that at most 6% of a block is spare."""
_CLASSES_TRIED = 4
EVERYTHING = 2**63 - 1


class _Header(ctypes.Structure):
    """Fills the page before a block's data, which leaves the data aligned to a page, huge if it is large."""

    _fields_ = (("next", ctypes.c_void_p), *words("capacity", "returned_at"))


class Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    FUNCTIONS = ("malloc", "calloc", "realloc", "free")
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", *FUNCTIONS)),
    )


def emit(module: Module) -> None:
    _trim(module.function("pool_trim", VOID, I64))
    _shrink(module.function("pool_shrink", VOID, I64))
    _map(module.function("pool_map", POINTER, I64))
    _malloc(module.function("pool_malloc", POINTER, POINTER, I64))
    _calloc(module.function("pool_calloc", POINTER, POINTER, I64, I64))
    _realloc(module.function("pool_realloc", POINTER, POINTER, POINTER, I64))
    _free(module.function("pool_free", VOID, POINTER, POINTER, I64))


def _header(data: Value) -> Memory:
    return Memory(data.at(-_PAGE), _Header)


def _size_class(size: Value) -> tuple[Value, Value]:
    """The class of a size, and the capacity of its blocks."""
    below = size.maximum(1) - 1
    top_bit = 63 - size.code.call("llvm.ctlz.i64", I64, below, size.code.constant(BIT, 0))
    least = _PAGE.bit_length() - 1
    shift = (top_bit - _CLASS_BITS).maximum(least)
    units = (below >> shift) + 1
    return ((shift - least) << _CLASS_BITS) + units, units << shift


def _unmap(header: Memory) -> None:
    header.pointer.code.call("munmap", I32, header.pointer, header.capacity + _PAGE)


def _trim(code: Function) -> None:
    """Give back to the system the blocks that were returned before a time on the pool's clock."""
    (horizon,), pool = code.arguments, Memory.of(code, state.pool)
    with code.count(state.SIZE_CLASSES) as index:
        link = code.variable(pool.idle.skip(index).pointer)
        with code.loop() as loop:
            data = link.value.load(POINTER)
            loop.leave_if(data == 0)
            header = _header(data)
            for stale in code.either(header.returned_at < horizon):
                if stale:
                    link.value.store(header.next)
                    pool.idle_bytes -= header.capacity
                    _unmap(header)
                else:
                    link.value = header.field("next").pointer


def _shrink(code: Function) -> None:
    """Give back the older blocks until no more than so many bytes are idle."""
    (limit,), pool = code.arguments, Memory.of(code, state.pool)
    age = code.variable(pool.clock)
    with code.loop() as loop:
        loop.leave_if(pool.idle_bytes <= limit)
        age.value >>= 1
        code.call("pool_trim", VOID, pool.clock - age.value)


def _map(code: Function) -> None:
    (capacity,) = code.arguments
    alignment = (capacity >= _HUGE_PAGE).select(_HUGE_PAGE, _PAGE)
    options = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    start = code.call(
        "mmap", POINTER, code.null, capacity + alignment, *(code.constant(I32, each) for each in options), 0
    )
    code.give_if(start.address == -1, code.null)
    before = (0 - start.address - _PAGE) & (alignment - 1)
    data = start.at(before + _PAGE)
    with code.when(alignment > _PAGE):
        code.call("munmap", I32, start, before)
        code.call("munmap", I32, data.at(capacity), alignment - _PAGE - before)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            code.call("madvise", I32, data.at(-_PAGE), capacity + _PAGE, code.constant(I32, mmap.MADV_HUGEPAGE))
    _header(data).capacity = capacity
    code.give(data)


def _malloc(code: Function) -> None:
    (_, size), pool = code.arguments, Memory.of(code, state.pool)
    code.give_if(size.bits >= 1 << 60, code.null)
    first, capacity = _size_class(size)
    with code.count(first + _CLASSES_TRIED, first) as index:
        data = pool.idle[index]
        with code.when(data != 0):
            pool.idle[index] = _header(data).next
            pool.idle_bytes -= _header(data).capacity
            pool.hits += 1
            code.give(data)
    pool.misses += 1
    data = code.call("pool_map", POINTER, capacity)
    code.give_if(data != 0, data)
    code.call("pool_trim", VOID, EVERYTHING)
    code.give(code.call("pool_map", POINTER, capacity))


def _calloc(code: Function) -> None:
    context, count, size = code.arguments
    data = code.call("pool_malloc", POINTER, context, count * size)
    with code.when(data != 0):
        code.call("memset", POINTER, data, code.constant(I32, 0), count * size)
    code.give(data)


def _realloc(code: Function) -> None:
    context, old, size = code.arguments
    with code.when(old != 0):
        code.give_if(_size_class(size)[1] == _header(old).capacity, old)
    data = code.call("pool_malloc", POINTER, context, size)
    with code.when((data != 0) & (old != 0)):
        code.call("memcpy", POINTER, data, old, size.minimum(_header(old).capacity))
        code.call("pool_free", VOID, context, old, 0)
    code.give(data)


def _free(code: Function) -> None:
    (_, data, _), pool = code.arguments, Memory.of(code, state.pool)
    code.give_if(data == 0)
    header = _header(data)
    room = Memory.of(code, settings.defaults).pool_bytes - header.capacity
    with code.when((room < 0) | (pool.timer_runs == 0)):  # With no timer, nothing would ever give it back.
        _unmap(header)
        code.give()
    code.call("pool_shrink", VOID, room)
    index, _ = _size_class(header.capacity)
    header.next, header.returned_at = pool.idle[index], pool.clock
    pool.idle[index] = data
    pool.idle_bytes += header.capacity
    pool.clock += 1
    with code.when(pool.timer_waits != 0):
        pool.timer_waits = 0
        code.call("PyThread_release_lock", VOID, pool.alarm)
