"""The names under which PyTorch repeats, at its top level, the functions of `nn.functional` and in-place methods."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.arguments import explaining
from fluvial.core.tensor import Tensor, method
from fluvial.nn import functional as F
from fluvial.nn.functional.convolution import convolution
from fluvial.nn.functional.padding import constant_pad_nd

_SAME = """adaptive_avg_pool1d avg_pool1d bilinear celu celu_ channel_shuffle conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity hardshrink max_pool1d max_pool1d_with_indices
    max_pool2d max_pool3d pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm selu selu_
    threshold threshold_"""
_IN_PLACE = """abs acos acosh addmv arccos arccosh arcsin arcsinh arctan arctanh as_strided asin asinh atan atanh ceil
    clamp clamp_max clamp_min clip conj_physical cos cosh deg2rad detach erf erfc exp exp2 expm1 fill fix floor frac gcd
    i0 index_put lcm ldexp log log10 log1p log2 logit nan_to_num neg negative rad2deg reciprocal relu resize_as round
    rsqrt sigmoid sin sinc sinh sqrt square tan tanh trunc xlogy"""


# These take other arguments than their twins. Whether cuDNN may be used means nothing on the CPU.


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`.

    >>> dropout(flow.ones(1), 0.5, train=False)
    tensor([1.])
    """
    return F.dropout(input, p, train)


def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """`nn.functional.embedding`, with the table first, and -1 for no padding.

    >>> embedding(flow.eye(2), flow.tensor(1))
    tensor([0., 1.])
    """
    padding = None if padding_idx == -1 else padding_idx
    return F.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """`nn.functional.layer_norm`.

    >>> layer_norm(flow.tensor([1.0, 5.0]), [2])
    tensor([-1.0000,  1.0000])
    """
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.group_norm`.

    >>> group_norm(flow.tensor([[1.0, 5.0]]), 1)
    tensor([[-1.0000,  1.0000]])
    """
    return F.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm`, with the parameters before the statistics.

    >>> batch_norm(flow.ones(2, 1), None, None, None, None, True, 0.1, 1e-5, False).tolist()
    [[0.0], [0.0]]
    """
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


method(F.hardshrink)
method(F.prelu)
NAMES = {name: getattr(F, name) for name in _SAME.split()}
NAMES |= {f"{name}_": getattr(Tensor, f"{name}_") for name in _IN_PLACE.split()}
NAMES |= {
    function.__name__: explaining(function)
    for function in (batch_norm, constant_pad_nd, convolution, dropout, embedding, group_norm, layer_norm)
}
