"""The gradients of convolutions, as functions of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.nn.functional.convolution import checked_groups
from fluvial.nn.functional.windows import Ints, named, output_size, window_of
from fluvial.primitives.convolution import Sizes, input_grad, weight_grad
from fluvial.primitives.matmul import check_same_dtype

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _attributes(rank: int, x: Sizes, weight: Sizes, grad: Tensor, groups: int, *steps: Ints) -> tuple[object, int]:
    """The window and the groups of a convolution, once `grad` is seen to have the shape of its result."""
    if len(x) != rank + 2:
        raise error(RuntimeError, f"expected an input of a batch, channels and {rank} dimensions, but got {list(x)}.")
    groups, window = checked_groups(x, weight, groups), window_of(rank, weight[2:], *steps)
    expected = x[0], weight[0], *output_size(x[2:], window)
    if tensor_argument(grad).shape != expected:
        raise error(RuntimeError, f"`grad_output` must be {list(expected)}, but is {list(grad.shape)}.")
    return window, groups


def _of_input(rank: int) -> Callable[..., Tensor]:
    @named(
        f"conv{rank}d_input",
        f"""The gradient of `conv{rank}d`'s input, given that of its result.

        >>> one = flow.ones([1] * {rank + 2})
        >>> conv{rank}d_input(one.shape, 2 * one, 3 * one).item()
        6.0
        """,
    )
    def gradient(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        shapes = checked_sizes([input_size]), tensor_argument(weight).shape
        attributes = _attributes(rank, *shapes, grad_output, groups, stride, padding, dilation)
        check_same_dtype(weight._meta, grad_output._meta)
        return input_grad(grad_output, weight.conj(), attributes=(*attributes, shapes[0][2:]))

    return gradient


def _of_weight(rank: int) -> Callable[..., Tensor]:
    @named(
        f"conv{rank}d_weight",
        f"""The gradient of `conv{rank}d`'s weight, given that of its result.

        >>> one = flow.ones([1] * {rank + 2})
        >>> conv{rank}d_weight(2 * one, one.shape, 3 * one).item()
        6.0
        """,
    )
    def gradient(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        shapes = tensor_argument(input).shape, checked_sizes([weight_size])
        attributes = _attributes(rank, *shapes, grad_output, groups, stride, padding, dilation)
        check_same_dtype(input._meta, grad_output._meta)
        return weight_grad(grad_output, input.conj(), attributes=(*attributes, shapes[1][2:]))

    return gradient


conv1d_input, conv2d_input, conv3d_input = map(_of_input, (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = map(_of_weight, (1, 2, 3))

publish(globals())
