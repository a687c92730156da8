"""Placements with several axes."""

import itertools
import random

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import (
    ALL,
    COMPILERS,
    FIRST,
    GRID,
    RANK,
    WORLD,
    B,
    P,
    S,
    assert_close,
    counting,
    sample,
    spread,
)

LAYOUTS = list(itertools.product([S(0), S(1), B, P], repeat=2))
on_a_square = pytest.mark.skipif(WORLD != 4, reason="needs a 2 x 2 grid")


def piece_of(array, sbp, placement):
    (place,) = np.argwhere(placement.ranks == RANK)
    for one, count, at in zip(sbp, placement.ranks.shape, place):
        array = array if one == B else np.array_split(array, count, [S(0), S(1)].index(one))[at]
    return array


@pytest.mark.parametrize("shape", [(7, 5), (1, 3)], ids=str)
def test_every_change_of_layout(shape):
    array = sample(*shape)
    for source, target in itertools.product(LAYOUTS, repeat=2):
        moved = spread(array, source, GRID).to_global(sbp=target)
        assert moved.sbp == target
        assert_close(moved, array)
        if P not in target:
            assert_close(moved.to_local(), piece_of(array, target, GRID))


def test_moves_between_meshes_have_gradients():
    array, weights = sample(7, 5), sample(7, 5, seed=1)
    others = [ALL, FIRST, flow.placement("cpu", GRID.ranks[::-1].T), flow.placement("cpu", GRID.ranks[-1:, :, None])]
    rng = random.Random(0)
    for source, other, _ in itertools.product(LAYOUTS, others, range(2)):
        target = [rng.choice([S(0), S(1), B, P]) for _ in other.ranks.shape]
        x = spread(array, source, GRID).requires_grad_()
        moved = x.to_global(other, target)
        assert_close(moved, array)
        moved.backward(spread(weights, target, other))
        assert (x.grad.placement, x.grad.sbp) == (GRID, source)
        assert_close(x.grad, weights)


def test_local_pieces_of_nested_uneven_splits_join():
    array = sample(7, 5)
    for sbp in itertools.product([S(0), S(1), B], repeat=2):
        piece = flow.tensor(piece_of(array, sbp, GRID), requires_grad=True)
        whole = piece.to_global(GRID, sbp)
        assert_close(whole, array)
        whole.square().sum().backward()
        is_source = all(at == 0 for one, at in zip(sbp, np.argwhere(GRID.ranks == RANK)[0]) if one == B)
        assert_close(piece.grad, 2 * is_source * piece_of(array, sbp, GRID))


@on_a_square
@pytest.mark.parametrize(
    "source,target,expected",
    [
        ((P, P), (B, B), {"all_reduce": 1}),
        ((S(0), P), (S(0), B), {"all_reduce": 1}),
        ((P, S(1)), (S(0), S(1)), {"reduce_scatter": 1}),
        ((S(0), S(0)), (B, B), {"all_gather": 2}),
        ((B, B), (S(0), S(0)), {}),
    ],
    ids=str,
)
def test_each_change_takes_the_cheapest_route(source, target, expected):
    x = spread(sample(8, 8), source, GRID)
    with counting() as made:
        x.to_global(sbp=target)
    assert made == expected


@on_a_square
def test_ranks_are_sent_only_what_they_lack():
    x = spread(sample(8, 8), (S(0), B), GRID)
    with counting() as made:
        x.to_global(sbp=(B, S(0)))
    assert made.keys() <= {"send", "receive"} and made["receive"] == (RANK in (1, 2))


@pytest.mark.parametrize("mode", COMPILERS)
def test_data_and_tensor_parallelism_combine_without_gathering(mode):
    arrays = sample(8, 4), sample(12, 4, seed=1), sample(4, 12, seed=2)

    def loss(x, up, down):
        y = flow.nn.functional.linear(flow.nn.functional.linear(x, up).tanh(), down)
        return (y.to_global(sbp=x.sbp) if y.is_global else y).square().mean()

    local = [flow.tensor(array, requires_grad=True) for array in arrays]
    loss(*local).backward()
    layouts = (S(0), B), (B, S(0)), (B, S(1))
    shared = [spread(array, sbp, GRID).requires_grad_() for array, sbp in zip(arrays, layouts)]
    with counting() as made:
        COMPILERS[mode](loss)(*shared).backward()
    assert made.keys() <= {"all_reduce"}
    for mine, theirs in zip(shared, local):
        assert mine.grad.sbp == mine.sbp
        assert_close(mine.grad, theirs.grad.numpy())


def test_random_values_are_those_of_one_process():
    flow.manual_seed(4)
    expected = flow.nn.functional.dropout(flow.randn(7, 5), 0.5).numpy()
    for sbp in LAYOUTS:
        flow.manual_seed(4)
        assert_close(flow.nn.functional.dropout(flow.randn(7, 5, placement=GRID, sbp=sbp), 0.5), expected)


@pytest.mark.skipif(WORLD == 1, reason="needs a rank outside the placement")
def test_a_rank_outside_the_placement_may_pass_anything():
    piece = flow.ones(2, 3, requires_grad=True) if RANK == 0 else flow.tensor([], dtype=flow.int64)
    whole = piece.to_global(FIRST, S(1))
    assert (whole.shape, whole.dtype, whole.requires_grad) == ((2, 3), flow.float32, True)
    whole.sum().backward()
    assert RANK or piece.grad.tolist() == [[1] * 3] * 2


def test_mistakes_name_the_mesh():
    x = spread(sample(4, 4), (B, B), GRID)
    with pytest.raises(RuntimeError, match="each axis of the 2-D"):
        x.to_global(sbp=B)
    with pytest.raises(RuntimeError, match="pass an `sbp`"):
        x.to_global(ALL)
    with pytest.raises(RuntimeError, match="equal lengths"):
        flow.placement("cpu", [[0], []])
