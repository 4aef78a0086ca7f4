"""PyTorch's CPU tensors as arrays over the same memory, and back."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from numpy.typing import NDArray
from torch import bfloat16, from_numpy, int16, is_grad_enabled
from torch.autograd import forward_ad

from onepass.interop.adapters import Enter, Shortcut, route
from onepass.ir.operators import Operator
from onepass.support import locks

_INT16 = np.dtype(np.int16)
_SHARED_TYPES = "?bBhHiIlLqQefdFD"
_USUAL_DTYPES = frozenset(np.dtype(np.dtype(code).str) for code in "?bBhHiIlefdFD")

written = torch.autograd.graph.increment_version
"""So that `backward` notices if it would use values that are gone."""


def unwrap(tensor: Any) -> Any:
    check(tensor)
    plain = tensor.resolve_neg().resolve_conj()
    if plain.dtype is bfloat16:
        array = plain.view(int16).numpy().view(_bfloat16_dtype(sys.modules.get("ml_dtypes")))
    else:
        array = plain.numpy()
    if plain is not tensor:
        array.flags.writeable = False
    return array


@functools.cache
def _bfloat16_dtype(ml_dtypes: Any) -> Any:
    """That of `ml_dtypes` if it is imported, so that tensors mix with the program's own arrays."""
    if ml_dtypes:
        return np.dtype(ml_dtypes.bfloat16)
    with locks.building:
        from onepass.runtime import bfloat16_dtype

        return bfloat16_dtype.registered()


def check(tensor: Any) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"onepass takes tensors on the CPU, not on the device {tensor.device}: use tensor.cpu()")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"onepass takes dense tensors, not {'nested' if tensor.is_nested else tensor.layout} ones")
    has_tangent = forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and is_grad_enabled()):
        raise RuntimeError(
            "onepass computes no gradients, and this tensor requires grad: use tensor.detach() or torch.no_grad()"
        )
    if tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize and tensor.numel():
        raise TypeError("this tensor has no memory, as under torch.func.functionalize or after its storage is freed")


def assign(tensor: Any, array: NDArray[Any]) -> None:
    tensor.copy_(wrap(array, "", ()))


def wrap(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    if type(result) is ndarray and result.base is None:
        if result.dtype in _USUAL_DTYPES:
            return from_numpy(result)
        if result.dtype.type.__name__ == "bfloat16":
            return from_numpy(result.view(_INT16)).view(bfloat16)
    if type(result) is tuple:
        return tuple([wrap(each, name, arguments) for each in result])
    if not isinstance(result, ndarray | np.generic):
        return result
    array = np.asarray(result)
    is_bfloat16 = array.dtype.type.__name__ == "bfloat16"
    if not is_bfloat16 and array.dtype.char not in _SHARED_TYPES:
        return result  # Such as dates or strings, gathered by a tensor of indices.
    if name == "ascontiguousarray" and _owner(array) is not None and arguments[0].ndim:
        return arguments[0]
    return _as_tensor(array.view(_INT16)).view(bfloat16) if is_bfloat16 else _as_tensor(array)


def _owner(array: Any) -> Any:
    """The tensor whose memory an array lies in, if it does."""
    while isinstance(array, ndarray):
        array = array.base
    return array if isinstance(array, torch.Tensor) else None


def _as_tensor(array: NDArray[Any]) -> Any:
    has_odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if has_odd_strides or not array.dtype.isnative or not array.flags.writeable:  # No tensor can be like that.
        array = array.astype(array.dtype.newbyteorder("="), "K")
    tensor, owner = from_numpy(array.view(array.dtype.str)), _owner(array)
    if owner is None or owner.itemsize != array.itemsize or not array.size:
        return tensor
    # A view of an argument has to share its version counter, or autograd would miss a write through it.
    offset = owner.storage_offset() + (tensor.data_ptr() - owner.data_ptr()) // array.itemsize
    return owner.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)


def _described(kind: str, size: int) -> int:
    """A dtype as DLPack describes it."""
    return "iuf Bcb".index(kind) | 8 * size << 8 | 1 << 16


_DESCRIBED_BFLOAT16 = _described("B", 2)
_descriptions: dict[type, int] = {type(dtype): _described(dtype.kind, dtype.itemsize) for dtype in _USUAL_DTYPES}


class _DTypes(dict[int, Any]):
    """By their descriptions. Our own bfloat16 is not kept, since `ml_dtypes` may yet be imported."""

    def __missing__(self, description: int) -> Any:
        if description != _DESCRIBED_BFLOAT16:
            return None
        dtype = _bfloat16_dtype(ml_dtypes := sys.modules.get("ml_dtypes"))
        _descriptions[type(dtype)] = description
        if ml_dtypes:
            self[description] = dtype
        return dtype


@functools.cache
def _bridge() -> Any:
    dtypes = _DTypes({_descriptions[type(dtype)]: dtype for dtype in _USUAL_DTYPES})
    plain_types = (type(None), ndarray, int, float, str, bool, complex, *(dtype.type for dtype in _USUAL_DTYPES))
    with locks.building:
        from onepass.runtime import dlpack

        return dlpack.compiled(dlpack.Library((torch.Tensor, torch.nn.Parameter), dtypes, _descriptions, plain_types))


def borrow(arguments: tuple[Any, ...]) -> Any:
    bridge = _bridge()
    return bridge.borrow(arguments, is_grad_enabled()) if bridge and forward_ad._current_level < 0 else None


def hand_over(result: Any) -> Any:
    return _bridge().hand_over(result)


def shortcut(operator: Operator, arguments: Sequence[Any]) -> Shortcut | None:
    """Tensors are to cost under 5 µs more than arrays. `numpy` and `from_numpy` alone would take up most of that."""
    if not _bridge():
        return None
    lend, hand_over = _bridge()
    out = next((place for place, role in enumerate(operator.roles) if role.is_output), None)

    def into_new(enter: Enter, operator: Operator, arguments: Any) -> Any:
        if forward_ad._current_level >= 0 or (arrays := lend(arguments, is_grad_enabled())) is None:
            return NotImplemented
        result = enter(operator, *arrays)
        if (tensors := hand_over(result)) is not None:
            return tensors
        return route(torch.Tensor).wrap_all(result, operator.name, arguments)

    def into_out(enter: Enter, operator: Operator, arguments: Any) -> Any:
        if forward_ad._current_level >= 0 or (arrays := lend(arguments, is_grad_enabled())) is None:
            return NotImplemented
        given = arguments[out]
        try:
            return list(given) if type(enter(operator, *arrays)) is list else given
        finally:  # A floating-point error is raised after the writing.
            for each in given if type(given) in (list, tuple) else (given,):
                if isinstance(each, torch.Tensor):
                    written(each)

    return into_new if out is None or arguments[out] is None else into_out
