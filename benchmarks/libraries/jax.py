"""JAX under `jit`, with 64-bit types on."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.cases import Operand
from benchmarks.libraries import MOST_COMPILED_ARRAYS, Library, look_up
from benchmarks.pipelines import PIPELINES, ported

TABLE = {
    **{name: ported(pipeline, jnp) for name, pipeline in PIPELINES.items()},
    **{name: getattr(jnp, name) for name in ("where", "add", "concatenate", "stack")},
    "take": partial(jnp.take, mode="clip"),
    "take_along_axis": partial(jnp.take_along_axis, mode="promise_in_bounds"),
    "split": jnp.array_split,
    "ascontiguousarray": jnp.asarray,
}


def spell(case):
    function = look_up(TABLE, case)
    if function is None:
        return None
    count = len(case.operands)

    def traced(*stored):
        # JAX's arrays have no strides, so an operand's layout is part of the computation.
        # The constants, which follow the operands, are compiled in.
        return function(*case.map(Operand.view, [*stored, *case.arguments[count:]]))

    if case.name == "momentum":
        return in_place(jax.jit(traced, donate_argnums=(0, 1)))
    run = jax.jit(traced) if case.operands[0].count <= MOST_COMPILED_ARRAYS else traced
    return lambda *arguments: jax.block_until_ready(run(*arguments[:count]))


def in_place(step):
    """Feed each step the buffers of the one before, which is how JAX updates in place."""
    states = {}

    def call(weights, velocity, gradient):
        state = states[id(weights)] = step(*states.get(id(weights), (weights, velocity)), gradient)
        return jax.block_until_ready(state)

    return call


def jitted():
    jax.config.update("jax_enable_x64", True)
    # Running on the calling thread saves a hand-over on every call. The operators still use all cores.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return Library(jax.__version__, spell, lambda case, operand, stored: jax.device_put(stored).block_until_ready())
