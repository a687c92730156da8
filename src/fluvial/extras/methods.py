"""The methods that only OneFlow's tensors have."""

from __future__ import annotations

import warnings

from fluvial.core.tensor import Tensor


def is_lazy(input: Tensor) -> bool:
    """Whether the tensor is being traced, and so has no values yet.

    >>> flow.ones(1).is_lazy, flow.compile(lambda x: (x + 1).is_lazy)(flow.ones(1))
    (False, True)
    """
    return input._storage.memory is None and not input.is_meta


def offload(input: Tensor) -> None:
    """Move the tensor's data to the CPU, in place, until `load`. For one that is there already, it only warns."""
    if input.is_cpu:
        warnings.warn("offload: the tensor is on the CPU already.", stacklevel=2)
    else:
        input.data, vars(input)["_offloaded_from"] = input.detach().cpu(), input.device


def load(input: Tensor) -> None:
    """Undo `offload`. For a tensor that is not offloaded, it only warns."""
    if is_offloaded(input):
        input.data = input.detach().to(vars(input).pop("_offloaded_from"))
    else:
        warnings.warn("load: the tensor is not offloaded.", stacklevel=2)


def is_offloaded(input: Tensor) -> bool:
    """Whether `offload` has moved the tensor's data.

    >>> flow.ones(1).is_offloaded()
    False
    """
    return "_offloaded_from" in vars(input)
