"""Attributes of each kind of item, and the methods of numbers."""

from __future__ import annotations

import operator
import types

import numpy as np

from onepass.fusion.native import (
    allocation,
    array_functions,
    calls,
    conversions,
    deques,
    foreign,
    functions,
    heap,
    joins,
    lists,
    mappings,
    reductions,
    scalars,
)
from onepass.fusion.native.body import Known, Unsupported
from onepass.fusion.native.expressions import computed, is_array
from onepass.fusion.native.items import (
    Array,
    Constant,
    Expression,
    Item,
    Method,
    Object,
    Range,
    Scalar,
    Tuple,
    as_scalar,
    described,
    item_of,
    new_tuple,
    python_number,
)
from onepass.fusion.native.registry import HANDLERS, native
from onepass.fusion.native.translator import Translator
from onepass.fusion.native.variables import global_of

_REGISTERING = (array_functions, deques, functions, joins, lists, mappings, reductions)
"""Loading these adds their native forms to the registry. Naming them here loads them even if imports are lazy."""
_LIMITS = ("min", "max", "eps", "tiny", "smallest_normal", "bits", "dtype", "type", "itemsize", "kind")
"""What may be asked of a dtype, or of what `np.finfo` and `np.iinfo` return."""


def get(t: Translator, owner: Item, name: str) -> Item:
    found = None
    owner = owner if type(owner) is Expression and (np.ndarray, name) in HANDLERS else computed(t, owner)
    if scalar := as_scalar(t.code, owner):
        found = _of_a_number(t, scalar, name)
    elif is_array(owner):
        found = _of_an_array(t, owner, name)
    elif type(owner) is Constant:
        found = _of_a_constant(t, owner, name)
    elif type(owner) is Object:
        if type(descriptor := heap.class_entry(t, owner.cls, name)) is not property:
            return heap.attribute_of_instance(t, owner, name)
        if type(descriptor.fget) is types.FunctionType and heap.is_standard(t, owner.cls, "__getattribute__"):
            return calls.inline(t, heap.fixed(t, descriptor.fget), [owner], {}, is_hidden=True)
    elif type(owner) is Tuple and name in (fields := getattr(owner.cls, "_fields", ())):
        if type(heap.class_entry(t, owner.cls, name)).__name__ == "_tuplegetter":
            found = owner.parts[fields.index(name)]
    elif type(owner) is Range and name in Range._fields:
        found = python_number(getattr(owner, name))
    if found is None:
        raise Unsupported(f"the attribute {name} of {described(owner)} has no native form")
    return found


def _of_a_constant(t: Translator, owner: Constant, name: str) -> Item:
    thing = owner.thing
    if type(thing) is types.ModuleType:
        return global_of(t, vars(thing), name)
    if isinstance(thing, np.dtype | np.finfo | np.iinfo) and name in _LIMITS and hasattr(thing, name):
        return item_of(t.code, getattr(thing, name))
    if type(thing) is type and not hasattr(type, name) and (entry := heap.class_entry(t, thing, name)) is not None:
        if type(entry) in (types.FunctionType, staticmethod, classmethod) or not hasattr(type(entry), "__get__"):
            return heap.bound(t, entry, None, owner)
    return None


def _of_a_number(t: Translator, number: Scalar, name: str) -> Item:
    if name in ("real", "imag") and number.dtype.kind != "b":
        value = number.value if name == "real" else number.imaginary
        dtype = np.finfo(number.dtype).dtype if number.dtype.kind == "c" else number.dtype
        return Scalar(dtype, Known(t.code, number.value.type, 0) if value is None else value, number.is_python)
    return (
        Method(name, number)
        if (np.generic, name) in HANDLERS and hasattr(functions.class_of(t, number), name)
        else None
    )


def _of_an_array(t: Translator, array: Array, name: str) -> Item:
    code = t.code
    match name:
        case "shape":
            return new_tuple(code, map(python_number, array.shape))
        case "size":
            return python_number(allocation.size_of(t, array))
        case "ndim" | "itemsize":
            return item_of(code, len(array.shape) if name == "ndim" else array.dtype.itemsize)
        case "nbytes":
            return python_number(allocation.size_of(t, array) * array.dtype.itemsize)
        case "real" | "imag" if array.dtype.kind == "c":
            return foreign.call_numpy(t, operator.attrgetter(name), [array])
        case "dtype":
            return Constant(array.dtype)
        case "T":
            return array_functions.transposed(t, array)
    return Method(name, array) if (np.ndarray, name) in HANDLERS else None


native(np.real)(lambda t, val: get(t, val, "real"))
native(np.imag)(lambda t, val: get(t, val, "imag"))


@native((np.generic, "item"))
def _item(t: Translator, number: Scalar, /) -> Item:
    kind = type(number.dtype.type(1).item())
    return conversions.converted(t, number, scalars.dtype_of(kind))._replace(is_python=t.code.bit(True))


@native((np.generic, "conjugate"), (np.generic, "conj"))
def _conjugate(t: Translator, number: Scalar, /) -> Item:
    if number.dtype.kind == "b":
        raise Unsupported("the conjugate of a bool has no native form")
    return number if number.imaginary is None else number._replace(imaginary=scalars.negated(number.imaginary))


@native((np.generic, "bit_count"))
def _bit_count(t: Translator, number: Scalar, /) -> Item:
    size = conversions.index(t, scalars.operate(t, abs, number), "what has its bits counted")
    return python_number(size.intrinsic("ctpop"))


@native((np.generic, "bit_length"))
def _bit_length(t: Translator, number: Scalar, /) -> Item:
    t.require(number.is_python & t.code.bit(number.dtype.kind == "i"))
    size = scalars.operate(t, abs, number).value
    return python_number(64 - t.code.call("llvm.ctlz.i64", size.type, size, t.code.bit(False)))
