"""`copy.deepcopy` and `pickle`. Tensors that share memory give copies that share theirs, and pickles outlast moves."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Hashable
from typing import Any

from fluvial.backends.cuda.failures import on_host
from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.core.device import device as Device
from fluvial.core.dispatch import refresh
from fluvial.core.generator import Generator
from fluvial.core.host import computed
from fluvial.core.meta import Size
from fluvial.core.state import state
from fluvial.core.storage import BorrowedStorage, PinnedStorage, SharedStorage, Storage
from fluvial.core.tensor import Tensor, alias, handle, method
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.ops import UntypedStorage
from fluvial.optim import Optimizer
from fluvial.optim.lr_scheduler import LRScheduler
from fluvial.serialization import pickled
from fluvial.serialization.paths import stable_path

_TAPE_ATTRIBUTES = "_grad", "_rewrites", "_retaining", "_idle_leaf"


def by_stable_path(obj: Any, protocol: Any) -> Any:
    """What `pickle` would do for `obj`, but for how it names the class."""
    if isinstance(usual := object.__reduce_ex__(obj, max(protocol, 2)), str):
        return usual
    maker, arguments, *rest = usual
    if maker is copyreg.__newobj__ and (path := stable_path(arguments[0])):  # type: ignore[attr-defined]
        return pickled.blank, (path, *arguments[1:]), *rest
    if path := stable_path(maker):
        return pickled.call, (path, *arguments), *rest
    return usual


def _reduced(storage: Storage) -> tuple[Any, ...]:
    memory = storage.memory
    return pickled.storage, (on_host(memory), True) if type(memory) is DeviceMemory else (memory,)


for _kind in Storage, BorrowedStorage, PinnedStorage, SharedStorage:
    copyreg.pickle(_kind, _reduced)
for _base in Device, Generator, LRScheduler, Module, Optimizer, Size, UntypedStorage:
    _base.__reduce_ex__ = by_stable_path  # type: ignore[method-assign]
copyreg.pickle(DType, lambda dtype: (pickled.find, (f"fluvial:{dtype._name}",)))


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
    view = plain._storage, plain._offset, tuple(meta.shape), meta.strides, meta.dtype, meta.device
    kind = stable_path(type(tensor)) or type(tensor)
    return pickled.tensor, (kind, *view, tensor.requires_grad), attributes_of(tensor) or None


@method
def __deepcopy__(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not tensor.is_leaf:
        raise RuntimeError("deepcopy: only a leaf of the tape can be copied. Use `clone()`, or `detach()` it first.")
    if tensor._level is None and state.recorder is None and not tensor.is_meta:
        storage = computed(tensor)._storage
        if storage not in memo:
            memo[storage] = Storage(storage.memory.copy()) if tensor.is_cuda else pickled.storage(storage.memory)
        data = handle(tensor._meta, memo[storage], tensor._offset)
    else:
        data = tensor.detach().clone()
    result = memo[id(tensor)] = leaf_of(type(tensor), data, tensor.requires_grad)
    result.__dict__.update(copy.deepcopy(attributes_of(tensor), memo))
    if not isinstance(tensor, Parameter) and tensor.grad is not None:  # as in PyTorch, a parameter's stays behind
        result.grad = copy.deepcopy(tensor.grad, memo)
    return result
