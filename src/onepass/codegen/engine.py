"""Compiles modules, or finds their machine code on disk, and loads it into the process."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from onepass.codegen import disk_cache, llvm, miscompiles, symbols
from onepass.codegen.function import Module
from onepass.codegen.target import Target, host
from onepass.ir.problem import Refusal
from onepass.support import locks, parallel, platform, settings, sources

_BYTES_TO_COMPILE, _BYTES_PER_CHARACTER = 16 << 20, 256
"""Several times the most that LLVM has been seen to take, for a module and for each character of its IR."""
_BYTES_PER_THREAD = 160 << 20
"""Address space for a further thread's stack, and for the arena that `malloc` may give it."""
_MOST_THREADS = 8
"""Few plans have more new kernels than this."""
_GENERATORS = ("backends", "codegen", "ir", "runtime", "staging", "support")
"""The packages that a `Source`'s generator is allowed to import."""


class _Job(NamedTuple):
    """All that LLVM is given."""

    text: str
    machine: llvm.Machine
    passes: bool

    @classmethod
    def of(cls, module: Module, target: Target, effort: int = 2, passes: bool = False) -> _Job:
        # The passes would rewrite calls of the C library, such as `pow(2, x)` to `exp2(x)`.
        tuning = f'"tune-cpu"="{target.cpu}" "min-legal-vector-width"="512"' + ' "no-builtins"' * passes
        text = f'target triple = "{target.triple}"\n{module}\nattributes #0 = {{ nounwind {tuning} }}'
        # A CPU's name implies features that a hypervisor or a kernel may hide, so it only ever guides the tuning.
        cpu, features = (
            "x86-64" if target.is_x86 else "generic",
            ",".join(f"+{each}" for each in sorted(target.features)),
        )
        return cls(text, llvm.Machine(target.triple, cpu, features, effort), passes)

    @property
    def recipe(self) -> str:
        return f"{_toolchain()} {self.machine} {self.passes}\n{self.text}"

    def compile(self) -> bytes:
        """Returns the object file, and keeps it on disk."""
        disk_cache.write(self.recipe, code := llvm.compile_ir(*self))
        return code


@functools.cache
def _toolchain() -> str:
    """What turns IR into machine code: LLVM, and the source that sets it up. A frozen program has no source."""
    loader: Any = llvm.__spec__.loader
    return disk_cache.digest(f"{llvm.RELEASE} {loader.get_source(llvm.__name__)}")


@functools.cache
def _generators() -> str | None:
    """All that a `Source`'s machine code depends on, but for its key. None if that cannot be told."""
    numpy, target = sys.modules["numpy._core._multiarray_umath"], host()
    files = sources.fingerprint(_GENERATORS, numpy.__file__ or "")
    facts = _toolchain(), sys.version, numpy.__cpu_features__, target.triple, target.cpu, sorted(target.features)
    return files and disk_cache.digest(f"{facts} {files}")


def _compiled(jobs: Sequence[_Job], target: Target) -> list[bytes]:
    """The object files. Those that are not on disk are compiled side by side."""
    found = {job: disk_cache.read(job.recipe) for job in jobs}
    missing = sorted([job for job, code in found.items() if not code], key=lambda job: -len(job.text))
    if missing:
        with locks.building:  # So that a fork waits for the threads.
            found.update(zip(missing, parallel.mapped(_Job.compile, missing, _threads_for(missing)), strict=True))
    for code in found.values():
        miscompiles.check(code, target)
    return [found[job] for job in jobs]


def _threads_for(jobs: Sequence[_Job]) -> int:
    """LLVM aborts if memory runs out, so each thread's is asked for first."""
    each = _BYTES_TO_COMPILE + _BYTES_PER_CHARACTER * max(len(job.text) for job in jobs)
    threads = min(settings.threads(), len(jobs), _MOST_THREADS)
    try:
        platform.require_memory(each * threads + _BYTES_PER_THREAD * (threads - 1))
    except MemoryError:
        platform.require_memory(each)
        return 1
    return threads


def object_code(module: Module, target: Target, effort: int = 2, passes: bool = False) -> bytes:
    """Without `passes`, the IR goes straight to instruction selection: kernels are vectorised and hoisted already."""
    return _compiled([_Job.of(module, target, effort, passes)], target)[0]


def assembly(module: Module, target: Target, passes: bool = False) -> str:
    """A module's machine code as text, for people to read."""
    return llvm.compile_ir(*_Job.of(module, target, passes=passes), as_text=True).decode()


def _link(objects: Sequence[bytes], given: Mapping[str, int]) -> llvm.Linked:
    called = symbols.undefined(*objects).difference(given)
    found = {name: address for name in called if (address := platform.c_address(name))}
    if missing := called - found.keys():
        raise Refusal(f"the code calls {', '.join(sorted(missing))}, which this process lacks")
    platform.require_memory(_BYTES_TO_COMPILE)
    with locks.building:
        return llvm.Linked(objects, {**found, **given}, host().triple)


def _jobs(module: Module, optimised: Collection[str] | None) -> list[_Job]:
    """If only some functions are `optimised`, the others compile four times as fast, and run at half the speed."""
    if optimised is None:
        return [_Job.of(module, host())]
    others = module.part(each for each in module.functions if each not in optimised)
    return [_Job.of(module.part(optimised), host()), _Job.of(others, host(), effort=0)]


class Code:
    """Machine code, which is unloaded when the last reference to it goes."""

    def __init__(self, module: Module, optimised: Collection[str] | None = None) -> None:
        self.address = _link(_compiled(_jobs(module, optimised), host()), module.symbols).address


class Optimised:
    """A module that is to go through LLVM's mid-level optimiser too. That takes long, so another thread may do it."""

    def __init__(self, module: Module) -> None:
        self._job, self._symbols = _Job.of(module, host(), passes=True), module.symbols
        self._on_disk = disk_cache.read(self._job.recipe)
        self._errand: parallel.Errand[bytes] | None = None

    @property
    def is_on_disk(self) -> bool:
        return bool(self._on_disk)

    def prepare(self) -> bool:
        """Begin to compile, unless that has been done. Returns False while another thread is at it."""
        if not (self._on_disk or self._errand):
            self._errand = parallel.Errand(self._job.compile, _threads_for([self._job] * 2))
        return not (self._errand and self._errand.is_running)

    def load(self) -> llvm.Linked:
        with locks.building:
            code = self._errand.result() if self._errand else self._on_disk or _compiled([self._job], host())[0]
        miscompiles.check(code, host())
        return _link([code], self._symbols)


class Source(NamedTuple):
    """A module that need not be generated, if an earlier run of the same source has left its code on disk."""

    key: object
    """Its `repr` holds all that the module is generated from."""
    generate: Callable[[], Module]
    addresses: Sequence[int] = ()
    """Those that the `Module` is made with. If it refers to any other, it has to be generated in each run."""
    optimised: Collection[str] | None = None

    @property
    def recipes(self) -> list[str]:
        """One for each of its objects."""
        prefix, parts = _generators(), range(1 if self.optimised is None else 2)
        return [f"{prefix} {part} {self.key!r}" for part in parts] if prefix else []

    @property
    def symbols(self) -> dict[str, int]:
        return {name: address for address, name in Module(self.addresses).numbered.items()}


def load(wanted: Sequence[Source]) -> list[llvm.Linked]:
    """Those that are new are compiled side by side."""
    found = [[disk_cache.read(recipe) for recipe in each.recipes] for each in wanted]
    modules = {index: each.generate() for index, each in enumerate(wanted) if not (found[index] and all(found[index]))}
    jobs = {index: _jobs(module, wanted[index].optimised) for index, module in modules.items()}
    compiled = iter(_compiled([job for each in jobs.values() for job in each], host()))
    for index, module in modules.items():
        found[index] = [next(compiled) for _ in jobs[index]]
        if module.symbols.items() <= wanted[index].symbols.items():
            for recipe, code in zip(wanted[index].recipes, found[index], strict=False):
                disk_cache.write(recipe, code)
    return [_link(found[index], modules.get(index, each).symbols) for index, each in enumerate(wanted)]
