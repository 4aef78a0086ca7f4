"""What can be learnt of a class without running any of its code."""

import types
from typing import Any

ABSENT = object()
"""Stands for an attribute or an item that is not there."""

_TUPLES_OWN = ("__getitem__", "__iter__", "__len__", "__getattribute__", "__getattr__", "__del__")


def find(kind: type, name: str) -> Any:
    """What a class or its bases have under a name, with no descriptor applied; or None."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def is_from_cython(function: object) -> bool:
    """Each release of Cython has its own classes of functions, so only their names tell."""
    return type(function).__name__ in ("cython_function_or_method", "fused_cython_function")


def is_named_tuple(kind: type) -> bool:
    """Whether it is a tuple with names for its items, and with no special methods that change how it is read."""
    if not issubclass(kind, tuple) or type(kind) is not type or kind.__dictoffset__ or kind.__mro__[-2] is not tuple:
        return False
    names = {name for base in kind.__mro__[:-2] for name in vars(base)}
    return "_fields" in names and names.isdisjoint(_TUPLES_OWN)


def is_plain_tuple(cls: type) -> bool:
    """Whether it is a named tuple whose constructor is the one that `collections` wrote."""
    if not is_named_tuple(cls) or find(cls, "__init__") is not object.__init__:
        return False
    new = getattr(find(cls, "__new__"), "__func__", None)
    is_generated = type(new) is types.FunctionType and new.__code__.co_names == ("_tuple_new",)
    return is_generated and getattr(new, "__globals__", {}).get("_tuple_new") is tuple.__new__
