"""What tensors on the tape were called before PyTorch 0.4. Many programs still say it."""

from __future__ import annotations

from typing import Any

from fluvial.core.tensor import Tensor


class _CountsEveryTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_CountsEveryTensor):
    """A new leaf on the memory of `data`.

    >>> Variable(flow.ones(1), requires_grad=True)
    tensor([1.], requires_grad=True)
    """

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: expected a tensor, but got {type(data).__name__}.")
        return data.detach().requires_grad_(requires_grad)
