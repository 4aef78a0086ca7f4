"""The memory pool, as generated code: blocks that are already mapped, so a large result takes no page faults.

A block is *cold* until it is committed, which says that its array is going to be written. From then on it is *warm*:
it takes up RAM. A fused function's pending results often die cold, and cost only addresses.

The program's own needs bound the pool. Warm memory, in use or not, stays within a budget that is a little more than
the most that the pool's arrays have lately needed at one time. Within the budget a new size gets a new block. At
the budget it takes a larger idle block, and if there is none the oldest spare memory makes way.

The GIL is the pool's lock. `runtime/handlers.py` presents the pool to NumPy.
"""

import ctypes

import numpy as np

from onepass.codegen.function import Function, Module
from onepass.codegen.memory import Memory
from onepass.codegen.values import BIT, I64, POINTER, VOID, Value
from onepass.runtime import state, system
from onepass.runtime.executable import words
from onepass.runtime.state import Link
from onepass.support import settings

TICK_SECONDS, _IDLE_TICKS = 0.2, 4
"""Spare memory goes back to the system after 0.8 to 1 s."""

_CLASS_BITS = 4
"""Sixteen classes to each doubling of the size, so that at most 6% of a new block is spare."""
_NEAR_CLASSES, _FAR_CLASSES = 4, 64
"""How many classes are searched for an idle block: within the budget, and at the budget."""
_LARGEST = 1 << 48
_SLACK = 2 << 20
"""The budget is this and a quarter more than the peak. The benchmark experiment "soak" compares it with NumPy."""
_ADDRESS_SHARE_BITS = 4
"""Where the address space is limited, each shelf keeps a sixteenth of it at most."""
_ANY_SIZE, _ANY_AGE = 2**63 - 1, -1


class Header(ctypes.Structure):
    """Lies just before a block's data, in a page of its own, which leaves the data aligned to a page."""

    _fields_ = (
        ("by_age", Link),  # Linked while any of the block is spare: all of it, or what its array leaves over.
        ("by_class", Link),  # Linked while the block is idle.
        *words("spare_since", "is_warm"),
        *words("needed"),  # Its array's size, rounded up to a class; 0 while the block is idle.
        *words("capacity"),
    )


def emit(module: Module) -> None:
    _trim(module.function("pool_trim", VOID, I64, I64, I64))
    _shrink(module.function("pool_shrink", VOID, I64))
    _tick(module.function("pool_tick", I64))
    _wake_timer(module.function("pool_wake_timer", VOID))
    _reserve(module.function("pool_reserve", POINTER, I64))
    _commit(module.function("pool_commit", VOID, POINTER))
    _malloc(module.function("pool_malloc", POINTER, I64))
    _free(module.function("pool_free", VOID, POINTER))


def initialise() -> None:
    """Close each empty ring on itself."""
    for shelf in state.pool.shelves:
        links = np.frombuffer(shelf, np.int64, 2 * (1 + state.SIZE_CLASSES)).reshape(-1, 2)
        links[:] = ctypes.addressof(shelf) + ctypes.sizeof(Link) * np.arange(len(links))[:, None]


def header_of(data: Value) -> Memory:
    return Memory(data.at(-ctypes.sizeof(Header)), Header)


def size_class(size: Value) -> tuple[Value, Value]:
    """The class of a size, and the capacity of its blocks."""
    below = size.maximum(1) - 1
    top_bit = 63 - size.code.call("llvm.ctlz.i64", I64, below, size.code.constant(BIT, 0))
    least = system.PAGE.bit_length() - 1
    shift = (top_bit - _CLASS_BITS).maximum(least)
    units = (below >> shift) + 1
    return ((shift - least) << _CLASS_BITS) + units, units << shift


def _push(ring: Memory, link: Memory) -> None:
    """Make `link` the newest of a ring: the one that follows the ring's own link."""
    link.next, link.previous = ring.next, ring
    Memory(ring.next, Link).previous = link
    ring.next = link


def _unlink(link: Memory) -> None:
    following, previous = link.next, link.previous
    Memory(previous, Link).next, Memory(following, Link).previous = following, previous


def _list_spare(pool: Memory, header: Memory) -> None:
    shelf, header.spare_since = pool.shelves[header.is_warm], pool.clock
    _push(shelf.by_age, header.by_age)
    shelf.spare_bytes += header.capacity - header.needed


def _unlist_spare(pool: Memory, header: Memory) -> None:
    _unlink(header.by_age)
    pool.shelves[header.is_warm].spare_bytes -= header.capacity - header.needed


def _room(pool: Memory) -> Value:
    """How many warm bytes may be spare, by the budget."""
    return pool.peak_bytes + (pool.peak_bytes >> 2) + _SLACK - pool.committed_bytes  # type: ignore[no-any-return]


def _trim(code: Function) -> None:
    """Give back a shelf's oldest spare memory, until no more than so many bytes are left, none from before a tick."""
    (is_warm, most_bytes, earliest), pool = code.arguments, Memory.of(code, state.pool)
    shelf = pool.shelves[is_warm]
    with code.loop() as loop:
        loop.leave_if(shelf.spare_bytes == 0)
        oldest = Memory(shelf.by_age.previous, Header)
        loop.leave_if((shelf.spare_bytes <= most_bytes) & (oldest.spare_since >= earliest))
        _unlist_spare(pool, oldest)
        data = oldest.skip(1).pointer
        for is_idle in code.either(oldest.needed == 0):
            if is_idle:
                _unlink(oldest.by_class)
                system.unmap_block(code, data, oldest.capacity)
            else:
                system.unmap_tail(code, data.at(oldest.needed), oldest.capacity - oldest.needed)
                oldest.capacity = oldest.needed


def _shrink(code: Function) -> None:
    """Keep no more than so many spare bytes on either shelf."""
    for shelf in (state.COLD, state.WARM):
        code.call("pool_trim", VOID, shelf, code.arguments[0], _ANY_AGE)


def _tick(code: Function) -> None:
    """Expire old spare memory, and return how much is left. If none is, the timer must now wait for its alarm."""
    pool = Memory.of(code, state.pool)
    pool.clock += 1
    for shelf in (state.COLD, state.WARM):
        code.call("pool_trim", VOID, shelf, _ANY_SIZE, pool.clock - _IDLE_TICKS)
    spare = pool.shelves[state.COLD].spare_bytes + pool.shelves[state.WARM].spare_bytes
    pool.peak_bytes = pool.peak_bytes.minimum(pool.live_bytes + spare)
    pool.timer_waits = (spare == 0).to(I64)
    code.ret(spare)


def _wake_timer(code: Function) -> None:
    pool = Memory.of(code, state.pool)
    # Whoever clears the flag releases the lock, so each wait is ended once. A second release would abort Python.
    with code.when(pool.timer_waits != 0):
        pool.timer_waits = 0
        code.call("PyThread_release_lock", VOID, pool.alarm)


def _reserve(code: Function) -> None:
    """A block for so many bytes, or null. It is cold unless a warm one is to be had."""
    (size,), pool = code.arguments, Memory.of(code, state.pool)
    code.ret_if(size.bits >= _LARGEST, code.null)
    first, needed = size_class(size)
    old_peak, warm, found = pool.peak_bytes, pool.shelves[state.WARM], code.variable(code.null)
    pool.peak_bytes = old_peak.maximum(pool.live_bytes + needed)

    def take_from(ring: Memory) -> None:
        with code.when((found.value == 0) & (ring.next != ring.pointer)):
            found.value = ring.next.at(-Header.by_class.offset)

    reach = (warm.spare_bytes + needed <= _room(pool)).select(_NEAR_CLASSES, _FAR_CLASSES)
    index = code.variable(first)
    with code.loop() as search:
        take_from(warm.by_class[index.value])
        index.value += 1
        search.leave_if((found.value != 0) | (index.value == first + reach))
    take_from(pool.shelves[state.COLD].by_class[first])

    for is_idle in code.either(found.value != 0):
        if is_idle:
            _unlink(Memory(found.value, Header).by_class)
            _unlist_spare(pool, Memory(found.value, Header))
            continue
        data = _map(code, pool, needed)
        with code.when(data == 0):
            pool.peak_bytes = old_peak
            code.ret(code.null)
        header_of(data).capacity, found.value = needed, header_of(data).pointer

    header = Memory(found.value, Header)
    header.needed = needed
    pool.live_bytes += needed
    pool.committed_bytes += needed * header.is_warm
    pool.hits += header.is_warm
    with code.when(header.capacity > needed):
        _list_spare(pool, header)
    code.ret(header.skip(1).pointer)


def _map(code: Function, pool: Memory, capacity: Value) -> Value:
    """A new block's data, or null. If the system refuses, it gets all the spare memory back and is asked again."""
    pool.most_spare_bytes = (system.address_limit(code) >> _ADDRESS_SHARE_BITS).to(I64)
    is_last_try, data = code.variable(0), code.variable(code.null)
    with code.loop() as loop:
        data.value = system.map_block(code, capacity)
        loop.leave_if((data.value != 0) | (is_last_try.value != 0))
        code.call("pool_shrink", VOID, 0)
        is_last_try.value = 1
    return data.value


def _commit(code: Function) -> None:
    """Count a block as warm, and make room for it in the budget."""
    header, pool = header_of(code.arguments[0]), Memory.of(code, state.pool)
    with code.when(header.is_warm == 0):
        header.is_warm = 1
        pool.misses += 1
        pool.committed_bytes += header.needed
        code.call("pool_trim", VOID, state.WARM, _room(pool), _ANY_AGE)


def _malloc(code: Function) -> None:
    """`pool_malloc(size)`: a committed block, or null."""
    data = code.call("pool_reserve", POINTER, code.arguments[0])
    with code.when(data != 0):
        code.call("pool_commit", VOID, data)
    code.ret(data)


def _free(code: Function) -> None:
    """`pool_free(data)`."""
    data, pool = code.arguments[0], Memory.of(code, state.pool)
    code.ret_if(data == 0)
    header = header_of(data)
    is_warm, capacity = header.is_warm, header.capacity
    with code.when(capacity > header.needed):
        _unlist_spare(pool, header)
    pool.live_bytes -= header.needed
    pool.committed_bytes -= header.needed * is_warm
    setting = (is_warm != 0).select(Memory.of(code, settings.defaults).pool_bytes, _ANY_SIZE)
    most_bytes = setting.minimum(pool.most_spare_bytes)
    with code.when((capacity > most_bytes) | (pool.timer_runs == 0)):  # With no timer, it would be kept for ever.
        system.unmap_block(code, data, capacity)
        code.ret()
    header.needed = 0
    _list_spare(pool, header)
    _push(pool.shelves[is_warm].by_class[size_class(capacity)[0]], header.by_class)
    code.call("pool_trim", VOID, is_warm, most_bytes, _ANY_AGE)
    code.call("pool_wake_timer", VOID)
