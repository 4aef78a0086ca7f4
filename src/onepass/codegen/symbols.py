"""Reads which symbols an object file leaves undefined.

LLVM adds calls that the IR does not name: `fmod` for `frem`, `__chkstk` for a large frame on Windows, `__truncdfhf2`
for what a CPU lacks. Left to itself, MCJIT takes them from any library, and links a missing one to address 0.
"""

import struct

_ELF_SYMBOL_TABLE, _MACH_O_SYMBOL_TABLE = 2, 2


def undefined(*objects: bytes) -> set[str]:
    """The C names of the symbols that none of the objects defines.

    The JIT's objects are 64-bit and little-endian: Mach-O on macOS, and ELF even on Windows.
    """
    wanted, defined = set[bytes](), set[bytes]()
    for data in objects:
        for place, section in _in_elf(data) if data.startswith(b"\x7fELF") else _in_mach_o(data):
            (defined if section else wanted).add(data[place : data.index(0, place)])
    return {name.decode() for name in wanted - defined}


def _in_elf(data: bytes) -> list[tuple[int, int]]:
    """Where each symbol's name begins, and the section that defines it, or 0."""
    start, size, count = struct.unpack_from("<40xQ10xHH", data)
    # Each header's type, offset, size and link. The link of a symbol table is the section that has the names.
    sections = [struct.unpack_from("<4xI16xQQI", data, start + index * size) for index in range(count)]
    return [
        (sections[link][1] + name, section)
        for kind, offset, length, link in sections
        if kind == _ELF_SYMBOL_TABLE
        for name, section in struct.iter_unpack("<I2xH16x", data[offset : offset + length])
        if name
    ]


def _in_mach_o(data: bytes) -> list[tuple[int, int]]:
    """The same. A name begins after its leading underscore."""
    (commands,), place = struct.unpack_from("<16xI", data), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", data, place)
        if kind == _MACH_O_SYMBOL_TABLE:
            offset, count, names = struct.unpack_from("<8xIII", data, place)
            table = struct.iter_unpack("<IxB10x", data[offset : offset + 16 * count])
            return [(names + name + 1, section) for name, section in table]
        place += size
    return []
