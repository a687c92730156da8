"""Transforms made of other transforms, and reshaping."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Shape
from fluvial.distributions.transforms.base import Transform
from fluvial.distributions.utils import _sum_rightmost
from fluvial.ops import cat, full_like, stack


def _for_events(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """Applies `parts` one after the other."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        # An event must be large enough for each part, after those before it have added or removed dimensions.
        event_dim = growth = 0
        for part in parts:
            event_dim = max(event_dim, part.domain.event_dim - growth)
            growth += part.codomain.event_dim - part.domain.event_dim
        self.domain = _for_events(parts[0].domain, event_dim) if parts else constraints.real
        self.codomain = _for_events(parts[-1].codomain, event_dim + growth) if parts else constraints.real

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, part: part(x), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = _sum_rightmost(full_like(x, 0), self.domain.event_dim), self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            image = y if number == len(self.parts) else part(x)
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, image), event_dim - part.domain.event_dim)
            x, event_dim = image, event_dim + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Size:
        return functools.reduce(lambda shape, part: part.forward_shape(shape), self.parts, Size(shape))

    def inverse_shape(self, shape: Shape) -> Size:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return "ComposeTransform(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """`base_transform`, for events of `reinterpreted_batch_ndims` more dimensions."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)
        self.bijective = base_transform.bijective

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def forward_shape(self, shape: Shape) -> Size:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self.base_transform.inverse_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)


class ReshapeTransform(Transform):
    """Reshapes each event from `in_shape` to `out_shape`."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(
                f"ReshapeTransform: {list(in_shape)} and {list(out_shape)} differ in their elements' number."
            )
        self.domain, self.codomain = (_for_events(constraints.real, len(shape)) for shape in (in_shape, out_shape))

    @staticmethod
    def _replaced(shape: Shape, old: Size, new: Size) -> Size:
        split = len(shape) - len(old)
        if split < 0 or tuple(shape[split:]) != old:
            raise ValueError(f"ReshapeTransform: expected a shape that ends in {list(old)}, but got {list(shape)}.")
        return Size((*shape[:split], *new))

    def forward_shape(self, shape: Shape) -> Size:
        return self._replaced(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self._replaced(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])


class CatTransform(Transform):
    """One transform for each part, of those `lengths`, along `dim`."""

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim, self.lengths = list(tseq), dim, list(lengths or [1] * len(tseq))
        if len(self.lengths) != len(tseq):
            raise ValueError(f"CatTransform: {len(tseq)} transforms need as many lengths, but got {self.lengths}.")
        self.domain = constraints.cat([part.domain for part in tseq], dim, lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, lengths)
        self.bijective = all(part.bijective for part in tseq)

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return cat([transform(part) for transform, part in zip(self.transforms, self._parts(x))], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return cat([transform.inv(part) for transform, part in zip(self.transforms, self._parts(y))], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretches = [
            _sum_rightmost(transform.log_abs_det_jacobian(a, b), self.event_dim - transform.event_dim)
            for transform, a, b in zip(self.transforms, self._parts(x), self._parts(y))
        ]
        dim = self.dim % x.ndim
        return cat(stretches, dim) if dim < x.ndim - self.event_dim else stack(stretches).sum(0)


class StackTransform(Transform):
    """One transform for each slice along `dim`."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)
        self.bijective = all(part.bijective for part in tseq)

    def _mapped(self, functions: Sequence[Any], *tensors: Tensor) -> Tensor:
        slices = zip(functions, *(x.unbind(self.dim) for x in tensors), strict=True)
        return stack([function(*args) for function, *args in slices], self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._mapped(self.transforms, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._mapped([transform.inv for transform in self.transforms], y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._mapped([transform.log_abs_det_jacobian for transform in self.transforms], x, y)
