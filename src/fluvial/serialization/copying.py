"""`copy.deepcopy` and `pickle` for tensors. Tensors that share memory give copies that share theirs."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Hashable
from typing import Any

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.backends.cuda.failures import on_host
from fluvial.backends.cuda.memory import DeviceMemory, uploaded
from fluvial.core.device import device as Device
from fluvial.core.device import usable
from fluvial.core.dispatch import refresh
from fluvial.core.host import computed
from fluvial.core.meta import meta_of
from fluvial.core.state import state
from fluvial.core.storage import BorrowedStorage, PinnedStorage, SharedStorage, Storage
from fluvial.core.tensor import Tensor, alias, handle, method
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn.parameter import Parameter

_TAPE_ATTRIBUTES = "_grad", "_rewrites", "_retaining", "_idle_leaf"


# Pickles name the next two functions, so they keep their names and their arguments.
def rebuild_storage(memory: np.ndarray | None, on_gpu: bool = False) -> Storage:
    if memory is None:
        return Storage(None)
    if on_gpu:
        usable("cuda")
        return Storage(uploaded(memory))
    own = allocate(memory.size)
    own[:] = memory
    return Storage(own)


def rebuild_tensor(
    cls: type[Tensor],
    storage: Storage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: DType,
    device: Device,
    requires_grad: bool,
) -> Tensor:
    return leaf_of(cls, handle(meta_of(shape, dtype, usable(device), strides), storage, offset), requires_grad)


def _reduced(storage: Storage) -> tuple[Any, ...]:
    memory = storage.memory
    return rebuild_storage, (on_host(memory), True) if type(memory) is DeviceMemory else (memory,)


for _kind in Storage, BorrowedStorage, PinnedStorage, SharedStorage:
    copyreg.pickle(_kind, _reduced)


def leaf_of(cls: type[Tensor], data: Tensor, requires_grad: bool) -> Tensor:
    return alias(data, into=object.__new__(cls)).requires_grad_(requires_grad)


def memory_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are tied: that view the same memory in the same way."""
    return refresh(tensor)._storage, tensor._offset, tensor._meta


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in tensor.__dict__.items() if name not in _TAPE_ATTRIBUTES}


@method
def __reduce_ex__(tensor: Tensor, protocol: Any) -> tuple[Any, ...]:
    if tensor._meta.layout is not None:
        raise TypeError("a global tensor cannot be pickled. Pickle `tensor.numpy()` or `tensor.to_local()` instead.")
    plain = tensor if tensor.is_meta else computed(tensor)
    meta = plain._meta
    view = plain._storage, plain._offset, meta.shape, meta.strides, meta.dtype, meta.device
    return rebuild_tensor, (type(tensor), *view, tensor.requires_grad), attributes_of(tensor) or None


@method
def __deepcopy__(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not tensor.is_leaf:
        raise RuntimeError("deepcopy: only a leaf of the tape can be copied. Use `clone()`, or `detach()` it first.")
    if tensor._level is None and state.recorder is None and not tensor.is_meta:
        storage = computed(tensor)._storage
        if storage not in memo:
            memo[storage] = Storage(storage.memory.copy()) if tensor.is_cuda else rebuild_storage(storage.memory)
        data = handle(tensor._meta, memo[storage], tensor._offset)
    else:
        data = tensor.detach().clone()
    result = memo[id(tensor)] = leaf_of(type(tensor), data, tensor.requires_grad)
    result.__dict__.update(copy.deepcopy(attributes_of(tensor), memo))
    if not isinstance(tensor, Parameter) and tensor.grad is not None:  # as in PyTorch, a parameter's stays behind
        result.grad = copy.deepcopy(tensor.grad, memo)
    return result
