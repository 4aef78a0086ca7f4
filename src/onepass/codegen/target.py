"""The instruction set that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from onepass.support import settings

_HARMFUL = {"sse4a", "egpr"}
"""SSE4a has no AVX encoding, and one of its instructions among AVX code stalls the CPU for hundreds of cycles.

APX's further registers change the encodings that `miscompiles` looks for.
"""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or not self.is_x86

    @property
    def rounds_floats(self) -> bool:
        return "sse4.1" in self.features or not self.is_x86

    def permutes_whole_vectors(self, item_bits: int) -> bool:
        """Whether one instruction picks any items out of two vectors."""
        return ("avx512vbmi" if item_bits == 8 else "avx512bw") in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86


@functools.cache
def host() -> Target:
    """This CPU, held to `ONEPASS_MAX_ISA`."""
    from onepass.codegen import llvm

    machine = llvm.host()
    features = frozenset(each[1:] for each in machine.features.split(",") if each.startswith("+"))
    target = Target(machine.triple, machine.cpu, features)
    if not target.is_x86:
        return target
    allowed = settings.ISA_FEATURES.get(settings.MAX_ISA, features)
    return Target(target.triple, target.cpu, features & allowed - _HARMFUL)
