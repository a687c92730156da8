"""Folds a batch normalization into the layer before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from fluvial.autograd import no_grad
from fluvial.core.errors import error
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]


@no_grad()
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one convolution that does the work of both."""
    scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    weight = conv_w * scale.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
    return Parameter(weight.to(conv_w), conv_w.requires_grad), Parameter(bias.to(conv_w), conv_w.requires_grad)


def fuse_linear_bn_weights(
    linear_w: Tensor, linear_b: Tensor | None, bn_rm: Tensor, bn_rv: Tensor, bn_eps: float, bn_w: Tensor, bn_b: Tensor
) -> tuple[Parameter, Parameter]:
    """`fuse_conv_bn_weights`, for a linear layer."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that gives `bn(conv(x))`.

    >>> fuse_conv_bn_eval(flow.nn.Conv1d(1, 2, 3, bias=False).eval(), flow.nn.BatchNorm1d(2).eval())
    Conv1d(1, 2, kernel_size=(3,), stride=(1,))
    """
    if conv.training or bn.training or bn.running_mean is None:
        raise error(
            ValueError, "only layers in eval mode, with running statistics, can be fused. Call `eval()` on both."
        )
    fused = copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias, transpose
    )
    return fused


def fuse_linear_bn_eval(linear: Any, bn: Any) -> Any:
    """A copy of `linear` that gives `bn(linear(x))`."""
    return fuse_conv_bn_eval(linear, bn)


publish(globals())
