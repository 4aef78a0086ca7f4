"""`fuse`: runs a function with its array operations put off, and computes them together.

One invariant keeps that exact: foreign code runs only when nothing is pending.

- `function` is the decorator, and `strategy` decides whether a call is plain, traced, replayed or native.
- `tracing` runs a call under the `tracer`. What that meets is one of the `captures`, or `inert`, or foreign.
- The `trace` holds statements while they are `pending`, until they have to run as a batch.
- A `replay` repeats a call for as long as all that it read is unchanged. `replays` keeps those of one strategy.
- `loops` decides whether a loop that is not traced is plain or `native`; `whole_calls` runs a function natively.
- `bytecode` writes the copies of a function's code that all these run, and `report` tells the user what ran.
"""
