"""Randomized factorizations: Halko, Martinsson and Tropp, "Finding structure with randomness" (2011)."""

from __future__ import annotations

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.algebra.factorizations import SvdResult, qr, svd
from fluvial.ops.arguments import flag, integer
from fluvial.ops.creation import shaped_like
from fluvial.ops.random import standard_normal
from fluvial.primitives.factorizations.base import matrix_sizes

__all__ = ["pca_lowrank", "svd_lowrank"]

_DEFAULT_RANK, _MOST_ROUNDS = 6, 1 << 16


@autocast_float32
def svd_lowrank(A: Tensor, q: int | None = _DEFAULT_RANK, niter: int | None = 2, M: Tensor | None = None) -> SvdResult:
    """Estimate the `q` largest singular values of `A - M`, and their vectors. `niter` more rounds improve them.

    >>> svd_lowrank(flow.ones(4, 9), q=1)[1]
    tensor([6.])
    """
    rows, columns = matrix_sizes(tensor_argument(A))
    q, niter = _DEFAULT_RANK if q is None else integer(q, "q"), 2 if niter is None else integer(niter, "niter")
    if q < 0 or not 0 <= niter <= _MOST_ROUNDS:
        raise error(RuntimeError, f"expected q >= 0, and niter in [0, {_MOST_ROUNDS}], but got {q} and {niter}.")
    if M is not None:
        A = A - M.expand(A.shape)
    tall = A if rows >= columns else A.mH
    probes = standard_normal(shaped_like(A.detach(), (tall.shape[-1], min(q, rows, columns))), A.dtype, None)
    basis = qr(tall @ probes).Q
    for _ in range(niter):
        basis = qr(tall @ qr(tall.mH @ basis).Q).Q
    U, S, V = svd(basis.mH @ tall)
    return SvdResult(basis @ U, S, V) if rows >= columns else SvdResult(V, S, basis @ U)


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> SvdResult:
    """`svd_lowrank` of samples in rows, less their mean if `center`. `V`'s columns are the principal directions.

    >>> pca_lowrank(flow.tensor([[1.0, 5.0], [3.0, 5.0]]), q=1)[2].abs()
    tensor([[1.],
            [0.]])
    """
    if tensor_argument(A).ndim < 2:
        raise error(ValueError, f"expected matrices, but got a tensor of shape {list(A.shape)}.")
    most = min(A.shape[-2:])
    if (q is not None and not 0 <= integer(q, "q") <= most) or integer(niter, "niter") < 0:
        raise error(ValueError, f"expected q in [0, {most}], and niter >= 0, but got {q} and {niter}.")
    return svd_lowrank(A - A.mean(-2, keepdim=True) if flag(center, "center") else A, q, niter)
