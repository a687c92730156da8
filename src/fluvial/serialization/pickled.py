"""All that pickles name, besides the public API. Stored files depend on this module's path, names and arguments."""

from __future__ import annotations

import functools
import pkgutil
from typing import Any

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.backends.cuda.memory import uploaded
from fluvial.core.device import device as Device
from fluvial.core.device import usable
from fluvial.core.meta import meta_of
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, alias, handle
from fluvial.ir.dtypes import dtype as DType

# Parts of public objects that have no public name. When one moves, its key stays and its value follows.
INTERNALS = {
    "CompiledModule": "fluvial.graph.compiled:CompiledModule",
    "compile_recorded": "fluvial.graph.compiled:recorded",
    "compile_replayed": "fluvial.graph.compiled:replayed",
    "GPTAttention": "fluvial.models.gpt:Attention",
    "GPTBlock": "fluvial.models.gpt:Block",
    "ResNetBasicBlock": "fluvial.models.resnet:_BasicBlock",
    "ResNetBottleneck": "fluvial.models.resnet:_Bottleneck",
    "ViTPatchEmbedding": "fluvial.models.vit:_PatchEmbedding",
    "HookWithOptions": "fluvial.nn.modules.hooks:_WithOptions",
    "LazyModuleMixin": "fluvial.nn.modules.lazy:LazyModuleMixin",
    "AttentionOutput": "fluvial.nn.modules.linear:NonDynamicallyQuantizableLinear",
    "SpectralNormHook": "fluvial.nn.utils.hooked_norms:_SpectralNorm",
    "WeightNormHook": "fluvial.nn.utils.hooked_norms:_WeightNorm",
    "Orthogonal": "fluvial.nn.utils.parametrizations:_Orthogonal",
    "SpectralNorm": "fluvial.nn.utils.parametrizations:_SpectralNorm",
    "WeightNorm": "fluvial.nn.utils.parametrizations:_WeightNorm",
    "WeightNormKeys": "fluvial.nn.utils.parametrizations:_RenameOldKeys",
    "parametrized": "fluvial.nn.utils.parametrize:_blank",
}


def __getattr__(name: str) -> Any:
    if name not in INTERNALS:
        raise AttributeError(f"a pickle names {__name__}.{name}, which this fluvial lacks. Upgrade fluvial.")
    return find(INTERNALS[name])


@functools.cache
def find(path: str) -> Any:
    """`pickle` itself would name a class by the file that defines it."""
    return pkgutil.resolve_name(path)


def call(path: str, *arguments: Any) -> Any:
    return find(path)(*arguments)


def blank(path: str, *arguments: Any) -> Any:
    """An instance that has yet to get its state."""
    return find(path).__new__(find(path), *arguments)


def storage(memory: np.ndarray | None, on_gpu: bool = False) -> Storage:
    if memory is None:
        return Storage(None)
    if on_gpu:
        usable("cuda")
        return Storage(uploaded(memory))
    own = allocate(memory.size)
    own[:] = memory
    return Storage(own)


def tensor(
    cls: type[Tensor] | str,
    storage: Storage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: DType,
    device: Device,
    requires_grad: bool,
) -> Tensor:
    data = handle(meta_of(shape, dtype, usable(device), strides), storage, offset)
    return alias(data, into=object.__new__(find(cls) if isinstance(cls, str) else cls)).requires_grad_(requires_grad)
