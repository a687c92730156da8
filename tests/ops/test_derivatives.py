"""Each row of the op table against PyTorch: first, second, forward-mode and batched derivatives."""

import contextlib

import numpy as np
import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, for_ops, gradients, is_tensor, leaves, noting
from tests.ops.table import OPS

pytestmark = pytest.mark.filterwarnings("ignore")


def is_differentiable(op):
    return not op.is_random and not op.reads_values and any(sample.given for sample in op.samples)


def compare(op, dtype, **options):
    def differentiate(library, sample):
        tensors = sample.tensors(library, dtype, requires_grad=True)
        results = leaves(op.bound(sample, library)(*tensors))
        is_tracked = [result.requires_grad for result in results if is_tensor(result)]
        return is_tracked, gradients(library, results, tensors, **options)

    for sample in op.samples:
        # PyTorch's fused attention has no second derivative.
        with noting(sample), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            try:
                expected = differentiate(torch, sample)
            except RuntimeError as error:
                if dtype == "float64" and "not implemented" not in str(error):
                    raise
                if sample is op.samples[0]:
                    return
                continue
            assert_same(differentiate(flow, sample), expected, precision=dtype)


@for_ops(0.3, is_differentiable)
def test_first_derivative(op):
    compare(op, "float64")


@for_ops(0.1, lambda op: is_differentiable(op) and "complex64" not in op.unlike)
def test_complex_derivative(op):
    compare(op, "complex128")


@for_ops(0.15, is_differentiable)
def test_second_derivative(op):
    compare(op, "float64", order=2)


@for_ops(0.1, is_differentiable)
def test_batched_gradient(op):
    compare(op, "float64", batch=(3,))


def of_tracked(op, sample, library, dtype="float64", seed=0):
    """The call as a function from the arguments that can be differentiated to the results that can, and those."""
    tensors = sample.tensors(library, dtype, requires_grad=True)
    tracked = [number for number, tensor in enumerate(tensors) if tensor.requires_grad]

    def function(*given):
        fresh = sample.tensors(library, dtype)  # an op may write to the others
        for number, tensor in zip(tracked, given):
            fresh[number] = tensor
        results = filter(is_tensor, leaves(op.bound(sample, library)(*fresh)))
        return tuple(result for result in results if result.is_floating_point() or result.is_complex())

    drawn = sample.tensors(library, dtype, seed)
    return function, tuple(drawn[number] for number in tracked)


def samples_with_derivatives(op):
    for sample in op.samples:
        function, primals = of_tracked(op, sample, flow)
        if primals and function(*primals):
            yield sample


def tangents(op, sample, library, jvp):
    function, primals = of_tracked(op, sample, library)
    rng = np.random.default_rng(2)
    directions = [library.from_numpy(np.asarray(rng.standard_normal(x.shape))).to(x.dtype) for x in primals]
    results, found = jvp(function, primals, tuple(directions))
    return results, [tangent.where(result.isfinite(), 0) for result, tangent in zip(results, found)]


@for_ops(0.1, is_differentiable)
def test_forward_derivative(op):
    """Where PyTorch's forward mode is no guide, the reverse rule is, transposed by differentiating it."""
    for sample in samples_with_derivatives(op):
        with noting(sample), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = None
            if "tangents" not in op.unlike:
                with contextlib.suppress(RuntimeError):  # it lacks some rules, and refuses expanded tensors
                    expected = tangents(op, sample, torch, torch.func.jvp)
            expected = expected or tangents(op, sample, flow, flow.autograd.functional.jvp)
            assert_same(tangents(op, sample, flow, flow.func.jvp), expected)


@for_ops(0.08, is_differentiable)
def test_gradient_of_each_example(op):
    """`vmap` of `func.grad` gives what the tape gives for each member of the batch."""
    for sample in samples_with_derivatives(op):
        function, _ = of_tracked(op, sample, flow)
        members = [of_tracked(op, sample, flow, seed=seed)[1] for seed in range(3)]

        def loss(*primals, function=function):
            return sum((result * result).abs().sum().double() for result in function(*primals))

        def by_tape(primals, loss=loss):
            total = loss(*(x.requires_grad_() for x in primals))
            if not total.requires_grad:
                return [flow.zeros_like(x) for x in primals]
            return flow.autograd.grad(total, primals, materialize_grads=True)

        with noting(sample):
            try:
                got = flow.vmap(flow.func.grad(loss, tuple(range(len(members[0])))))(*map(flow.stack, zip(*members)))
            except RuntimeError as error:
                if len(members[0]) < len(sample.given) and "into a tensor that is not batched" in str(error):
                    continue
                raise
            assert_same(got, [flow.stack(column) for column in zip(*map(by_tape, members))])


def test_powers_of_zero_have_finite_derivatives():
    base, exponent = flow.zeros(2, requires_grad=True), flow.tensor([0.0, 2.0], requires_grad=True)
    by_base, by_exponent = flow.autograd.grad((base**exponent).sum(), (base, exponent), create_graph=True)
    assert by_base.tolist() == by_exponent.tolist() == [0, 0]
    assert flow.autograd.grad(by_base.sum(), base)[0].tolist() == [0, 2]


def test_the_table_has_derivatives_to_check():
    """Were the samples' tensors not recognised, the tests above would have no cases, and pass."""
    assert sum(map(is_differentiable, OPS)) > len(OPS) / 2
