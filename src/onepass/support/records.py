"""A `dataclass` and a `NamedTuple` that are cheap to import. Type checkers see the standard ones.

Those compile methods for each class as it is defined, which came to 25 ms of a first fused call. This `dataclass`
leaves the fields to the standard one, so `field`, `fields` and `replace` work. It compiles `__init__` on first use.
"""

import collections
import dataclasses
import functools
import operator
import reprlib
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple", "dataclass"]


class _Tuple(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Any:
        return cls(*items)

    def _replace(self, /, **changes: Any) -> Any:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map('{}={!r}'.format, self._fields, self))})"


@functools.cache
def _constructor(count: int) -> types.CodeType:
    """Classes with as many fields share this, with its parameters renamed."""
    items = "".join(f"item{each}, " for each in range(count))
    return eval(f"lambda _cls, {items}: new(_cls, ({items}))").__code__  # type: ignore[no-any-return]


class _TupleMaker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], space: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, space)
        made: Any = type(name, (_Tuple,), {**space, "__slots__": ()})
        made._fields = fields = tuple(made.__annotations__)
        setattr(made, "__match_args__", fields)  # noqa: B010 - mypy forbids the assignment
        made._field_defaults = defaults = {each: space[each] for each in fields if each in space}
        if not defaults.keys() <= set(fields[len(fields) - len(defaults) :]):
            raise TypeError(f"in {name}, a field with no default follows one with a default")
        code = _constructor(len(fields)).replace(co_varnames=("_cls", *fields), co_qualname=name)
        made.__new__ = staticmethod(types.FunctionType(code, {"new": tuple.__new__}, name, tuple(defaults.values())))
        for index, each in enumerate(fields):
            setattr(made, each, vars(collections)["_tuplegetter"](index, None))
        return made


if TYPE_CHECKING:
    from dataclasses import dataclass
    from typing import NamedTuple
else:
    NamedTuple = _TupleMaker("NamedTuple", (), {})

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
