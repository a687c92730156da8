"""Each row of the op table against PyTorch: values, dtypes, strides, aliasing and the generated forms."""

import inspect

import pytest
import torch

import fluvial as flow
from tests.ops.checks import (
    aliasing,
    assert_same,
    assert_same_strides,
    dtype_name,
    for_ops,
    gradients,
    is_tensor,
    leaves,
    noting,
    sampled,
)
from tests.ops.rows import Given
from tests.ops.table import OPS

pytestmark = pytest.mark.filterwarnings("ignore")
WITH_TENSORS = [op for op in OPS if any(sample.given for sample in op.samples)]
RARER = "float64", "float16", "bfloat16", "int32", "int8", "uint8", "complex64"
CASES = [(op, "float32", None) for op in OPS]
CASES += [(op, dtype, None) for op in WITH_TENSORS for dtype in ("int64", "bool")]
CASES += sampled([(op, dtype, None) for op in WITH_TENSORS for dtype in RARER], 0.08)
CASES += sampled([(op, "float32", memory) for op in WITH_TENSORS for memory in ("transposed", "strided")], 0.3)


def compare(op, sample, function_in, dtype="float32", memory=None, may_refuse=True):
    """Both libraries give the same, and leave the same in their arguments; or both refuse."""
    mine, theirs = (sample.tensors(library, dtype, memory=memory) for library in (flow, torch))
    function = sample.bind(function_in(flow), flow)
    with noting(sample):
        try:
            expected = leaves(sample.bind(function_in(torch), torch)(*theirs))
        except Exception as error:
            if not may_refuse:
                raise
            if "not implemented for" not in str(error):  # a missing kernel, which is no promise
                with pytest.raises(RuntimeError if isinstance(error, RuntimeError) else type(error)):
                    function(*mine)
            return
        got = leaves(function(*mine))
        assert_same((got, mine), (expected, theirs), values=not op.is_random, precision=dtype)
        if "strides" not in op.unlike:
            assert_same_strides(got, expected)
        if "aliasing" not in op.unlike:
            assert aliasing(got, mine) == aliasing(expected, theirs)


def has_kernels(op, dtype):
    """Where PyTorch lacks them, it still accepts empty tensors, by accident."""
    try:
        op.bound(op.samples[0], torch)(*op.samples[0].tensors(torch, dtype))
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


@pytest.mark.parametrize("op, dtype, memory", [case for case in CASES if case[1] not in case[0].unlike], ids=str)
def test_values(op, dtype, memory):
    for sample in op.samples if has_kernels(op, dtype) else op.samples[:1]:
        compare(op, sample, op.function, dtype, memory, may_refuse=(dtype, memory) != ("float32", None))


def called_on_a_tensor(op):
    return [sample for sample in op.samples if sample.args and isinstance(sample.args[0], Given)]


@for_ops(where=lambda op: not op.owner and hasattr(torch.Tensor, op.name) and op.name != "where")
def test_method(op):
    for sample in called_on_a_tensor(op):
        compare(op, sample, lambda library: getattr(library.Tensor, op.name), may_refuse=False)


@for_ops(0.3, lambda op: op.in_place_name and not op.reads_values)
def test_in_place(op):
    for sample in called_on_a_tensor(op):
        for dtype in {"float32", "int64"} - set(op.unlike):
            compare(op, sample, lambda library: getattr(library.Tensor, op.in_place_name), dtype)


@for_ops(0.15, lambda op: op.in_place_name and not op.is_random and op.name != "detach")
def test_in_place_has_the_gradients_of_the_function(op):
    for sample in called_on_a_tensor(op):
        first, *others = tensors = sample.tensors(flow, "float64", requires_grad=True)
        expected = op.bound(sample)(*tensors)
        if (expected.shape, expected.dtype) == (first.shape, first.dtype):
            with noting(sample):
                got = sample.bind(getattr(flow.Tensor, op.in_place_name), flow)(first.clone(), *others)
                assert_same((got, gradients(flow, got, tensors)), (expected, gradients(flow, expected, tensors)))


@for_ops(0.3, lambda op: not op.owner)
def test_out(op):
    for sample in op.samples:
        expected = leaves(op.bound(sample, torch)(*sample.tensors(torch)))
        if not all(map(is_tensor, expected)) or "requires_grad" in sample.kwargs:
            continue

        def into_empty(library, sample=sample, expected=expected):
            outs = [library.empty(0, dtype=getattr(library, dtype_name(result))) for result in expected]
            function = sample.bind(op.function(library), library, out=outs[0] if len(outs) == 1 else tuple(outs))
            assert all(a is b for a, b in zip(leaves(function(*sample.tensors(library))), outs, strict=True))
            return outs

        try:
            theirs = into_empty(torch)
        except (TypeError, RuntimeError, AssertionError):  # PyTorch has no such form
            continue
        with noting(sample):
            assert_same(into_empty(flow), theirs, values=not op.is_random)


@for_ops(where=lambda op: op.owner == "F" and inspect.isfunction(op.function(torch)) and "pool" not in op.name)
def test_signature(op):
    def parameters(library):
        return [(p.name, p.kind, p.default) for p in inspect.signature(op.function(library)).parameters.values()]

    assert parameters(flow) == parameters(torch)
