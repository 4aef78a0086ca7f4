"""Compiles a module and loads it into the process."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from onepass.codegen import disk_cache, miscompiles, optimiser, symbols
from onepass.codegen.function import Module
from onepass.codegen.target import Target, host
from onepass.ir.problem import Refusal
from onepass.support import locks, platform

_BYTES_TO_COMPILE, _BYTES_PER_CHARACTER = 16 << 20, 256
"""Several times the most that LLVM has been seen to take, for a module and for each character of its IR."""

# Other users of llvmlite, such as Numba, take its lock without ours.
_llvm_lock: Any = locks.hold_across_fork(llvm.ffi.lib._lock._lock)


def _machine(target: Target, effort: int) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        # A CPU's name implies features that a hypervisor or a kernel may hide, so it only ever guides the tuning.
        cpu="x86-64" if target.is_x86 else "generic",
        features=",".join(f"+{name}" for name in sorted(target.features)),
        opt=effort,
        jit=True,
    )


_compiler = functools.cache(_machine)


def _text(module: Module, target: Target, passes: bool) -> str:
    tuning = f'"tune-cpu"="{target.cpu}" "min-legal-vector-width"="512" {optimiser.ATTRIBUTES * passes}'
    return f'target triple = "{target.triple}"\n{module}\nattributes #0 = {{ nounwind {tuning} }}'


def _parse(text: str, target: Target, passes: bool) -> llvm.ModuleRef:
    # A context of its own, since a context keeps every type and constant that it has ever seen.
    parsed = llvm.parse_assembly(text, llvm.create_context())
    # The context frees it. If both had finalisers, the cycle collector could run the context's first.
    parsed._owned = True
    parsed.data_layout = str(_compiler(target, 2).target_data)
    parsed.verify()  # LLVM aborts the process on bad IR.
    if passes:
        optimiser.optimise(parsed, _compiler(target, 2))
    return parsed


@functools.cache
def _toolchain() -> str:
    """What turns IR into machine code: LLVM, and the source that sets it up. A frozen program has no source."""
    loaders: dict[str, Any] = {__name__: __spec__.loader, optimiser.__name__: optimiser.__loader__}
    sources = [loader.get_source(name) for name, loader in loaders.items()]
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {sources}"


def object_code(module: Module, target: Target, effort: int = 2, passes: bool = False) -> bytes:
    """Without `passes`, the IR goes straight to instruction selection: kernels are vectorised and hoisted already."""
    text = _text(module, target, passes)
    # LLVM aborts if memory runs out, whether it is compiling or loading.
    platform.require_memory(_BYTES_TO_COMPILE + _BYTES_PER_CHARACTER * len(text))

    def compile_it() -> bytes:
        # The context is left to its finaliser: if Ctrl-C cut `close` short, that would free it a second time.
        return bytes(_compiler(target, effort).emit_object(_parse(text, target, passes)))

    code = disk_cache.cached(f"{_toolchain()} {sorted(target.features)} {effort} {passes}\n{text}", compile_it)
    miscompiles.check(code, target)
    return code


def assembly(module: Module, target: Target, passes: bool = False) -> str:
    """A module's machine code as text, for people to read."""
    return str(_compiler(target, 2).emit_assembly(_parse(_text(module, target, passes), target, passes)))


class Code:
    """Machine code, which is unloaded when the last reference to it goes."""

    def __init__(self, module: Module, optimised: Collection[str] | None = None, passes: bool = False) -> None:
        """If only some functions are `optimised`, the others compile four times as fast, and run at half the speed.

        With `passes`, the optimised functions also go through LLVM's mid-level optimiser.
        """
        try:
            self._load(module, optimised, passes)
        finally:
            # llvmlite lets go of its lock in Python code, so Ctrl-C can leave it held against every other thread.
            while _llvm_lock._is_owned():
                _llvm_lock.release()

    def _load(self, module: Module, optimised: Collection[str] | None, passes: bool) -> None:
        target = host()
        if optimised is None:
            objects = [object_code(module, target, passes=passes)]
        else:
            others = [name for name in module.functions if name not in optimised]
            objects = [
                object_code(module.part(optimised), target, passes=passes),
                object_code(module.part(others), target, effort=0),
            ]
        called = set().union(*map(symbols.undefined, objects)) - module.functions.keys() - module.symbols.keys()
        addresses = {name: platform.c_address(name) for name in called}
        if missing := [name for name, address in addresses.items() if not address]:
            raise Refusal(f"the code calls {', '.join(sorted(missing))}, which this process lacks")
        # LLVM has one table of symbols for the process, and modules use the same names. The caller releases the lock.
        _llvm_lock.acquire()
        for name, address in (addresses | module.symbols).items():
            llvm.add_symbol(name, address)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target, 0))
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
