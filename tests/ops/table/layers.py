import math

from tests.ops.rows import EXTREMES, Op, call, each, exactly, index, mask, positive, x

ANY_SHAPE = call(x(3, 37)), call(x()), call(x(0, 2))
FINITE = call(exactly([-90, -20, 0, 20, 90]))
IGNORED = exactly([2, -100, 0, 1], "int64")
REDUCTIONS = "none", "sum", "mean"
CLASSES = [call(x(4, 3), IGNORED, positive(3).constant, reduction=reduction) for reduction in REDUCTIONS]
CLASSES += call(x(4, 37), index(37, 4)), call(x(2, 3, 4), index(3, 2, 4), ignore_index=1), call(x(3), index(3))
CLASSES += call(x(0, 3), index(3, 0)), call(x(4, 3), IGNORED, None, False, -100), call(x(4, 3), IGNORED, reduce=False)
CLASSES += (call(exactly([[0, -math.inf, 1]]), exactly([2], "int64")),)
BAD_CLASSES = [call(x(2, 3), exactly(target, "int64")) for target in ([0, 3], [0, -1], [0], [[0], [1]])]
BAD_CLASSES += call(x(2, 3), x(2)), call(x(2, 3), index(3, 2), x(2)), call(x(2, 3), index(3, 2), reduction="max")
Q, KV = x(2, 4, 5, 8), x(2, 4, 7, 8)
BLIND_ROW = exactly([[1, 0, 1], [0, 0, 0]], "bool")
STATISTICS = x(3).constant, positive(3).constant
KINKS = call(exactly([-90, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 90]).constant)
OFFSETS = exactly([0, 2, 2, 6], "int64")
CHANCES, SIGNS = x(2, 3, low=0.05, high=0.95), exactly([1, -1, -1, 1], "int64")
LABELS = exactly([[1, 1, 3], [2, 3, 0], [0, 0, 0]], "int64")


def small(*shape):
    return x(*shape, low=-0.5, high=0.5)


OPS = [
    *each("F.relu F.silu F.leaky_relu", *ANY_SHAPE, FINITE, call(EXTREMES), call(x(5).constant, inplace=True)),
    *each("F.sigmoid F.tanh", *ANY_SHAPE, call(EXTREMES)),
    Op("F.gelu", *ANY_SHAPE, FINITE, call(x(3, 37), approximate="tanh"), call(*FINITE.args, approximate="tanh"),
       bad=[call(x(2), approximate="fast"), call(1.0)]),
    Op("F.dropout", *ANY_SHAPE, call(x(3), 0.5, False), call(x(3), 1.0), call(x(5).constant, inplace=True),
       bad=[call(x(2), 1.5), call(x(2), -0.1)], is_random=True),
    *each("F.relu6 F.hardtanh F.hardswish F.elu F.celu F.selu F.mish F.rrelu", call(x(3, 37)), KINKS,
          call(x(5).constant, inplace=True)),
    *each("F.hardshrink F.softshrink F.tanhshrink F.softsign F.logsigmoid", call(x(3, 37)), call(x()), KINKS),
    *each("F.relu_ F.hardtanh_ F.elu_ F.celu_ F.selu_ F.leaky_relu_ F.rrelu_", call(x(5).constant)),
    Op("F.hardsigmoid", call(x(3, 37).constant), KINKS),  # PyTorch rounds its slope to float32
    Op("F.threshold", call(x(3, 37), 1, -2), call(*KINKS.args, 3, 0)),
    Op("F.threshold_", call(x(5).constant, 1, 2)),
    Op("F.hardtanh", call(x(9), 0.5, 2.5), bad=[call(x(2), 1, 0)]),
    Op("F.celu", call(x(9), 0.4), bad=[call(x(2), 0.0)]),
    Op("F.softshrink", call(x(9), 1.5), bad=[call(x(2), -1.0)]),
    Op("F.rrelu", call(x(9), training=True), bad=[call(x(2), 0.5, 0.1)], is_random=True),
    Op("F.prelu", call(x(2, 3, 4), x(3)), call(x(), x(1)), bad=[call(x(2, 3), x(2)), call(x(2, 3), x(1, 3))]),
    Op("F.glu", call(x(3, 6)), call(x(4, 3), 0), bad=[call(x(3)), call(x()), call(x(2), 1)]),
    Op("F.softmin", call(x(3, 5), 1), call(x(), 0), bad=[call(x(2), 1)]),
    Op("F.gumbel_softmax", call(x(3, 5), 0.5), call(x(3, 5), hard=True, dim=0), is_random=True),
    *(Op(f"F.dropout{rank}d", call(x(2, 3, *[2] * rank)), call(x(2, 3, *[2] * rank), 0.5, False),
         bad=[call(x(2, 3, *[2] * rank), 1.5)], is_random=True) for rank in (1, 2, 3)),
    *each("F.alpha_dropout F.feature_alpha_dropout", call(x(2, 3, 4), 0.3, True), call(x(2, 3)),
          bad=[call(x(2, 3), -0.5)], is_random=True),
    Op("F.embedding", call(index(5, 2, 7), x(5, 3)), call(index(3, 9), x(3, 2), -1), call(index(5), x(5, 3)),
       call(index(5, 0), x(5, 3)), call(index(5, 2).to("int32"), x(5, 0)),
       bad=[call(exactly([5], "int64"), x(5, 3)), call(exactly([-1], "int64"), x(5, 3)), call(x(2), x(5, 3)),
            call(index(5, 2), x(5)), call(index(5, 2), x(5, 3), 5)],
       refused=[call(index(5, 2), x(5, 3), sparse=True)], unlike=["tangents"]),
    Op("F.embedding", call(index(3, 9), x(3, 2), scale_grad_by_freq=True), unlike=["tangents"]),
    Op("F.embedding_bag", call(index(5, 7), x(5, 19), OFFSETS), call(index(5, 3, 2), x(5, 3), padding_idx=1),
       call(index(5, 6), x(5, 3), OFFSETS, mode="sum", per_sample_weights=x(6), include_last_offset=True),
       call(index(5, 7), x(5, 3), OFFSETS, mode="max", padding_idx=-1),
       bad=[call(index(5, 7), x(5, 3)), call(index(5, 2, 2), x(5, 3), OFFSETS), call(index(5, 2), x(5, 3), OFFSETS),
            call(exactly([[5]], "int64"), x(5, 3)), call(index(5, 2, 2), x(5, 3), mode="min"),
            call(index(5, 2), x(5, 3), exactly([1], "int64")),
            call(index(5, 2, 2), x(5, 3), per_sample_weights=x(2, 2))],
       refused=[call(index(5, 2, 2), x(5, 3), sparse=True)]),
    Op("F.bilinear", call(x(2, 4, 3), x(2, 4, 2), x(5, 3, 2), x(5)), call(x(2), x(3), x(4, 2, 3)),
       bad=[call(x(2, 3), x(1, 2), x(5, 3, 2)), call(x(2), x(2), x(5, 3, 2)), call(x(3), x(2), x(5, 3, 2), x(4))]),
    Op("F.cosine_similarity", call(x(3, 5), x(3, 5)), call(x(2, 1, 3), x(4, 1), -1, 2.0),
       bad=[call(x(3), x(3)), call(x(2, 3), x(2, 4)), call(x(2, 3), x(2, 3), eps=-1.0)], unlike=["tangents"]),
    Op("F.pairwise_distance", call(x(3, 5), x(5)), call(x(2, 3), x(2, 3), 1.0, 0.1, True), bad=[call(x(2), x(3))]),
    Op("F.pdist", call(x(4, 3)), call(x(3, 2), 1.5), call(x(1, 2)), bad=[call(x(3)), call(x(3, 2), -1)]),
    Op("F.layer_norm", call(x(3, 37), (37,), x(37), x(37)), call(x(2, 3, 4), [3, 4], eps=0.5), call(x(0, 3), (3,)),
       call(x(4), (4,), bias=x(4).constant),
       bad=[call(x(2, 3), (2,)), call(x(2, 3), ()), call(x(2, 3), (3,), x(2)), call(x(3), (3,), x(3).to("float64"))]),
    Op("F.batch_norm", call(x(4, 3, 5, 2), *STATISTICS, x(3), x(3), True, 0.3), call(x(4, 3), *STATISTICS, x(3), x(3)),
       call(x(4, 3, 2), None, None, training=True), call(x(0, 3), *STATISTICS, training=True),
       call(x(2, 3, 4, 5).laid("channels_last"), *STATISTICS, eps=0.5),
       bad=[call(x(1, 3), None, None, training=True), call(x(4, 3), None, None), call(x(4, 2), *STATISTICS),
            call(x(4, 3), *STATISTICS, eps=-1.0), call(x(4, 3), x(3), None, training=True)]),
    *each("F.mse_loss F.l1_loss", *(call(x(3, 5), x(3, 5), reduction=reduction) for reduction in REDUCTIONS),
          call(x(), x()), call(x(0), x(0)), call(x(3), x(3), False), call(x(2, 3), x(2, 3), weight=positive(2, 3)),
          bad=[call(x(2), x(3)), call(x(2), x(2), reduction="max"), call(x(2), x(2), weight=x(3))]),
    Op("F.huber_loss", call(x(3, 5), x(3, 5)), call(x(9), x(9), "none", 2.0, positive(9)),
       bad=[call(x(2), x(2), delta=0.0), call(x(2), x(2), "max")]),
    Op("F.smooth_l1_loss", call(x(3, 5), x(3, 5), beta=2.0), call(x(9), x(9), reduce=False, beta=0.0),
       bad=[call(x(2), x(2), beta=-1.0)]),
    Op("F.binary_cross_entropy", call(CHANCES, CHANCES, positive(3).constant), call(CHANCES, CHANCES, reduction="none"),
       bad=[call(positive(30), x(30, low=0, high=1)), call(CHANCES, x(3))]),
    Op("F.binary_cross_entropy_with_logits", call(x(2, 3), CHANCES), call(*FINITE.args, x(5, low=0, high=1)),
       call(x(2, 3), CHANCES, positive(2, 1).constant, reduction="none", pos_weight=positive(3).constant),
       bad=[call(x(3), CHANCES), call(x(2, 3), CHANCES, x(4))]),
    Op("F.multilabel_soft_margin_loss", call(x(2, 3), CHANCES), call(x(2, 3), CHANCES, positive(3), reduction="none")),
    Op("F.soft_margin_loss", call(x(4), SIGNS), call(x(2, 4), SIGNS, reduction="none"), bad=[call(x(3), SIGNS)],
       unlike=["complex64", "complex128"]),
    Op("F.kl_div", call(x(2, 3), CHANCES, reduction="batchmean"), call(x(3), x(3), reduction="none", log_target=True)),
    Op("F.poisson_nll_loss", call(x(5), positive(5)), call(positive(9), positive(9), False, True, reduction="none")),
    Op("F.gaussian_nll_loss", call(x(2, 3), x(2, 3), positive(2)), call(x(3), x(3), 0.5, True, reduction="none"),
       bad=[call(x(30), x(30), x(30)), call(x(2, 3), x(2, 3), positive(3))]),
    Op("F.hinge_embedding_loss", call(x(4), SIGNS), call(x(2, 4), SIGNS, 2.0, reduction="none")),
    Op("F.margin_ranking_loss", call(x(4), x(4), SIGNS, 0.5, reduction="none"), bad=[call(x(2, 4), x(4), SIGNS)]),
    Op("F.cosine_embedding_loss", call(x(4, 3), x(4, 3), SIGNS, -0.5, reduction="none"),
       call(x(3), x(3), exactly(1).constant), bad=[call(x(4), x(4), SIGNS)]),
    Op("F.multi_margin_loss", call(x(4, 3), index(3, 4), 2, 0.5, positive(3).constant, reduction="none"),
       call(x(3), index(3)), bad=[call(x(4, 3), IGNORED), call(x(4, 3), index(3, 2)), call(x(3), index(3), 3)]),
    Op("F.multilabel_margin_loss", call(x(2, 4), exactly([[3, 0, -1, 1], [2, 2, 1, -1]], "int64"), reduction="none"),
       call(x(3), index(3, 3)), bad=[call(x(4), IGNORED), call(x(2, 3), index(3, 2))]),
    *each("F.triplet_margin_loss F.triplet_margin_with_distance_loss", call(x(4, 3), x(4, 3), x(4, 3)),
          call(x(5, 3), x(1, 3), x(5, 3), margin=3.0, swap=True, reduction="none"),
          bad=[call(x(3), x(3), x(3), margin=0.0), call(x(2, 3), x(3), x(3))]),
    Op("F.ctc_loss", call(x(9, 3, 4, low=-3, high=0), LABELS, (9, 6, 4), (3, 2, 0)),
       call(x(5, 2, 4), exactly([1, 1, 0, 2, 2], "int64").laid("contiguous"), (5, 2), (3, 2), 3, "none", True),
       call(x(4, 3), exactly([1, 2], "int64"), exactly(4, "int64"), exactly(2, "int64"), reduction="none"),
       bad=[call(x(9, 3, 4), LABELS, (10, 6, 4), (3, 2, 0)), call(x(9, 3, 4), LABELS, (9, 6, 4), (4, 2, 0)),
            call(x(9, 3, 4), LABELS, (9, 6), (3, 2)), call(x(9, 3, 4), LABELS, (9, 6, 4), (3, 2, 0), 4)],
       reads_values=True),
    Op("F.ctc_loss", call(x(6, 3, 4), LABELS, exactly([6, 5, 0], "int64"), exactly([3, 2, 0], "int64"))),
    Op("F.linear_cross_entropy", call(x(4, 2), x(3, 2), IGNORED, linear_bias=x(3), label_smoothing=0.1),
       call(x(4, 2), x(3, 5, 2), index(3, 4, 5), reduction="none"), bad=[call(x(4, 2), x(3, 3), IGNORED)]),
    Op("F.nll_loss", *CLASSES, bad=BAD_CLASSES),
    Op("F.cross_entropy", *CLASSES, call(x(4, 3), IGNORED, positive(3).constant, label_smoothing=0.2),
       call(x(2, 3, 4), positive(2, 3, 4), positive(3).constant, label_smoothing=0.1), call(x(3), positive(3)),
       bad=[*BAD_CLASSES, call(x(2, 3), index(3, 2), label_smoothing=2.0), call(x(2, 3), x(2, 3), ignore_index=0)]),
    Op("F.scaled_dot_product_attention", call(Q, KV, KV), call(Q, KV, KV, is_causal=True, scale=0.3),
       call(Q, KV, KV, mask(2, 1, 5, 7)), call(Q, KV, x(2, 4, 7, 3), x(5, 7)),
       call(x(2, 4), x(3, 4), x(3, 2), BLIND_ROW),
       call(Q, x(2, 2, 7, 8), x(2, 2, 7, 8), enable_gqa=True), call(Q, x(7, 8), x(4, 7, 8)),
       call(x(2, 4, 0, 8), KV, KV),
       call(Q, x(0, 8), x(0, 8)),
       bad=[call(Q, x(7, 3), KV), call(x(8), KV, KV), call(Q, KV.to("float64"), KV), call(Q, KV, KV, mask(4, 7)),
            call(Q, KV, KV, index(2, 5, 7)), call(Q, x(2, 3, 7, 8), x(2, 3, 7, 8), enable_gqa=True)]),
    Op("F.scaled_dot_product_attention", call(Q, KV, KV, dropout_p=0.3, is_causal=True), is_random=True),
    Op("F.multi_head_attention_forward",
       call(x(3, 2, 4), x(5, 2, 4), x(5, 2, 4), 4, 2, small(12, 4), x(12), x(1, 1, 4), x(1, 1, 4), True, 0.0,
            x(4, 4), x(4), attn_mask=mask(3, 5)),
       call(x(3, 4), x(5, 2), x(5, 3), 4, 2, None, None, None, None, False, 0.0, x(4, 4), None,
            use_separate_proj_weight=True, q_proj_weight=small(4, 4), k_proj_weight=small(4, 2).constant,
            v_proj_weight=x(4, 3), static_k=x(2, 5, 2), average_attn_weights=False),
       bad=[call(x(3, 4), x(3, 4), x(3, 4), *sizes, x(12, 4), None, None, None, False, 0.0, x(4, 4), None)
            for sizes in ((4, 3), (6, 2))]),
]  # fmt: skip
