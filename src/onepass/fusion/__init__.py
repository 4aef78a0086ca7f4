"""`fuse`: runs a function on stand-ins that record its operations, and computes what they record in one pass.

`function` decides whether to trace a call, and `call` traces it. A `standin` passes what is done to it to `capture`,
which records it in the `trace` as a `graph`, by the `recipes` and `views`; or else to `breaks`, for NumPy to do.
`running` computes a graph, which `lowering` turns into a Problem. `reach` finds the arrays that could change unseen.
`replay` skips all this for a function whose `purity` is certain, by playing the `tape` of an earlier call.
`adapting` and `watching` serve arguments of other types, such as tensors.
"""
