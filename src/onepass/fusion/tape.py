"""A traced call written down as the kernels, views and NumPy calls that it came to, so that it can be made again.

Whatever the tape is not told of spoils it: an array that came from elsewhere, or a value that Python got to see.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onepass.fusion import errors
from onepass.fusion.graph import Array, layout_of
from onepass.fusion.purity import is_constant

_MOST_STEPS, _MOST_CONSTANT_BYTES = 256, 64 << 10

Action = Callable[[list[Array], Any], Sequence[Array]]
"""From arrays and the call's journal to new arrays."""


class Departure(Exception):
    """This call goes another way than the taped one. No argument has been written to."""


class _Step(NamedTuple):
    action: Action
    inputs: tuple[int, ...]
    last_uses: list[int]
    precedes_stores: bool


@dataclass(frozen=True)
class Tape:
    """Its arrays are numbered: the arguments, the constants, then what each step gives."""

    constants: list[Array]
    steps: list[_Step]
    results: list[int]
    form: Any
    """An array, None, a tuple or a list."""
    written: list[int]
    """Which of the arguments."""

    def play(self, arguments: list[Array], journal: Any) -> Any:
        arrays: list[Any] = arguments + self.constants
        fetch = arrays.__getitem__
        for action, inputs, last_uses, precedes_stores in self.steps:
            try:
                arrays += action([*map(fetch, inputs)], journal)
            except Exception as error:
                if precedes_stores:  # The body has to see the error, at its statement.
                    raise Departure from error
                raise
            for number in last_uses:
                arrays[number] = None
        if issubclass(self.form, np.ndarray):
            return fetch(self.results[0])
        return self.form(map(fetch, self.results)) if self.results else self.form()


class Recorder:
    def __init__(self, arguments: list[Array]) -> None:
        self._arguments, self._constants, self._written = arguments, list[Array](), set[int]()
        self._steps: list[_Step] = []
        self._checks: dict[tuple[int, int], _Step] = {}
        self._numbers: dict[int, tuple[weakref.ref[Array], int]] = {}
        self._count = self._constant_bytes = 0
        self._has_stored = self._is_spoiled = False
        self._error_state = errors.state()
        self._add(arguments)
        # The body sees objects and strings of any length without a stand-in, and a record's fields can be renamed.
        self._is_spoiled |= any(each.dtype.hasobject or each.dtype.names for each in arguments)

    def spoil(self) -> None:
        self._is_spoiled = True

    def keep(self, constant: Array) -> None:
        """A private copy of what the body made from constants alone. Until the end their numbers count down from -1."""
        self._constant_bytes += constant.nbytes
        self._is_spoiled |= self._constant_bytes > _MOST_CONSTANT_BYTES
        if not self._is_spoiled:
            self._constants.append(constant)
            self._numbers[id(constant)] = weakref.ref(constant), -len(self._constants)

    def note(self, action: Action, inputs: Sequence[Array], outputs: Sequence[Array], may_fail: bool = False) -> None:
        """A step that `may_fail` for other data must come before any store, so that the call can start again."""
        self._is_spoiled |= (may_fail and self._has_stored) or len(self._steps) >= _MOST_STEPS
        if not self._is_spoiled:
            numbers = (*map(self._number, inputs),)
            self._steps.append(_Step(action, numbers, [], not self._has_stored))
            self._add(outputs)

    def note_check(self, action: Action, inputs: Sequence[Array], extent: int, is_computed: bool) -> None:
        self.note(action, inputs, (), may_fail=True)
        if not is_computed and not self._is_spoiled:
            self._checks[self._number(inputs[0]), extent] = self._steps[-1]

    def drop_check(self, indices: Array, extent: int) -> None:
        """The coming step checks these indices too, as it gathers. That is soon enough, if it can still fail."""
        if not self._has_stored and (check := self._checks.pop((self._number(indices), extent), None)):
            self._steps.remove(check)

    def note_stores(self, targets: Sequence[Array]) -> None:
        """Ahead of the step that makes them."""
        for target in targets:
            self._has_stored = True
            self._written.update(at for at, each in enumerate(self._arguments) if np.may_share_memory(each, target))

    def note_view(self, change: Callable[[Array], Array], base: Array, view: Any) -> None:
        if type(view) is np.ndarray:
            self.note(lambda arrays, journal: (change(arrays[0]),), [base], [view])
        else:
            self.spoil()

    def note_call(
        self,
        function: Callable[..., Any],
        given: list[Any],
        named: Mapping[str, Any],
        result: Array,
        constants: list[Array],
    ) -> None:
        """A call of NumPy's that only reads, and gives one array. The body may yet change the `constants`."""
        for constant in constants:
            self._is_spoiled |= constant.nbytes > _MOST_CONSTANT_BYTES
            if not self._is_spoiled:
                self.keep(copy := constant.copy("K"))
                self._is_spoiled |= copy.strides != constant.strides  # NumPy might pick a loop that rounds otherwise.
                given = [copy if each is constant else each for each in given]
        places = [place for place, each in enumerate(given) if type(each) is np.ndarray]
        rest, layout = [None if place in places else each for place, each in enumerate(given)], layout_of(result)

        def call(arrays: list[Array], journal: Any) -> Sequence[Array]:
            arguments = rest.copy()
            for place, array in zip(places, arrays, strict=True):
                arguments[place] = array
            again = function(*arguments, **named)
            if type(again) is not np.ndarray or layout_of(again) is not layout:
                raise Departure
            return (again,)

        self._is_spoiled |= not all(map(is_constant, (*rest, *named.values())))
        self._is_spoiled |= errors.state() is not self._error_state
        self._is_spoiled |= function is operator.getitem  # By a mask, it would seldom give the same shape again.
        self.note(call, [given[place] for place in places], [result], may_fail=True)

    def tape(self, result: Any) -> Tape | None:
        items = result if type(result) in (tuple, list) else () if result is None else (result,)
        results = [*map(self._number, items)]
        if self._is_spoiled:
            return None
        first, shift = len(self._arguments), len(self._constants)

        def final(number: int) -> int:
            return first - 1 - number if number < 0 else number if number < first else number + shift

        steps = [step._replace(inputs=(*map(final, step.inputs),)) for step in self._steps]
        results = [*map(final, results)]
        last_readers = {number: step for step in steps for number in step.inputs}
        for number, reader in last_readers.items():
            if number >= first + shift and number not in results:
                reader.last_uses.append(number)
        return Tape(self._constants, steps, results, type(result), sorted(self._written))

    def _add(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            self._numbers[id(array)] = weakref.ref(array), self._count
            self._count += 1

    def _number(self, array: Any) -> int:
        """An array that has none spoils the tape."""
        if not self._knows(array) and type(mapped := getattr(array, "base", None)) is np.memmap and self._knows(mapped):
            if array.__array_interface__ == mapped.__array_interface__:
                self.note_view(np.asarray, mapped, array)  # As a kernel takes it.
        self._is_spoiled |= not self._knows(array)
        return 0 if self._is_spoiled else self._numbers[id(array)][1]

    def _knows(self, array: Any) -> bool:
        return id(array) in self._numbers and self._numbers[id(array)][0]() is array
