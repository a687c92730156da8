"""Each row of the op table against PyTorch: first and second derivatives, and batched gradients."""

import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same, for_ops, gradients, is_tensor, leaves, noting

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


def test_powers_of_zero_have_finite_derivatives():
    base, exponent = flow.zeros(2, requires_grad=True), flow.tensor([0.0, 2.0], requires_grad=True)
    by_base, by_exponent = flow.autograd.grad((base**exponent).sum(), (base, exponent), create_graph=True)
    assert by_base.tolist() == by_exponent.tolist() == [0, 0]
    assert flow.autograd.grad(by_base.sum(), base)[0].tolist() == [0, 2]
