"""What a fused function gets in the place of an array. All that is done to it is recorded, or done to the array."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onepass import interop
from onepass.fusion import breaks, capture
from onepass.fusion.graph import Array
from onepass.fusion.trace import Holder, Trace
from onepass.ir.problem import DType, Shape

_NO_KEYWORDS: dict[str, Any] = {}
_WHOLE_BUFFER = 0x11C
"""`PyBUF_FULL_RO`. NumPy asks for it before it tries `__array__`, and would make another array of the buffer."""
_READERS = {
    **dict.fromkeys(("sum", "prod", "mean", "std", "var", "min", "max", "any", "all", "argmin", "argmax"), 2),
    **dict.fromkeys(("concatenate", "stack", "zeros_like", "ones_like", "empty_like", "astype", "copy"), 2),
    **dict.fromkeys(("where", "select", "clip", "take", "take_along_axis", "full_like", "result_type"), 3),
}
"""Common functions and methods that write to no array, with how many arguments can come before any `out`."""


def _only_reads(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    return len(arguments) <= _READERS.get(name, -1) and "out" not in keywords


class StandIn(Holder):
    # Compiled code that takes this for an array without checking finds zeros, not the object that lies behind it.
    __slots__ = tuple(f"_padding{word}" for word in range(12))
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` holds."""
        return self.cell.kind

    @property
    def ndim(self) -> int:
        return len(self.cell.form.shape)

    @property
    def size(self) -> int:
        return self.cell.form.size

    @property
    def itemsize(self) -> int:
        return self.cell.form.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return self.transpose()

    def __len__(self) -> int:
        shape: Shape = self.cell.form.shape
        return shape[0] if shape else len(breaks.real(self))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.ndim > 1 else iter(breaks.real(self))

    def __getitem__(self, key: Any) -> Any:
        trace = self.cell.trace
        return capture.attempt(trace, "a subscript", capture.getitem, operator.getitem, (self, key), _NO_KEYWORDS, True)

    def __setitem__(self, key: Any, value: Any) -> None:
        arguments = (self, key, value)
        capture.attempt(self.cell.trace, "an assignment", capture.setitem, operator.setitem, arguments, _NO_KEYWORDS)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        is_call, name = method == "__call__", ufunc.__name__
        only_reads = method != "at" and "out" not in keywords
        if "(vectorized)" in name:  # It is Python code, which may do anything.
            only_reads = False
        recorder, what = (capture.of_ufunc(ufunc), name) if is_call else (None, f"{name}.{method}")
        function = ufunc if is_call else getattr(ufunc, method)
        return capture.attempt(self.cell.trace, what, recorder, function, inputs, keywords, only_reads)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        call = functools.partial(_undispatched, function) if _OURS.issuperset(types) else function
        only_reads = _only_reads(function.__name__, arguments, keywords)
        recorder = capture.FUNCTIONS.get(function)
        return capture.attempt(self.cell.trace, function.__name__, recorder, call, arguments, keywords, only_reads)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        trace = self.cell.trace
        array = breaks.real(self, is_kept=not copy)
        if trace.thread is not None:
            trace.journal.note_break("a conversion", "other code needs the array itself")
        return np.array(array, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        if flags == _WHOLE_BUFFER:
            raise BufferError("within a fused function, take the memoryview of np.asarray(x)")
        return breaks.real(self).data

    def __getattr__(self, name: str) -> Any:
        if name == "cell":
            raise AttributeError(name)
        cell = self.cell
        # NumPy asks for these two in turn before `__array__`, and would make the stand-in the base of its array.
        if name == "__array_struct__" or (name == "__array_interface__" and cell.is_being_converted):
            cell.is_being_converted = name == "__array_struct__"
            raise AttributeError(name)
        if name == "base":
            return breaks.real(self).base
        if callable(getattr(cell.kind, name, None)):
            return functools.partial(_method(name), self)
        if cell.kind is np.ndarray and not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return _call(self, name, operator.attrgetter(name))

    def __dir__(self) -> list[str]:
        return dir(self.cell.kind)


_OURS = frozenset({StandIn, np.ndarray})


def _undispatched(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """NumPy's own code for a function. A stand-in may be left in some container, and would bring the call back."""
    return getattr(function, "_implementation", function)(*arguments, **keywords)  # With `like=` it has none.


def _call(standin: StandIn, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    return breaks.run(standin.cell.trace, what, "it needs the values", function, (standin, *arguments), _NO_KEYWORDS)


@functools.cache
def _method(name: str) -> Callable[..., Any]:
    recorder = capture.METHODS.get(name)

    def on_array(array: Array, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(array, name)(*arguments, **keywords)

    def method(self: StandIn, /, *arguments: Any, **keywords: Any) -> Any:
        only_reads = _only_reads(name, arguments := (self, *arguments), keywords)
        return capture.attempt(self.cell.trace, name, recorder, on_array, arguments, keywords, only_reads)

    return method


def _recorder(ufunc: np.ufunc) -> capture.Capture | None:
    return capture.power if ufunc is np.power else capture.of_ufunc(ufunc)


def _operator(function: Callable[..., Any], ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    """What is not recorded goes to the array's own operator, which has rules beyond those of the ufunc."""
    recorder, name = _recorder(ufunc), ufunc.__name__

    def method(self: StandIn, *other: Any) -> Any:
        arguments = (*other, self) if is_reflected else (self, *other)
        return capture.attempt(self.cell.trace, name, recorder, function, arguments, _NO_KEYWORDS, True)

    return method


def _in_place(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    recorder, name = _recorder(ufunc), ufunc.__name__

    def into_first(trace: Trace, target: StandIn, other: Any) -> Any:
        assert recorder
        return recorder(trace, target, other, out=(target,))

    def method(self: StandIn, other: Any) -> Any:
        return capture.attempt(self.cell.trace, name, recorder and into_first, function, (self, other), _NO_KEYWORDS)

    return method


def _forwarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: _call(self, name, function, *arguments)


def _attribute(name: str, read: Callable[[StandIn], Any]) -> property:
    return property(read, lambda self, value: _call(self, f"setting {name}", setattr, name, value))


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNREFLECTED = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_FORWARDED: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, repr, format, divmod, bytes)},
    "index": operator.index,
    "contains": operator.contains,
    "delitem": operator.delitem,
    "copy": copy.copy,
    "rdivmod": lambda array, other: divmod(other, array),
    "deepcopy": lambda array: array.__deepcopy__({}),
}


def _complete() -> None:
    members: dict[str, Any] = {name: _method(name) for name in capture.METHODS}
    for name, ufunc in _ARITHMETIC.items():
        members[f"__{name}__"] = _operator(getattr(operator, f"__{name}__"), ufunc)
        members[f"__r{name}__"] = _operator(getattr(operator, f"__{name}__"), ufunc, is_reflected=True)
        members[f"__i{name}__"] = _in_place(getattr(operator, f"__i{name}__"), ufunc)
    members |= {f"__{name}__": _operator(getattr(operator, name), ufunc) for name, ufunc in _UNREFLECTED.items()}
    members |= {f"__{name}__": _forwarded(name, function) for name, function in _FORWARDED.items()}
    members["__deepcopy__"] = lambda self, memo: _call(self, "deepcopy", _FORWARDED["deepcopy"])
    members["__reduce_ex__"] = lambda self, protocol: breaks.real(self).__reduce_ex__(protocol)
    for name in ("dtype", "shape", "strides"):
        members[name] = _attribute(name, operator.attrgetter(f"cell.form.{name}"))
    for name in ("real", "imag", "flat"):
        members[name] = _attribute(name, _forwarded(name, operator.attrgetter(name)))
    for name, member in members.items():
        setattr(StandIn, name, member)


def _unwrap(standin: StandIn) -> Array:
    """While its function runs, an operator is recorded rather than run."""
    if standin.cell.trace.thread is None:
        return np.asarray(standin)
    raise interop.Diversion(functools.partial(capture.operator_call, standin.cell.trace))


_complete()
interop.register(StandIn, interop.Adapter(_unwrap))
