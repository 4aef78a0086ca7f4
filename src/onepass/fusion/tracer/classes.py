"""`isinstance` and `issubclass` under a trace. A metaclass may answer them with any code, and answers can change."""

from __future__ import annotations

import _abc  # type: ignore[import-not-found]
import abc
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from onepass.fusion.inert import IMMUTABLE_TYPE
from onepass.fusion.lookup import find
from onepass.fusion.trace.state import Trace
from onepass.fusion.tracer import attributes, containers

_PLAIN_METACLASSES = (type, type(np.dtype))


def is_inert_test(trace: Trace, function: Any, thing: Any, wanted: Any) -> bool:
    """Whether `function(thing, wanted)` can run under the trace. If so, its answer is guarded."""
    kind = thing if function is issubclass else type(thing)
    if not (issubclass(type(kind), type) if function is issubclass else _has_honest_class(trace, kind)):
        return False
    for each in _flattened(trace, wanted):
        if type(each) is abc.ABCMeta:
            if not _has_cached_answer(each, kind):
                trace.flush()  # Its `__subclasshook__` runs, but only this once, so a replay need not run it.
                trace.forget_modes()
            trace.recorder.note_condition(_has_cache_token, abc.get_cache_token())
        elif not any(type(each) is plain for plain in _PLAIN_METACLASSES):
            return False
        elif not kind.__flags__ & IMMUTABLE_TYPE:  # Its bases may be replaced.
            trace.recorder.note_lookup(issubclass, kind, each)
    return True


def _has_honest_class(trace: Trace, kind: type) -> bool:
    """Whether an instance's `__class__` is its type, and is found without running any code."""
    attributes.guard_entries(trace, kind, "__getattribute__")
    has_no_proxy = type(find(kind, "__getattribute__")) is types.WrapperDescriptorType
    is_weak_proxy = kind in weakref.ProxyTypes
    return has_no_proxy and not is_weak_proxy and find(kind, "__class__") is vars(object)["__class__"]


def _flattened(trace: Trace, wanted: Any) -> Iterator[Any]:
    if type(wanted) is types.UnionType:
        yield from _flattened(trace, wanted.__args__)
    elif type(wanted) is tuple:
        containers.look_into(trace, wanted)
        for each in wanted:
            yield from _flattened(trace, each)
    else:
        yield wanted


def _has_cached_answer(base: abc.ABCMeta, kind: type) -> bool:
    _, subclasses, others, token = _abc._get_dump(base)
    return weakref.ref(kind) in subclasses or (_has_cache_token(token) and weakref.ref(kind) in others)


def _has_cache_token(token: object) -> bool:
    """Whether no class has been registered with any abstract base class since."""
    return abc.get_cache_token() == token
