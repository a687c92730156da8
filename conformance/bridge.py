"""Carry values between PyTorch and the framework under test, and compare them."""

import functools
import importlib
import os

import numpy as np
import torch

flow = importlib.import_module(os.environ.get("FRAMEWORK", "fluvial"))

# (rtol, atol). Wide enough for another order of summation, far too narrow for another formula.
TOLERANCE = {
    "float64": (1e-6, 1e-7),
    "complex128": (1e-6, 1e-7),
    "float32": (3e-4, 3e-4),
    "complex64": (3e-4, 3e-4),
    "float16": (2e-2, 2e-2),
    "bfloat16": (8e-2, 8e-2),
}


class Unusable(Exception):
    """A sample that PyTorch itself refuses, or that needs sparse or quantized tensors."""


def last_name(constant):
    return str(constant).rsplit(".", 1)[-1]


def resolve(root, dotted):
    return functools.reduce(getattr, dotted.split("."), root)


def carry(value, to=flow, grad=False, leaves=None):
    """Copy `value` into framework `to`, strides kept. Tensors made differentiable join `leaves`."""
    if isinstance(value, torch.Tensor):
        tensor = _carry_tensor(value, to)
        if grad and value.requires_grad:
            leaves.append(tensor.requires_grad_())
        return tensor
    if isinstance(value, torch.Size):
        return to.Size(value)
    if isinstance(value, (list, tuple)):
        items = [carry(item, to, grad, leaves) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: carry(item, to, grad, leaves) for key, item in value.items()}
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(to, last_name(value))
    if isinstance(value, torch.device):
        return to.device(str(value))
    if isinstance(value, torch.nn.Module):
        raise Unusable("a module as an argument")
    if callable(value) and getattr(value, "__module__", "") in ("torch.nn.functional", "torch._C._nn"):
        return getattr(to.nn.functional, value.__name__)
    return value


def _carry_tensor(tensor, to):
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_nested:
        raise Unusable("not a dense tensor")
    if tensor.dtype == torch.bfloat16:
        return _carry_tensor(tensor.detach().float(), to).to(to.bfloat16)
    try:
        source = tensor.detach().resolve_conj().resolve_neg().numpy()
    except TypeError as error:
        raise Unusable("a dtype that NumPy lacks") from error
    if source.size == 0:
        return to.from_numpy(source.copy())
    steps = [stride // source.itemsize for stride in source.strides]
    span = 1 + sum((size - 1) * step for size, step in zip(source.shape, steps))
    flat = np.lib.stride_tricks.as_strided(source, (span,), (source.itemsize,)).copy()
    return to.from_numpy(np.ndarray(source.shape, source.dtype, flat, 0, source.strides))


def as_array(tensor):
    tensor = tensor.detach()
    if last_name(tensor.dtype) == "bfloat16":
        tensor = tensor.float()
    return np.array(tensor.numpy(force=True))


def flatten(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def assert_same(got, want, values=True, up_to_sign=False):
    """Same structure, dtypes and shapes, and (unless `values` is off) close values."""
    got, want = flatten(got), flatten(want)
    assert len(got) == len(want), f"{len(got)} results, expected {len(want)}"
    for mine, theirs in zip(got, want):
        if not isinstance(theirs, torch.Tensor):
            assert not isinstance(mine, flow.Tensor), f"a tensor, expected {theirs!r}"
            assert mine == theirs or (mine != mine and theirs != theirs), f"{mine!r}, expected {theirs!r}"
            continue
        assert isinstance(mine, flow.Tensor), f"{type(mine).__name__}, expected a tensor"
        dtype = last_name(theirs.dtype)
        assert last_name(mine.dtype) == dtype, f"dtype {mine.dtype}, expected {dtype}"
        assert tuple(mine.shape) == tuple(theirs.shape), f"shape {mine.shape}, expected {theirs.shape}"
        if values:
            _assert_close(as_array(mine), as_array(theirs), dtype, up_to_sign)


def _assert_close(mine, theirs, dtype, up_to_sign):
    if dtype not in TOLERANCE:
        np.testing.assert_array_equal(mine, theirs)
        return
    if up_to_sign:
        mine, theirs = np.abs(mine), np.abs(theirs)
    rtol, atol = TOLERANCE[dtype]
    finite = np.abs(theirs[np.isfinite(theirs)])
    scale = max(1.0, float(np.median(finite))) if finite.size else 1.0
    np.testing.assert_allclose(mine, theirs, rtol=rtol, atol=atol * scale)


def direction(like, to, seed, batch=()):
    """A fixed pseudo-random tensor shaped and typed as `like`, the same in both frameworks."""
    values = np.random.default_rng(seed).standard_normal((*batch, *like.shape))
    return to.from_numpy(np.asarray(values)).to(getattr(to, last_name(like.dtype)))


def gradients(to, outputs, leaves, seed=0, batch=(), **options):
    """Gradients of `outputs` along fixed directions; zeros where a leaf has no influence."""
    pairs = [
        (out, direction(out, to, seed + index, batch))
        for index, out in enumerate(flatten(outputs))
        if isinstance(out, to.Tensor) and out.requires_grad
    ]
    found = [None] * len(leaves)
    if pairs:
        if batch:
            options["is_grads_batched"] = True
        found = to.autograd.grad(
            [out for out, _ in pairs], leaves, [along for _, along in pairs], allow_unused=True, **options
        )
    return [
        to.zeros((*batch, *leaf.shape), dtype=leaf.dtype) if grad is None else grad for grad, leaf in zip(found, leaves)
    ]


def reference(compute):
    """PyTorch's answer; a sample that PyTorch refuses says nothing about anyone else."""
    try:
        return compute()
    except Exception as error:
        raise Unusable(str(error)) from error
