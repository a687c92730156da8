"""Questions about a tensor, whose answers are not tensors."""

from __future__ import annotations

from typing import Any

from fluvial.core.promotion import common_dtype
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir.dtypes import dtype as DType

__all__ = ["is_complex", "is_floating_point", "is_nonzero", "is_tensor", "numel", "result_type"]


def is_tensor(obj: Any, /) -> bool:
    """Whether `obj` is a tensor.

    >>> is_tensor([1])
    False
    """
    return isinstance(obj, Tensor)


@method
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one.

    >>> is_floating_point(flow.arange(2))
    False
    """
    return tensor_argument(input).dtype.is_floating_point


@method
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one.

    >>> is_complex(flow.tensor(1j))
    True
    """
    return tensor_argument(input).dtype.is_complex


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether a tensor of one element is other than zero.

    >>> is_nonzero(flow.zeros(1))
    False
    """
    tensor_argument(input)
    return bool(input)


def numel(input: Tensor) -> int:
    """The number of elements.

    >>> numel(flow.ones(2, 3))
    6
    """
    return tensor_argument(input).numel


def result_type(tensor: Tensor | complex, other: Tensor | complex) -> DType:
    """The dtype of `tensor + other`.

    >>> result_type(flow.ones(2, dtype=flow.int8), 1000)
    fluvial.int8
    """
    return common_dtype([operand(tensor)._meta, operand(other)._meta])
