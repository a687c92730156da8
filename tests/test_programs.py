"""Generated programs of views and writes agree with PyTorch, in every mode. PROGRAMS sets how many there are."""

import os
import random

import numpy as np
import pytest
import torch

import fluvial as flow
from tests import programs

FIRST = int(os.environ.get("FIRST_PROGRAM", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("PROGRAMS", 12)))
MODES = {"eager": lambda f: f, "compiled": flow.compile, "static": lambda f: flow.compile(f, static=True)}


def assert_same(got, want, lines):
    assert len(got) == len(want)
    for number, (mine, theirs) in enumerate(zip(got, want)):
        message = f"result {number} of\n" + "\n".join(f"t[{n}] = {line}" for n, line in enumerate(lines, 3))
        np.testing.assert_allclose(mine.detach().numpy(), theirs.detach().numpy(), 1e-7, 1e-7, err_msg=message)


def some_results(lines, framework, seed):
    """The program as a function that keeps few of its tensors, so that the others can be fused away."""
    kept = random.Random(seed).sample(range(3, 3 + len(lines)), 4)

    def function(*given):
        tensors = programs.run(lines, framework, *given)
        return [tensors[number] for number in kept]

    return function


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_aliasing(seed, mode):
    lines = programs.generate(seed, 16, gradients=False)

    def outcome(framework, function):
        given = programs.inputs(framework, seed)
        results = function(*given)
        seen = [x.clone() for x in (*given, *results)]
        results[0].add_(1)  # shows which of them share memory
        return [*seen, *given, *results]

    want, function = outcome(torch, some_results(lines, torch, seed)), MODES[mode](some_results(lines, flow, seed))
    for _ in range(2):
        assert_same(outcome(flow, function), want, lines)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", SEEDS)
def test_first_and_second_derivatives(seed, mode):
    lines = programs.generate(seed, 12, gradients=True)

    def outcome(framework, wrap):
        program = some_results(lines, framework, seed)
        function, found = wrap(lambda *leaves: program(*(leaf.clone() for leaf in leaves))), []
        for create_graph in False, True, False:
            leaves = [x.requires_grad_() for x in programs.inputs(framework, seed)]
            loss = programs.total([*function(*leaves), *leaves])
            grads = framework.autograd.grad(loss, leaves, create_graph=create_graph)
            found += framework.autograd.grad(programs.total(grads), leaves) if create_graph else grads
        return found

    assert_same(outcome(flow, MODES[mode]), outcome(torch, lambda f: f), lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap_matches_a_loop(seed):
    lines = programs.generate(seed, 12, gradients=False)
    members = zip(*programs.inputs(torch, seed, batch=(3,)))
    want = [torch.stack(parts) for parts in zip(*(some_results(lines, torch, seed)(*one) for one in members))]
    assert_same(flow.vmap(some_results(lines, flow, seed))(*programs.inputs(flow, seed, batch=(3,))), want, lines)
