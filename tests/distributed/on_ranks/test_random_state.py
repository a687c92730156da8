"""A generator's state covers the stream of global tensors."""

import numpy as np

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, COMPILERS, RANK, B, S


def dropped(x):
    return flow.nn.functional.dropout(x, 0.5)


def draws(sbp=B, drop=dropped):
    return drop(flow.ones(64, placement=ALL, sbp=sbp)).tolist()


def test_a_state_resumes_both_streams_under_any_layout():
    for compiler in COMPILERS.values():
        drop = compiler(dropped)
        flow.manual_seed(RANK)
        first, _ = draws(S(0), drop), flow.rand(1 + RANK)
        state, expected = flow.get_rng_state(), (draws(S(0), drop), flow.rand(3).tolist())
        flow.manual_seed(99)
        flow.set_rng_state(state)
        assert (draws(B, drop), flow.rand(3).tolist()) == expected and expected[0] != first


def test_the_first_ranks_state_counts_and_a_rank_may_restore_its_own_alone():
    flow.manual_seed(0)
    expected = [draws() for _ in range(3)]
    flow.manual_seed(0)
    draws()
    state = flow.get_rng_state()
    flow.manual_seed(5)
    if RANK == 0:
        flow.set_rng_state(state)
    assert draws(S(0)) == expected[1]
    if RANK == 0:
        flow.set_rng_state(flow.get_rng_state())
    assert draws(S(0)) == expected[2]


def test_a_fork_puts_the_global_stream_back_even_after_a_new_seed():
    flow.manual_seed(RANK)
    draws()
    with flow.random.fork_rng():
        expected = draws()
        flow.manual_seed(7)
        draws()
    assert draws() == expected


def test_other_generators_and_a_state_of_local_draws_only():
    def drawn(generator):
        return flow.rand(5, generator=generator, placement=ALL, sbp=S(0)).tolist()

    generator = flow.Generator().manual_seed(3)
    first, state = drawn(generator), generator.get_state()
    assert drawn(flow.Generator().set_state(state)) == drawn(generator) != first
    assert drawn(generator.set_state(flow.from_numpy(np.array([3, 8], "<u8").view(np.uint8)))) == first
