"""The few calls that we make of LLVM, through the C functions of llvmlite's shared library.

`llvmlite.binding` takes three times as long to import as that library takes to load, and its one lock lets only one
thread compile. These functions are not a public interface, which is one reason why pyproject.toml caps llvmlite.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import llvmlite
from llvmlite.utils import get_library_name

_OUT = ctypes.POINTER(c_void_p)
"""For a string that the caller has to dispose of."""
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "GetVersionInfo": (c_int,),
    "InitializeNativeTarget": (None,),
    "InitializeNativeAsmPrinter": (None,),
    "GetProcessTriple": (None, _OUT),
    "GetHostCPUName": (None, _OUT),
    "GetHostCPUFeatures": (c_int, _OUT),
    "GetTargetFromTriple": (c_void_p, c_char_p, _OUT),
    "CreateTargetMachine": (c_void_p, c_void_p, *[c_char_p] * 3, c_int, c_char_p, c_char_p, c_int, c_int, c_char_p),
    "CreateTargetMachineData": (c_void_p, c_void_p),
    "CopyStringRepOfTargetData": (None, c_void_p, _OUT),
    "ContextCreate": (c_void_p,),
    "ParseAssembly": (c_void_p, c_void_p, c_char_p, _OUT),
    "SetDataLayout": (None, c_void_p, c_char_p),
    "VerifyModule": (c_int, c_void_p, _OUT),
    "CreatePipelineTuningOptions": (c_void_p,),
    "CreatePassBuilder": (c_void_p, c_void_p, c_void_p),
    # Its last parameter, the level for size, went in llvmlite 0.49 or 0.50. C ignores an extra argument.
    "buildPerModuleDefaultPipeline": (c_void_p, c_void_p, c_int, c_int),
    "RunNewModulePassManager": (None, c_void_p, c_void_p, c_void_p),
    "TargetMachineEmitToMemory": (c_void_p, c_void_p, c_void_p, c_int, _OUT),
    "GetBufferStart": (c_void_p, c_void_p),
    "GetBufferSize": (c_size_t, c_void_p),
    "AddSymbol": (None, c_char_p, c_void_p),
    "CreateMCJITCompiler": (c_void_p, c_void_p, c_void_p, c_bool, _OUT),
    "CreateObjectFile": (c_void_p, c_char_p, c_size_t),
    "MCJITAddObjectFile": (None, c_void_p, c_void_p),
    "FinalizeObject": (None, c_void_p),
    "GetFunctionAddress": (ctypes.c_uint64, c_void_p, c_char_p),
}
"""The result, and then the parameters."""
_LOOP_PASSES = [
    f"PTOSet{each}" for each in ("LoopVectorization", "SLPVectorization", "LoopInterleaving", "LoopUnrolling")
]
_SIGNATURES |= dict.fromkeys(_LOOP_PASSES, (None, c_void_p, c_bool))
_DISPOSAL = (None, c_void_p)
_LONG_CALLS = ("ParseAssembly", "VerifyModule", "RunNewModulePassManager", "TargetMachineEmitToMemory")
"""Only these release the GIL."""

_library = ctypes.CDLL(os.path.join(llvmlite.__path__[0], "binding", get_library_name()))


class _Functions:
    def __getattr__(self, name: str) -> Any:
        prototype = ctypes.CFUNCTYPE if name in _LONG_CALLS else ctypes.PYFUNCTYPE
        signature = _DISPOSAL if "Dispose" in name else _SIGNATURES[name]
        setattr(self, name, function := prototype(*signature)((f"LLVMPY_{name}", _library)))
        return function


_c = _Functions()
_c.InitializeNativeTarget()
_c.InitializeNativeAsmPrinter()
RELEASE = f"llvmlite {llvmlite.__version__}, LLVM {_c.GetVersionInfo():x}"


def _with_text(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    """Call a function whose last parameter is for a string."""
    result = function(*arguments, out := c_void_p())
    if not out:
        return result, ""
    text = ctypes.string_at(out).decode(errors="replace")
    _c.DisposeString(out)
    return result, text


def _made(function: Callable[..., Any], *arguments: Any) -> int:
    """Call a function that returns an object, or else null and a message."""
    made, message = _with_text(function, *arguments)
    if not made:
        raise RuntimeError(f"LLVM: {message}")
    return int(made)


@contextlib.contextmanager
def _until_done(thing: int, dispose: Callable[[int], None]) -> Iterator[int]:
    try:
        yield thing
    finally:
        dispose(thing)


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    """As "+avx,-avx2"."""
    effort: int = 0

    def create(self) -> int:
        target = _made(_c.GetTargetFromTriple, self.triple.encode())
        # MCJIT loads only ELF on Windows.
        triple = self.triple + "-elf" * (sys.platform == "win32")
        names = (each.encode() for each in (triple, self.cpu, self.features))
        return int(_c.CreateTargetMachine(target, *names, self.effort, b"default", b"jitdefault", False, True, b""))


def host() -> Machine:
    triple, cpu, features = (
        _with_text(each)[1] for each in (_c.GetProcessTriple, _c.GetHostCPUName, _c.GetHostCPUFeatures)
    )
    return Machine(triple, cpu, features)


_idle_machines: dict[Machine, list[int]] = defaultdict(list)
"""One serves one thread at a time, and takes a millisecond to set itself up."""


def compile_ir(text: str, machine: Machine, passes: bool, as_text: bool = False) -> bytes:
    """An object file, or its assembly. Several threads may call this at once."""
    idle = _idle_machines[machine]
    try:
        compiler = idle.pop()
    except IndexError:
        compiler = machine.create()
    # A context of its own, since a context keeps every type and constant that it has ever seen. It frees the module.
    with _until_done(compiler, idle.append), _until_done(_c.ContextCreate(), _c.ContextDispose) as context:
        module = _made(_c.ParseAssembly, context, text.encode())
        with _until_done(_c.CreateTargetMachineData(compiler), _c.DisposeTargetData) as layout:
            _c.SetDataLayout(module, _with_text(_c.CopyStringRepOfTargetData, layout)[1].encode())
        is_bad, message = _with_text(_c.VerifyModule, module)
        if is_bad:  # Further on, LLVM would abort the process.
            raise RuntimeError(f"LLVM: {message}")
        if passes:
            _optimise(module, compiler)
        output = _made(_c.TargetMachineEmitToMemory, compiler, module, not as_text)
        with _until_done(output, _c.DisposeMemoryBuffer):
            return ctypes.string_at(_c.GetBufferStart(output), _c.GetBufferSize(output))


def _optimise(module: int, compiler: int) -> None:
    """The passes of -O1, without vectorising or unrolling. Those of -O2 take longer, and gain nothing on list N.

    They keep every value, since the IR has no fast-math flags. They do not keep the floating-point status flags: an
    operation may be hoisted out of a branch, folded, or dropped if its result is unused.
    """
    with _until_done(_c.CreatePipelineTuningOptions(), _c.DisposePipelineTuningOptions) as options:
        for name in _LOOP_PASSES:
            getattr(_c, name)(options, False)
        # A builder serves one run only: it keeps callbacks that point into that run's stack.
        with _until_done(_c.CreatePassBuilder(compiler, options), _c.DisposePassBuilder) as builder:
            with _until_done(_c.buildPerModuleDefaultPipeline(builder, 1, 0), _c.DisposeNewModulePassManger) as passes:
                _c.RunNewModulePassManager(passes, module, builder)


_linking_context = _c.ContextCreate()
"""For the empty module that each engine has to be made with. It is used only with the GIL held."""
_parse_with_the_gil = ctypes.PYFUNCTYPE(*_SIGNATURES["ParseAssembly"])(("LLVMPY_ParseAssembly", _library))


class Linked:
    """Object files in executable memory, which is freed when the last reference to this goes."""

    _engine = 0
    _dispose, _is_finalizing = _c.DisposeExecutionEngine, staticmethod(sys.is_finalizing)

    def __init__(self, objects: Iterable[bytes], symbols: Mapping[str, int], triple: str) -> None:
        """LLVM has one table of symbols for the process, so the caller must keep other threads from linking."""
        for name, address in symbols.items():
            _c.AddSymbol(name.encode(), address)
        # On Arm, llvmlite's own memory manager keeps the sections within reach of each other.
        module, is_arm = _made(_parse_with_the_gil, _linking_context, b""), not triple.startswith("x86_64")
        self._engine = _made(_c.CreateMCJITCompiler, module, Machine(triple, "", "").create(), is_arm)
        for code in objects:
            with _until_done(_c.CreateObjectFile(code, len(code)), _c.DisposeObjectFile) as file:
                _c.MCJITAddObjectFile(self._engine, file)
        _c.FinalizeObject(self._engine)

    def address(self, name: str) -> int:
        return int(_c.GetFunctionAddress(self._engine, name.encode()))

    def __del__(self) -> None:
        if self._engine and not self._is_finalizing():
            self._dispose(self._engine)
