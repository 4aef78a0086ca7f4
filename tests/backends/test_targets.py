"""The kernels' tests again, for other instruction sets, vector widths and thread counts."""

import functools
import platform
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from judging import run_python

from onepass.backends.jit.kernels import folds, tile
from onepass.codegen import engine, symbols
from onepass.codegen.target import Target
from onepass.dispatch import entry
from onepass.runtime import loader, native
from onepass.support import settings

FOREIGN = {
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", settings.ISA_FEATURES["avx512"] - {"evex512"}),
    "aarch64": Target("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon", "fp-armv8"})),
}


def compile_for(target, module):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    code = engine.object_code(module, target)
    assert code.startswith(b"\x7fELF")
    assert not [name for name in symbols.undefined(code) if name.startswith("__")]  # Helpers that few processes have.


def imitate(name):
    """Plan with another CPU's vector width, which LLVM fits to this one; and compile each kernel for both."""
    target = FOREIGN[name]
    Target.vector_bytes = target.vector_bytes

    def generate_twice(generate, formula, schedule, host):
        compile_for(target, generate(formula, schedule, target))
        return generate(formula, schedule, host)

    for kernels in (tile, folds):
        kernels.generate = functools.partial(generate_twice, kernels.generate)


@pytest.mark.parametrize(("isa", "imitated", "threads"), [("sse2", "aarch64", 3), ("avx2", "", 16), ("", "avx512", 1)])
def test_the_kernels_pass(isa, imitated, threads):
    run_python(
        """
        import sys, pytest, test_targets
        if sys.argv[1]:
            test_targets.imitate(sys.argv[1])
        options = ["-q", "-x", "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestWarning"]
        sys.exit(pytest.main([*options, *sys.argv[2:]]))
        """,
        imitated,
        *(
            next(Path(__file__).parents[1].glob(f"*/test_{name}.py"))
            for name in ("operators", "thresholds", "differential", "folds")
        ),
        "-k",
        # To save time, random cases stand in for the large arrays, and for the casts that need no helper on any CPU.
        "not numpy and not auto and not begin_to_stream and (not test_promotion or f2)",
        ONEPASS_MAX_ISA=isa,
        ONEPASS_THREADS=str(threads),
        ONEPASS_FUZZ_CASES="400",
        ONEPASS_FUZZ_SEED=str(threads),
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the cap names x86's instruction sets")
def test_the_cap_holds_back_instructions():
    source = """
        import numpy as np, onepass as op
        from onepass.codegen import engine, target
        from onepass.backends.jit.kernels import tile
        generate = tile.generate
        tile.generate = lambda *given: print(engine.assembly(generate(*given), target.host())) or generate(*given)
        op.add(np.ones(999), 1.0)
        """
    assembly = run_python(source, ONEPASS_MAX_ISA="sse2", ONEPASS_BACKEND="jit")
    assert "\taddpd" in assembly
    assert "ymm" not in assembly


@pytest.mark.parametrize("name", FOREIGN)
def test_the_runtime_compiles(name):
    loader.load()
    compile_for(FOREIGN[name], native.generate(FOREIGN[name], print))
    compile_for(FOREIGN[name], entry.generate(entry.SlowPaths(print, print, print)))
