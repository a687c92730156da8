"""Diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels
from fluvial.core.tensor import Tensor
from fluvial.primitives.creation import indices_along
from fluvial.primitives.joining import embed
from fluvial.primitives.logic import choose
from fluvial.primitives.views import ViewPrimitive


class Diagonal(ViewPrimitive):
    """The diagonal of the last two dimensions that lies `offset` above the main one."""

    def infer(self, x: Meta, *, offset: int) -> Meta:
        *batch, rows, columns = x.shape
        length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
        return x.view((*batch, length), (*x.strides[:-2], x.strides[-2] + x.strides[-1]))

    def skips(self, call: Call) -> Sequence[int]:
        (x,), offset = call.operands, call.named["offset"]
        stride = x.strides[-1 if offset > 0 else -2] if call.result.numel else 0
        return (abs(offset) * stride * x.dtype.itemsize,)

    def labels(self, call: Call) -> Labels:
        batch = range(call.result.ndim - 1)
        return Labels([[*batch, None, None]], [[*batch, None]])

    def vjp_x(self, grad: Tensor, offset: int, call: Call) -> Tensor:
        rows, columns = call.operands[0].shape[-2:]
        return on_diagonal(grad, rows, columns, offset)


diagonal = Diagonal()


def heights(matrix: Tensor) -> Tensor:
    """How far above the main diagonal each element lies."""
    return indices_along(matrix, -1) - indices_along(matrix, -2)


def on_diagonal(values: Tensor, rows: int, columns: int, offset: int = 0) -> Tensor:
    """Matrices of zeros, with `values` as their diagonal at `offset`."""
    if values.shape[-1] != rows:
        values = embed(values, attributes=(-1, min(max(-offset, 0), rows), 1, rows))
    spread = values.unsqueeze(-1).expand(*values.shape, columns)
    return choose(heights(spread) == offset, spread, False)
