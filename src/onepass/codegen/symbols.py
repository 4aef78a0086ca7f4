"""Reads which symbols an object file leaves undefined.

LLVM adds calls that the IR does not name: `fmod` for `frem`, `__chkstk` for a large frame on Windows, `__truncdfhf2`
for what a CPU lacks. Left to itself, MCJIT takes them from any library, and links a missing one to address 0.
"""

import struct

_ELF_SYMBOL_TABLE, _MACH_O_SYMBOL_TABLE = 2, 2


def undefined(object_code: bytes) -> set[str]:
    """The C names of the undefined symbols.

    The JIT's objects are 64-bit and little-endian: Mach-O on macOS, and ELF even on Windows.
    """
    places = _in_elf(object_code) if object_code.startswith(b"\x7fELF") else _in_mach_o(object_code)
    return {object_code[place : object_code.index(0, place)].decode() for place in places}


def _in_elf(data: bytes) -> list[int]:
    """Where the name of each undefined symbol begins."""
    start, size, count = struct.unpack_from("<40xQ10xHH", data)
    # Each header's type, offset, size and link. The link of a symbol table is the section that has the names.
    sections = [struct.unpack_from("<4xI16xQQI", data, start + index * size) for index in range(count)]
    return [
        sections[link][1] + name
        for kind, offset, length, link in sections
        if kind == _ELF_SYMBOL_TABLE
        for name, section in struct.iter_unpack("<I2xH16x", data[offset : offset + length])
        if name and not section
    ]


def _in_mach_o(data: bytes) -> list[int]:
    """Where the name of each undefined symbol begins, after its leading underscore."""
    (commands,), place = struct.unpack_from("<16xI", data), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", data, place)
        if kind == _MACH_O_SYMBOL_TABLE:
            offset, count, names = struct.unpack_from("<8xIII", data, place)
            table = struct.iter_unpack("<IxB10x", data[offset : offset + 16 * count])
            return [names + name + 1 for name, section in table if not section]
        place += size
    return []
