"""Finds the AVX-512 instructions that LLVM 22.1 is known to get wrong, so that code which has one is never run.

The kernels are written not to need them, but the choice is LLVM's. Bytes that only look like one cost a kernel,
never a result. Each new LLVM has to be searched for more, so pyproject.toml caps llvmlite.
"""

import re

from onepass.codegen.target import Target
from onepass.ir.problem import Refusal

_VEX = "(c5|c4 [02468ace]1)"

_ENCODINGS = {
    # With an operand in memory, its truth table is rotated the wrong way. See LLVM's report 157929.
    "a merge-masked vpternlog": "62 .3 .[5d] [0-7][^08] 25",
    # A late pass makes these two out of mask moves, and may lose the mask or name the wrong register. See LLVM's
    # reports 198197 and 191304. It makes 128-bit vmovmsk too, but scalar code needs that, so it is not looked for.
    "vpmovmskb": f"{_VEX} [7f][9d] d7 [c-f]",
    "a 256-bit vmovmsk": f"{_VEX} [7f][cd] 50 [c-f]",
}
"""Regular expressions over bytes in hexadecimal: the prefix, the opcode, and for a register operand the next digit."""


def check(object_code: bytes, target: Target) -> None:
    if "avx512f" not in target.features:
        return
    dump = object_code.hex(" ")
    for name, encoding in _ENCODINGS.items():
        if re.search(encoding, dump):
            raise Refusal(f"LLVM chose {name}, which it is known to miscompile")
