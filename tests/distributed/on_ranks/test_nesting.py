"""One composite, through every combination of modes, against PyTorch."""

import functools
import itertools

import pytest
import torch

import fluvial as flow
from tests.distributed.on_ranks.layouts import COMPILERS, S, assert_close, sample, spread


def composite(library, x, weight):
    F = library.nn.functional
    hidden = F.layer_norm(F.gelu(F.linear(x, weight)), weight.shape[:1])
    return (F.log_softmax(hidden, -1) * library.minimum(hidden, x[..., :1])).sum(-1)


def derivatives(library, function, x, weight, directions, second, batched):
    result = function(x, weight)
    grads = library.autograd.grad(result, [x, weight], directions, create_graph=second, is_grads_batched=batched)
    if second:
        grads += library.autograd.grad(sum(grad.square().sum() for grad in grads), [x, weight])
    return result, *grads


def nestings(library, mode, second, batched, mapped):
    """Compiled around the differentiation, around the `vmap` alone, and inside that."""

    def vmap(function):
        return library.vmap(function, (0, None)) if mapped else function

    def differentiated(function):
        return lambda *given: derivatives(library, function, *given, second, batched)

    plain, compile = functools.partial(composite, library), COMPILERS[mode]
    functions = compile(differentiated(vmap(plain))), differentiated(compile(vmap(plain)))
    return functions[:1] if mode == "eager" else (*functions, *[differentiated(vmap(compile(plain)))] * mapped)


@pytest.mark.parametrize("split", [False, True], ids=["local", "split"])
@pytest.mark.parametrize("mode", COMPILERS)
def test_one_composite_in_every_combination_of_modes(mode, split):
    for second, batched, mapped in itertools.product([False, True], repeat=3):
        (reference,) = nestings(torch, "eager", second, batched, mapped)
        functions = nestings(flow, mode, second, batched, mapped)
        for seed in range(2):  # the second round finds plans
            arrays = sample(3, 5, 4, seed=seed), sample(6, 4, seed=seed + 2), sample(*[2] * batched, 3, 5, seed=4)
            expected = reference(*(torch.tensor(array, requires_grad=n < 2) for n, array in enumerate(arrays)))
            for function in functions:
                given = [spread(a, sbp) if split else flow.tensor(a) for a, sbp in zip(arrays, (S(1), S(0), S(0)))]
                got = function(given[0].requires_grad_(), given[1].requires_grad_(), given[2])
                for mine, theirs in zip(got, expected, strict=True):
                    assert mine.is_global == split
                    assert_close(mine, theirs.detach().numpy())
