"""The arithmetic, indexing and random ops of OneFlow 0.4, with their old arguments. They run eagerly."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor, extras
from fluvial.mock.for_oneflow.adapting import old, same, seeded, stream
from fluvial.nn import functional as F


def _axes(x: Tensor, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis=None, keepdims=False: reduce(x, axes, keepdims) if (axes := _axes(x, axis)) else x


def _product(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    result = functools.reduce(lambda partial, axis: partial.prod(axis, True), axes, x)
    return result if keepdims else result.squeeze(axes)


def _count(input_blob: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    return flow.tensor([math.prod(map(input_blob.size, _axes(input_blob, axis)))], dtype=dtype or flow.int32)


def _padding(mode: str) -> Callable[..., Tensor]:
    def padded(x: Tensor, padding: int | Sequence[int], constant_value: float = 0) -> Tensor:
        return F.pad(x, [padding] * 4 if isinstance(padding, int) else padding, mode, constant_value or None)

    return padded


def gather(*args: Any, **kwargs: Any) -> Tensor:
    """PyTorch's, as today, unless the indices come second."""
    is_old = "indices" in kwargs or (len(args) > 1 and isinstance(args[1], Tensor))
    return _old_gather(*args, **kwargs) if is_old else flow.gather(*args, **kwargs)


def _old_gather(
    params: Tensor, indices: Tensor, validate_indices: Any = None, axis: Any = None, batch_dims: int = 0
) -> Tensor:
    return extras.gather(params, indices, axis, batch_dims)


def pad(x: Tensor, paddings: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch's, as today, unless the counts come in pairs."""
    counts = kwargs.pop("pad", paddings)
    function: Any = extras.pad if counts and isinstance(counts[0], Sequence) else F.pad
    return function(x, counts, *args, **kwargs)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    return flow.arange(0, start, delta, dtype=dtype) if limit is None else flow.arange(start, limit, delta, dtype=dtype)


def _permutation(value: Tensor, seed: int | None = None) -> Tensor:
    return flow.randperm(len(value), generator=stream(seed))


_TOP_LEVEL = """bias_add broadcast_to_compatible_with categorical_ordinal_encode combined_margin_loss count_not_finite
    distributed_partial_fc_sample indexed_slices_reduce_sum multi_count_not_finite one_hot same_padding square_sum
    tensor_scatter_nd_add unique_with_counts unsorted_batch_segment_sum unsorted_segment_sum
    unsorted_segment_sum_like"""
_MATHS = """add_n broadcast_to_compatible_with fused_scale_tril in_top_k l2_normalize polyval squared_difference
    unsorted_batch_segment_sum unsorted_segment_sum unsorted_segment_sum_like xdivy xlogy"""

same("oneflow", extras, _TOP_LEVEL)
old(
    "oneflow",
    gather=gather,
    pad=pad,
    pad_grad=lambda x, paddings: extras.pad(x, [(-before, -after) for before, after in paddings]),
    slice_v2=lambda x, slice_tup_list: extras.slice(x, slice_tup_list),
    logical_slice=extras.slice,
    logical_slice_assign=extras.slice_update,
    constant_pad2d=_padding("constant"),
    zero_pad2d=_padding("constant"),
    reflection_pad2d=_padding("reflect"),
    replication_pad2d=_padding("replicate"),
    reverse=lambda input, axis: input.flip(_axes(input, axis)),
    expand_dims=lambda input, axis: input.unsqueeze(axis),
    dynamic_reshape=lambda x, shape: x.reshape(shape),
    reshape_like=lambda x, like: x.reshape(like.shape),
    elem_cnt=lambda inputs, dtype=None: _count(inputs, None, dtype),
    sync_dynamic_resize=lambda inputs, size: inputs.narrow(0, 0, int(size)),
    constant=lambda value, dtype=None, shape=(1,): flow.full(shape, value, dtype=dtype),
    constant_scalar=lambda value, dtype=None: flow.full((1,), value, dtype=dtype),
    constant_like=lambda like, value, dtype=None: flow.full_like(like, value, dtype=dtype),
    range=_range,
    to=Tensor.to,
)
same("oneflow.math", flow, "abs acosh asin asinh atan atan2 atanh ceil cosh erf erfc expm1 floor logical_and tril")
same("oneflow.math", extras, _MATHS)
old(
    "oneflow.math",
    clip_by_value=lambda values, min_value=None, max_value=None: values.clamp(min_value, max_value),
    floordiv=flow.floor_divide,
    mod=flow.remainder,
    rint=flow.round,
    top_k=lambda input, axis=-1, k=1, sorted=True: input.topk(k, axis, sorted=sorted).indices,
    fused_scale_tril_softmax_dropout=seeded(extras.fused_scale_tril_softmax_dropout),
    reduced_shape_elem_cnt=_count,
    reduce_prod=_reduction(_product),
    reduce_euclidean_norm=_reduction(lambda x, axes, keepdims: flow.linalg.vector_norm(x, 2, axes, keepdims)),
    **{f"reduce_{name}": _reduction(getattr(flow, name)) for name in ("all", "any", "logsumexp", "mean", "sum")},
    **{
        f"{kind}reduce_{end}": _reduction(getattr(flow, f"a{end}"))
        for kind in ("", "two_stage_")
        for end in ("max", "min")
    },
)
old("oneflow.linalg", matmul=flow.matmul)
old(
    "oneflow.random",
    bernoulli=lambda x, seed=None, dtype=None: flow.bernoulli(x, generator=stream(seed)).to(dtype or x.dtype),
    gen_seed=lambda seed=None: (int(flow.randint(2**62, ())) if seed is None else seed, True),
    generate_random_batch_permutation_indices=_permutation,
    shuffle=lambda value, seed=None: value[_permutation(value, seed)],
)
