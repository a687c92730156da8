"""OneFlow's own ops, against their definitions written in PyTorch."""

import itertools
import math

import torch
import torch.nn.functional as F

import fluvial as flow
from tests.ops.rows import WITH_NAN, Extra, call, exactly, index, mask, positive, x

NOT_OPS = """extras.categorical_ordinal_encode extras.variance_scaling_ Tensor.is_offloaded Tensor.load
    Tensor.offload"""
EXACT, HALVES = {"dtypes": ("int64", "bfloat16")}, {"dtypes": ("float16", "bfloat16")}


def longs(values):
    return exactly(values, "int64")


def put(params, indices, updates, adds=False):
    return params.index_put(tuple(indices.unbind(-1)), updates, accumulate=adds)


def take(params, indices, axis=None, batch_dims=0):
    axis = (batch_dims if axis is None else axis) % params.ndim
    if batch_dims:
        return torch.stack([take(*row, axis - 1, batch_dims - 1) for row in zip(params, indices)])
    return params[(slice(None),) * axis + (indices,)]


def sliced(input, bounds):
    return input[tuple(slice(*triple) for triple in bounds)]


def updated(input, update, bounds):
    sliced(input, bounds).copy_(update)
    return input


def segment_sum(data, ids, count, axis=0):
    slices = data.flatten(axis, axis + ids.ndim - 1).movedim(axis, 0)
    return torch.stack([slices[ids.flatten() == n].sum(0) for n in range(count)]).movedim(0, axis).to(data.dtype)


def unique_with_counts(values, dtype=torch.int32):
    distinct, inverse, counts = values.detach().unique(return_inverse=True, return_counts=True)
    margin = 0, len(values) - len(distinct)
    return F.pad(distinct, margin), *(
        t.to(dtype) for t in (inverse, F.pad(counts, margin), torch.tensor([len(counts)]))
    )


def reduce_slices(indices, values):
    distinct, inverse, _, total = unique_with_counts(indices, torch.int64)
    return distinct, segment_sum(values, inverse, len(indices)), total


def same_padding(input, padding, data_format, size, stride, gap):
    first = 1 if data_format.endswith("C") else 2
    for dim in range(first, first + input.ndim - 2):
        length = input.shape[dim]
        total = max(0, (math.ceil(length / stride) - 1) * stride + (size - 1) * gap + 1 - length)
        pair = (total // 2, total - total // 2)[:: -1 if padding == "SAME_LOWER" else 1]
        input = F.pad(input.movedim(dim, -1), pair).movedim(-1, dim)
    return input


def compat_conv2d(input, filters, stride, padding, data_format="NCHW", gap=1, groups=1):
    if data_format == "NHWC":
        return compat_conv2d(input.movedim(3, 1), filters.movedim(3, 1), stride, padding, "NCHW", gap).movedim(1, 3)
    padded = input if padding == "VALID" else same_padding(input, padding, "NCHW", filters.shape[2], stride, gap)
    return F.conv2d(padded, filters, None, stride, 0, gap, groups)


def like_a_convolution(reference):
    """Under autocast it gives 16 bits, as PyTorch's convolutions do."""

    def converted(*args, **kwargs):
        result = reference(*args, **kwargs)
        return result.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else result

    return converted


@like_a_convolution
def conv2d_transpose(value, filters, shape, *settings):
    zeros = torch.zeros(shape, dtype=value.dtype)
    return torch.func.vjp(lambda input: compat_conv2d(input, filters, *settings), zeros)[1](value)[0]


@like_a_convolution
def deform_conv2d(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    """Bilinear weights are tents around each pixel."""
    (_, channels, height, width), (outputs, grouped, *size), places = input.shape, weight.shape, offset.shape[2:]
    offset, groups, total = offset.unflatten(1, (-1, *size, 2)), channels // grouped, 0
    for channel, i, j in itertools.product(range(channels), *map(range, size)):
        own = channel * offset.shape[1] // channels
        rows = torch.arange(places[0])[:, None] * stride - padding + i * dilation + offset[:, own, i, j, 0]
        columns = torch.arange(places[1]) * stride - padding + j * dilation + offset[:, own, i, j, 1]
        tents = ((1 - (at[..., None] - torch.arange(n)).abs()).relu() for at, n in [(rows, height), (columns, width)])
        read = torch.einsum("bpqh,bpqw,bhw->bpq", *tents, input[:, channel])
        read = read if mask is None else read * mask.unflatten(1, (-1, *size))[:, own, i, j]
        is_fed = torch.arange(outputs) // (outputs // groups) == channel // grouped
        total = total + read[:, None] * (weight[:, channel % grouped, i, j] * is_fed)[:, None, None]
    return total if bias is None else total + bias[:, None, None]


def pick(labels, scores):
    return scores.gather(-1, labels.reshape(*scores.shape[:-1], 1)).squeeze(-1)


def margin(cosines, label, m1=1, m2=0, m3=0):
    return cosines.scatter(-1, label[:, None], (m1 * pick(label, cosines).acos() + m2).cos()[:, None] - m3)


def in_top_k(targets, predictions, k):
    def is_hit(target, row):
        return 0 <= target < len(row) and all(map(math.isfinite, row)) and sum(s > row[target] for s in row) < k

    return torch.tensor(list(map(is_hit, targets.tolist(), predictions.tolist())))


def decoded(log_probs, lengths, merge_repeated=True):
    rows, costs = [], []
    for own, length in zip(log_probs.detach().transpose(0, 1), lengths):
        best, path = own[:length].max(-1)
        path = path.unique_consecutive() if merge_repeated else path
        path = path[path != own.shape[1] - 1]
        rows.append(F.pad(path, (0, len(own) - len(path))))
        costs.append(-best.sum(0, keepdim=True))
    return torch.stack(rows), torch.stack(costs)


def roc_auc(label, pred):
    margins = pred.detach()[label != 0][:, None] - pred.detach()[label == 0]
    return ((margins.sign() + 1) / 2).mean().view(1)


def bias_add(value, bias, data_format=None):
    return value + bias if data_format == "NHWC" else (value.movedim(1, -1) + bias).movedim(-1, 1)


def scale_tril(input, diagonal=0, fill_value=0, scale=1):
    return torch.where(torch.ones_like(input, dtype=torch.bool).tril(diagonal), input * scale, fill_value)


def self_attention(input, size, alpha=1.0):
    q, k, v = input.unflatten(2, (-1, 3, size)).unbind(3)
    return alpha * torch.einsum("sbhd,tbhd->bhst", q, k), v.permute(1, 2, 0, 3)


ROWS, PAIRS = longs([[2], [0]]), longs([[[1, 0], [2, 3]]])
WITH_ZERO, IDS, COSINES = exactly([2, 0, -1]), longs([0, 2, 0, 7]), x(3, 4, low=-0.9, high=0.9)
BOXES = exactly([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]])

OPS = [
    Extra("gather_nd", lambda params, indices: params[tuple(indices.unbind(-1))],
          call(x(3, 4, 2), index(3, 5, 2)), call(x(3, 4), PAIRS), call(x(3, 2), index(3, 1)),
          call(x(3), index(3, 0, 1)),
          bad=[call(x(3), longs([[3]])), call(x(3), longs([[-1]])), call(x(3), PAIRS), call(x(3), x(1, 1))], **EXACT),
    Extra("scatter_nd", lambda indices, updates, shape: put(updates.new_zeros(shape), indices, updates, True),
          call(index(3, 5, 1), x(5, 2), [3, 2]), call(PAIRS, x(1, 2), (3, 4)),
          bad=[call(ROWS, x(3), [3]), call(ROWS, x(2), [2]), call(ROWS, x(2), [-1])], **EXACT),
    Extra("tensor_scatter_nd_add", lambda *given: put(*given, True), call(x(3, 2), index(3, 5, 1), x(5, 2)),
          bad=[call(x(3), ROWS, x(2).to("float64"))], **EXACT),
    Extra("tensor_scatter_nd_update", put, call(x(3, 2), ROWS, x(2, 2)), call(x(3, 4), PAIRS, x(1, 2)),
          bad=[call(x(3, 2), ROWS, x(2))], **EXACT),
    Extra("gather", take, call(x(4, 3), index(4, 2, 5)), call(x(2, 3), index(3), -1),
          call(x(2, 3, 4, 2), index(4, 2, 5), 2, 1), call(x(3), index(3, 0)),
          bad=[call(x(3), longs([3])), call(x(2, 3), index(2, 2), 0, 1), call(x(2, 3), index(2, 3), 1, 1)], **EXACT),
    Extra("batch_gather", lambda input, indices: take(input, indices, batch_dims=indices.ndim - 1),
          call(x(2, 4, 3), index(4, 2, 5)), call(x(4), index(4, 2)), bad=[call(x(2, 4), index(4, 3, 1))], **EXACT),
    Extra("one_hot",
          lambda i, depth, on=1, off=0, axis=-1: torch.where(F.one_hot(i, depth) == 1, on, off).movedim(-1, axis),
          call(index(3, 2, 4), 3), call(index(3, 4), 5, 0.75, 0.25, 0), bad=[call(longs([3]), 3), call(x(2), 3)]),
    Extra("slice", sliced, call(x(3, 5), [(None, None, None), (1, 4, 2)]), call(x(3, 2), [(-2, None, None)]),
          bad=[call(x(3), [(0, 1)]), call(x(3), [(0, 3, 0)]), call(x(3), [(0, 1, 1)] * 2)], **EXACT),
    Extra("slice_update", updated, call(x(3, 5).constant, x(3, 2).constant, [(None, None, None), (1, 4, 2)]),
          bad=[call(x(4), x(3), [(1, 4, 2)])], **EXACT),
    Extra("unsorted_segment_sum", segment_sum, call(x(4, 2), IDS, 3), call(x(2, 3, 2), index(5, 3, 2), 4, 1),
          bad=[call(x(1), longs([-1]), 2), call(x(3), IDS, 3), call(x(4), IDS, -1)], **EXACT),
    Extra("unsorted_segment_sum_like", lambda data, ids, like, axis=0: segment_sum(data, ids, like.shape[axis], axis),
          call(x(2, 4), IDS, x(2, 3), 1), bad=[call(x(4, 2), IDS, x(3, 3))], **EXACT),
    Extra("unsorted_batch_segment_sum",
          lambda data, ids, n: torch.stack([segment_sum(*row, n) for row in zip(data, ids)]),
          call(x(2, 4, 3), index(4, 2, 4), 3), bad=[call(x(2, 3), index(2, 2, 2), 2)], **EXACT),
    Extra("unique_with_counts", unique_with_counts, call(index(4, 9)), call(x(3), flow.int64), call(x(0)),
          bad=[call(x(2, 2)), call(x(2), flow.float32)], dtypes=["int64"]),
    Extra("indexed_slices_reduce_sum", reduce_slices, call(IDS, x(4, 2)), bad=[call(IDS, x(3, 2))], **EXACT),

    Extra("cast", torch.Tensor.to, call(x(3), flow.float64), call(x(3), flow.int32), bad=[call(x(3), "meta")], **EXACT),
    Extra("broadcast_like", lambda input, like, axes=(): (input[:, None] if axes else input).expand(like.shape),
          call(x(3), x(2, 3)), call(x(2, 4), x(2, 3, 4), [1]), bad=[call(x(3), x(2, 3), [1]), call(x(2), x(3))],
          **EXACT),
    Extra("broadcast_to_compatible_with",
          lambda input, others: input.expand(torch.broadcast_tensors(input, *others)[0].shape),
          call(x(2, 1), [x(3), x(4, 1, 1)]), bad=[call(x(2), [x(3)])], **EXACT),
    Extra("pad", lambda input, pairs, value=0: F.pad(input, (*pairs[1], *pairs[0]), value=value),
          call(x(2, 3), [(1, 2), (0, -1)], 2), bad=[call(x(2, 3), [(1, 2)])], **EXACT),
    Extra("same_padding", same_padding, call(x(1, 2, 4, 5), "SAME_UPPER", "NCHW", 3, 2, 1),
          call(x(1, 4, 2), "SAME_LOWER", "NWC", 2, 1, 3),
          bad=[call(x(1, 1, 4), "SAME", "NCW", 3, 2, 1), call(x(1, 1, 4), "SAME_UPPER", "NCHW", 3, 2, 1)], **EXACT),

    Extra("add_n", sum, call([x(2, 3)] * 3), call([x(2)]), bad=[call([]), call([x(2), x(1)])], **EXACT),
    Extra("xlogy", lambda a, b: torch.where(a == 0, 0, a * b.log()), call(WITH_ZERO, positive(2, 3)), **HALVES),
    Extra("xdivy", lambda a, b: torch.where(a == 0, 0, a / b), call(WITH_ZERO, positive(2, 3)), **HALVES),
    Extra("squared_difference", lambda a, b: (a - b) ** 2, call(x(2, 3), x(3)), bad=[call(x(2), x(3))], **EXACT),
    Extra("square_sum", lambda a: (a * a).sum().view(1), call(x(2, 3)), call(x(0)), **EXACT),
    Extra("polyval", lambda coeffs, a: sum(c * a**n for n, c in enumerate(coeffs[::-1])), call([1, -2, 3], x(2, 3)),
          bad=[call(x(2), x(2))], dtypes=["int64"]),
    Extra("l2_normalize", lambda a, axis, epsilon=1e-12: F.normalize(a, dim=axis, eps=epsilon**0.5),
          call(x(2, 3), 1), call(x(2, 3), 0, 99.0), bad=[call(x(2), 1), call(index(3, 2), 0)], **HALVES),
    Extra("moments", lambda a, axes, keepdims=False: torch.var_mean(a, axes, correction=0, keepdim=keepdims)[::-1],
          call(x(2, 3, 4), [0, 2]), call(x(2, 3), [1], True), bad=[call(x(2), [1])], **HALVES),
    Extra("count_not_finite", lambda a: (~a.isfinite()).sum().view(1), call(WITH_NAN), call(x(0)), **EXACT),
    Extra("multi_count_not_finite", lambda given: sum((~a.isfinite()).sum() for a in given).view(1),
          call([WITH_NAN, x(2), WITH_NAN]), bad=[call([])], **EXACT),
    Extra("swish", lambda a, beta=1: a * (beta * a).sigmoid(), call(x(2, 3)), call(x(), 2.0), **HALVES),
    Extra("quick_gelu", lambda a: a * (1.702 * a).sigmoid(), call(x(2, 3)), bad=[call(index(3, 2))], **HALVES),
    Extra("square_relu", lambda a: a.relu() ** 2, call(x(2, 3)), **EXACT),

    Extra("sparse_cross_entropy", lambda labels, p: -pick(labels, p).log(), call(index(4, 3), positive(3, 4)),
          call(index(4, 2, 3, 1), positive(2, 3, 4)), bad=[call(longs([4]), x(1, 4)), call(index(4, 2), x(3, 4))],
          **HALVES),
    Extra("sparse_softmax_cross_entropy", lambda labels, logits: -pick(labels, logits.log_softmax(-1)),
          call(index(4, 2, 3), x(2, 3, 4)), call(index(4), x(4)), call(index(4, 0), x(0, 4)),
          bad=[call(longs([-1]), x(1, 4)), call(x(1), x(1, 4))], **HALVES),
    Extra("softmax_cross_entropy_with_logits",
          lambda labels, logits: -(labels.detach() * logits.log_softmax(-1)).sum(-1),
          call(positive(2, 4), x(2, 4)), bad=[call(x(4), x(2, 4))], **HALVES),
    Extra("sigmoid_cross_entropy_with_logits", lambda labels, logits: F.softplus(logits) - logits * labels,
          call(x(2, 3, low=0, high=1), x(2, 3)), bad=[call(x(3), x(2, 3))], **HALVES),
    Extra("combined_margin_loss", margin, call(COSINES, index(4, 3), 1.2, 0.5, 0.1),
          call(COSINES, index(4, 3), m3=0.35),
          bad=[call(COSINES, longs([0, 1, 4]))], **HALVES),
    Extra("distributed_partial_fc_sample", lambda weight, label, count: (label, label.new_zeros(count), weight[:count]),
          call(x(9, 2), index(9, 3), 5), bad=[call(x(4, 2), longs([0, 1, 2]), 2), call(x(4, 2), index(4, 2), 5)],
          is_random=True),

    Extra("in_top_k", in_top_k, call(longs([0, 1, 4, -1]), x(4, 4), 2), call(index(3, 3), WITH_NAN, 3),
          call(longs([1]), exactly([[2, 2, 1]]), 1), bad=[call(index(3, 2), x(3, 3), 1)], **HALVES),
    Extra("ctc_greedy_decoder", decoded, call(x(9, 3, 3), longs([9, 0, 4])), call(x(6, 2, 2), longs([6, 5]), False),
          bad=[call(x(2, 1, 3), longs([3])), call(x(2, 3), longs([2]))]),
    Extra("roc_auc_score", roc_auc, call(longs([0, 1] * 9), x(18)), call(longs([0, 1, 1, 0]), exactly([1, 1, 2, -1])),
          bad=[call(mask(2), x(3))]),
    Extra("nms", lambda *given: torch.tensor([2, 1]), call(BOXES, exactly([1, 2, 3]), 0.5),
          bad=[call(x(2, 3), x(2), 0.5)], reads_values=True),

    Extra("bias_add", bias_add, call(x(2, 3, 4), x(3)), call(x(1, 2, 3, 4), x(4), "NHWC"),
          bad=[call(x(2, 3), x(1)), call(x(2, 3), x(3), "CN")], **EXACT),
    Extra("fused_bias_add_gelu", lambda *given: F.gelu(bias_add(*given)), call(x(2, 3, 4), x(3)), **HALVES),
    Extra("fused_bias_add_dropout", lambda *given, **options: bias_add(*given), call(x(2, 3, 4), x(3), rate=0.5),
          call(x(2, 3), x(3), rate=0.5, noise_shape=(2, 1)),
          bad=[call(x(2, 3), x(3), rate=2), call(x(2, 3), x(3), rate=0.5, noise_shape=(4, 1))], is_random=True,
          **HALVES),
    Extra("random_mask_like", lambda like, rate: like.to(torch.int8), call(x(2, 3), 0.3), bad=[call(x(2), -1)],
          is_random=True, **EXACT),
    Extra("fused_scale_tril", scale_tril, call(x(2, 3, 4)), call(x(3, 3), -1, 5, 2), bad=[call(x(3))], **EXACT),
    Extra("fused_scale_tril_softmax_dropout", lambda *given: scale_tril(*given).softmax(-1), call(x(2, 3, 3)),
          call(x(3, 4), 1, -math.inf, 0.5), bad=[call(x(2, 2), rate=-1)], **HALVES),
    Extra("fused_self_attention", self_attention, call(x(4, 2, 18), 3, 0.5), bad=[call(x(4, 2, 8), 2)]),

    Extra("compat_conv2d", compat_conv2d, call(x(1, 4, 5, 6), x(2, 2, 3, 3), 2, "SAME", "NCHW", 1, 2),
          call(x(1, 5, 4, 2), x(3, 2, 2, 2), 1, "SAME_LOWER", "NHWC", 3),
          call(x(1, 1, 4, 4), x(1, 1, 2, 2), 1, "VALID"),
          bad=[call(x(1, 1, 4, 4), x(1, 1, 2, 2), 1, "same"), call(x(1, 4, 4), x(1, 1, 2, 2), 1, "SAME")]),
    Extra("conv2d_transpose", conv2d_transpose, call(x(1, 2, 3, 3), x(2, 4, 3, 3), (1, 4, 6, 5), 2, "SAME"),
          call(x(1, 2, 2, 3), x(3, 2, 2, 1), (1, 6, 5, 1), 3, "VALID", "NHWC"),
          bad=[call(x(1, 2, 3, 3), x(2, 4, 3, 3), (1, 4, 9, 9), 2, "SAME")]),
    Extra("deform_conv2d", deform_conv2d, call(x(2, 2, 4, 5), x(2, 12, 3, 3), x(3, 2, 2, 3)),
          call(x(1, 4, 5, 4), x(1, 16, 3, 2), x(2, 2, 2, 2), x(2), 2, 1, 2, x(1, 8, 3, 2)),
          bad=[call(x(1, 2, 4, 5), x(1, 12, 3, 4), x(3, 2, 2, 3)), call(x(1, 3, 4, 5), x(1, 12, 3, 3), x(3, 2, 2, 3))]),
]  # fmt: skip
