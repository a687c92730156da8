"""Global tensors, as OneFlow's users write them."""

import itertools

import numpy as np
import pytest

import fluvial as flow

RANK, WORLD = flow.env.get_rank(), flow.env.get_world_size()
ALL = flow.placement("cpu", ranks=list(range(WORLD)))
S, B, P = flow.sbp.split, flow.sbp.broadcast, flow.sbp.partial_sum
LAYOUTS = {"S0": S(0), "S1": S(1), "B": B, "P": P}


def sample(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def spread(array, sbp, placement=ALL):
    everywhere = [B] * len(sbp) if isinstance(sbp, (list, tuple)) else B
    return flow.tensor(array).to_global(placement=placement, sbp=everywhere).to_global(placement=placement, sbp=sbp)


def whole(tensor):
    return tensor.detach().to_global(placement=ALL, sbp=B).to_local().numpy()


def assert_close(tensor, array):
    np.testing.assert_allclose(whole(tensor), array, rtol=1e-4, atol=1e-5)


def test_local_pieces_become_one_tensor():
    piece = flow.full((2, 3), float(RANK + 1))
    stacked = piece.to_global(placement=ALL, sbp=S(0))
    assert stacked.is_global and not piece.is_global
    assert stacked.sbp == (S(0),) and stacked.placement == ALL
    assert_close(stacked, np.repeat(np.arange(1, WORLD + 1), 6).reshape(-1, 3))
    assert_close(piece.to_global(placement=ALL, sbp=P), np.full((2, 3), WORLD * (WORLD + 1) / 2))
    assert_close(piece.clone().to_global(placement=ALL, sbp=B), np.ones((2, 3)))  # the first rank's value wins


@pytest.mark.parametrize("rows", [1, 5, 12])
def test_uneven_splits_give_the_first_ranks_one_more(rows):
    array = sample(rows, 3)
    np.testing.assert_array_equal(spread(array, S(0)).to_local().numpy(), np.array_split(array, WORLD)[RANK])


@pytest.mark.parametrize("source,target", list(itertools.product(LAYOUTS, repeat=2)))
def test_every_change_of_layout_keeps_the_value(source, target):
    array = sample(7, 5)
    moved = spread(array, LAYOUTS[source]).to_global(sbp=LAYOUTS[target])
    assert moved.sbp == (LAYOUTS[target],)
    assert_close(moved, array)


@pytest.mark.parametrize(
    "left,right,result", [("S0", "B", "S0"), ("B", "S1", "S1"), ("S1", "S0", "P"), ("B", "B", "B")]
)
def test_matmul_takes_the_layout_that_needs_no_communication(left, right, result):
    product = flow.matmul(spread(sample(12, 24), LAYOUTS[left]), spread(sample(24, 12, seed=1), LAYOUTS[right]))
    assert product.sbp == (LAYOUTS[result],)
    assert_close(product, sample(12, 24) @ sample(24, 12, seed=1))


PROGRAMS = {
    "product": lambda x, y: flow.tanh(flow.matmul(x, y.transpose(0, 1))),
    "shifted_square": lambda x, y: (x + 1.0) * (x - y),
    "softmax": lambda x, y: flow.softmax(x, 1) * y,
    "means": lambda x, y: x.mean(0) * y.max(0)[0],
    "cumsum": lambda x, y: flow.cumsum(x, 0) * y,
    "reshape": lambda x, y: x.reshape(3, 14) * y.flatten()[:14],
    "cat_slice": lambda x, y: flow.cat([x, y], 1)[1:6, 4:9].exp(),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("left,right", [("S0", "S0"), ("S0", "S1"), ("S1", "B"), ("P", "S1"), ("P", "P")])
def test_values_and_gradients_match_one_process(name, left, right):
    arrays = sample(7, 6), sample(7, 6, seed=1)
    local = [flow.tensor(array).requires_grad_() for array in arrays]
    shared = [spread(a, LAYOUTS[key]).requires_grad_() for a, key in zip(arrays, (left, right))]
    want, got = PROGRAMS[name](*local), PROGRAMS[name](*shared)
    assert_close(got, want.detach().numpy())
    want.square().sum().backward()
    got.square().sum().backward()
    for mine, theirs in zip(shared, local):
        assert_close(mine.grad, theirs.grad.numpy())


def test_unbind_on_one_rank():
    first = flow.placement("cpu", ranks=[0])
    parts = spread(sample(5, 4), B, first).unbind(-1)
    assert len(parts) == 4 and all(part.placement == first for part in parts)
    assert_close(parts[2], sample(5, 4)[:, 2])


def test_ranks_outside_the_placement_know_the_shape_and_hold_nothing():
    tensor = spread(sample(4, 3), B, flow.placement("cpu", ranks=[0])) * 2
    assert tuple(tensor.shape) == (4, 3)
    assert tensor.to_local().numel() == (12 if RANK == 0 else 0)


def test_gradients_cross_from_one_placement_to_another():
    first, last = flow.placement("cpu", ranks=[0]), flow.placement("cpu", ranks=[WORLD - 1])
    x = spread(sample(4, 3), B, first).requires_grad_()
    (x * 3).to_global(placement=last, sbp=B).square().sum().backward()
    assert x.grad.placement == first
    assert_close(x.grad, 18 * sample(4, 3))


def test_random_tensors_agree_when_broadcast_and_differ_when_split():
    same = flow.randn(8, placement=ALL, sbp=B).to_local().to_global(placement=ALL, sbp=S(0))
    copies = whole(same).reshape(WORLD, 8)
    assert (copies == copies[0]).all()
    assert len(np.unique(whole(flow.randn(8 * WORLD, placement=ALL, sbp=S(0))))) == 8 * WORLD


def network(weight_layouts=None):
    model = flow.nn.Sequential(flow.nn.Linear(6, 12), flow.nn.GELU(), flow.nn.Linear(12, 3))
    for seed, (layer, name) in enumerate(itertools.product((model[0], model[2]), ("weight", "bias"))):
        values = sample(*getattr(layer, name).shape, seed=seed) / 3
        tensor = spread(values, weight_layouts[seed]) if weight_layouts else flow.tensor(values)
        setattr(layer, name, flow.nn.Parameter(tensor))
    return model


class TrainStep(flow.nn.Graph):
    def __init__(self, model, optimizer):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, x, y):
        loss = (self.model(x) - y).square().mean()
        loss.backward()
        return loss


def losses(model, x, y, graph):
    optimizer = flow.optim.Adam(model.parameters(), lr=0.01)

    def eager(x, y):
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step = TrainStep(model, optimizer) if graph else eager
    return [float(whole(loss) if loss.is_global else loss.detach().numpy()) for loss in (step(x, y) for _ in range(5))]


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("data,weights", [(S(0), [B] * 4), (B, [S(0), S(0), S(1), B])], ids=["data", "tensor"])
def test_parallel_training_follows_the_same_losses(data, weights, graph):
    x, y = sample(12, 6, seed=7), sample(12, 3, seed=8)
    want = losses(network(), flow.tensor(x), flow.tensor(y), graph=False)
    assert want[-1] < want[0]
    np.testing.assert_allclose(losses(network(weights), spread(x, data), spread(y, data), graph), want, rtol=1e-4)


@pytest.mark.skipif(WORLD != 4, reason="needs a 2 x 2 grid")
@pytest.mark.parametrize("source", list(itertools.product(LAYOUTS, repeat=2)), ids="-".join)
def test_two_dimensional_layouts(source):
    grid, array = flow.placement("cpu", ranks=[[0, 1], [2, 3]]), sample(8, 12)
    tensor = spread(array, [LAYOUTS[key] for key in source], grid)
    for target in ([S(0), S(1)], [S(1), S(1)], [B, S(0)]):
        assert_close(tensor.to_global(sbp=target), array)


@pytest.mark.skipif(WORLD == 1, reason="needs two different placements")
def test_operands_on_different_placements_are_refused_on_every_rank():
    with pytest.raises(RuntimeError, match="placement"):
        spread(sample(4), B) + spread(sample(4), B, flow.placement("cpu", ranks=[0]))


def test_random_values_do_not_depend_on_the_layout():
    draws = []
    for sbp in (B, S(0), S(1)):
        flow.manual_seed(5)
        draws.append(whole(flow.nn.functional.dropout(flow.randn(7, 5, placement=ALL, sbp=sbp), 0.5)))
    np.testing.assert_array_equal(draws[0], draws[1])
    np.testing.assert_array_equal(draws[0], draws[2])


def test_writes_through_views_reach_a_split_tensor():
    tensor, want = spread(sample(7, 5), S(0)), sample(7, 5)
    for row in tensor:
        row[0] = 0.0
    tensor[:3, 1:4].copy_(spread(np.ones((3, 3), np.float32), S(1)))
    want[:, 0], want[:3, 1:4] = 0, 1
    assert tensor.sbp == (S(0),)
    assert_close(tensor, want)


def test_batched_and_second_order_gradients_of_split_tensors():
    array = sample(5, 4)
    x = spread(array, S(1)).requires_grad_()
    rows = spread(np.eye(5, dtype=np.float32), B)
    (jacobian,) = flow.autograd.grad(x.exp().sum(1), x, rows, is_grads_batched=True, create_graph=True)
    assert_close(jacobian, np.eye(5)[:, :, None] * np.exp(array))
    assert_close(flow.autograd.grad(jacobian.sum(), x)[0], np.exp(array))
