"""Changes of layout and of placement, and crossings between local and global tensors."""

import itertools
import pickle

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import (
    ALL,
    ALL_BUT_FIRST,
    COMPILERS,
    FIRST,
    LAST,
    RANK,
    REVERSED,
    WORLD,
    B,
    P,
    S,
    assert_close,
    counting,
    sample,
    spread,
)

SBPS = S(0), S(1), B, P
PAIRS = list(itertools.product(SBPS, repeat=2))
several_ranks = pytest.mark.skipif(WORLD == 1, reason="needs more than one rank")


def assert_holds(tensor, whole, sbp, placement):
    assert (tensor.sbp, tensor.placement, tensor.dtype) == ((sbp,), placement, whole.dtype)
    np.testing.assert_array_equal(tensor.numpy(), whole.numpy())
    ranks, piece = placement.ranks.tolist(), tensor.to_local()
    if RANK not in ranks:
        assert piece.shape == (0,) * whole.ndim
    elif sbp != P:
        parts = [whole.numpy()] * len(ranks) if sbp == B else np.array_split(whole.numpy(), len(ranks), SBPS.index(sbp))
        np.testing.assert_array_equal(piece.numpy(), parts[ranks.index(RANK)])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "bool", "int64", "uint8", "complex64"])
def test_every_change_of_sbp(dtype):
    for shape, (source, target) in itertools.product([(7, 5), (1, 2), (0, 3)], PAIRS):
        whole = flow.tensor(np.arange(np.prod(shape)).reshape(shape) % 11).to(getattr(flow, dtype))
        assert_holds(spread(whole, source).to_global(sbp=target), whole, target, ALL)


@pytest.mark.parametrize("shape", [(7, 5), (1, 2)], ids=str)
def test_every_move_between_placements(shape):
    whole, weights = flow.tensor(sample(*shape)), sample(*shape, seed=1)
    for (start, end), (source, target) in itertools.product(
        itertools.permutations([ALL, FIRST, REVERSED, ALL_BUT_FIRST], 2), PAIRS
    ):
        x = spread(whole, source, start).requires_grad_()
        moved = x.to_global(end, target)
        assert_holds(moved.detach(), whole, target, end)
        moved.backward(spread(weights, target, end))
        assert_holds(x.grad, flow.tensor(weights), source, start)


def test_scalars_and_strided_pieces_move():
    for source, target in itertools.product([B, P], repeat=2):
        assert spread(2.5, source, ALL_BUT_FIRST).to_global(FIRST, target).item() == 2.5
    for source, target in PAIRS:
        assert_close(spread(sample(7, 10), source).t()[::2].to_global(sbp=target), sample(7, 10).T[::2])


@several_ranks
def test_each_change_uses_the_fitting_collective():
    names = {(S(0), B): "all_gather", (S(1), B): "all_gather", (P, B): "all_reduce"}
    names |= {(P, S(0)): "reduce_scatter", (P, S(1)): "reduce_scatter"}
    names |= {(S(0), S(1)): "all_to_all", (S(1), S(0)): "all_to_all"}
    for source, target in PAIRS:
        x = spread(sample(7, 5), source)
        with counting() as made:
            x.to_global(sbp=target)
        assert made == ({names[source, target]: 1} if (source, target) in names else {})


@several_ranks
def test_partial_sums_pass_through_linear_ops_but_do_not_grow():
    x, y = spread(sample(4, 1), P), spread(sample(4, 1, seed=1), P)
    with counting() as made:
        total = (-(x + y) * 3).t().sum(1)
    assert total.sbp == (P,) and not made
    assert (x * spread(sample(4, 64), B)).sbp != (P,)
    flags = flow.tensor([True]).to_global(ALL, P)
    assert flags.sum().item() == 1


def test_a_converted_tensor_has_memory_of_its_own():
    for (source, target), placement in itertools.product(PAIRS, [ALL, FIRST]):
        x = spread(sample(4, 3), source)
        x.to_global(placement, target, copy=True).zero_()
        assert_close(x, sample(4, 3))
    assert x.to_global(ALL, x.sbp) is x


def test_to_local_shares_memory():
    x = flow.zeros(5, placement=ALL, sbp=S(0))
    x.to_local().add_(1)
    x.to_local(copy=True).add_(1)
    assert x.tolist() == [1] * 5


@several_ranks
def test_grad_sbp_decides_how_the_gradient_flows_back():
    for grad_sbp, expected in (None, P), (B, B), (S(1), S(1)):
        x, seen = spread(sample(4, 6), B).requires_grad_().clone(), []
        x.register_hook(lambda grad, seen=seen: seen.append(grad.sbp))
        (x.to_global(grad_sbp=grad_sbp) @ spread(sample(6, 6), S(1))).square().sum().backward()
        assert seen == [(expected,)]


@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize("placement", [ALL, ALL_BUT_FIRST], ids=["all", "some"])
def test_local_work_on_pieces_has_derivatives_of_any_order(mode, placement):
    cube = COMPILERS[mode](lambda x: (x.to_local() ** 3).to_global(placement, S(0)))
    for seed in range(2):
        array = sample(7, 2, seed=seed)
        x = spread(array, S(0), placement).requires_grad_()
        assert_close(flow.autograd.grad(cube(x).sum(), x)[0], 3 * array**2)
        (slope,) = flow.autograd.grad(cube(x).sum(), x, create_graph=True)
        assert_close(flow.autograd.grad(slope.sum(), x)[0], 6 * array)


def test_gradients_across_the_crossing_are_those_of_the_sum_over_ranks():
    shared = spread(np.ones(3), B).requires_grad_()
    (shared.to_local() * (RANK + 1)).sum().backward()
    assert_close(shared.grad, np.full(3, WORLD * (WORLD + 1) / 2))
    for sbp, expected in (P, 2), (B, 2 * (RANK == 0)), (S(0), 2):
        own = flow.ones(3, requires_grad=True)
        (own.to_global(ALL, sbp) * 2).sum().backward()
        assert own.grad.tolist() == [expected] * 3


def test_a_static_plan_replays_a_crossing_of_equal_pieces():
    traces = []

    @flow.compile(static=True)
    def total(piece):
        traces.append(None)
        return piece.to_global(ALL, P, check_meta=False).to_global(sbp=B).to_local()

    for value in 1.0, 2.0, 3.0:
        piece = flow.full((2,), value, requires_grad=True)
        result = total(piece)
        result.sum().backward()
        assert result.tolist() == [value * WORLD] * 2 and piece.grad.tolist() == [WORLD] * 2
    assert len(traces) == 1


def test_a_static_plan_sees_another_rank_change_its_shape():
    joined = flow.compile(lambda piece: piece.to_global(ALL, S(0)) * 2, static=True)
    for rows in 2 * WORLD, 2 * WORLD - 1, 2 * WORLD:
        assert_close(joined(flow.tensor(np.array_split(sample(rows), WORLD)[RANK])), 2 * sample(rows))


@pytest.mark.parametrize("sbp", [S(0), S(1), S(2), B, P], ids=str)
def test_conversions_under_vmap(sbp):
    array, seen = sample(3, 5, 4), []

    def member(x):
        seen.append((x.is_global, x.placement, x.sbp))
        piece = x.to_global(ALL_BUT_FIRST, S(1)).to_local()
        return piece.sin().to_global(ALL_BUT_FIRST, S(1)).to_global(ALL, S(0))

    x = spread(array, sbp).requires_grad_()
    result = flow.vmap(member)(x)
    assert seen == [(True, ALL, ({S(0): B, S(1): S(0), S(2): S(1)}.get(sbp, sbp),))]
    assert result.sbp == (S(1),)
    assert_close(result, np.sin(array))
    assert_close(flow.autograd.grad(result.sum(), x)[0], np.cos(array))


@pytest.mark.parametrize("mode", COMPILERS)
def test_a_pipeline_step_updates_each_stage(mode):
    first, last = spread(np.ones(2), B, FIRST).requires_grad_(), spread(np.ones(2), B, LAST).requires_grad_()

    @COMPILERS[mode]
    def step():
        grads = flow.autograd.grad(((first * 2).to_global(LAST) * last).sum(), [first, last])
        with flow.no_grad():
            first.sub_(grads[0] / 4)
            last.sub_(grads[1] / 4)

    stale = first.detach()[:1]
    for expected in 0.5, 0.25, 0.125:
        step()
        assert first.tolist() == last.tolist() == [expected] * 2 and stale.item() == expected


@pytest.mark.parametrize("sbp", SBPS, ids=str)
def test_factories_give_what_local_ones_do(sbp):
    factories = [
        lambda **where: flow.full((5, 3), 2, **where),
        lambda **where: flow.eye(5, 3, **where),
        lambda **where: flow.randn(5, 3, **where),
        lambda **where: flow.randint(9, (5, 3), **where),
        lambda **where: flow.tensor(sample(5, 3), **where),
        lambda **where: flow.Tensor(sample(5, 3), **where),
        lambda **where: flow.empty_strided((5, 3), (1, 5), **where).zero_(),
    ]
    for placement in ALL, ALL_BUT_FIRST:
        flow.manual_seed(3)
        expected = [make() for make in factories]
        flow.manual_seed(3 + RANK)  # rank 0's seed counts
        with counting() as made:
            tensors = [make(placement=placement, sbp=sbp) for make in factories]
        assert not made
        for tensor, whole in zip(tensors, expected):
            assert_holds(tensor, whole, sbp, placement)


def test_random_members_under_vmap_match_local_ones():
    drop = flow.vmap(lambda x: flow.nn.functional.dropout(x, 0.5), randomness="different")
    flow.manual_seed(1)
    expected = drop(flow.tensor(sample(4, 9)))
    for sbp in S(0), S(1):
        flow.manual_seed(1)
        assert_close(drop(spread(sample(4, 9), sbp)), expected.numpy())


def test_python_data_beside_a_global_tensor_is_broadcast():
    x, array = spread(sample(5, 4), S(0), ALL_BUT_FIRST), sample(5, 4)
    x[[0, -1], 1] = x.new_tensor([7.0, 8.0])
    array[[0, -1], 1] = 7, 8
    assert_close(x[[4, 0]], array[[4, 0]])
    assert_close(x[x > 0], array[array > 0])
    assert_close(flow.vmap(lambda row: row[[3, 1]])(x), array[:, [3, 1]])


def test_placements_and_sbp_are_values():
    for value in ALL, REVERSED, S(1), B, P:
        assert {value} == {pickle.loads(pickle.dumps(value))}
    assert "sbp=(fluvial.sbp.split(dim=0),)" in repr(spread(np.ones(2), S(0)))


@pytest.mark.parametrize(
    "kind,message,call",
    [
        (RuntimeError, "cannot be mixed", lambda x: x + flow.ones(4)),
        (RuntimeError, "requires grad", lambda x: x * flow.tensor(2.0, requires_grad=True)),
        (RuntimeError, "into a local one", lambda x: flow.ones(4).copy_(x)),
        (RuntimeError, "cannot be mixed", lambda x: x[1:].copy_(flow.ones(3))),
        (RuntimeError, "to_global: `sbp` is .* 1 dimensions", lambda x: x.to_global(sbp=S(1))),
        (RuntimeError, "one entry for each axis", lambda x: x.to_global(sbp=[B, B])),
        (TypeError, "`sbp` must be", lambda x: x.to_global(sbp="broadcast")),
        (TypeError, "`placement` must be", lambda x: x.to_global("cpu")),
        (ValueError, "ones: .* both", lambda x: flow.ones(2, placement=ALL)),
        (RuntimeError, "to_local: expected a global", lambda x: flow.ones(2).to_local()),
        (RuntimeError, "global already", lambda x: x.local_to_global(ALL, B)),
        (RuntimeError, "expected a global", lambda x: flow.ones(2).global_to_global(ALL, B)),
        (RuntimeError, "distinct ranks", lambda x: flow.placement("cpu", [WORLD])),
        (RuntimeError, "distinct ranks", lambda x: flow.placement("cpu", [0, 0])),
        (RuntimeError, "negative", lambda x: S(-1)),
    ],
)
def test_mistakes_are_refused_on_every_rank(kind, message, call):
    with pytest.raises(kind, match=message):
        call(spread(sample(4), S(0)))


@several_ranks
def test_ranks_that_disagree_all_raise():
    with pytest.raises(RuntimeError, match="not the pieces"):
        flow.ones(1 + RANK).to_global(ALL, S(0))
    with pytest.raises(RuntimeError, match="dtypes"):
        flow.ones(1, dtype=flow.int64 if RANK else None).to_global(ALL, B)
    with pytest.raises(RuntimeError, match="different values"):
        flow.ones(1).to_global(ALL, P if RANK else B)
