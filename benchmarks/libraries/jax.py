"""JAX under `jit`, with 64-bit types on."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from benchmarks.cases import Operand, arrays_in
from benchmarks.libraries import MOST_COMPILED_ARRAYS, Library, look_up
from benchmarks.pipelines import masks, ported

PERIOD = masks.START.astype(np.int64), masks.END.astype(np.int64)
# A result whose shape depends on the data cannot be compiled.
EAGER = ("compress", "nonzero", "in_period")
# The positions of the arguments that a pipeline writes to.
WRITTEN = {"momentum": (0, 1), "min_max_scale": (0,), "masked_add": (2,)}


def min_max_scale(table):
    low = table.min(axis=0)
    return (table - low) / (table.max(axis=0) - low)


def event_image(rows, columns, weights, height, width):
    return jnp.zeros((height, width), weights.dtype).at[rows, columns].add(weights)


def luma_and_chroma(image):
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return jnp.stack([luma, 0.564 * (blue - luma) + 0.5, 0.713 * (red - luma) + 0.5], axis=-1)


TABLE = {
    **ported(np=jnp, special=special),
    **{each.__name__: each for each in (min_max_scale, event_image, luma_and_chroma)},
    "masked_add": lambda a, b, c, mask: jnp.where(mask, a + b, c),
    "weighted_count": lambda labels, weights, bins: jnp.bincount(labels, weights, length=bins),
    "pass_messages": lambda features, senders, receivers: jnp.zeros_like(features).at[receivers].add(features[senders]),
    "in_period": lambda times, values: values[(times >= PERIOD[0]) & (times < PERIOD[1])],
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

    if written := WRITTEN.get(case.name):
        return in_place(jax.jit(traced, donate_argnums=written), written)
    compiles = case.operands[0].count <= MOST_COMPILED_ARRAYS and case.name not in EAGER
    run = jax.jit(traced) if compiles else traced
    return lambda *arguments: jax.block_until_ready(run(*arguments[:count]))


def in_place(step, written):
    """Feed each step the buffers of the one before, which is how JAX updates in place."""
    states = {}

    def call(*arguments):
        state = dict(zip(written, states.get(id(arguments[0]), ()), strict=False))
        results = step(*(state.get(position, each) for position, each in enumerate(arguments)))
        states[id(arguments[0])] = arrays_in(results)
        return jax.block_until_ready(results)

    return call


def convert(array):
    return jnp.array(array.view(np.int64) if array.dtype.kind == "M" else array).block_until_ready()


def jitted():
    jax.config.update("jax_enable_x64", True)
    # Running on the calling thread saves a hand-over on every call. The operators still use all cores.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return Library(
        jax.__version__,
        spell,
        lambda case, operand, stored: convert(stored),
        decorate=lambda program: lambda *arguments: jax.block_until_ready(program(*arguments)),
        copy=convert,
    )
