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

OPS = [
    *each("F.relu F.silu F.leaky_relu", *ANY_SHAPE, FINITE, call(EXTREMES), call(x(5).constant, inplace=True)),
    *each("F.sigmoid F.tanh", *ANY_SHAPE, call(EXTREMES)),
    Op("F.gelu", *ANY_SHAPE, FINITE, call(x(3, 37), approximate="tanh"), call(*FINITE.args, approximate="tanh"),
       bad=[call(x(2), approximate="fast"), call(1.0)]),
    Op("F.dropout", *ANY_SHAPE, call(x(3), 0.5, False), call(x(3), 1.0), call(x(5).constant, inplace=True),
       bad=[call(x(2), 1.5), call(x(2), -0.1)], is_random=True),
    Op("F.embedding", call(index(5, 2, 7), x(5, 3)), call(index(3, 9), x(3, 2), -1), call(index(5), x(5, 3)),
       call(index(5, 0), x(5, 3)), call(index(5, 2).to("int32"), x(5, 0)),
       bad=[call(exactly([5], "int64"), x(5, 3)), call(exactly([-1], "int64"), x(5, 3)), call(x(2), x(5, 3)),
            call(index(5, 2), x(5)), call(index(5, 2), x(5, 3), 5)],
       refused=[call(index(5, 2), x(5, 3), **{name: True}) for name in ("max_norm", "scale_grad_by_freq", "sparse")],
       unlike=["tangents"]),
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
]  # fmt: skip
