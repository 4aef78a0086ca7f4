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
from torch import bfloat16, from_numpy, int16, is_grad_enabled, strided
from torch._C import _len_torch_dispatch_stack, _len_torch_function_stack
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.jit import is_tracing

from onepass.interop.adapter import Adapter, NeedsGradient
from onepass.support import locks

_INT16 = np.dtype(np.int16)
_SHARED_TYPES = "?bBhHiIlLqQefdFD"
"""The type codes that both libraries have."""
_USUAL_DTYPES = frozenset(np.dtype(np.dtype(code).str) for code in "?bBhHiIlefdFD")
"""The dtypes that `from_numpy` takes as they are."""


def unwrap(tensor: Any) -> Any:
    """`Tensor.numpy` holds on to the storage itself, so the array survives `tensor.data = other` in another thread."""
    if tensor.dtype is not bfloat16 and forward_ad._current_level < 0 and not _is_being_recorded():
        try:
            if _has_memory(tensor):
                return tensor.numpy()
        except (TypeError, RuntimeError):  # It refuses every other unusual tensor, sooner than we could ask.
            pass
    check(tensor)
    if tensor.requires_grad and is_grad_enabled():
        raise NeedsGradient(
            "this tensor requires grad, but onepass has no gradient for a fused function, nor for this form of an"
            " operator: use the plain operators, tensor.detach() or torch.no_grad()"
        )
    plain = tensor.resolve_neg().resolve_conj()
    array = plain.view(int16).numpy().view(_bfloat16_dtype()) if plain.dtype is bfloat16 else plain.numpy()
    if plain is not tensor:
        array.flags.writeable = False
    return array


def _is_being_recorded() -> Any:
    """Whether one of PyTorch's tracers is building a graph. All but `jit.trace` push a mode, which is quick to see."""
    if _len_torch_dispatch_stack() or _len_torch_function_stack():
        if (tracer := sys.modules.get("torch.fx.experimental.proxy_tensor")) and tracer.get_proxy_mode():
            return True
    return is_tracing()


def _has_memory(tensor: Any) -> Any:
    """Without memory, a tensor's address is only its offset."""
    return tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize


@functools.cache
def _bfloat16_dtype() -> Any:
    with locks.building:  # A fork in mid-import would leave the child waiting for the import's lock.
        import ml_dtypes
    return np.dtype(ml_dtypes.bfloat16)


def check(tensor: Any) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"onepass takes tensors on the CPU, not on the device {tensor.device}: use tensor.cpu()")
    if tensor.layout is not strided or tensor.is_nested:
        raise TypeError(f"onepass takes dense tensors, not {'nested' if tensor.is_nested else tensor.layout} ones")
    if _is_being_recorded():
        raise RuntimeError(
            "torch.jit.trace, make_fx and torch.export cannot record onepass, and would keep its result as a constant"
        )
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError("onepass has no forward-mode gradients, and this tensor has a tangent")
    if not _has_memory(tensor) and tensor.numel():
        raise TypeError("this tensor has no memory, as under torch.func.functionalize or after its storage is freed")


def written(tensor: Any) -> None:
    """Raise the version counter, so that `backward` notices if it would use values that are gone."""
    if tensor.is_inference():
        # It has no counter. Writing none of its items draws PyTorch's own error, unless inference mode is on.
        tensor.as_strided((0,), (1,)).zero_()
    increment_version(tensor)


def assign(tensor: Any, array: NDArray[Any]) -> None:
    tensor.copy_(wrap(array, "", ()))


def wrap(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    if type(result) is ndarray and result.base is None and result.dtype in _USUAL_DTYPES:
        return from_numpy(result)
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


ADAPTER = Adapter(unwrap, wrap, written, assign=assign, check=check)
