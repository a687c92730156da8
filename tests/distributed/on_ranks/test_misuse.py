"""Mistakes that would otherwise give wrong numbers."""

import numpy as np
import pytest

import fluvial as flow
from tests.distributed.on_ranks.layouts import ALL, B, P, S, assert_close, spread


@pytest.mark.skipif(flow.env.get_world_size() == 1, reason="needs ranks that can disagree")
def test_ranks_that_read_different_tensors_all_raise():
    loss, pieces = spread(np.ones(()), P, ALL), spread(np.ones(6), S(0), ALL)
    with pytest.raises(RuntimeError, match="same calls"):
        (loss if flow.env.get_rank() == 0 else pieces).tolist()
    assert loss.item() == 1


def test_a_write_to_a_piece_cannot_bypass_the_tape():
    x = spread(np.ones(6), S(0), ALL).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        x.to_local().mul_(10)
    h = x * 1
    h.to_local().mul_(10)
    assert_close(h, np.ones(6))


def test_gradients_are_as_global_as_their_tensors():
    x = spread(np.ones(6), S(0), ALL).requires_grad_()
    x.sum().backward(flow.tensor(2.0))
    assert_close(x.grad, np.full(6, 2.0))
    x.grad = spread(np.ones(6), B, ALL)
    assert x.grad.sbp == x.sbp
    with pytest.raises(RuntimeError, match="global"):
        x.grad = flow.ones(6, dtype=x.dtype)
