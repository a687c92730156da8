"""No generated kernel reads or writes outside its buffers. FLUVIAL_ALL_OPS=1 runs every row, and many more sizes."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fluvial as flow
from tests.kernels.guard_pages import guard_pages
from tests.ops.checks import RUNS_EVERYTHING, SEED, assert_same, for_ops, leaves, noting
from tests.ops.test_modes import listed, outcome

DRAWS = 60 if RUNS_EVERYTHING else 3
ODD = 1, 2, 3, 5, 7, 9, 13, 15, 17, 31, 33, 47, 63, 65, 97, 129, 257


@pytest.mark.parametrize("skip", [-1, 1])
def test_the_guards_catch_an_access_one_element_out(skip):
    code = f"""
import numpy as np
from fluvial.backends.cpu import cpu
from tests.kernels.guard_pages import guard_pages
from tests.kernels.harness import operand
x, out = np.ones(5, np.float32), np.ones(5, np.float32)
with guard_pages():
    cpu.link(cpu.copy(operand(0, out), operand(1, x).view([5], [1], {skip})), 2)(out, x)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], timeout=120)
    assert done.returncode == -signal.SIGSEGV


@for_ops(0.04)
def test_the_op_table(op):
    for sample in op.samples:
        function = listed(op.bound(sample))
        with noting(sample):
            expected = outcome(function, sample)
            with guard_pages():
                for variant in function, flow.compile(function):
                    assert_same(outcome(variant, sample), expected, values=not op.is_undefined, precision="float32")


# Each takes a source of sizes, and gives its operands' shapes and a function of a library and those operands.
def products(size):
    batch, m, k, n = size(5), size(), size(), size()
    return [(batch, m, k), (n, k), (n,)], lambda lib, a, b, bias: lib.nn.functional.linear(a, b, bias).relu() @ b


def convolutions(size):
    dims, groups, stride, dilation, reach = size(3), size(3), size(3), size(2), size(5)
    sides = [size(65 // dims**2) + dilation * (reach - 1) for _ in range(dims)]
    shapes = [(size(3), groups * (inputs := size(33)), *sides), (groups * size(33), inputs, *[reach] * dims)]
    options = stride, reach // 2, dilation, groups
    return shapes, lambda lib, x, weight: getattr(lib, f"conv{dims}d")(x, weight, None, *options)


def three_by_three(size):
    inputs = size(97)
    shapes = [(size(3), inputs, size(33), size(33)), (size(97), inputs, 3, 3)]
    return shapes, lambda lib, x, weight: lib.conv2d(x, weight, padding=1)


def depthwise(size):
    channels, reach, stride = size(47), size(7), size(2)
    shapes = [(size(3), channels, size(65), size(65)), (channels, 1, reach, reach)]
    return shapes, lambda lib, x, weight: lib.conv2d(x, weight, None, stride, reach // 2, 1, channels)


def windows(size):
    reach, stride, resized = size(5), size(3), (size(47), size(47))

    def function(lib, x):
        F = lib.nn.functional
        pooled = [pool(x, reach, stride, reach // 2, ceil_mode=True) for pool in (F.max_pool2d, F.avg_pool2d)]
        return *pooled, F.adaptive_avg_pool2d(x, resized), F.interpolate(x, resized, mode="bilinear")

    return [(size(3), size(33), size(47) + reach, size(47) + reach)], function


def attention(size):
    heads, queries, keys, width, is_causal = size(3), size(), size(), size(65), size(2) == 1
    shapes = [(heads, queries, width), (heads, keys, width), (heads, keys, size(65))]
    return shapes, lambda lib, *qkv: lib.nn.functional.scaled_dot_product_attention(*qkv, is_causal=is_causal)


def reductions(size):
    dim = size(3) - 1

    def function(lib, x):
        return x.sum(dim), x.amax(dim), x.softmax(dim), x.cumsum(dim), x.mean(), lib.layer_norm(x, x.shape[-1:]).exp()

    return [(size(33), size(65), size() + 2)], function


def orders(size):
    rows, length = size(33), size() * size(9)
    count = min(size(17), length)

    def function(lib, x):
        picks = x.topk(count).indices
        return x.sort().values, x.gather(1, picks), x.t()[picks[0]], x.scatter_add(1, picks, x[:, :count]), x.flip(0, 1)

    return [(rows, length)], function


FAMILIES = products, convolutions, three_by_three, depthwise, windows, attention, reductions, orders


def results_and_gradients(function, library, operands):
    operands = [x.requires_grad_() for x in operands]
    results = leaves(function(library, *operands))
    return [*results, *library.autograd.grad(sum(result.sin().sum() for result in results), operands)]


def in_random_order(x, rng):
    order = rng.sample(range(x.dim()), x.dim()) if rng.random() < 0.4 else range(x.dim())
    return x.permute(*order).contiguous().movedim(tuple(range(x.dim())), tuple(order))


@pytest.mark.parametrize("family", FAMILIES)
def test_odd_sizes(family):
    for draw in range(DRAWS):
        rng = random.Random(f"{SEED} {family.__name__} {draw}")
        torch.manual_seed(draw)
        shapes, function = family(lambda most=ODD[-1], rng=rng: rng.choice([size for size in ODD if size <= most]))
        given = [in_random_order(torch.randn(shape, dtype=torch.float64) / 4, rng) for shape in shapes]
        with noting(draw, shapes), guard_pages():
            expected = results_and_gradients(function, torch, [x.detach() for x in given])
            for run in function, flow.compile(function):
                got = results_and_gradients(run, flow, [flow.from_numpy(x.numpy()) for x in given])
                assert_same(got, expected, precision="float32")
                # Its kernels have other widths. A rounding may tip a maximum, so their values are checked elsewhere.
                narrow = results_and_gradients(run, flow, [flow.from_numpy(x.float().numpy()) for x in given])
                assert all(result.isfinite().all() for result in narrow)
