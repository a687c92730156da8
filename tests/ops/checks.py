"""What the tests of the op table share: choosing cases, comparing results and taking gradients."""

import contextlib
import functools
import os
import random

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.backends.cpu import cpu
from fluvial.core.caches import forget_plans
from tests.ops.table import OPS

RUNS_EVERYTHING = os.environ.get("FLUVIAL_ALL_OPS", "0") != "0"
SEED = os.environ.get("FLUVIAL_OPS_SEED", "0")
TOLERANCE = {"float64": 1e-9, "complex128": 1e-9, "float32": 3e-5, "complex64": 3e-5, "float16": 1e-2, "bfloat16": 8e-2}


def sampled(cases, share, salt=""):
    """A seeded `share` of `cases`, or all of them with FLUVIAL_ALL_OPS=1. A new row changes no other's luck."""
    return [case for case in cases if RUNS_EVERYTHING or random.Random(f"{SEED} {salt} {case}").random() < share]


def for_ops(share=1, where=lambda op: True):
    """Run a test on a sample of the rows."""

    def parametrize(test):
        return pytest.mark.parametrize("op", sampled(filter(where, OPS), share, test.__name__), ids=str)(test)

    return parametrize


@contextlib.contextmanager
def noting(*context):
    """Say which sample failed."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in {context}")
        raise


@contextlib.contextmanager
def numpy_backend():
    cpu.generates_code = False
    forget_plans()
    try:
        yield
    finally:
        del cpu.generates_code
        forget_plans()


def is_tensor(value):
    return isinstance(value, flow.Tensor | torch.Tensor)


def leaves(value):
    is_nested = isinstance(value, tuple | list) or hasattr(value, "__next__")
    return [leaf for item in value for leaf in leaves(item)] if is_nested else [value]


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def as_array(tensor):
    if isinstance(tensor, torch.Tensor):
        return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    array = tensor.numpy(force=True)
    return array.astype(np.float32) if tensor.dtype is flow.bfloat16 else array


def assert_same(got, expected, values=True, precision=None):
    """The same shapes and dtypes, and values as close as the least precise of their dtype and `precision` allows."""
    for mine, theirs in zip(leaves(got), leaves(expected), strict=True):
        if not is_tensor(theirs):
            assert (type(mine), mine) == (type(theirs), theirs)
            continue
        assert (tuple(mine.shape), dtype_name(mine)) == (tuple(theirs.shape), dtype_name(theirs))
        if values and dtype_name(theirs) in TOLERANCE:
            tolerance = max(TOLERANCE[dtype_name(theirs)], TOLERANCE.get(precision, 0))
            mine, theirs = as_array(mine), as_array(theirs)
            finite = np.abs(theirs[np.isfinite(theirs)])
            scale = max(1, np.median(finite)) if finite.size else 1
            np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * scale)
        elif values:
            np.testing.assert_array_equal(as_array(mine), as_array(theirs))


def assert_same_strides(got, expected):
    """But for those that no element uses."""
    for mine, theirs in zip(leaves(got), leaves(expected), strict=True):
        if is_tensor(theirs) and theirs.numel():
            used = [dim for dim, size in enumerate(theirs.shape) if size > 1]
            assert [mine.stride(dim) for dim in used] == [theirs.stride(dim) for dim in used], "strides"


def aliasing(results, tensors):
    """For each result and argument: whether they are one object, and else where in its storage the result starts."""

    def relation(result, tensor):
        shares = result.numel() and result.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
        return "same" if result is tensor else result.data_ptr() - tensor.data_ptr() if shares else None

    return [[relation(result, tensor) for tensor in tensors] for result in leaves(results) if is_tensor(result)]


def gradients(library, results, tensors, order=1, batch=()):
    """The derivatives of `order` along fixed directions, for each of `tensors` that requires grad."""
    tracked = [tensor for tensor in tensors if tensor.requires_grad]
    rng = np.random.default_rng(1)
    for remaining in reversed(range(order)):
        outputs, directions = [], []
        for result in filter(is_tensor, leaves(results)):
            drawn = library.from_numpy(np.asarray(rng.standard_normal((*batch, *result.shape))))
            if result.requires_grad:
                outputs.append(result)
                directions.append((drawn * (1 + 0.5j) if result.is_complex() else drawn).to(result))
        found = [None] * len(tracked)
        if outputs and tracked:
            grad = functools.partial(library.autograd.grad, allow_unused=True, is_grads_batched=bool(batch))
            found = grad(outputs, tracked, directions, create_graph=remaining > 0)
        results = [
            library.zeros((*batch, *tensor.shape)).to(tensor) if gradient is None else gradient
            for gradient, tensor in zip(found, tracked)
        ]
    return results
