"""Ready-made parametrizations."""

from __future__ import annotations

from typing import Any

from fluvial import linalg
from fluvial.core.meta import checked_dim
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.modules.module import Module
from fluvial.nn.utils import normalizers
from fluvial.nn.utils.parametrize import register_parametrization
from fluvial.ops import cat, geqrf

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _weight_of(module: Module, name: str, caller: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{caller}: {module._get_name()} has no parameter or buffer {name!r}.")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return normalizers.with_magnitudes(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return normalizers.magnitudes(weight, self.dim), weight


class _RenameOldKeys:
    """Lets a checkpoint of the older `nn.utils.weight_norm` load."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        for number, suffix in enumerate("gv"):
            if (old := f"{prefix}{self.name}_{suffix}") in state_dict:
                state_dict[f"{prefix}parametrizations.{self.name}.original{number}"] = state_dict.pop(old)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learn the length of each slice along `dim` apart from its direction.

    >>> [list(x.shape) for x in weight_norm(flow.nn.Linear(3, 2, bias=False)).parameters()]
    [[2, 1], [2, 3]]
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(_RenameOldKeys(name))
    return module


class _SpectralNorm(Module):
    _FIRST_ITERATIONS = 15

    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        normalizers.check_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, checked_dim(dim, weight.ndim), eps
        if weight.ndim > 1:
            matrix = normalizers.as_matrix(weight.detach(), dim)
            for name, direction in zip(("_u", "_v"), normalizers.random_directions(matrix, eps)):
                self.register_buffer(name, direction)
            normalizers.refine(matrix, self._u, self._v, self._FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = normalizers.as_matrix(weight, self.dim)
        normalizers.refine(matrix, self._u, self._v, self.n_power_iterations * self.training, self.eps)
        return weight / normalizers.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """Divide the weight by its largest singular value, whose estimate each use in training improves.

    >>> round(spectral_norm(flow.nn.Linear(3, 1)).weight.norm().item(), 4)
    1.0
    """
    weight, dim = _weight_of(module, name, "spectral_norm"), normalizers.output_dim(module, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, dim, eps))


def _identity_like(matrices: Tensor) -> Tensor:
    return init.eye_(matrices.new_empty(matrices.shape[-2:]))


def _orthonormalized(tall: Tensor) -> Tensor:
    q, r = linalg.qr(tall)
    return q * r.diagonal(dim1=-2, dim2=-1).sgn().unsqueeze(-2)


class _Orthogonal(Module):
    def __init__(self, kind: str, has_base: bool) -> None:
        super().__init__()
        self.kind, self.has_base = kind, has_base
        self.register_buffer("base", None)

    def forward(self, free: Tensor) -> Tensor:
        is_wide = free.shape[-2] < free.shape[-1]
        free = free.mT if is_wide else free
        rows, columns = free.shape[-2:]
        if self.kind == "householder":
            below = free.tril(-1)
            signs = free.diagonal(dim1=-2, dim2=-1).int().unsqueeze(-2)
            q = linalg.householder_product(below, 2 / (1 + below.square().sum(-2))) * signs
        else:
            lower = F.pad(free.tril(), (0, rows - columns))
            skew, identity = lower - lower.mH, _identity_like(lower)
            is_cayley = self.kind == "cayley"
            q = linalg.solve(identity - skew / 2, identity + skew / 2) if is_cayley else linalg.matrix_exp(skew)
            q = q[..., :columns]
        q = q if self.base is None else self.base @ q
        return q.mT if is_wide else q

    def right_inverse(self, value: Tensor) -> Tensor:
        is_wide = value.shape[-2] < value.shape[-1]
        tall = value.mT if is_wide else value
        if self.has_base:  # the base takes the value, and the map starts at the identity
            completion = tall.new_empty(*tall.shape[:-1], tall.shape[-2] - tall.shape[-1]).normal_()
            self.base = _orthonormalized(cat([tall, completion], -1))
            return -_identity_like(value).expand_as(value).clone()
        if self.kind != "householder":
            raise NotImplementedError(f"orthogonal: with {self.kind!r}, assigning needs use_trivialization=True.")
        reflectors, scales = geqrf(tall)
        diagonal = reflectors.diagonal(dim1=-2, dim2=-1)
        diagonal.copy_(diagonal.sign().where(scales != 0, -diagonal.sign()))  # `forward` always reflects
        return reflectors.mT if is_wide else reflectors


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Module:
    """Keep a matrix's rows or columns orthonormal, by "matrix_exp", "cayley" or "householder".

    >>> round(orthogonal(flow.nn.Linear(3, 1)).weight.norm().item(), 4)
    1.0
    """
    weight = _weight_of(module, name, "orthogonal")
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected a matrix or a batch of them, but got {list(weight.shape)}.")
    kinds = "matrix_exp", "cayley", *["householder"] * (not weight.is_complex())
    kind = orthogonal_map or ("matrix_exp" if weight.shape[-2] == weight.shape[-1] or len(kinds) < 3 else kinds[2])
    if kind not in kinds:
        raise ValueError(f"orthogonal: for {weight.dtype}, the map must be one of {list(kinds)}, but got {kind!r}.")
    return register_parametrization(module, name, _Orthogonal(kind, use_trivialization), unsafe=True)


publish(globals())
