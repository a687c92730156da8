"""Gradient clipping counts each element of a global gradient once, wherever it lies."""

import math

import numpy as np
import pytest

from fluvial import nn
from tests.distributed.on_ranks.layouts import ALL, COMPILERS, FIRST, LAST, B, P, S, assert_close, sample, spread

LAYOUTS = {"shared": [(S(0), ALL), (B, ALL), (P, ALL)], "staged": [(B, FIRST), (B, LAST), (S(1), ALL)]}


@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize("layouts", LAYOUTS)
@pytest.mark.parametrize("norm_type", [2, math.inf])
def test_clipping(norm_type, layouts, mode):
    parameters = [spread(np.zeros((5, 3)), *layout).requires_grad_() for layout in LAYOUTS[layouts]]

    @COMPILERS[mode]
    def clip():
        total = nn.utils.clip_grad_norm_(parameters, 1.0, norm_type)
        nn.utils.clip_grad_value_(parameters, 0.25)
        return total

    for seed in range(3):
        grads = sample(3, 5, 3, seed=seed)
        for parameter, grad, layout in zip(parameters, grads, LAYOUTS[layouts]):
            parameter.grad = spread(grad, *layout)
        total = np.linalg.norm(grads.ravel(), norm_type)
        assert_close(clip(), total)
        for parameter, grad in zip(parameters, grads):
            assert_close(parameter.grad, np.clip(grad / (total + 1e-6), -0.25, 0.25))
