"""OneFlow's ops on small inputs whose results are known, in the spellings that docs/from-oneflow.md gives."""

import subprocess
import sys

import numpy as np
import pytest

import fluvial as flow
from fluvial import extras as E
from fluvial import nn
from fluvial.nn import functional as F
from tests.ops.checks import leaves


def T(values):
    return flow.tensor(values, dtype=flow.float32)


def L(values):
    return flow.tensor(values)


def grad(function, values, direction=None):
    output = function(x := T(values).requires_grad_())
    return flow.autograd.grad(output, x, flow.ones_like(output) if direction is None else T(direction))[0]


SQUARE, TRIPLE, PATH = [[1, 2], [3, 4]], [1, 2, 3], flow.eye(3)[[1, 1, 2, 1], None] - 1.5
CASES = {
    "gather_nd": (lambda: flow.gather_nd(T(SQUARE), L([[1, 0]])), [3]),
    "scatter_nd": (lambda: flow.scatter_nd(L([[1], [1]]), T([2, 3]), [3]), [0, 5, 0]),
    "nd_update": (lambda: flow.tensor_scatter_nd_update(T(TRIPLE), L([[1]]), T([9])), [1, 9, 3]),
    "nd_update grad": (lambda: grad(lambda x: flow.tensor_scatter_nd_update(x, L([[1]]), T([9])), TRIPLE), [1, 0, 1]),
    "nd_add": (lambda: E.tensor_scatter_nd_add(T(TRIPLE), L([[1]]), T([9])), [1, 11, 3]),
    "gather": (lambda: E.gather(T([5, 6, 7]), L([2, 0])), [7, 5]),
    "slice": (lambda: flow.slice(flow.arange(4), [(1, 4, 2)]), [1, 3]),
    "slice_update": (lambda: flow.slice_update(flow.arange(4), L([8, 9]), [(1, 4, 2)]), [0, 8, 2, 9]),
    "slice_update grad": (lambda: grad(lambda u: flow.slice_update(T(TRIPLE), u, [(0, 3, 2)]), [8, 9], TRIPLE), [1, 3]),
    "reverse": (lambda: flow.flip(T([1, 2]), [0]), [2, 1]),
    "broadcast_like": (lambda: flow.broadcast_like(T([1, 2]), flow.ones(2, 3), [1]), [[1, 1, 1], [2, 2, 2]]),
    "compatible": (lambda: L(E.broadcast_to_compatible_with(flow.ones(2, 1), [flow.ones(3)]).shape), [2, 3]),
    "elem_cnt": (lambda: L(flow.Size(flow.ones(2, 3, 4).size(axis) for axis in (0, 2)).numel()), 8),
    "sync_dynamic_resize": (lambda: T([4, 5, 6]).narrow(0, 0, L([2]).item()), [4, 5]),
    "one_hot": (lambda: (E.one_hot(L([1]), 3, 5), F.one_hot(L([1]), 3, on_value=5)), ([[0, 5, 0]], [[0, 5, 0]])),
    "pad": (lambda: E.pad(T([1]), [(1, 2)]), [0, 1, 0, 0]),
    "same_padding": (lambda: E.same_padding(flow.ones(1, 1, 4), "SAME_UPPER", "NCW", 3, 2, 1), [[[1, 1, 1, 1, 0]]]),
    "indexed_slices": (lambda: E.indexed_slices_reduce_sum(L([2, 2]), T([[1], [3]])), ([2, 0], [[4], [0]], [1])),
    "add_n": (lambda: E.add_n([T([1]), T([2]), T([3])]), [6]),
    "floordiv and mod": (lambda: (flow.floor_divide(L(-7), 2), flow.remainder(T(-7), 2)), (-4, 1)),
    "xlogy and xdivy": (lambda: (E.xlogy(T(2), T(3)), E.xdivy(T(0), T(0))), (2.197225, 0)),
    "their grads at 0": (lambda: [grad(lambda x, f=f: f(x, T(3)), 0) for f in (E.xlogy, E.xdivy)], (0, 0)),
    "squares": (lambda: (E.squared_difference(T(1), T(4)), E.square_sum(T([3, 4]))), (9, [25])),
    "polyval": (lambda: (E.polyval(TRIPLE, T(2)), E.polyval([], T([2]))), (11, [0])),
    "l2_normalize": (lambda: E.l2_normalize(T([3, 4]), 0), [0.6, 0.8]),
    "l2_normalize grad": (lambda: grad(lambda x: E.l2_normalize(x, 0), [3, 4], [1, 0]), [0.128, -0.096]),
    "segment_sum": (lambda: E.unsorted_segment_sum(T(TRIPLE), L([0, 2, 0]), 3), [4, 0, 2]),
    "batch_segment_sum": (lambda: E.unsorted_batch_segment_sum(T([[1, 2]]), L([[1, 1]]), 2), [[0, 3]]),
    "in_top_k": (lambda: L([1]).in_top_k(T([[0.5, 0.5, 0.1]]), 1), [True]),
    "top_k": (lambda: flow.topk(T([1, 9, 5]), 2).indices, [1, 2]),
    "reductions": (lambda: (flow.logsumexp(T(TRIPLE), 0), flow.linalg.vector_norm(T([3, 4]))), (3.407606, 5)),
    "count_not_finite": (lambda: E.count_not_finite(T([1, flow.inf, flow.nan])), [2]),
    "moments": (lambda: E.moments(T(TRIPLE), [0]), (2, 0.666667)),
    "matmul": (lambda: flow.matmul(T([[1, 2]]), T([[3, 4]]), transpose_b=True, alpha=2.0), [[22]]),
    "matmul of a transpose": (lambda: flow.matmul(T([[1, 2]]), T([[3]]), True), [[3], [6]]),
    "sparse_cross_entropy": (lambda: E.sparse_cross_entropy(L(1), T([0.25, 0.75])), 0.287682),
    "soft labels": (lambda: E.softmax_cross_entropy_with_logits(T([0.5, 0.5, 0]), T(TRIPLE)), 1.907606),
    "sparse_softmax": (lambda: F.sparse_softmax_cross_entropy(L([2]), T([TRIPLE])), [0.407606]),
    "sparse_softmax grad": (
        lambda: grad(lambda x: F.sparse_softmax_cross_entropy(L([2]), x), [TRIPLE]), [[0.090031, 0.244728, -0.334759]]
    ),
    "sigmoid": (lambda: E.sigmoid_cross_entropy_with_logits(T(1), T(2)), 0.126928),
    "smooth_l1": (lambda: F.smooth_l1_loss(T([2]), T([0]), reduction="none"), [1.5]),
    "margin": (lambda: nn.CombinedMarginLoss(1, 0.5, 0.1)(T([[0.5]]), L([0])), [[-0.076403]]),
    "margin grad": (lambda: grad(lambda x: E.combined_margin_loss(x, L([0]), 1, 0.5, 0.1), [[0.5]]), [[1.154379]]),
    "margin grad at 1": (lambda: grad(lambda x: E.combined_margin_loss(x, L([0]), 1, 0.5), [[1, 1]]), [[0, 1]]),
    "ctc_greedy_decoder": (lambda: F.ctc_greedy_decoder(PATH, L([4])), ([[1, 1, 0, 0]], [[2]])),
    "bias_add": (lambda: E.bias_add(T([[1, 2]]), T([10, 20])), [[11, 22]]),
    "bias_add_gelu": (lambda: E.fused_bias_add_gelu(T([[0.5]]), T([0.5])), [[0.841345]]),
    "bias_add_dropout": (lambda: E.fused_bias_add_dropout(flow.ones(99, 1), T([1]), rate=0.5).unique(), [0, 4]),
    "no dropout": (lambda: E.fused_bias_add_dropout(T([[1]]), T([1]), rate=0.5, training=False), [[2]]),
    "scale_tril": (lambda: E.fused_scale_tril(T(SQUARE), scale=2), [[2, 0], [6, 8]]),
    "tril_softmax": (
        lambda: E.fused_scale_tril_softmax_dropout(T(SQUARE), scale=2), [[0.880797, 0.119203], [0.119203, 0.880797]]
    ),
    "self_attention": (
        lambda: E.fused_self_attention(T([[TRIPLE], [[4, 5, 6]]]), 1), ([[[[2, 5], [8, 20]]]], [[[[3], [6]]]])
    ),
    "softmax_grad": (lambda: grad(lambda x: x.softmax(0), np.log([0.25, 0.75]), [1, 0]), [0.1875, -0.1875]),
    "swish and mish": (lambda: (E.swish(T(1), 2), flow.mish(T(1))), (0.880797, 0.865098)),
    "same conv": (lambda: L(E.compat_conv2d(flow.ones(1, 1, 5, 5), flow.ones(1, 1, 3, 3), 2, "SAME").size(2)), 3),
    "ordinal": (lambda: E.CategoricalOrdinalEncoder(2)(L([7, 3, 7, 0])), [1, 2, 1, 0]),
    "fused batch norm": (lambda: nn.FusedBatchNorm1d(1)(T([[1], [3]]), T([[0.5]] * 2)), [[0], [1.499995]]),
    "pixel_shuffle": (lambda: nn.PixelShuffle(None, 2, 1)(T([[[[0, 1]], [[2, 3]]]])), [[[[0, 1], [2, 3]]]]),
    "roc_auc_score": (lambda: flow.roc_auc_score(T([0, 0, 1, 1]), T([0.1, 0.4, 0.35, 0.8])), [0.75]),
    "old names": (lambda: (flow.repeat(T([1]), 2), T([1.5]).cast(flow.int64), T([1]).softsign()), ([1, 1], [1], [0.5])),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_value(name):
    compute, expected = CASES[name]
    for got, wanted in zip(leaves(compute()), expected if isinstance(expected, tuple) else [expected], strict=True):
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got.double().tolist(), np.array(wanted, float), atol=2e-6)


def test_partial_fc_keeps_every_label_and_varies_the_others():
    weight, label, others = flow.randn(20, 2, requires_grad=True), L([13, 1, 13]), set()
    for _ in range(20):
        mapped, sampled, rows = E.distributed_partial_fc_sample(weight, label, 5)
        assert sampled[mapped].equal(label) and rows.equal(weight[sampled]) and len(sampled.unique()) == 5
        others.update(sampled[2:].tolist())
    assert len(others) > 10 and not others & {1, 13}
    assert flow.autograd.grad(rows.sum(), weight)[0][:, 0].nonzero()[:, 0].equal(sampled.sort().values)


@pytest.mark.parametrize("wrap", [lambda f: f, flow.compile], ids=["eager", "compiled"])
def test_ordinals_follow_first_sight_through_collisions_and_a_full_table_changes_nothing(wrap):
    encoder, seen, rng = E.CategoricalOrdinalEncoder(16), {0: 0}, np.random.default_rng(0)
    for keys in rng.integers(-8, 9, (9, 2, 5)) * 16:
        assert wrap(encoder)(L(keys)).flatten().tolist() == [seen.setdefault(key, len(seen)) for key in keys.flat]
    before = encoder.table.clone()
    with pytest.raises(RuntimeError, match="full at 16"):
        encoder(flow.arange(1, 9))
    assert encoder.table.equal(before) and encoder.size.item() == len(seen) - 1


def test_a_mask_drops_its_share_and_broadcasts_its_noise():
    flow.manual_seed(0)
    mask = E.random_mask_like(flow.empty(4000, 3), 0.25, noise_shape=(4000, 1))
    assert abs(mask.float().mean().item() - 0.75) < 0.03 and mask[:, 0].equal(mask[:, 2])


def test_deformable_convolution_without_offsets_is_convolution_and_learns_them():
    x, weight, offset = flow.randn(2, 4, 6, 7), flow.randn(6, 2, 3, 2), flow.zeros(2, 12, 3, 4, requires_grad=True)
    result = F.deform_conv2d(x, offset, weight, None, (2, 2), (1, 1))
    flow.testing.assert_close(result, F.conv2d(x, weight, None, 2, 1, groups=2))
    assert flow.autograd.grad(result.sum(), offset)[0].abs().mean() > 0.1


def test_offloading_a_cpu_tensor_only_warns():
    with pytest.warns(UserWarning, match="CPU already"):
        (x := T([1])).offload()
    assert not x.is_offloaded() and x.item() == 1


def test_a_program_that_needs_no_extras_never_loads_or_lists_them():
    program = """
import sys, fluvial as flow
flow.optim.AdamW(flow.nn.Linear(2, 2).parameters()).step()
assert not [name for name in sys.modules if name.startswith(("fluvial.extras", "fluvial.vision", "google", "xxhash"))]
flow.gather_nd, flow.nn.QatConv1d
assert "gather_nd" not in dir(flow) + flow.__all__ and "QatConv1d" not in dir(flow.nn)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
