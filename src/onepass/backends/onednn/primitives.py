"""oneDNN's primitives, each made from a plain description and vetted by the name of its implementation."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int64, c_void_p
from dataclasses import dataclass

from onepass.backends.onednn.library import Handles, Library
from onepass.ir.problem import Refusal, Shape

_MOST_AXES = 12
_QUERY_SCRATCHPAD, _QUERY_IMPLEMENTATION = 6, 8
_FIRST_SOURCE, _DESTINATION, _FIRST_TERM, _POST_OPERAND = 1, 17, 1024, 32768 | 2


class Item(enum.IntEnum):
    F32 = 3
    S32 = 4
    S8 = 5
    U8 = 6

    @property
    def size(self) -> int:
        return 4 if self in (Item.F32, Item.S32) else 1


class Algorithm(enum.IntEnum):
    """All but the first two are algorithms of the binary primitive, under oneDNN's numbers."""

    REORDER = 0
    SUM = 1
    ADD = 0x1FFF0
    MULTIPLY = 0x1FFF1
    EQUAL = 0x1FFFA
    NOT_EQUAL = 0x1FFFB
    SELECT = 0x1FFFC


@dataclass(frozen=True)
class MemoryDescriptor:
    """A memory descriptor. Strides count items."""

    item: Item
    shape: Shape
    strides: Shape

    @classmethod
    def flat(cls, item: Item, count: int) -> MemoryDescriptor:
        # With a single axis, a comparison with a scalar gets the reference kernel.
        return cls(item, (1, count), (count, 1))


@dataclass(frozen=True)
class Description:
    kind: Algorithm
    layouts: tuple[MemoryDescriptor, ...]
    """The destination, then the sources."""
    then: Algorithm | None = None
    """Applied to the result and the last source, in the same pass."""


class Argument(ctypes.Structure):
    """`dnnl_exec_arg_t`."""

    _fields_ = (("role", ctypes.c_int), ("memory", c_void_p))


class BoundPrimitive:
    """A primitive with a memory object for each layout. It keeps the thread count that it was made under."""

    def __init__(self, library: Library, description: Description) -> None:
        self._handles, passing = Handles(library), Handles(library)
        descriptors = [_memory_descriptor(passing, layout) for layout in description.layouts]
        descriptor = _primitive_descriptor(passing, description, descriptors)
        _vet(library, description, descriptor)
        self.primitive = self._handles.create("primitive_create", descriptor)
        memories = [self._handles.create("memory_create", each, library.engine, None) for each in descriptors]
        first = _FIRST_TERM if description.kind is Algorithm.SUM else _FIRST_SOURCE
        roles = [_DESTINATION, *range(first, first + len(memories) - 1)]
        if description.then:
            roles[-1] = _POST_OPERAND
        self.arguments = (Argument * len(roles))(*map(Argument, roles, memories))


def _memory_descriptor(handles: Handles, layout: MemoryDescriptor) -> c_void_p:
    if len(layout.shape) > _MOST_AXES:
        raise Refusal(f"it takes at most {_MOST_AXES} axes")
    shape, strides = ((c_int64 * _MOST_AXES)(*each) for each in (layout.shape, layout.strides))
    return handles.create("memory_desc_create_with_strides", len(layout.shape), shape, layout.item, strides)


def _primitive_descriptor(handles: Handles, description: Description, descriptors: Sequence[c_void_p]) -> c_void_p:
    engine, (destination, *sources), attributes = handles.library.engine, descriptors, None
    if description.kind is Algorithm.REORDER:
        return handles.create("reorder_primitive_desc_create", *sources, engine, destination, engine, None)
    if description.kind is Algorithm.SUM:
        count = len(sources)
        scales, terms = (c_float * count)(*[1.0] * count), (c_void_p * count)(*sources)
        return handles.create("sum_primitive_desc_create", engine, destination, count, scales, terms, None)
    if description.then:
        attributes, chain = handles.create("primitive_attr_create"), handles.create("post_ops_create")
        handles.library.call("post_ops_append_binary", chain, description.then, sources.pop())
        handles.library.call("primitive_attr_set_post_ops", attributes, chain)
    name = "binary_primitive_desc_create" + ("_v2" if description.kind is Algorithm.SELECT else "")
    return handles.create(name, engine, description.kind, *sources, destination, attributes)


def _vet(library: Library, description: Description, descriptor: c_void_p) -> None:
    """Where its generated kernels do not reach, oneDNN silently takes a slow one that passes items through floats."""
    found, scratchpad = c_char_p(), c_int64()
    library.call("primitive_desc_query", descriptor, _QUERY_IMPLEMENTATION, 0, byref(found))
    library.call("primitive_desc_query", descriptor, _QUERY_SCRATCHPAD, 0, byref(scratchpad))
    name = (found.value or b"").decode()
    if description.kind is Algorithm.SUM:
        is_exact = name == "simple:any"  # A compiled loop, which adds from the left.
    elif description.layouts[0].item is Item.S32:
        is_exact = name == "jit:uni"  # The one reorder that is known to leave integers as they are.
    else:
        is_exact = name.startswith("jit")
    if not is_exact:
        raise Refusal(f"its {description.kind.name.lower()} has only the kernel {name} here, which may change bits")
    if scratchpad.value:
        raise Refusal(f"the scratchpad of its kernel {name} would belong to one thread")
