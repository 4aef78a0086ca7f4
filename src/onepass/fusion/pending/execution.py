"""Runs a batch: in kernels if a back end accepts it, else statement by statement in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onepass.arrays.errors import Modes
from onepass.arrays.headers import window
from onepass.arrays.sites import Site, caller
from onepass.dispatch import cache
from onepass.fusion.pending.batch import Batch
from onepass.fusion.pending.warning import warn
from onepass.graph.op import Graph
from onepass.graph.scheduler import schedule
from onepass.ir.problem import Problem
from onepass.policy import clock
from onepass.runtime import loader
from onepass.runtime.kernel_abi import BAD_INDEX
from onepass.staging.stages import assemble
from onepass.support import settings

_NUMPYS_ERRORS = (ArithmeticError, IndexError, MemoryError, ValueError, Warning)
"""Any other exception comes from a signal handler."""
_NOTHING_TO_REPORT = (0,)
"""An outcome whose status is clear. It replaces one that has been reported, so that none is reported twice."""


def primitive(batch: Batch) -> cache.Entry:
    """A batch that overwrites never goes to oneDNN: an interrupt in its Python would hide whether it has run."""
    backend = settings.backend()
    if backend == "onednn" and batch.overwrites:
        backend = "jit"
    return cache.primitive(batch, lambda: problem(batch, batch.graph(), batch.unfilled()), backend)


def _trial(batch: Batch) -> cache.Entry:
    return cache.primitive((batch, "trial"), lambda: problem(batch, batch.trial()))


def problem(batch: Batch, graph: Graph, unfilled: Sequence[int] = ()) -> Problem:
    operands = tuple([layout.view(number) for number, layout in enumerate(batch.buffers[: batch.kept])])
    phases, temporaries = schedule(graph)
    return assemble("fuse", operands, (), temporaries, phases, (), "batch", unfilled)


class Execution:
    """One run of a batch. However it is interrupted, `finish` makes each write exactly once.

    Python handles a signal between instructions. So each step is run by `list.extend`, which notes the outcome
    within the same instruction.

    An error has to be raised with the statements before it done, and none after it. So kernels that meet one are
    discarded, and NumPy runs the batch. If they would have overwritten something, a trial looks for errors first.
    """

    __slots__ = (
        "_arrays",
        "_batch",
        "_modes",
        "_operands",
        "_outcomes",
        "_sites",
        "_steps",
        "backend",
        "planning_seconds",
        "reason",
    )

    def __init__(self, batch: Batch, sites: Sequence[Site], modes: Modes, operands: list[Any]) -> None:
        self._batch, self._sites, self._modes, self._operands = batch, sites, modes, operands
        self._outcomes: list[Any] = []
        """What the launch has returned, once it has: None if it did not run, or else a list that ends with a status."""
        self._steps: list[object] = []
        """Has an item for each statement that NumPy is done with."""
        self._arrays: dict[int, Any] = {}
        self.backend, self.reason = "numpy", "it is too small to gain from a kernel"
        self.planning_seconds = 0.0

    def run(self) -> None:
        try:
            self.launch()
        finally:
            self.finish()

    def launch(self) -> None:
        started = clock.running()
        batch, entry = self._batch, primitive(self._batch)
        self.reason, self.planning_seconds = entry.reason, clock.running() - started
        if not entry.primitive:
            return
        if batch.can_fail and batch.overwrites:
            trial = _trial(batch)
            if not trial.primitive or self._has_failed(trial.primitive.run(self._operands)):
                self.reason = trial.reason or "it meets an error"
                return
        self.backend = entry.backend
        if entry.backend == "jit":
            self._outcomes.extend(map(loader.load().launch, (entry.primitive.executable,), (self._operands,)))
        else:
            self._outcomes.append(entry.primitive.run(self._operands))

    def _has_failed(self, outcome: Any) -> bool:
        return outcome is None or bool(outcome[-1] & (self._modes.raised | BAD_INDEX))

    def finish(self, *outcomes: Any) -> None:
        """Report what the kernels met, or have NumPy do what they have not done."""
        self._outcomes += outcomes
        if self._outcomes and not self._has_failed(outcome := self._outcomes[0]):
            if status := outcome[-1] & self._modes.warned:
                self._outcomes[0] = _NOTHING_TO_REPORT
                ops = zip(self._batch.ops, self._sites, strict=True)
                warn(status, [(op, site) for op, site in ops if op.signals])
        elif self._outcomes and self._outcomes[0] is not None and self._batch.overwrites:
            self._outcomes[0] = _NOTHING_TO_REPORT
            raise IndexError("an index was changed to one out of bounds while it was being used")
        elif len(self._steps) < len(self._sites):
            self.backend = "numpy"
            try:
                with np.errstate(**self._modes.actions):
                    self._run_in_numpy()
            except _NUMPYS_ERRORS:
                self._steps += self._sites  # The statements after an error never run.
                raise

    def _run_in_numpy(self) -> None:
        statements, layouts, arrays = list(self._batch.places()), self._batch.buffers, self._arrays
        arrays.update(enumerate(self._operands))
        last_uses = {buffer: step for step, (_, places) in enumerate(statements) for buffer, _ in places}
        for step in range(len(self._steps), len(statements)):
            operation, places = statements[step]
            values = []
            for (buffer, offset), layout in zip(places, (operation.output, *operation.operands), strict=True):
                value = arrays[buffer] if buffer in arrays else arrays.setdefault(buffer, layouts[buffer].empty())
                values.append(window(value, offset, layout) if isinstance(value, np.ndarray) else value)
            at_site: Callable[..., Any] = caller(self._sites[step])
            try:
                at_site(self._steps.extend, map(operator.call, [at_site(operation.op.bind, *values)]))
            except (FloatingPointError, RuntimeWarning):
                if operation.op.on_error:
                    operation.op.on_error(*values)
                raise
            self._steps[-1] = None  # NumPy's result would keep an array alive.
            for buffer, _ in places:
                if last_uses[buffer] == step:
                    arrays.pop(buffer, None)
