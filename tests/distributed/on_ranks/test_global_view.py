"""Nested conversions, and the mode in which factories make global tensors."""

import threading

import numpy as np
import pytest

import fluvial as flow
from fluvial.utils.global_view import current_global_mode, global_mode, to_global, to_local
from tests.distributed.on_ranks.layouts import ALL, COMPILERS, GRID, LAST, RANK, WORLD, B, P, S, assert_close
from tests.distributed.on_ranks.training import adam, batch, eager_step, network

FACTORIES = [
    lambda: flow.zeros(5, 3), lambda: flow.full((5,), 2), lambda: flow.ones(()), lambda: flow.arange(7),
    lambda: flow.eye(4), lambda: flow.linspace(0, 1, 5), lambda: flow.randn(5, 3), lambda: flow.randperm(6),
    lambda: flow.randint(9, (2, 3)), lambda: flow.tensor([[1, 2, 3]]), lambda: flow.tensor(2.0),
    lambda: flow.as_tensor(np.eye(3)), lambda: flow.Tensor([1, 2]), lambda: flow.LongTensor([[1], [2]]),
    lambda: flow.tril_indices(3, 3), lambda: flow.hann_window(5), lambda: flow.normal(0.0, 1.0, (4,)),
]  # fmt: skip


@pytest.mark.parametrize("placement,sbp", [(ALL, [S(1)]), (LAST, [B]), (GRID, [S(0), S(1)]), (GRID, [P, S(0)])])
def test_factories_make_global_tensors_with_the_same_values(placement, sbp):
    for make in FACTORIES:
        for _ in range(3):  # so that the local call has a shortcut
            flow.manual_seed(0)
            local = make()
        with global_mode(True, placement, sbp):
            for _ in range(3):
                flow.manual_seed(0)
                made = make()
        lacking = [S(dim) for dim in range(local.ndim, 2)]
        assert (made.placement, list(made.sbp)) == (placement, [B if one in lacking else one for one in sbp])
        assert made.tolist() == local.tolist() and make().is_local


def test_what_names_its_place_keeps_it():
    x, seen = flow.ones(3), []
    with global_mode(True, ALL, S(0)):
        assert current_global_mode() == (True, ALL, (S(0),)) and flow.get_default_device() == flow.device("cpu")
        assert flow.ones(3, sbp=B).sbp == (B,) and flow.tensor([1], placement=LAST).placement == LAST
        assert flow.empty_strided((4, 2), (1, 4)).is_global
        local = [flow.ones(3, device="cpu"), flow.ones_like(x), x.new_tensor([1]), x.new(2), flow.as_tensor(x)]
        local += [flow.zeros(3, out=x), flow.combinations(x, 4), x.softmax(0), flow.from_numpy(np.ones(1))]
        local += next(iter(flow.utils.data.DataLoader([(RANK, np.ones(2))] * 2, 2, shuffle=True)))
        for inner in global_mode(False), flow.device("cpu"):
            with inner:
                local.append(flow.ones(1))
        thread = threading.Thread(target=lambda: seen.append(flow.ones(1)))
        thread.start()
        thread.join()
        assert all(one.is_local for one in local + seen) and flow.ones(1).is_global
    assert not current_global_mode().is_enabled


def test_a_model_that_is_built_and_trained_in_the_mode_follows_one_process():
    def train():
        model = flow.nn.Sequential(network(), flow.nn.BatchNorm1d(12).double(), flow.nn.LayerNorm(12).double())
        model.append(flow.nn.LazyLinear(3).double())(batch(9))
        step = eager_step(model, adam(model.parameters()))
        return model, [step(batch(seed)).item() for seed in range(3)]

    model, losses = global_mode(True, GRID, [S(0), B])(train)()
    assert all(x.placement == GRID for x in model.state_dict().values())
    np.testing.assert_allclose(losses, train()[1], rtol=1e-7)


@pytest.mark.parametrize("mode", COMPILERS)
def test_no_plan_outlives_a_change_of_mode(mode):
    count = COMPILERS[mode](lambda: flow.arange(6) + flow.tensor(1))
    for sbp in [None, None, S(0), S(0), B, None, S(0)]:
        with global_mode(sbp is not None, ALL, sbp):
            made = count()
        assert (made.sbp[0] if made.is_global else None) == sbp and made.tolist() == [1, 2, 3, 4, 5, 6]


def test_a_checkpointed_function_runs_again_in_its_own_mode():
    with global_mode(True, ALL, S(0)):
        x = flow.ones(6, requires_grad=True)
        y = flow.utils.checkpoint.checkpoint(lambda x: x * x * (mask := flow.rand(6)) / mask, x, use_reentrant=False)
    y.sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 2, rtol=1e-6)


def test_nested_data_goes_there_and_back():
    piece = flow.full((2, 3), 1.0 * RANK)
    given = {"pair": (piece, [piece]), "one": flow.tensor(RANK), "name": "x"}
    with pytest.warns(UserWarning, match="str"):
        made = to_global(given, ALL, lambda input, x: S(0) if x.ndim and input is given else B)
    assert made["pair"][0] is made["pair"][1][0] and (made["one"].item(), made["name"]) == (0, "x")
    assert_close(made["pair"][0], np.repeat(range(WORLD), 6).reshape(-1, 3))
    assert to_local(made)["pair"][0].tolist() == piece.tolist()
    assert to_local(to_global(made["pair"], sbp=B), copy=True)[0].shape == (2 * WORLD, 3)


def test_ranks_outside_the_placement_may_pass_none():
    given = (
        {"x": flow.arange(6).view(2, 3), "w": flow.ones(2, requires_grad=True), "n": 3} if RANK == WORLD - 1 else None
    )
    made = to_global(given, LAST, lambda _, x: S(x.ndim - 1), warn_on_non_tensor_leaf=False)
    assert (made["x"].tolist(), made["x"].sbp, made["n"]) == ([[0, 1, 2], [3, 4, 5]], (S(1),), 3)
    assert made["w"].requires_grad
    if WORLD > 1:
        with pytest.raises(ValueError, match="only ranks outside"):
            to_global(flow.ones(1) if given is None else None, LAST, B)


def test_mistakes_are_refused():
    for kind, arguments in (ValueError, (True, ALL)), (TypeError, (ALL, B)), (RuntimeError, (True, GRID, B)):
        with pytest.raises(kind):
            global_mode(*arguments)
