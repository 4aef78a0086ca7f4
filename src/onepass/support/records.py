"""A `dataclass` that is cheap to import.

The standard one compiles up to six methods as each class is defined, which came to a third of our import time. This one
leaves the fields to it, so `field`, `fields` and `replace` work. It compiles only `__init__`, on the first instance.
"""

import dataclasses
import operator
import reprlib
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(cls=None, /, *, eq=True, frozen=False, **options):
        if cls is None:
            return lambda cls: dataclass(cls, eq=eq, frozen=frozen, **options)
        cls.__doc__ = cls.__doc__ or cls.__name__  # Otherwise one is made of its signature, slowly.
        cls = dataclasses.dataclass(cls, init=False, repr=False, eq=False, **options)
        methods = {"__init__": _initialiser(cls, frozen), "__repr__": _describe}
        if eq:
            methods |= _comparisons(cls, frozen)
        if frozen:
            methods |= {"__setattr__": _refuse, "__delattr__": _refuse}
        for name in methods.keys() - vars(cls).keys():
            setattr(cls, name, methods[name])
        return cls


def _initialiser(cls: Any, frozen: bool) -> Any:
    def first_call(self: Any, /, *arguments: Any, **keywords: Any) -> None:
        cls.__init__ = _compiled_initialiser(cls, frozen)
        cls.__init__(self, *arguments, **keywords)

    return first_call


def _compiled_initialiser(cls: Any, frozen: bool) -> Any:
    missing, positional, named, lines = dataclasses.MISSING, ["self"], list[str](), []
    space: dict[str, Any] = {"__missing": missing, "__set": object.__setattr__}
    for field in dataclasses.fields(cls):
        name = value = parameter = field.name
        default = f"__default_{name}"
        if field.default_factory is not missing:
            space[default], parameter = field.default_factory, f"{name}=__missing"
            value = f"{default}() if {name} is __missing else {name}" if field.init else f"{default}()"
        elif field.default is not missing:
            space[default], parameter, value = field.default, f"{name}={default}", name if field.init else default
        elif not field.init:
            continue
        if field.init:
            (named if field.kw_only else positional).append(parameter)
        lines.append(f"__set(self, {name!r}, {value})" if frozen else f"self.{name} = {value}")
    lines.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    exec(f"def __init__({', '.join([*positional, *['*'] * bool(named), *named])}): {'; '.join(lines)}", space)
    return space["__init__"]


def _comparisons(cls: Any, frozen: bool) -> dict[str, Any]:
    values = operator.attrgetter("__class__", *(each.name for each in dataclasses.fields(cls) if each.compare))

    def equals(self: Any, other: Any) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": equals, "__hash__": (lambda self: hash(values(self))) if frozen else None}


@reprlib.recursive_repr()
def _describe(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: Any, name: str, value: object = None) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")
