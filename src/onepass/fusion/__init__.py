"""`fuse`: runs a function with its array operations put off, and computes them together.

One invariant keeps that exact: foreign code runs only when nothing is pending.

- `function` is the decorator, and `payoff` decides whether a call is plain, traced or replayed.
- `rewriter` makes a copy of the function's code that calls `hooks`; only `bytecodes` knows the Python version.
- `calls` and `attributes` sort out what the hooks meet: `captures` record it, `inert` lists it, or it is foreign.
  The captures are in `ufuncs`, `stores`, `creation`, `joins`, `reductions`, `masks`, `scattering` and `searches`.
- The `trace` holds what is pending, in its `buffers`. That becomes a `batch`, which `execution` schedules and runs.
- The `recorder` notes what a call read (`sources`), did and gave (`escapes`); `replay` makes guards and launches of it.
"""
