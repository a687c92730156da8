"""What is worked out without any communication, so also for more ranks than the tests can start."""

import itertools
import math

import numpy as np
import pytest

import fluvial as flow
from fluvial.distributed.routes import route
from fluvial.parallel.automatic import search
from fluvial.parallel.schedules import stages_after

S, B, P = flow.sbp.split, flow.sbp.broadcast, flow.sbp.partial_sum
ROWS, COLUMNS = (type(B)("split", dim) for dim in (-2, -1))  # routes count from the back


@pytest.mark.parametrize(
    "mesh,source,target,cost",
    [
        ((8,), [P], [B], 14),
        ((8,), [ROWS], [COLUMNS], 7 / 8),
        ((64, 8), [P, P], [B, B], 2 * 511),
        ((64, 8), [P, ROWS], [B, ROWS], 2 * 63),
        ((64, 8), [P, B], [B, ROWS], 2 * 63),  # slice first, and sum the slices
        ((4, 2), [ROWS, ROWS], [B, B], 7),
        ((2, 2, 2), [B, B, B], [ROWS, COLUMNS, ROWS], 0),
    ],
    ids=str,
)
def test_routes_send_no_more_than_they_must(mesh, source, target, cost):
    assert route(mesh, tuple(source), tuple(target)).cost == cost


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 8).tolist()
    scopes = [tuple(rng.choice(8, rng.integers(1, 3), replace=False).tolist()) for _ in range(24)]
    terms = [search.Term(scope, rng.random([sizes[variable] for variable in scope])) for scope in scopes]
    return sizes, terms, lambda values: sum(costs[tuple(values[v] for v in scope)] for scope, costs in terms)


@pytest.mark.parametrize("seed", range(5))
def test_the_search_is_exact_or_at_least_no_worse(seed, monkeypatch):
    sizes, terms, cost = random_problem(seed)
    least = min(map(cost, itertools.product(*map(range, sizes))))
    assert math.isclose(cost(search.minimize(sizes, terms, [0] * 8)), least)
    monkeypatch.setattr(search, "_LARGEST_TABLE", 6)
    assert cost(search.minimize(sizes, terms, [0] * 8)) <= cost([0] * 8)


def test_a_stage_leads_by_its_longest_way_to_the_end():
    a, b, c = (frozenset(pair) for pair in [(0, 1), (2, 3), (4, 5)])
    assert [stages_after(rank, {(a, b), (b, c), (a, c)}) for rank in range(7)] == [2, 2, 1, 1, 0, 0, 0]
    assert stages_after(0, {(a, b), (b, a)}) is None and stages_after(0, {(a, a | b)}) is None
