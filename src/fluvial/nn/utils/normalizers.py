"""The arithmetic of weight and spectral normalization, which their two interfaces share."""

from __future__ import annotations

from fluvial import linalg
from fluvial.autograd import no_grad
from fluvial.core.meta import checked_dim
from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn.modules.module import Module


def magnitudes(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 means what None does: the norm of the whole."""
    if dim is None or dim == -1:
        return linalg.vector_norm(weight)
    others = [other for other in range(weight.ndim) if other != checked_dim(dim, weight.ndim)]
    return linalg.vector_norm(weight, dim=others, keepdim=True) if others else weight.abs()


def with_magnitudes(wanted: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    return direction * (wanted / magnitudes(direction, dim))


def output_dim(module: Module, dim: int | None) -> int:
    """The dimension of a layer's weight that counts its outputs, unless `dim` says."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def check_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, but got {count}.")


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """A start for the left and the right singular vector."""
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@no_grad()
def refine(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Steps of the power method, in place, on the largest singular value's vectors. `left` is updated first."""
    for _ in range(count):
        left.copy_(F.normalize(matrix @ right, dim=0, eps=eps))
        right.copy_(F.normalize(matrix.mH @ left, dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Clones, since a second forward pass before the backward one changes the vectors.
    return left.conj().clone() @ (matrix @ right.clone())
