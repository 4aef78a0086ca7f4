"""Objects that a traced call makes: named tuples, and instances of plain classes such as dataclasses."""

from __future__ import annotations

import abc
import collections
import types
from collections.abc import Callable, Sequence
from typing import Any, cast

from onepass.fusion.inert import HEAP_TYPE
from onepass.fusion.lookup import find, is_named_tuple, is_plain_tuple
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import attributes
from onepass.support.frames import uncounted

_SAMPLE = cast(Any, collections.namedtuple("_SAMPLE", ()))


def is_plain(cls: type) -> bool:
    """Whether an instance runs no code but its `__init__`, which is Python, as it is made and freed."""
    return (
        type(cls) in (type, abc.ABCMeta)
        and type(find(cls, "__init__")) is types.FunctionType
        and find(cls, "__new__") is object.__new__
        and find(cls, "__del__") is None
        and all(base.__flags__ & HEAP_TYPE for base in cls.__mro__[:-1])
    )


def is_replacement(function: Any, arguments: Sequence[Any]) -> bool:
    """Whether it is a call of a named tuple's `_replace`, as `collections` wrote that."""
    if function.__code__ is not _SAMPLE._replace.__code__ or len(arguments) != 1:
        return False
    make = getattr(find(cls := type(arguments[0]), "_make"), "__func__", None)
    return is_named_tuple(cls) and getattr(make, "__code__", None) is _SAMPLE._make.__code__


def note_making(trace: Trace, cls: Any) -> None:
    """A replay makes the object without calling the class, so the class must go on making it in the same way."""
    if (recorder := trace.recorder).is_active:
        recorder.classes[id(cls)] = cls
        for name in ("__new__", "__init__", "__del__", "__getattribute__", "__setattr__", "_make"):
            attributes.guard(trace, cls, name)
        if is_plain_tuple(cls):
            for part in ("__code__", "__defaults__"):
                recorder.note_read(cls.__new__, part, getattr(cls.__new__, part), True)
            if cls.__new__.__defaults__:
                recorder.open(cls.__new__.__defaults__)


@uncounted
def constructor(cls: type, initialise: Callable[..., Any]) -> Callable[..., Any]:
    """Does what calling a plain class does, with `initialise` in place of its `__init__`."""

    def construct(*arguments: Any, **keywords: Any) -> Any:
        made: Any = object.__new__(cls)
        if (result := initialise(made, *arguments, **keywords)) is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
        return made

    return construct
