"""One library in a process of its own. It loads and times cases when `runner.py` asks."""

import gc
import math
import random
import sys
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection

import numpy as np

from benchmarks import timing
from benchmarks.cases import Case, Operand, arrays_in
from benchmarks.fingerprint import Fingerprint
from benchmarks.libraries import COLUMNS
from benchmarks.machine import LAST_LEVEL_CACHE
from benchmarks.traffic import bytes_read

ROTATION_BYTES = LAST_LEVEL_CACHE * 3 // 2
MOST_ROTATED = 2000
# glibc maps larger blocks afresh every time.
LARGEST_REUSED_BYTES = 31 << 20
NEW_CALLS_A_ROUND = {"new-shape": 200, "new-length": 40}


class Worker:
    def start(self, name):
        # glibc maps large blocks afresh until it has seen one freed. Get past that, as a long-running
        # program would, so that a peer's time does not depend on the cases before it.
        np.empty(LARGEST_REUSED_BYTES, np.uint8)
        gc.disable()
        self.library = COLUMNS[name].library()
        return self.library.version

    def load(self, text, modes):
        """Return the fingerprints of a case's results and the bytes it reads, or None without a spelling."""
        self.case = case = Case.parse(text)
        self.function = self.library.spell(case)
        if self.function is None:
            return None
        stored = case.store()
        read = bytes_read(case, case.map(Operand.view, stored))
        self.calls = {"hot": self.bind(stored)}
        result = self.calls["hot"]()
        arrays = self.arrays(result)
        fingerprints, sizes = [Fingerprint.of(arrays)], [array.nbytes for array in arrays]
        self.can_settle = max(sizes) <= LARGEST_REUSED_BYTES and sum(sizes) <= 4 * LARGEST_REUSED_BYTES
        if "out" in modes and case.name in self.library.writes_out:
            self.calls["out"] = partial(self.calls["hot"], out=result)
            for array in arrays:
                array.fill(0)
            self.calls["out"]()
            fingerprints.append(Fingerprint.of(self.arrays(result)))
        if "paced" in modes:
            count = min(math.ceil(ROTATION_BYTES / read), MOST_ROTATED)
            others = [self.bind(self.elsewhere(stored, seed)) for seed in range(1, count)]
            self.calls["paced"] = cycle([self.calls["hot"], *others])
        if "new-shape" in modes:
            self.calls["new-shape"] = self.new_shapes(stored)
        if "new-length" in modes:
            self.calls["new-length"] = self.new_lengths(stored)
        return fingerprints, read

    def warm(self):
        """Reach the steady state, and name the back end that then runs, if the library has several."""
        if self.can_settle:
            timing.settle(self.calls["hot"])
        return self.library.warm(self.calls["hot"])

    def time(self, mode, seconds):
        if mode not in self.calls:
            return None
        if mode in NEW_CALLS_A_ROUND:
            calls = list(islice(self.calls[mode], NEW_CALLS_A_ROUND[mode]))
            return timing.each_once(calls) if calls else None
        return (timing.paced if mode == "paced" else timing.hot)(self.calls[mode], seconds)

    def time_once(self, mode):
        return timing.timed(self.calls[mode]) if mode in self.calls else None

    def unload(self):
        self.calls = self.function = None
        gc.collect(0)
        self.library.release()

    def bind(self, stored):
        return partial(self.function, *self.case.map(partial(self.library.convert, self.case), stored))

    def arrays(self, result):
        return [self.library.to_numpy(array) for array in arrays_in(result)]

    def elsewhere(self, stored, seed):
        """Return the arguments in other memory. A table too large to copy is reached by other indices."""

        def move(operand, array):
            if operand.nbytes > ROTATION_BYTES:
                return array
            return operand.store((seed, 1)) if "below" in operand.traits else array.copy()

        return self.case.map(move, stored)

    def new_shapes(self, stored):
        """Yield a call on each shape that fits inside the first operand's, in a fixed random order."""
        shapes = list(np.ndindex(self.case.operands[0].shape))
        random.Random(0).shuffle(shapes)

        def shrink(corner, operand, array):
            shape = tuple(index + 1 for index in corner[-array.ndim :])
            shape = Operand(operand.dtype, shape, operand.traits).stored_shape
            return array.ravel()[: math.prod(shape)].reshape(shape)

        for corner in shapes:
            yield self.bind(self.case.map(partial(shrink, corner), stored))

    def new_lengths(self, stored):
        """Yield calls without end, on random lengths. The arrays of a list differ, and other operands agree."""
        draw = random.Random(0).random

        def shorten(share, operand, array):
            shortest = int(operand.traits.get("shortest", len(array)))
            return array[: round(shortest + (draw() if operand.count > 1 else share) * (len(array) - shortest))]

        while True:
            yield self.bind(self.case.map(partial(shorten, draw()), stored))


def serve(connection, worker):
    for method, *arguments in iter(connection.recv, None):
        try:
            connection.send((getattr(worker, method)(*arguments), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Worker())
