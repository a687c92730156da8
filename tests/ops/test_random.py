"""The generator: what it repeats, and how its numbers are distributed."""

import threading

import numpy as np
import pytest
import torch
from scipy import stats

import fluvial as flow
import fluvial.nn.functional as F

COUNT = 200_000
UNLIKELY = 1e-4  # the seeds are fixed, so no test is flaky
DRAWS = {
    "rand": lambda **options: flow.rand(COUNT, **options),
    "randn": lambda **options: flow.randn(COUNT, **options),
    "randint": lambda **options: flow.randint(9, (COUNT,), **options),
    "randperm": lambda **options: flow.randperm(99, **options),
    "bernoulli": lambda **options: flow.full((COUNT,), 0.5).bernoulli(**options),
    "multinomial": lambda **options: flow.ones(9).multinomial(99, True, **options),
    "uniform_": lambda **options: flow.empty(COUNT).uniform_(**options),
    "normal_": lambda **options: flow.empty(COUNT).normal_(**options),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def twice(draw, seed=0):
    flow.manual_seed(seed)
    return flow.stack([draw(), draw()])


@each_draw
def test_a_seed_decides_the_sequence(draw):
    first, second = sequence = twice(draw)
    assert flow.equal(sequence, twice(draw))
    assert not flow.equal(first, second) and not flow.equal(first, twice(draw, 1)[0])


@each_draw
def test_a_generator_of_ones_own_leaves_the_default_alone(draw):
    expected, before = twice(draw, 5)[0], flow.get_rng_state()
    assert flow.equal(draw(generator=flow.Generator().manual_seed(5)), expected)
    assert flow.equal(flow.get_rng_state(), before)


@each_draw
@pytest.mark.parametrize("static", [False, True])
def test_compiling_changes_no_number(draw, static):
    assert flow.allclose(twice(flow.compile(draw, static=static)), twice(draw), atol=1e-6)


@each_draw
def test_the_number_of_threads_changes_no_number(draw):
    threads, sequences = flow.get_num_threads(), []
    try:
        for count in 1, 3:
            flow.set_num_threads(count)
            sequences.append(twice(draw))
    finally:
        flow.set_num_threads(threads)
    assert flow.equal(*sequences)


def test_the_order_in_memory_changes_no_number():
    assert flow.equal(twice(flow.empty(5, 7).uniform_), twice(flow.empty(7, 5).t().uniform_))


def test_a_saved_state_resumes_the_sequence():
    flow.rand(3)
    state = flow.get_rng_state()
    assert flow.equal(flow.randn(9), flow.randn(9, generator=flow.Generator().set_state(state)))


def test_python_threads_never_share_a_draw():
    drawn = []
    threads = [threading.Thread(target=lambda: drawn.extend(flow.rand(4) for _ in range(50))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({tuple(draw.tolist()) for draw in drawn}) == 200


@pytest.mark.parametrize(
    "draw, distribution",
    [
        (lambda: flow.rand(COUNT), stats.uniform()),
        (lambda: flow.rand(COUNT, dtype=flow.float64), stats.uniform()),
        (lambda: flow.randn(COUNT), stats.norm()),
        (lambda: flow.randn(COUNT, dtype=flow.float64), stats.norm()),
        (lambda: flow.randn(COUNT, dtype=flow.complex64).abs().square(), stats.expon()),
        (lambda: flow.empty(COUNT).uniform_(-1, 3), stats.uniform(-1, 4)),
        (lambda: flow.empty(COUNT).normal_(2, 3), stats.norm(2, 3)),
        (lambda: flow.normal(flow.full((COUNT,), 2.0), flow.tensor(3.0)), stats.norm(2, 3)),
        (lambda: flow.empty(COUNT).log_normal_(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (lambda: flow.empty(COUNT).exponential_(4), stats.expon(scale=0.25)),
        (lambda: flow.empty(COUNT).cauchy_(1, 2).clamp(-300, 300), stats.cauchy(1, 2)),
        (lambda: flow.empty(COUNT, dtype=flow.int64).random_(-(2**63), None), stats.uniform(-(2.0**63), 2.0**64)),
        (lambda: flow.empty(COUNT).random_(), stats.uniform(0, 2**24)),
        (lambda: flow.randint(2**63 - 1, (COUNT,)), stats.uniform(0, 2.0**63)),
    ],
)
def test_continuous_distributions(draw, distribution):
    first, second = twice(draw).double().numpy()
    assert stats.kstest(first, distribution.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    "draw, weights",
    [
        (lambda: flow.randint(-2, 3, (COUNT,)) + 2, [1] * 5),
        (lambda: flow.empty(COUNT).random_(**{"from": 2, "to": 5}) - 2, [1] * 3),
        (lambda: flow.empty(COUNT).geometric_(0.5).clamp(max=3) - 1, [2, 1, 1]),
        (lambda: flow.poisson(flow.ones(COUNT)).clamp(max=2), [1, 1, np.e - 2]),
        (lambda: flow.binomial(flow.full((COUNT,), 2.0), flow.tensor(0.25)), [9, 6, 1]),
        (lambda: flow.tensor([1.0, 2.0, 5.0]).expand(COUNT, 3).multinomial(2)[:, 0], [1, 2, 5]),
        (lambda: flow.empty(COUNT).bernoulli_(0.2), [4, 1]),
        (lambda: F.dropout(flow.ones(COUNT), 0.25) > 0, [1, 3]),
        (lambda: flow.tensor([1.0, 2.0, 5.0]).multinomial(COUNT, True), [1, 2, 5]),
        (lambda: flow.tensor([1.0, 2.0, 5.0]).expand(COUNT, 3).multinomial(1).flatten(), [1, 2, 5]),
        (lambda: flow.stack([flow.randperm(4)[0] for _ in range(500)]), [1] * 4),
    ],
)
def test_discrete_distributions(draw, weights):
    counts = np.bincount(draw().long().numpy())
    assert stats.chisquare(counts, counts.sum() * np.array(weights) / sum(weights)).pvalue > UNLIKELY


def test_multinomial_without_replacement_repeats_nothing_and_takes_zeros_last():
    picks = flow.tensor([1.0, 0.0, 5.0, 2.0]).expand(99, 4).multinomial(4)
    assert all(sorted(row) == [0, 1, 2, 3] and row[-1] == 1 for row in picks.tolist())


@pytest.mark.parametrize("dtype", [flow.float16, flow.bfloat16])
def test_narrow_uniforms_never_round_up_to_one(dtype):
    assert flow.rand(COUNT, dtype=dtype).max() < 1


def test_dropout_uses_one_mask_forward_and_backward():
    x = flow.ones(999, requires_grad=True)
    result = F.dropout(x, 0.3)
    result.sum().backward()
    assert flow.equal(x.grad, result)


def test_a_float_may_be_the_seed():
    assert flow.manual_seed(2.5).initial_seed() == 2


def test_a_state_of_pytorchs_generator_gives_a_sequence_of_its_own():
    def first_draw(seed):
        flow.set_rng_state(flow.from_dlpack(torch.Generator().manual_seed(seed).get_state()))
        return flow.rand(()).item()

    assert first_draw(1) == first_draw(1) != first_draw(2)
