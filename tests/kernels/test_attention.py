import functools

import numpy as np
import pytest
import torch

from fluvial.backends.llvm import jit
from fluvial.backends.numpy.attention import attention, attention_grad
from fluvial.ir.target import AVX2, AVX512, NEON, SSE
from fluvial.kernels.attention import plan_attention, plan_attention_grad
from tests.kernels.harness import run

VARIANTS = [(AVX2, "float32"), (AVX512, "float32"), (NEON, "float64"), (SSE, "float64")]
each_variant = pytest.mark.parametrize(("target", "dtype"), VARIANTS, ids=["avx2", "avx512", "neon", "sse"])
REFERENCE = attention, attention_grad
NAMES = "out", "logsumexp", "dq", "dk", "dv"


def native(target):
    return functools.partial(plan_attention, target), functools.partial(plan_attention_grad, target)


def interleaved(shape, dtype):
    """An output whose heads lie side by side in each row."""
    return np.moveaxis(np.full((shape[-2], *shape[:-2], shape[-1]), 99, dtype), 0, -2)


def evaluate(planners, q, k, v, grad, mask=None, causal=False, scale=0.3, draws=None):
    def settings(extras):
        dropout = () if draws is None else (extras[-1], 0.4)
        return None if mask is None else extras[0], causal, scale, *dropout

    def forward(out, logsumexp, q, k, v, *extras):
        return planners[0](out, logsumexp, q, k, v, *settings(extras))

    def backward(dq, dk, dv, grad, q, k, v, out, logsumexp, *extras):
        mask, *rest = settings(extras)
        return planners[1](dq, dk, dv, grad, q, k, v, mask, out, logsumexp, *rest)

    extras = [extra for extra in (mask, draws) if extra is not None]
    saved = run(forward, interleaved(grad.shape, q.dtype), np.full(q.shape[:-1], 99, q.dtype), q, k, v, *extras)[:2]
    gradients = [interleaved(x.shape, q.dtype) for x in (q, k, v)]
    return dict(zip(NAMES, saved + run(backward, *gradients, grad, q, k, v, *saved, *extras)))


def check(target, *inputs, **settings):
    actual, expected = (evaluate(planners, *inputs, **settings) for planners in (native(target), REFERENCE))
    tolerance = 1000 * np.finfo(inputs[0].dtype).eps
    for name in NAMES:
        case = f"{name} of {[(x.shape, x.strides) for x in inputs]}, causal={settings.get('causal')}"
        np.testing.assert_allclose(actual[name], expected[name], tolerance, tolerance, err_msg=case)


def draw(rng, shape, dtype, layout="rows"):
    *batch, rows, columns = shape
    wide = rng.standard_normal((*batch, rows, 2 * columns)).astype(dtype)
    match layout:
        case "rows":
            return wide[..., columns:]
        case "columns":
            return np.ascontiguousarray(wide[..., columns:].mT).mT
        case "gaps":
            return wide[..., ::2]
        case "constant":
            return np.broadcast_to(np.array(0.5, dtype), shape)


def draw_inputs(rng, batch, queries, keys, size, value_size, dtype, layouts=("rows",) * 4):
    shapes = (queries, size), (keys, size), (keys, value_size), (queries, value_size)
    return [draw(rng, (*batch, *shape), dtype, layout) for shape, layout in zip(shapes, layouts)]


def draw_mask(rng, shape, dtype):
    stored = [size if rng.random() < 0.7 else 1 for size in shape]
    mask = draw(rng, stored, dtype, rng.choice(["rows", "columns", "gaps"]))
    mask[rng.random(stored) < 0.3] = mask[rng.random(stored[:-1]) < 0.1] = -np.inf
    return np.broadcast_to(mask, shape)


def draw_keys(rng, batch):
    """Any seed and stream, and positions on both sides of a carry into the counter's second word."""
    return np.concatenate(
        [rng.integers(-(2**63), 2**63, (*batch, 1, 2)), 2**34 - rng.integers(999, size=(*batch, 1, 1))], -1
    )


@each_variant
@pytest.mark.parametrize("drops", [False, True])
def test_odd_sizes_and_strides(target, dtype, drops):
    rng = np.random.default_rng(0)
    for _ in range(50 if drops else 150):
        queries, keys = map(int, rng.choice([0, 1, 1, 2, 3, 5, 16, 17, 30, 50, 128, 131, 270], 2))
        size, value_size = map(int, rng.choice([0, 1, 3, 8, 19, 32, 45], 2))
        batch = [(), (), (3,), (2, 1, 2), (0,)][rng.integers(5)]
        layouts = rng.choice(["rows", "columns", "gaps", "constant"], 4, p=[0.7, 0.1, 0.1, 0.1])
        inputs = draw_inputs(rng, batch, queries, keys, size, value_size, dtype, layouts)
        mask = draw_mask(rng, (*batch, queries, keys), dtype) if rng.random() < 0.5 else None
        check(target, *inputs, mask=mask, causal=rng.random() < 0.5, draws=draw_keys(rng, batch) if drops else None)


@each_variant
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [(650, 530), (300, 700)], ids=str)
def test_long_sequences_in_a_small_batch(target, dtype, causal, lengths):
    rng = np.random.default_rng(0)
    for draws in None, draw_keys(rng, (2,)):
        check(target, *draw_inputs(rng, (2,), *lengths, 12, 20, dtype), causal=causal, draws=draws)


@pytest.mark.parametrize("planners", [REFERENCE, native(AVX2)], ids=["numpy", "native"])
@pytest.mark.parametrize("causal", [False, True])
def test_against_pytorch(planners, causal):
    rng = np.random.default_rng(0)
    *inputs, grad = draw_inputs(rng, (2, 3), 37, 150, 8, 5, "float32")
    mask = None if causal else draw_mask(rng, (2, 3, 37, 150), "float32").copy()
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    out = torch.nn.functional.scaled_dot_product_attention(
        *tensors, None if causal else torch.tensor(mask), is_causal=causal, scale=0.3
    )
    expected = out.detach(), *torch.autograd.grad(out, tensors, torch.tensor(grad))
    actual = evaluate(planners, *inputs, grad, mask, causal)
    for name, value in zip(("out", "dq", "dk", "dv"), expected):
        np.testing.assert_allclose(actual[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("queries", [1, 20])
def test_hidden_queries_give_zeros(queries):
    inputs = draw_inputs(np.random.default_rng(0), (), queries, 200, 8, 8, "float32")
    results = evaluate(native(AVX2), *inputs, np.full((queries, 200), -np.inf, np.float32))
    assert (results.pop("logsumexp") == -np.inf).all()
    assert not any(result.any() for result in results.values())


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("culprit", range(4))
def test_nan_propagates(queries, culprit):
    inputs = draw_inputs(np.random.default_rng(0), (2,), queries, 200, 8, 8, "float32")
    inputs[culprit][0, -1, 3] = np.nan
    check(AVX2, *inputs)


@pytest.mark.parametrize("queries", [1, 20])
def test_large_scores_do_not_overflow(queries):
    q, k, v, grad = draw_inputs(np.random.default_rng(0), (), queries, 300, 8, 8, "float64")
    out = evaluate(native(SSE), q, k, v, grad, scale=1e6)["out"]
    np.testing.assert_allclose(out, v[(q @ k.T).argmax(1)])


def test_new_shapes_make_no_new_code():
    rng = np.random.default_rng(0)
    check(AVX2, *draw_inputs(rng, (), 1, 1, 1, 1, "float32"))
    before = jit.kernel_count()
    check(AVX2, *draw_inputs(rng, (2, 2), 260, 260, 4, 4, "float32"), causal=True)
    assert jit.kernel_count() == before
