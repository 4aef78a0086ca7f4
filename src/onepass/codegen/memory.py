"""Generated code's view of ctypes structures, so that each layout is written once for both sides."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from onepass.codegen.function import Function
from onepass.codegen.values import POINTER, Value, signed

_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object)


@functools.cache
def _fields(structure: Any) -> dict[str, tuple[int, Any]]:
    return {name: (getattr(structure, name).offset, item) for name, item in structure._fields_}


class Memory:
    """A pointer to items of a ctypes type: `memory[i]` is an item, `memory.name` a field of the first.

    Reading a number or an untyped pointer returns a `Value`; anything else returns another `Memory`.
    """

    pointer: Value
    item: Any

    def __init__(self, pointer: Value, item: Any) -> None:
        vars(self).update(pointer=pointer, item=item)

    @classmethod
    def of(cls, code: Function, structure: ctypes.Structure) -> Memory:
        """The process's one instance of a structure, which must never be freed."""
        name = f"onepass_{type(structure).__name__}"
        return cls(code.symbol(name, ctypes.addressof(structure)), type(structure))

    @classmethod
    def on_stack(cls, code: Function, item: Any, count: int = 1) -> Memory:
        return cls(code.stack(ctypes.sizeof(item) * count), item)

    def skip(self, count: Value | int) -> Memory:
        return Memory(self.pointer.at(count * ctypes.sizeof(self.item)), self.item)

    def field(self, name: str) -> Memory:
        offset, item = _fields(self.item)[name]
        return Memory(self.pointer.at(offset), item)

    def __getitem__(self, index: Value | int) -> Any:
        place, item = self.skip(index), self.item
        if issubclass(item, ctypes.Structure):
            return place
        if issubclass(item, ctypes.Array):
            return Memory(place.pointer, item._type_)
        if issubclass(item, ctypes._Pointer):
            return Memory(place.pointer.load(POINTER), item._type_)
        return place.pointer.load(POINTER if item in _POINTERS else signed(8 * ctypes.sizeof(item)))

    def __setitem__(self, index: Value | int, new: Memory | Value | int) -> None:
        if isinstance(new, int):
            new = self.pointer.code.constant(signed(8 * ctypes.sizeof(self.item)), new)
        self.skip(index).pointer.store(new.pointer if isinstance(new, Memory) else new)

    def __getattr__(self, name: str) -> Any:
        return self.field(name)[0]

    def __setattr__(self, name: str, new: Memory | Value | int) -> None:
        self.field(name)[0] = new
