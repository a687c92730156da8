"""The op table and generated programs, on operands in random layouts, against local tensors."""

import os
import random

import pytest

import fluvial as flow
from tests import programs
from tests.distributed.on_ranks.layouts import ALL, ALL_BUT_FIRST, COMPILERS, B, P, S, spread
from tests.ops.checks import assert_same, assert_same_strides, for_ops, is_tensor, leaves, noting


def in_random_layouts(tensors, seed):
    rng = random.Random(seed)
    placement = rng.choice([ALL, ALL, ALL_BUT_FIRST])
    # Samples of extreme values test the sign of zero too, which a sum loses.
    sbps = [rng.choice([B, P if x.isfinite().all() else B, *2 * [S(dim) for dim in range(x.ndim)]]) for x in tensors]
    return [spread(x.detach(), sbp, placement).requires_grad_(x.requires_grad) for x, sbp in zip(tensors, sbps)]


def with_gradients(function, tensors):
    flow.manual_seed(0)
    results, tracked = leaves(function(*tensors)), [x for x in tensors if x.requires_grad]
    outputs = [x for x in results if is_tensor(x) and x.requires_grad]
    if not outputs or not tracked:
        return results, tensors
    directions = [flow.rand_like(x, dtype=flow.float32).to(x.dtype) for x in outputs]
    return results, tensors, flow.autograd.grad(outputs, tracked, directions, materialize_grads=True)


@for_ops(0.05, lambda op: not op.reads_values)
def test_op(op):
    for number, sample in enumerate(sample for sample in op.samples if sample.given and "device" not in sample.kwargs):
        local = [x.detach().clone().requires_grad_(x.requires_grad) for x in sample.tensors(flow, requires_grad=True)]
        tensors = in_random_layouts(local, f"{op} {number}")
        with noting(sample, [x.sbp for x in tensors]):
            got, expected = with_gradients(op.bound(sample), tensors), with_gradients(op.bound(sample), local)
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
