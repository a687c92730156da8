"""Ways to handle all of a model's parameters at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from fluvial.core.tensor import Tensor
from fluvial.nn.modules.module import Module
from fluvial.ops import cat

M = TypeVar("M", bound=Module)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements, in one vector.

    >>> parameters_to_vector(flow.nn.Linear(3, 2).parameters()).shape
    fluvial.Size([8])
    """
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Undo `parameters_to_vector`. The parameters become views of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, but got {type(vec).__name__}.")
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    for parameter, part in zip(parameters, vec[: sum(sizes)].split(sizes)):
        parameter.data = part.view_as(parameter)


def skip_init(module_cls: type[M], *args: Any, device: Any = "cpu", **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)`, without the time that drawing its initial values takes.

    >>> skip_init(flow.nn.Linear, 3, 2).weight.shape
    fluvial.Size([2, 3])
    """
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)  # type: ignore[call-arg]
