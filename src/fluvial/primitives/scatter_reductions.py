"""Scatters that multiply, or keep an extreme, where `ScatterAdd` adds."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.backends.cpu import Explain
from fluvial.core.device import Backend
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ir.nest import Reducer
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import full_like
from fluvial.primitives.indexing import Scatter, picked, scatter_add, scattered
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import Max, Min
from fluvial.primitives.scans import Product, product_of_others
from fluvial.primitives.sorting import check_ordered, sorting_order


class ScatterReduce(Scatter):
    reducer: Reducer
    linear_in = ()

    def moves(
        self, backend: Backend, out: Operand, index: Operand, source: Operand, dim: int, explain: Explain
    ) -> list[Step]:
        return backend.scatter_reduce(out, index, source, dim, self.reducer, explain)


class ScatterProduct(ScatterReduce):
    """No rule divides, so derivatives of any order are right at zeros."""

    reducer = Product.reducer

    def vjp_x(self, grad: Tensor, index: Tensor, source: Tensor, call: Call) -> Tensor:  # type: ignore[override]
        ones = full_like(grad, operand(1), attributes=(source.dtype, None))
        return grad * self(ones, index, source, attributes=call.attributes)

    def vjp_source(self, grad: Tensor, x: Tensor, index: Tensor, source: Tensor, dim: int) -> Tensor:  # type: ignore[override]
        order = sorting_order(index, dim)
        factors = picked(source, order, dim).to(dtypes.widened(source.dtype))
        others = product_of_others(factors, picked(index, order, dim), dim)
        return picked(grad * x, index, dim) * scattered(others, order, dim, source.shape)


class ScatterExtremum(ScatterReduce):
    def infer(self, x: Meta, index: Meta, source: Meta, *, dim: int, fault: type[Exception]) -> Meta:
        check_ordered(x)
        return super().infer(x, index, source, dim=dim, fault=fault)

    def vjp(
        self, grad: Tensor, x: Tensor, index: Tensor, source: Tensor, out: Tensor, dim: int, call: Call
    ) -> Sequence[Tensor | None]:
        """Ties share the gradient."""
        stays, enters = (x == out) | (x != x), (source == picked(out, index, dim)) | (source != source)
        dtype = dtypes.widened(grad.dtype)
        share = grad / scatter_add(stays.to(dtype), index, enters.to(dtype), attributes=call.attributes)
        return choose(stays, share, 0), None, choose(enters, picked(share, index, dim), 0)


class ScatterMax(ScatterExtremum):
    reducer = Max.reducer


class ScatterMin(ScatterExtremum):
    reducer = Min.reducer


scatter_product, scatter_max, scatter_min = ScatterProduct(), ScatterMax(), ScatterMin()
