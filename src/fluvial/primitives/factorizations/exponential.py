"""The matrix exponential."""

from __future__ import annotations

from fluvial.backends.numpy import exponential as routines
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.primitives.factorizations.base import Factorization, square_size
from fluvial.primitives.joining import embed


class Exponential(Factorization):
    """Only the first `core` rows and columns decide how far `a` is scaled down, so that large gradients do not."""

    routine = staticmethod(routines.exponential)

    def infer(self, a: Meta, *, core: int) -> Meta:
        square_size(a)
        return a.fresh(a.shape)

    def vjp_a(self, grad: Tensor, a: Tensor, core: int) -> Tensor:
        # Mathias, "A chain rule for matrix functions and applications" (1996).
        size = a.shape[-1]

        def block(x: Tensor, row: int, column: int) -> Tensor:
            return embed(embed(x, attributes=(-1, column, 1, 2 * size)), attributes=(-2, row, 1, 2 * size))

        blocks = block(a.mT, 0, 0) + block(grad, 0, size) + block(a.mT, size, size)
        return exponential(blocks, attributes=(core,))[..., :size, size:]


exponential = Exponential()
