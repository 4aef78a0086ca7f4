"""A Problem's primitives, made for one number of threads, with all that running them takes."""

from __future__ import annotations

import ctypes
import math
import threading
from typing import Any

import numpy as np

from onepass.backends.jit import primitive
from onepass.backends.onednn import runner
from onepass.backends.onednn.library import Handles, Library
from onepass.backends.onednn.lowering import CONSTANTS, Lowering, PrimitiveCall
from onepass.backends.onednn.primitives import Algorithm, BoundPrimitive, Description
from onepass.ir.problem import Problem, Refusal, View

_FIRST_WITH_SELECT = (3, 7)
_IN_ORDER = 1

_BYTES_PER_THREAD = 64 << 10
"""Set by the small cases of benchmark list A. With less, the caller works alone: libgomp ends and starts threads
whenever a team changes size, so there is nothing between one thread and all."""
_MOST_OPERATIONS = 256
"""Each is a kernel to generate, and a mapping of its own."""
_OPERATION_BYTES, _STEP_BYTES = 64 << 10, 1 << 10


class Program:
    def __init__(self, library: Library, problem: Problem, threads: int, cautious: bool) -> None:
        self.threads = threads
        self._library, self._name = library, "" if problem.form == "batch" else problem.name
        self._operations: dict[Description, BoundPrimitive] = {}
        lowering = Lowering(problem, self._require, library.version >= _FIRST_WITH_SELECT, cautious)
        self._apart, self._aligned = lowering.apart, lowering.aligned
        self.is_particular = bool(self._apart or self._aligned)
        """Whether there are operands that it does not suit."""
        self.size = len(self._operations) * _OPERATION_BYTES + len(lowering.steps) * _STEP_BYTES

        # A jit primitive with no stages allocates its results from the pool, and returns them.
        scratch = [View.dense(0, np.dtype(np.uint8), (lowering.scratch_bytes,))] if lowering.scratch_bytes else []
        new = tuple([view._replace(buffer=index) for index, view in enumerate([*problem.results, *scratch])])
        self._allocate = primitive.build(Problem("", (), new, (), tuple(range(len(new))), "list")).run

        self._runner, self._handles = runner.load(library), Handles(library)
        stream = self._handles.create("stream_create", library.engine, _IN_ORDER)
        rows = (runner.Row * len(lowering.steps))(*map(self._row, lowering.steps))
        self._table = runner.Table(stream, len(rows), rows)
        self._address = ctypes.addressof(self._table)
        self._lock = threading.RLock()  # Memory objects hold one call's addresses. A signal handler may come back in.

    def suits(self, operands: list[Any]) -> bool:
        return all(operands[buffer].flags.aligned for buffer in self._aligned) and not any(
            np.may_share_memory(operands[output], operands[source]) for output, source in self._apart
        )

    def run(self, operands: list[Any]) -> tuple[list[Any], int]:
        """The Problem's buffers with its results computed, and the status bits."""
        arrays = [CONSTANTS, *operands, *self._allocate([])]
        with self._lock:
            outcome = self._runner.run(self._address, arrays)
        if outcome < 0:
            raise RuntimeError(self._library.explain("primitive_execute", -outcome))
        status = runner.numpy_bits(outcome)
        if status and self._name:
            self._runner.report(self._name, status)
        return arrays[1:], status

    def _threads_for(self, description: Description) -> int:
        moved = sum(math.prod(layout.shape) * layout.item.size for layout in description.layouts)
        return self.threads if moved >= self.threads * _BYTES_PER_THREAD else 1

    def _require(self, description: Description) -> None:
        if description not in self._operations:
            if len(self._operations) >= _MOST_OPERATIONS:
                raise Refusal(f"the pieces call for more than {_MOST_OPERATIONS} different primitives")
            with self._library.using_threads(self._threads_for(description)):
                self._operations[description] = BoundPrimitive(self._library, description)

    def _row(self, step: PrimitiveCall) -> runner.Row:
        operation, kind = self._operations[step.description], step.description.kind
        places = [runner.Place(1 + place.buffer, place.offset) for place in step.places]
        return runner.Row(
            primitive=operation.primitive,
            threads=self._threads_for(step.description),
            count=len(places),
            reads_floats=kind not in (Algorithm.REORDER, Algorithm.MULTIPLY),
            signals=kind in (Algorithm.ADD, Algorithm.SUM),
            arguments=operation.arguments,
            places=(runner.Place * len(places))(*places),
        )
