"""Normal distributions of vectors."""

from __future__ import annotations

import math

from fluvial import linalg
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Distribution, Shape
from fluvial.distributions.real_line import HALF_LOG_TAU
from fluvial.distributions.utils import lazy_property
from fluvial.ops import ones_like, randn_like


def _whitened(tril: Tensor, vectors: Tensor) -> Tensor:
    """`tril⁻¹ @ vectors`. Those that share a matrix are solved together, as its columns."""
    shape = broadcast_shapes(vectors.shape, tril.shape[:-1])
    split = len(shape) - tril.ndim + 1
    columns = vectors.expand(shape).reshape(math.prod(shape[:split]), *shape[split:]).movedim(0, -1)
    return linalg.solve_triangular(tril, columns.to(tril.dtype), upper=False).movedim(-1, 0).reshape(shape)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrix.mT).squeeze(-2)


def _inverse_of_lower(tril: Tensor) -> Tensor:
    return linalg.solve_triangular(tril, ones_like(tril[..., 0]).diag_embed(), upper=False)


def _log_diagonal(tril: Tensor) -> Tensor:
    return tril.diagonal(0, -2, -1).log().sum(-1)


class Gaussian(Distribution):
    """A subclass keeps its covariance unexpanded, so that a batch that shares one pays for it once."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        """The squared length of `offset`, in standard deviations."""
        raise NotImplementedError

    def _root(self) -> tuple[Tensor, Tensor | None]:
        """A matrix `F` and perhaps a vector `d`, such that the covariance is `F Fᵀ + diag(d)`."""
        raise NotImplementedError

    def _precision_diagonal(self) -> Tensor:
        raise NotImplementedError

    def _common_shape(self, *vector_shapes: Shape) -> Shape:
        if len({shape[-1] for shape in vector_shapes}) > 1:
            sizes = [shape[-1] for shape in vector_shapes]
            raise ValueError(f"{type(self).__name__}: the parameters must have one event size, but have {sizes}.")
        return broadcast_shapes(*map(tuple, vector_shapes))

    def _matrices(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        factor, diagonal = self._root()
        variance = factor.square().sum(-1)
        return self._spread(variance if diagonal is None else variance + diagonal, ())

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        factor, diagonal = self._root()
        loc = self._spread(self.loc, sample_shape)
        drawn = loc + _times(factor, randn_like(loc[..., :1].expand(*loc.shape[:-1], factor.shape[-1])))
        return drawn if diagonal is None else drawn + diagonal.sqrt() * randn_like(loc)

    def _log_prob(self, value: Tensor) -> Tensor:
        return -self._mahalanobis(value - self.loc) / 2 - self._half_log_det() - self.event_shape[0] * HALF_LOG_TAU

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self.event_shape[0] * (0.5 + HALF_LOG_TAU)).expand(self.batch_shape)


class MultivariateNormal(Gaussian):
    """A Gaussian with a full covariance, given as itself, as its inverse, or as its Cholesky factor.

    >>> MultivariateNormal(flow.zeros(2), precision_matrix=flow.eye(2) / 4).stddev
    tensor([2., 2.])
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = self._one_of(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        self._require_dimensions(1, loc=loc)
        self._require_dimensions(2, **given)
        ((name, matrix),) = given.items()
        shape = self._common_shape(loc.shape, matrix.shape[:-1], matrix.shape[-1:])
        # The matrix is checked before it is expanded, so only once.
        vars(self).update(given, loc=loc.expand(shape))
        super().__init__(shape[:-1], shape[-1:], validate_args)
        setattr(self, name, self._matrices(matrix))
        if covariance_matrix is not None:
            matrix = linalg.cholesky(matrix)
        elif precision_matrix is not None:  # factorizing it back to front gives U Uᵀ, and the factor is U⁻ᵀ
            matrix = _inverse_of_lower(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._matrices(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements of a draw."""
        return self._matrices(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        inverse = _inverse_of_lower(self._unbroadcasted_scale_tril)
        return self._matrices(inverse.mT @ inverse)

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._unbroadcasted_scale_tril)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return _whitened(self._unbroadcasted_scale_tril, offset).square().sum(-1)

    def _root(self) -> tuple[Tensor, None]:
        return self._unbroadcasted_scale_tril, None

    def _precision_diagonal(self) -> Tensor:
        return _inverse_of_lower(self._unbroadcasted_scale_tril).square().sum(-2)


class LowRankMultivariateNormal(Gaussian):
    """A Gaussian whose covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By Woodbury's identity, it factorizes only a matrix whose size is the rank: the capacitance.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        self._require_dimensions(1, loc=loc, cov_diag=cov_diag)
        self._require_dimensions(2, cov_factor=cov_factor)
        shape = self._common_shape(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        self.loc, self.cov_factor, self.cov_diag = (
            loc.expand(shape),
            cov_factor.expand(*shape, -1),
            cov_diag.expand(shape),
        )
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._factor, self._diagonal = cov_factor, cov_diag
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = linalg.cholesky(scaled @ cov_factor + ones_like(scaled[..., 0]).diag_embed())
        # The precision is `diag(1 / cov_diag) - Cᵀ C`, for this C.
        self._correction = linalg.solve_triangular(self._capacitance_tril, scaled, upper=False)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements of a draw."""
        return self._matrices(self._covariance())

    @property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of `covariance_matrix`."""
        return self._matrices(linalg.cholesky(self._covariance()))

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of `covariance_matrix`."""
        return self._matrices(self._diagonal.reciprocal().diag_embed() - self._correction.mT @ self._correction)

    def _covariance(self) -> Tensor:
        return self._factor @ self._factor.mT + self._diagonal.diag_embed()

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._capacitance_tril) + self._diagonal.log().sum(-1) / 2

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return (offset.square() / self._diagonal).sum(-1) - _times(self._correction, offset).square().sum(-1)

    def _root(self) -> tuple[Tensor, Tensor]:
        return self._factor, self._diagonal

    def _precision_diagonal(self) -> Tensor:
        return self._diagonal.reciprocal() - self._correction.square().sum(-2)
