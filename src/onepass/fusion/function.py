"""`fuse`, and the callable that it returns. A call that is plain or replayed runs little but `Fused.__call__`."""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
import types
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from numpy import memmap, ndarray

from onepass import interop
from onepass.fusion.base import MISS, FusedBase, Owner, module
from onepass.fusion.invocation import Invocation
from onepass.fusion.strategy import Strategy
from onepass.fusion.tensors import Tensors, has_tensors
from onepass.fusion.traces import History
from onepass.support import profiling, settings
from onepass.support.frames import are_lines_watched, uncounted
from onepass.support.settings import BACKENDS, defaults

_Parameters = ParamSpec("_Parameters")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")

_overrides = settings.overrides.get  # For an inline `settings.backend()`: calling that would slow small calls.
_call = operator.call
_route = interop.routes.get
_BACKEND_CODES = {name: len(BACKENDS) + place for place, name in enumerate(BACKENDS)}
"""The start of a strategy's key. No code is 0, so leading zeros count; each fits in three bits."""
_MOST_STRATEGIES = 256
_NO_REPLAY: tuple[str | None, Any] = None, None

_called: Any = weakref.WeakSet()
"""The fused functions that `report` describes."""


@overload
def fuse(function: Callable[_Parameters, _Result], /, *, exact: bool = True) -> Fused[_Parameters, _Result]: ...
@overload
def fuse(*, exact: bool = True) -> Callable[[Callable[_Parameters, _Result]], Fused[_Parameters, _Result]]: ...
def fuse(function: Any = MISS, /, *, exact: bool = True) -> Any:
    """Make a function of NumPy code run in as few passes over memory as it can, with the same results bit for bit.

    >>> import numpy as np
    >>> @fuse
    ... def masked(scores, keep):
    ...     return np.where(keep, scores * 0.125, -np.inf)
    >>> masked(np.array([8.0, 16.0]), np.array([True, False]))
    array([  1., -inf])

    There are no rules to keep: what no kernel covers is left to NumPy. With `exact=False` it may use quicker forms
    of `exp` and its kin, of powers and of sums, whose last bits differ from NumPy's.
    """
    if type(exact) is not bool:
        raise TypeError(f"exact must be True or False, not {exact!r}")
    if function is MISS:
        return functools.partial(fuse, exact=exact)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fuse(function.__func__, exact=exact))
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    if isinstance(function, Fused):
        return function if function._exact == exact else Fused(function.__wrapped__, exact)
    return Fused(function, exact)


def report() -> str:
    """What has really run, for every fused function so far, and what has stood in its way. It runs nothing."""
    return module("report.reporting").report(list(_called))  # type: ignore[no-any-return]


if os.environ.get("ONEPASS_REPORT", "").strip() not in ("", "0"):
    _called = set()
    atexit.register(lambda: print(report(), file=sys.stderr))


class Fused(FusedBase, Generic[_Parameters, _Result]):
    """A function under `fuse`. The plain one is `__wrapped__`."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., _Result]
    _converts_tensors = True

    def __init__(self, function: Callable[_Parameters, _Result], exact: bool = True) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=["__dict__"] if type(function) is types.FunctionType else [])
        self._exact, self._binds = exact, hasattr(function, "__get__")
        self._histories: dict[tuple[str, bool], History] = defaultdict(functools.partial(History, exact))
        """By the back end, and whether the calls are on tensors."""
        self._owner = Owner(_Helper, exact)
        self._latest = _NO_REPLAY
        """What served the last call, with its back end. It is tried before the arguments are looked at."""
        self._strategies: dict[int, Strategy] = {}
        """By the back end, and the bit length of each size among the arguments. Negative for calls on tensors."""

    @uncounted
    def __call__(self, /, *arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        result: Any
        each: Any
        backend, (latest_backend, latest) = _overrides().backend or defaults.backend, self._latest
        if backend is latest_backend and not (profiling.active or (are_lines_watched() and backend == "auto")):
            if (result := latest(arguments, keywords)) is not MISS:
                return result  # type: ignore[no-any-return]
            self._latest = _NO_REPLAY
        key, has_tuple = _BACKEND_CODES[backend], False
        for each in (*arguments, *keywords.values()) if keywords else arguments:
            if (kind := type(each)) is ndarray or kind is memmap:
                key = key << 6 | each.size.bit_length()
            elif kind is int:
                key = key << 6 | (each >> 9).bit_length() & 63
            elif kind is not float and _route(kind, kind) is not None and self._has_tensors(each):
                return self._on_tensors(arguments, keywords)  # type: ignore[no-any-return]
            elif kind is tuple:  # The next call may have a tensor in it, which no guard need notice.
                has_tuple = True
        strategy = self._strategies.get(key) or self._new_strategy(key, backend)
        if strategy.players and not (profiling.active or (are_lines_watched() and backend == "auto")):
            for player in strategy.players:
                if player is not latest and (result := player(arguments, keywords)) is not MISS:
                    self._latest = _NO_REPLAY if has_tuple else (backend, player)
                    return result  # type: ignore[no-any-return]
        if strategy.plain_calls <= 0 or profiling.active:
            return self._run(strategy, arguments, keywords, None)  # type: ignore[no-any-return]
        strategy.plain_calls -= 1
        function = self.__wrapped__
        if strategy.unit and not are_lines_watched():
            function = strategy.unit.with_entry_points(function)
        if keywords or strategy.call is not _call:
            return strategy.call(function, *arguments, **keywords)  # type: ignore[no-any-return]
        return function(*arguments)

    def _has_tensors(self, argument: object) -> bool:
        return has_tensors((argument,)) and self._converts_tensors

    def _new_strategy(self, key: int, backend: str) -> Strategy:
        _called.add(self)
        if len(self._strategies) >= _MOST_STRATEGIES:
            self._strategies.clear()
        return self._strategies.setdefault(key, Strategy(backend, self._histories[backend, key < 0]))

    @uncounted
    def _run(self, strategy: Strategy, arguments: Any, keywords: Any, tensors: Tensors | None) -> Any:
        call = Invocation(self, arguments, keywords, tensors)
        if not profiling.active:
            return strategy.run(call)
        return profiling.record(self.__name__, (*arguments, *keywords.values()), strategy.run, call)

    @uncounted
    def _on_tensors(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tensors = Tensors(arguments, keywords)
        backend = _overrides().backend or defaults.backend
        if are_lines_watched() and backend == "auto":
            backend = "numpy"  # It puts nothing off, and still rejects the methods that torch means otherwise.
        key = -(tensors.key << 3 | _BACKEND_CODES[backend])
        strategy = self._strategies.get(key) or self._new_strategy(key, backend)
        try:
            if (
                profiling.active
                or (result := strategy.replays.play(tensors.arguments, tensors.keywords, tensors)) is MISS
            ):
                result = self._run(strategy, tensors.arguments, tensors.keywords, tensors)
        except (AttributeError, TypeError) as error:
            tensors.explain_error(error)
            raise
        finally:
            tensors.close()
        return tensors.wrap(result)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """The kernels that a call runs and each break between them, with their lines and times.

        The arguments, and the arrays, attributes and items that the function stores in, are restored afterwards.
        """
        return module("report.explaining").explain(self, self.__name__, arguments, keywords)  # type: ignore[no-any-return]

    def report(self) -> str:
        """As `onepass.report`, for this function and the helpers that it has called."""
        return module("report.reporting").report([self])  # type: ignore[no-any-return]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Fused[_Parameters, _Result]: ...
    @overload
    def __get__(
        self: Fused[Concatenate[Any, _Rest], _Result], instance: object, owner: type | None = None
    ) -> Fused[_Rest, _Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not self._binds else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        if _named(self.__module__, self.__qualname__) is not self:
            return Fused, (self.__wrapped__, self._exact)
        if self.__module__ != "__main__" and self._is_imported_by_name():
            return self.__qualname__
        return _restore, (self._twin, self.__qualname__, self._exact)

    def _is_imported_by_name(self) -> bool:
        """cloudpickle can be told to send a module's functions by value."""
        cloudpickle = sys.modules.get("cloudpickle")
        by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
        return not any(f"{self.__module__}.".startswith(f"{name}.") for name in by_value)

    @functools.cached_property
    def _twin(self) -> Any:
        """The plain function under a name that leads to it: pickle sends the name, and cloudpickle the code."""
        plain: Any = self.__wrapped__
        if type(plain) is not types.FunctionType:
            return plain
        twin = types.FunctionType(plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__)
        twin.__kwdefaults__ = plain.__kwdefaults__
        functools.update_wrapper(twin, plain)
        del vars(twin)["__wrapped__"]
        twin.__qualname__ += "._twin"
        return twin


class _Helper(Fused[..., Any]):
    """A function that the tracer has fused by itself. The user did not ask for that, so its tensors stay tensors."""

    _converts_tensors = False


class _Method(functools.partial[Any]):
    # A fused function with its `self`. It passes for a `types.MethodType`, which could not hand `self` to `explain`.

    __func__ = property(operator.attrgetter("func"))
    __self__ = property(lambda self: self.args[0])
    __doc__ = property(lambda self: self.func.__doc__)
    __class__ = property(lambda self: types.MethodType)

    def explain(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.func.explain(*self.args, *arguments, **keywords)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __get__(self, instance: object, owner: type | None = None) -> _Method:
        """It is bound already. From Python 3.14 a partial would bind again."""
        return self

    def __repr__(self) -> str:
        return repr(types.MethodType(self.func, self.args[0]))

    def __eq__(self, other: object) -> bool:
        return type(other) is _Method and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))


def _named(module: str, name: str) -> Any:
    try:
        return operator.attrgetter(name)(sys.modules.get(module))
    except AttributeError:
        return None


def _restore(twin: Any, name: str, exact: bool = True) -> Any:
    existing = _named(twin.__module__, name)
    if isinstance(existing, Fused) and existing._twin is twin:
        return existing
    twin.__qualname__ = name
    return Fused(twin, exact)
