"""`fuse`: runs a function with its array operations put off, and computes them together.

One invariant keeps that exact: foreign code runs only when nothing is pending.

- `function` is the decorator, and `strategy` decides whether a call is plain, traced or replayed.
- `tracing` runs a call under the `tracer`. What that meets is one of the `captures`, or `inert`, or foreign.
- The `trace` holds what is `pending`, in its `buffers`, until it has to run as one of the `batches`.
- `finalisers` finds the foreign code that no instruction announces.
- `replay` repeats a call for as long as all that it read is unchanged.
"""
