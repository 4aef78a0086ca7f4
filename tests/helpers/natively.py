"""Runs a function in native code whatever its size, and compares all that it does with the plain function."""

import contextlib
import copy
import traceback
import warnings
import zlib
from unittest import mock

import numpy as np

import onepass as op
from onepass.fusion import loops
from onepass.fusion.native.program import Program, Tier
from onepass.fusion.native.runner import Runner
from onepass.ir.problem import Refusal

OWNER = op.fuse(print)._owner
"""Keeps each function's programs from one test to the next."""


def own_unit(function):
    """It calls its helpers as they are, so that only native code can inline them."""
    unit = loops.unit_of(function, OWNER)
    unit.helper_names = set()
    return unit


@contextlib.contextmanager
def in_tier(tier):
    """Programs are compiled in this tier, and stay there. The team takes what it can, in batches of 12."""

    def start(program, usual_tier):
        try:
            program._load(is_draft=tier is Tier.DRAFT)
        except Refusal:  # LLVM has chosen an instruction that it is known to get wrong.
            program._load(is_draft=tier is not Tier.DRAFT)
        if program.paces:
            program.share(serial_rate=1e12)
        program.retire()

    translated = Runner._translated
    with (
        mock.patch.object(Program, "start", start),
        mock.patch.object(Runner, "_translated", lambda self, values: translated(self, values, "shares iterations")),
        op.using(threads=3),
    ):
        yield


def shared_iterations(native):
    return sum(pace.iterations for each in native.runners for program in each.programs for pace in program.paces)


class ByLoops:
    """The function's own frame runs, and enters native code at the heads of its loops."""

    tier = Tier.OPTIMISED

    def __init__(self, function):
        self._unit = own_unit(function)
        self.function, self._entries = self._unit.with_entry_points(function), self._unit.loops.values()

    def __call__(self, *arguments):
        with op.using(backend="jit"), in_tier(self.tier):
            return self.function(*arguments)

    @property
    def runners(self):
        return [entry.runner for entry in self._entries if entry.runner]


class AsAWhole:
    """Native code runs the function from its start."""

    tier = Tier.DRAFT

    def __init__(self, function):
        self.function, self._unit = function, own_unit(function)
        self.runners = [Runner(self._unit.region, *self._unit.spaces, self._unit.resume)]

    def __call__(self, *arguments):
        (runner,), values = self.runners, (self.function, *arguments)
        runner.learn()
        outcome = runner.call(values, lambda values: None)
        with in_tier(self.tier):
            if outcome is None and runner.compile(values):
                outcome = runner.call(values, lambda values: None)
        if outcome is None:
            return self.function(*arguments)
        return outcome[0] if len(outcome) == 1 else self._unit.resume(self.function, outcome)


def describe(thing, seen):
    """Types, layouts and bits, and which arrays and lists are the same object. Any NaN will do."""
    if isinstance(thing, np.ndarray | list):
        if earlier := [place for place, each in enumerate(seen) if each is thing]:
            return "the same as", earlier[0]
        seen.append(thing)
    if isinstance(thing, np.ndarray):
        parts = np.stack([thing.real, thing.imag]) if thing.dtype.kind == "c" else np.asarray(thing)
        settled = np.where(parts != parts, np.nan, parts) if parts.dtype.kind == "f" else parts
        shared = [
            place for place, each in enumerate(seen) if isinstance(each, np.ndarray) and np.shares_memory(each, thing)
        ]
        strides = [
            stride for stride, extent in zip(thing.strides, thing.shape, strict=True) if extent > 1 and thing.size
        ]
        values = settled.tolist() if thing.size < 20 else None
        flags = thing.flags.owndata, thing.flags.writeable
        return (
            type(thing),
            thing.dtype.char,
            thing.shape,
            strides,
            flags,
            shared,
            repr(values),
            zlib.crc32(settled.tobytes()),
        )
    if isinstance(thing, list | tuple):
        return type(thing).__name__, [describe(each, seen) for each in thing]
    if isinstance(thing, np.random.Generator):
        return repr(thing.bit_generator.state)
    if isinstance(thing, dict) or (hasattr(thing, "__dict__") and not callable(thing)):
        return {
            key: describe(each, seen)
            for key, each in sorted((thing if isinstance(thing, dict) else vars(thing)).items())
        }
    return type(thing).__name__, "" if callable(thing) else repr(thing)


def outcome_of(function, arguments, action="always", state=None):
    """The result or the exception with its lines, the warnings with theirs, and the arguments afterwards."""
    with warnings.catch_warnings(record=True, action=action) as caught:
        try:
            result = function(*arguments)
        except Exception as error:
            lines = [
                each.lineno
                for each in traceback.extract_tb(error.__traceback__)
                if "natively" not in each.filename and "onepass." not in each.filename
            ]
            result = type(error).__name__, str(error), lines
    return describe([result, arguments, state and state()], []), [(str(each.message), each.lineno) for each in caught]


def copied(arguments):
    """A deep copy in which views keep their strides, and share memory as before."""
    memo = {}
    for each in arguments:
        if type(each) is np.ndarray and each.base is not None and id(each) not in memo:
            base = copy.deepcopy(each.base, memo)
            offset = each.ctypes.data - each.base.ctypes.data
            memo[id(each)] = np.ndarray(each.shape, each.dtype, base.ravel("K"), offset, each.strides)
    return copy.deepcopy(arguments, memo)


def check(function, *arguments, obstacles=0, ways=(ByLoops, AsAWhole)):
    """Both ways give the plain function's outcome; and native code has run, with no more obstacles than expected."""
    expected = outcome_of(function, copied(arguments))
    for way in ways:
        native = way(function)
        for _ in range(3):
            assert outcome_of(native, copied(arguments)) == expected, way.__name__
        met = {obstacle for runner in native.runners for obstacle, runs in runner.obstacles.items() if runs}
        assert sum(runner.runs for runner in native.runners), [runner.failure for runner in native.runners]
        assert len(met) <= obstacles, met
    return native
