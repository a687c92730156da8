"""Distances between tensors, and between all pairs of rows."""

from __future__ import annotations

from fluvial.autograd.static import fused
from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ops.arguments import check_floating, check_same_dtype, real_number, widened
from fluvial.ops.linalg.norms import power_except_at, vector_norm

__all__ = ["cdist", "dist"]

_AUTOMATIC, _ALWAYS, _NEVER = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_FEW_ROWS = 25


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`.

    >>> dist(flow.tensor([3.0, 4.0]), flow.zeros(2))
    tensor(5.)
    """
    tensor_argument(input)
    tensor_argument(other)
    return vector_norm(input - other, p)


@autocast_float32
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _AUTOMATIC) -> Tensor:
    """The `p`-norm of the difference between each row of `x1` and each row of `x2`. Batches broadcast.

    With `p=2` and more than 25 rows, they come from a matrix product in float64, so that float32 rows that are close
    together keep their distance. `compute_mode="use_mm_for_euclid_dist"` always takes a product, in the rows' own
    precision, and "donot_use_mm_for_euclid_dist" never does. Where a distance is 0, so are its derivatives.

    >>> cdist(flow.tensor([[3.0, 4.0]]), flow.tensor([[0.0, 0.0], [3.0, 5.0]]))
    tensor([[5., 1.]])
    """
    a, b, p = tensor_argument(x1), tensor_argument(x2), real_number(p, "p")
    if compute_mode not in (_AUTOMATIC, _ALWAYS, _NEVER):
        raise error(ValueError, f"`compute_mode` must be one of {_AUTOMATIC, _ALWAYS, _NEVER}, not {compute_mode!r}.")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1] or not p >= 0:
        raise error(RuntimeError, f"expected matrices with equally long rows and p >= 0, but got {a}, {b} and {p}.")
    check_floating(x1)
    check_same_dtype(x1, x2, "x2")
    broadcast_shapes(a.shape[:-2], b.shape[:-2])
    has_many_rows = max(a.shape[-2], b.shape[-2]) > _FEW_ROWS
    if p == 2 and (compute_mode == _ALWAYS or (compute_mode == _AUTOMATIC and has_many_rows)):
        return _cdist_by_product(x1, x2, compute_mode == _AUTOMATIC)
    return _cdist(x1, x2, p if a.shape[-1] else 1)


@fused
def _cdist(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    return vector_norm(widened(x1).unsqueeze(-2) - widened(x2).unsqueeze(-3), p, -1).to(x1.dtype)


@fused
def _cdist_by_product(x1: Tensor, x2: Tensor, is_precise: bool) -> Tensor:
    a, b = (x.double() if is_precise else widened(x) for x in (x1, x2))
    squares = (a * a).sum(-1).unsqueeze(-1) + (b * b).sum(-1).unsqueeze(-2) + (-2 * a) @ b.mT
    return power_except_at(0, squares.clamp_min(0), 0.5).to(x1.dtype)
