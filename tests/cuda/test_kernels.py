"""The GPU's kernels at sizes that take several warps, blocks and stages, which the op table's samples never do."""

import pytest

import fluvial as flow
import fluvial.nn.functional as F
from tests.cuda.checks import same_on_both
from tests.cuda.conftest import only_emulated
from tests.cuda.emulator import cublas, emulated_cudnn

pytestmark = pytest.mark.filterwarnings("error::fluvial.cuda.HostFallbackWarning")


def drawn(device, *shape, dtype=flow.float32):
    return flow.randn(shape, device=device).to(dtype).requires_grad_()


def with_gradients(result, *inputs):
    return result, flow.autograd.grad(result, inputs, flow.rand_like(result))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((70001,), 0), ((3, 9001), 1), ((9001, 3), 0), ((301, 33), 1), ((33, 301), 0), ((5, 67, 19), (0, 2)), ((0, 4), 0)],
)
@same_on_both
def test_reductions(device, shape, dim):
    x = drawn(device, *shape)
    found = [x.double().sum(dim), x.mean(dim), (x > 3).any(dim), (x * 9).long().sum(dim)]
    return [*found, x.amax(dim), x.var(dim), x.logsumexp(dim)] if x.numel() else found


@pytest.mark.parametrize("shape", [(301, 7), (9, 257), (2, 20011)])
@same_on_both
def test_rows(device, shape):
    x, weight = drawn(device, *shape), drawn(device, shape[1])
    targets = flow.randint(shape[1], shape[:1], device=device)
    normed = with_gradients(F.layer_norm(x, shape[1:], weight), x, weight)
    return normed, x.argmax(1), with_gradients(x.softmax(1), x), with_gradients(F.cross_entropy(x, targets), x)


@pytest.mark.parametrize(("shape", "dim"), [((2, 3001), 1), ((700, 5), 1), ((600, 3), 0)])
@same_on_both
def test_scans_and_sorts(device, shape, dim):
    x = drawn(device, *shape, dtype=flow.float64)
    tied = x.detach().round().masked_fill(x > 2, flow.nan)
    sorts = tied.sort(dim=dim, stable=True), tied.sort(dim=dim, stable=True, descending=True), x.topk(3, dim)
    return with_gradients(x.cumsum(dim), x), x.cummax(dim), x.logcumsumexp(dim), sorts


@pytest.mark.parametrize("is_deterministic", [False, True])
@same_on_both
def test_repeated_indices(device, is_deterministic):
    table, rows = drawn(device, 11, 37), flow.randint(11, (901,), device=device)
    flow.use_deterministic_algorithms(is_deterministic)
    try:
        latest = flow.zeros(11, device=device).scatter(0, rows, flow.arange(901.0, device=device))
        return with_gradients(F.embedding(rows, table), table), latest, rows.bincount()
    finally:
        flow.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [flow.float32, flow.bfloat16, flow.complex64, flow.int32])
@same_on_both
def test_products_of_every_layout(device, dtype):
    def matrices(*shape):
        whole = flow.randint(-3, 4, shape, device=device).to(dtype)
        return (
            whole,
            whole.mT.contiguous().mT,
            whole.repeat_interleave(2, -1)[..., ::2],
            whole[..., :1, :].expand(shape),
        )

    sizes = [((5, 7), (7, 3)), ((2, 5, 7), (7, 3)), ((5, 7), (2, 7, 1)), ((2, 1, 1, 7), (3, 7, 4)), ((2, 3, 1), (1, 4))]
    return [a @ b for left, right in sizes for a in matrices(*left) for b in matrices(*right)]


def convolved(device, dims):
    x, weight, bias = drawn(device, 2, 4, *[7] * dims), drawn(device, 6, 2, *[3] * dims), drawn(device, 6)
    return with_gradients(getattr(F, f"conv{dims}d")(x, weight, bias, 2, 1, 2, 2), x, weight, bias)


def attended(device, dtype):
    q, k, v = (drawn(device, 2, 37, 3, 16, dtype=dtype) for _ in range(3))
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return with_gradients(F.scaled_dot_product_attention(*heads, is_causal=True), q, k, v)


test_convolution = pytest.mark.parametrize("dims", [1, 2, 3])(same_on_both(convolved))
test_attention = pytest.mark.parametrize("dtype", [flow.float32, flow.float16])(same_on_both(attended))


@only_emulated
def test_cudnn_takes_convolution_and_attention():
    with emulated_cudnn() as executed:
        for dims in 1, 2:
            same_on_both(convolved)(dims=dims)
        same_on_both(attended)(dtype=flow.bfloat16)
    assert set(executed) == {"conv_fprop", "conv_dgrad", "conv_wgrad", "sdpa", "sdpa_backward"}


@only_emulated
def test_tf32_follows_its_switch():
    x, used = flow.ones(2, 2, device="cuda"), []
    for allowed in True, False:
        flow.backends.cuda.matmul.allow_tf32 = allowed
        assert (x @ x).sum() == 8
        used.append((cublas.settings["compute"], flow.get_float32_matmul_precision()))
    assert used == [(77, "high"), (68, "highest")]


def test_random_numbers_are_the_cpus():
    def draws(device):
        flow.manual_seed(3)
        ones = flow.ones(999, device=device)
        return [flow.rand(999, device=device), F.dropout(ones), flow.randperm(99, device=device), flow.randn_like(ones)]

    assert all(flow.equal(a.cpu(), b) for a, b in zip(draws("cuda"), draws("cpu")))


def test_offsets_have_64_bits():
    far = flow.cuda.ByteTensor([7]).expand(2**31 + 8)
    assert far.gather(0, flow.tensor([2**31 + 7], device="cuda")).item() == 7
    assert flow.arange(2**40, 2**40 + 3, device="cuda").sum().item() == 3 * 2**40 + 3
