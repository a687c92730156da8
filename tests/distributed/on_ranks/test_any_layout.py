"""The op table and generated programs, on operands in every layout, against local tensors."""

import itertools
import math
import os
import random

import pytest

import fluvial as flow
from tests import programs
from tests.distributed.on_ranks.layouts import ALL, ALL_BUT_FIRST, COMPILERS, GRID, B, P, S, spread
from tests.ops.checks import RUNS_EVERYTHING, SEED, assert_same, assert_same_strides, for_ops, is_tensor, leaves, noting

# Of the combinations of layouts for one sample. Only multi-head attention, with a dozen tensors, has over 1,500.
MOST_COMBINATIONS = 1500 if RUNS_EVERYTHING else 2


def sbps_for(tensors):
    """Beside extreme values there are no partial sums: those lose a zero's sign, and a share of 0 times inf is NaN."""
    is_finite = all(x.isfinite().all() for x in tensors)
    return [[B, *[P] * is_finite, *map(S, range(x.ndim))] for x in tensors]


def laid_out(tensors, sbps, placement):
    return [spread(x.detach(), sbp, placement).requires_grad_(x.requires_grad) for x, sbp in zip(tensors, sbps)]


def in_random_layouts(tensors, seed):
    rng = random.Random(seed)
    placement = rng.choice([ALL, ALL_BUT_FIRST, GRID])
    return laid_out(tensors, [rng.choices(sbps, k=placement.ranks.ndim) for sbps in sbps_for(tensors)], placement)


def in_each_layout(tensors, seed):
    """Each combination on all ranks, and then one on any placement."""
    rng, options = random.Random(seed), sbps_for(tensors)
    if math.prod(map(len, options)) <= MOST_COMBINATIONS:
        combinations = itertools.product(*options)
    else:
        combinations = ([rng.choice(sbps) for sbps in options] for _ in range(MOST_COMBINATIONS))
    yield from (laid_out(tensors, sbps, ALL) for sbps in combinations)
    yield in_random_layouts(tensors, seed)


def with_gradients(function, tensors):
    flow.manual_seed(0)
    results, tracked = leaves(function(*tensors)), [x for x in tensors if x.requires_grad]
    outputs = [x for x in results if is_tensor(x) and x.requires_grad]
    if not outputs or not tracked:
        return results, tensors
    directions = [flow.rand_like(x, dtype=flow.float32).to(x.dtype) for x in outputs]
    return results, tensors, flow.autograd.grad(outputs, tracked, directions, materialize_grads=True)


@for_ops(0.05)
def test_op(op):
    for number, sample in enumerate(sample for sample in op.samples if sample.given and "device" not in sample.kwargs):
        local = [x.detach().clone().requires_grad_(x.requires_grad) for x in sample.tensors(flow, requires_grad=True)]
        given = [x.detach().clone().requires_grad_(x.requires_grad) for x in local]  # the op may write to `local`
        expected = with_gradients(op.bound(sample), local)
        for tensors in in_each_layout(given, f"{SEED} {op} {number}"):
            with noting(sample, tensors[0].placement, [x.sbp for x in tensors]):
                got = with_gradients(op.bound(sample), tensors)
                assert_same(got, expected, values=not op.is_undefined, precision="float32")


@pytest.mark.parametrize("mode", COMPILERS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("PROGRAMS", 4))))
def test_program_of_views_and_writes(seed, mode):
    differentiates = bool(seed % 2)
    lines = programs.generate(seed, 14, differentiates)

    def program(*given):
        return programs.run(lines, flow, *(x.clone() if differentiates else x for x in given))

    def outcome(function, given):
        results = function(*(x.requires_grad_(differentiates) for x in given))
        if differentiates:
            return results, flow.autograd.grad(programs.total(results), given)
        seen = [x.clone() for x in results]
        results[-1].add_(1)  # shows which of them share memory
        return seen, results

    expected, function = outcome(program, programs.inputs(flow, seed)), COMPILERS[mode](program)
    for _ in range(2):
        with noting(*lines):
            got = outcome(function, in_random_layouts(programs.inputs(flow, seed), seed))
            assert_same(got, expected)
            assert_same_strides(got[0], expected[0])


def higher_derivatives(function, tensors):
    """A batch of first derivatives, and the derivative of their squares."""
    flow.manual_seed(0)
    tracked = [x for x in tensors if x.requires_grad]
    outputs = [x for x in leaves(function(*tensors)) if is_tensor(x) and x.requires_grad]
    if not outputs or not tracked:
        return []
    batch = [flow.rand_like(x.expand(2, *x.shape), dtype=flow.float64).to(x.dtype) for x in outputs]
    first = flow.autograd.grad(outputs, tracked, batch, create_graph=True, allow_unused=True, is_grads_batched=True)
    squares = [x.abs().square().sum() for x in first if x is not None and x.requires_grad]
    return first, flow.autograd.grad(squares, tracked, materialize_grads=True) if squares else []


@for_ops(0.03, lambda op: not op.reads_values and not op.is_undefined)
def test_higher_and_batched_derivatives(op):
    for number, sample in enumerate(sample for sample in op.samples if sample.given and "device" not in sample.kwargs):
        local = [
            x.detach().clone().requires_grad_(x.requires_grad) for x in sample.tensors(flow, "float64", 0, None, True)
        ]
        tensors = in_random_layouts(local, f"{SEED} {op} {number}")
        try:
            expected = higher_derivatives(op.bound(sample), local)
        except RuntimeError:  # no such derivative, or not in this dtype
            continue
        with noting(sample, tensors[0].placement, [x.sbp for x in tensors]):
            assert_same(higher_derivatives(op.bound(sample), tensors), expected, precision="float32")
