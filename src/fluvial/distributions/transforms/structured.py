"""Transforms onto probability vectors and positive definite matrices."""

from __future__ import annotations

import math

from fluvial import linalg
from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Shape
from fluvial.distributions.transforms.base import Transform
from fluvial.distributions.transforms.pointwise import sigmoid_inside
from fluvial.distributions.utils import tril_matrix_to_vec, vec_to_tril_matrix
from fluvial.nn.functional import logsigmoid, pad
from fluvial.ops import finfo, ones_like


def _resized(transform: Transform, shape: Shape, change: int) -> Size:
    if not shape:
        raise ValueError(f"{type(transform).__name__}: expected vectors, but got the shape [].")
    return Size((*shape[:-1], shape[-1] + change))


def _with_diagonal(matrix: Tensor, diagonal: Tensor) -> Tensor:
    return matrix.tril(-1) + diagonal.diag_embed()


class SoftmaxTransform(Transform):
    """`y = softmax(x)`. It is not one to one, so it suits optimizing but not densities."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """Each element breaks a share off what is left of a stick. The last piece makes `y` one longer than `x`.

    >>> StickBreakingTransform()(flow.zeros(3))
    tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    @staticmethod
    def _centers(x: Tensor) -> Tensor:
        """The offsets that make zeros give equal pieces."""
        return (x.shape[-1] + 1 - ones_like(x).cumsum(-1)).log()

    def forward_shape(self, shape: Shape) -> Size:
        return _resized(self, shape, 1)

    def inverse_shape(self, shape: Shape) -> Size:
        return _resized(self, shape, -1)

    def _call(self, x: Tensor) -> Tensor:
        shares = sigmoid_inside(x - self._centers(x))
        return pad(shares, (0, 1), value=1) * pad((1 - shares).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        pieces, rest = y[..., :-1], y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return pieces.log() - rest.clamp(min=finfo(y.dtype).tiny).log() + self._centers(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (logsigmoid(self._centers(x) - x) + y[..., :-1].log()).sum(-1)


class LowerCholeskyTransform(Transform):
    """Keeps the lower triangle, and exponentiates its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return _with_diagonal(x, x.diagonal(0, -2, -1).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return _with_diagonal(y, y.diagonal(0, -2, -1).log())


class PositiveDefiniteTransform(Transform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """The Cholesky factor of a correlation matrix. Each row has length 1, by stick-breaking its squares."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    @staticmethod
    def _left(y: Tensor) -> Tensor:
        """How much of its row's squared length is left for each element below the diagonal."""
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1)

    def forward_shape(self, shape: Shape) -> Size:
        size = math.isqrt(2 * shape[-1]) + 1 if shape else 0
        if not shape or size * (size - 1) != 2 * shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: vectors of shape {list(shape)} fill no triangle.")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Shape) -> Size:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"CorrCholeskyTransform: expected square matrices, but got {list(shape)}.")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))

    def _call(self, x: Tensor) -> Tensor:
        eps = finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(eps - 1, 1 - eps), -1)
        left = pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return _with_diagonal(shares, ones_like(shares[..., 0])) * left

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._left(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._left(y).log() / 2 + logsigmoid(2 * x) + logsigmoid(-2 * x) + math.log(4)).sum(-1)
