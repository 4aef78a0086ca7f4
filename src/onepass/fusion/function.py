"""`fuse`, and the callable that it gives. A call that is not traced runs nothing but this module and `payoff`."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from numpy import ndarray

from onepass.fusion import adapting
from onepass.fusion.payoff import LARGE, Payoff, Payoffs
from onepass.fusion.watching import OnWrite
from onepass.support import locks, profiling, settings
from onepass.support.settings import defaults

_Parameters = ParamSpec("_Parameters")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")

_overrides = settings.overrides.get  # `settings.backend` is written out, as a call would cost a tenth of the allowance.

_RUNS_LATER = 0x20 | 0x80 | 0x200
"""The code flags of generators and coroutines, whose bodies do not run during the call."""


def fuse(function: Callable[_Parameters, _Result], /) -> Fused[_Parameters, _Result]:
    """Make a function of plain NumPy code run as one pass over memory, with the same results bit for bit.

    >>> import numpy as np
    >>> @fuse
    ... def masked(scores, keep):
    ...     return np.where(keep, scores * 0.125, -np.inf)
    >>> masked(np.array([8.0, 16.0]), np.array([True, False]))
    array([  1., -inf])

    The body runs on stand-ins that record what is done to them, and what no kernel covers is left to NumPy.
    Nothing else may write to the arguments during the call, and compiled code that needs a true array
    (Cython, Numba) has to be given `np.asarray(x)`.
    """
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fuse(function.__func__))  # type: ignore[return-value]
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    return function if isinstance(function, Fused) else Fused(function)


class Fused(Generic[_Parameters, _Result]):
    """A function under `fuse`. The plain one is `__wrapped__`."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., _Result]

    def __init__(self, function: Callable[_Parameters, _Result]) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=["__dict__"] if type(function) is types.FunctionType else [])
        self._payoffs = Payoffs()
        self._runs_later = bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & _RUNS_LATER)

    def __call__(self, /, *arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        sizes = 0
        result: Any
        for each in (*arguments, *keywords.values()) if keywords else arguments:
            if (kind := type(each)) is ndarray:
                sizes = sizes << 6 | each.size.bit_length()  # type: ignore[attr-defined]
            elif kind is not float and kind is not int:
                if adapting.may_hold_arrays(kind):
                    return self._adapted(arguments, keywords)  # type: ignore[no-any-return]
        payoff = self._payoffs[sizes]
        if profiling.active or (_overrides().backend or defaults.backend) != "auto":
            return self._recorded(payoff, arguments, keywords, None)  # type: ignore[no-any-return]
        if payoff.plain_calls <= 0:
            if payoff.traced_calls <= 0:
                return self._run(payoff, arguments, keywords, None)  # type: ignore[no-any-return]
            payoff.traced_calls -= 1
            return self._player.run(arguments, keywords, "auto", None)[0]  # type: ignore[no-any-return]
        payoff.plain_calls -= 1
        result = self.__wrapped__(*arguments, **keywords) if keywords else self.__wrapped__(*arguments)
        if type(result) is ndarray and result.size >= LARGE:
            payoff.note_large_result()
        return result  # type: ignore[no-any-return]

    def _adapted(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call, function = adapting.Adapted(arguments, keywords), self.__wrapped__
        if call.is_foreign:
            return function(*arguments, **keywords)
        return call.run(functools.partial(self._recorded, self._payoffs.of(call.arrays)), traces=False)

    def _recorded(self, payoff: Payoff, arguments: Any, keywords: Any, on_write: OnWrite) -> Any:
        if not profiling.active:
            return self._run(payoff, arguments, keywords, on_write)
        inputs = (*arguments, *keywords.values())
        return profiling.record(self.__name__, inputs, self._run, payoff, arguments, keywords, on_write)

    def _run(self, payoff: Payoff, arguments: Any, keywords: Any, on_write: OnWrite) -> Any:
        """A call that needs `on_write` is traced, whether or not that pays."""
        backend, function = settings.backend(), self.__wrapped__
        if not self._runs_later and (on_write or backend not in ("auto", "numpy")):
            return self._player.run(arguments, keywords, backend, on_write)[0]
        plain = functools.partial(function, *arguments, **keywords)
        if self._runs_later or backend == "numpy":
            return _noted(plain, "its body runs after the call" if self._runs_later else "")

        def traced() -> Any:
            return self._player.run(arguments, keywords, backend, None)

        return payoff.run(functools.partial(_noted, plain, "too small to gain from tracing"), traced)

    @functools.cached_property
    def _player(self) -> Any:
        return _module("replay").Player(self.__wrapped__)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """The kernels that a call would run, the bytes that they move, and each break with its reason.

        The body runs once, on copies of the arrays that it could write to.
        """
        call = adapting.Adapted(arguments, keywords)
        if call.is_foreign or self._runs_later:
            reason = "its body runs after the call" if self._runs_later else "an argument is another library's array"
            return f"{self.__name__}: not traced, since {reason}"
        is_small = all(array.size < LARGE for array in call.arrays)
        remark = "Arrays this small are traced only where that proves quicker." if is_small else ""
        return str(_module("call").explain(self.__name__, self.__wrapped__, call.arguments, call.keywords, remark))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Fused[_Parameters, _Result]: ...
    @overload
    def __get__(
        self: Fused[Concatenate[Any, _Rest], _Result], instance: object, owner: type | None = None
    ) -> Fused[_Rest, _Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not hasattr(self.__wrapped__, "__get__") else _Method(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        if _named(self.__module__, self.__qualname__) is not self:
            return fuse, (self.__wrapped__,)
        if self.__module__ != "__main__" and self._is_imported_by_name():
            return self.__qualname__
        return _restore, (self._twin, self.__qualname__)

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


class _Method(functools.partial[Any]):
    """A fused function with its `self`."""

    def explain(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.func.explain(*self.args, *arguments, **keywords)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Method and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))


def _named(module: str, name: str) -> Any:
    try:
        return operator.attrgetter(name)(sys.modules.get(module))
    except AttributeError:
        return None


def _restore(twin: Any, name: str) -> Any:
    existing = _named(twin.__module__, name)
    if isinstance(existing, Fused) and existing._twin is twin:
        return existing
    twin.__qualname__ = name
    return Fused(twin)


def _noted(plain: Callable[[], Any], reason: str) -> Any:
    profiling.note("numpy", reason)
    return plain()


@functools.cache
def _module(name: str) -> Any:
    """A part of the tracer. It is imported on first use, to keep `import onepass` quick."""
    with locks.building:
        return importlib.import_module(f"onepass.fusion.{name}")
