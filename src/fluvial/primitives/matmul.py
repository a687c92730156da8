"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluvial.core.device import Backend
from fluvial.core.errors import error
from fluvial.core.meta import Meta, broadcast_shapes
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.pointwise import aligned, broadcast_labels


def check_same_dtype(*operands: Meta | None) -> None:
    found = [meta.dtype for meta in operands if meta is not None]
    if len(set(found)) > 1:
        raise error(RuntimeError, f"expected operands of one dtype, but got {found}. Convert them with `to`.")


def _with_bias(result: Meta, bias: Meta | None) -> Meta:
    if bias is not None and broadcast_shapes(bias.shape, result.shape) != result.shape:
        raise error(RuntimeError, f"a bias of shape {list(bias.shape)} cannot be added to {list(result.shape)}.")
    return result


def _product_like(like: Meta, a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, transposed in memory if `like` is, so that a weight's gradient has the weight's strides."""
    is_transposed = like.strides[-2] == 1 and like.strides[-1] == like.shape[-2] > 1
    return matmul(b.mT, a.mT).mT if is_transposed else matmul(a, b)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


class MatMul(Primitive):
    """`a @ b + bias`, with broadcasting. The bias is optional."""

    linear_in = ("b", "bias"), ("a", "bias")

    def infer(self, a: Meta, b: Meta, bias: Meta | None = None) -> Meta:
        check_same_dtype(a, b, bias)
        if a.dtype is dtypes.bool:
            raise error(RuntimeError, "booleans cannot be multiplied as matrices. Convert them with `to`.")
        if a.shape[-1] != b.shape[-2]:
            raise error(
                RuntimeError,
                f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied: the first has {a.shape[-1]}"
                f" columns, but the second has {b.shape[-2]} rows.",
            )
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return _with_bias(a.fresh(shape), bias)

    def lower(self, backend: Backend, out: Operand, a: Operand, b: Operand, *bias: Operand) -> list[Step]:
        a, b = (x.expand(out.shape[:-2] + x.shape[-2:]) for x in (a, b))
        return backend.matmul(out, a, b, bias[0].expand(out.shape) if bias else None)

    def labels(self, call: Call) -> Labels:
        shape = call.result.shape
        rows, columns = len(shape) - 2, len(shape) - 1
        a, b, *bias = (broadcast_labels(shape, meta) for meta in call.operands)
        return Labels([[*a[:-2], rows, "k"], [*b[:-2], "k", columns], *bias], [range(len(shape))], summed=("k",))

    def multiplications(self, call: Call) -> int:
        return call.result.numel * call.operands[0].shape[-1]

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        a, b, *bias = aligned(operands, batched, call.result.ndim)
        if call.operands[0].shape[-1] == 1 and not bias:  # per-example gradients: as a product of elements, it fuses
            return a * b
        return self(a, b, *bias) if any(batched[:2]) else self(a, b) + bias[0]

    def vjp_a(self, grad: Tensor, b: Tensor, call: Call) -> Tensor:
        return _product_like(call.operands[0], grad, b.mT)

    def vjp_b(self, grad: Tensor, a: Tensor, call: Call) -> Tensor:
        if call.operands[1].ndim == 2 < a.ndim:  # one product then sums over the batch too
            a, grad = _rows(a), _rows(grad)
        return _product_like(call.operands[1], a.mT, grad)

    def vjp_bias(self, grad: Tensor) -> Tensor:
        return grad


matmul = MatMul()


class Linear(Primitive):
    """`x @ weight.T + bias`, for a matrix `weight`. As views and a `MatMul`, it would cost twice the Python."""

    linear_in = ("weight", "bias"), ("x", "bias")

    def infer(self, x: Meta, weight: Meta, bias: Meta | None = None) -> Meta:
        check_same_dtype(x, weight, bias)
        if x.shape[-1] != weight.shape[-1]:
            raise error(
                RuntimeError,
                f"shapes {list(x.shape)} and {list(weight.shape)} cannot be multiplied: the input has {x.shape[-1]}"
                f" features, but the weight takes {weight.shape[-1]}.",
            )
        result = matmul.infer(x if x.ndim > 1 else x.fresh((1, *x.shape)), weight.fresh(weight.shape[::-1]))
        return _with_bias(x.fresh(result.shape[-x.ndim :]), bias)

    def lower(self, backend: Backend, out: Operand, x: Operand, weight: Operand, *bias: Operand) -> list[Step]:
        if len(x.shape) == 1:
            out, x = out.expand((1, *out.shape)), x.expand((1, *x.shape))
        return matmul.lower(backend, out, x, weight.permute((1, 0)), *bias)

    def labels(self, call: Call) -> Labels:
        shape = call.result.shape
        *rows, columns = range(len(shape))
        bias = [broadcast_labels(shape, meta) for meta in call.operands[2:]]
        return Labels([[*rows, "k"], [columns, "k"], *bias], [range(len(shape))], summed=("k",))

    def multiplications(self, call: Call) -> int:
        return matmul.multiplications(call)

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        if not any(batched[1:]):
            return self(*operands)
        x, weight, *bias = aligned(operands, batched, max(call.result.ndim, 2))
        rows = x if x.ndim > 1 else x.unsqueeze(0)
        result = matmul(rows, weight.mT, *bias) if any(batched[:2]) else matmul(rows, weight.mT) + bias[0]
        return result if call.result.ndim > 1 else result.squeeze(-2)

    def vjp_x(self, grad: Tensor, weight: Tensor, call: Call) -> Tensor:
        return _product_like(call.operands[0], grad, weight) if grad.ndim > 1 else product(grad, weight)

    def vjp_weight(self, grad: Tensor, x: Tensor, call: Call) -> Tensor:
        return _product_like(call.operands[1], _rows(grad).mT, _rows(x))

    def vjp_bias(self, grad: Tensor) -> Tensor:
        return grad


linear = Linear()


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, vectors included, which autocast leaves alone."""
    if not a.ndim or not b.ndim:
        raise error(RuntimeError, f"both operands need a dimension, but they are {a.ndim}-d and {b.ndim}-d. Use `*`.")
    if b.ndim == 1:
        return product(a, b.unsqueeze(1)).squeeze(-1)
    return matmul(a.unsqueeze(0), b).squeeze(-2) if a.ndim == 1 else matmul(a, b)
