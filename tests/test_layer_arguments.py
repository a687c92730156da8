"""Unusual forms of arguments that PyTorch's layers take, and that programs rely on."""

import pytest
import torch

import fluvial as flow


@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_class_of_a_single_example_may_be_a_vector(name, reduction):
    ours, theirs = (
        getattr(lib.nn.functional, name)(lib.arange(3.0), lib.tensor([1]), reduction=reduction).tolist()
        for lib in (flow, torch)
    )
    assert ours == pytest.approx(theirs)


def test_wider_probabilities_widen_the_cross_entropy():
    assert flow.nn.functional.cross_entropy(flow.ones(2, 3), flow.ones(2, 3).double()).dtype is flow.float64


def test_a_dropout_rate_may_be_a_tensor():
    x, rate = flow.ones(99, 1), flow.linspace(0, 1, 3)[1]
    assert flow.nn.Dropout(rate)(x).unique().tolist() == [0, 2]
    assert flow.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=rate).std() > 0
