"""LLVM's mid-level optimiser, for code whose generator has not hoisted and simplified it already."""

import llvmlite.binding as llvm

ATTRIBUTES = '"no-builtins"'
"""For every optimised function. Otherwise LLVM rewrites calls of the C library, such as `pow(2, x)` to `exp2(x)`."""


def optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The passes of -O1, without vectorising or unrolling. Those of -O2 take longer, and gain nothing on list N.

    They keep every value, since the IR has no fast-math flags. They do not keep the floating-point status flags: an
    operation may be hoisted out of a branch, folded, or dropped if its result is unused.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = options.loop_unrolling = False
    # A builder serves one run only: it keeps callbacks that point into that run's stack.
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    try:
        passes.run(module, builder)
    finally:
        # llvmlite's `close` finds a base class's empty `_dispose` first, and so would leak the whole pipeline.
        llvm.NewPassManager._dispose(passes)
        passes.detach()
